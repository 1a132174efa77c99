//! Noticing that a cluster has stopped answering. Its watches would not: a quiet one looks the same.

use std::{sync::Mutex, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{Api, ApiError};
use crate::model::lock;

/// A cluster is asked only after so long without an answer to anything. With the deadline, that makes 25 s.
const SILENCE: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat {
    answered_at: Mutex<Instant>,
    is_hung: watch::Sender<bool>,
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { answered_at: Instant::now().into(), is_hung: watch::Sender::default() }
    }

    pub fn note_answer(&self) {
        *lock(&self.answered_at) = Instant::now();
        self.is_hung.send_if_modified(std::mem::take);
    }

    /// Waits until the cluster hangs.
    pub async fn hung(&self) -> ApiError {
        self.is_hung.subscribe().wait_for(|is_hung| *is_hung).await.ok();
        ApiError::timed_out(DEADLINE)
    }

    pub async fn wait_while_hung(&self) {
        self.is_hung.subscribe().wait_for(|is_hung| !*is_hung).await.ok();
    }
}

/// It never returns. A request that fails at once is no hang, and the watches report that by themselves.
pub(super) async fn keep_asking(api: &Api) {
    let heartbeat = api.heartbeat();
    loop {
        let due = *lock(&heartbeat.answered_at) + SILENCE;
        if due > Instant::now() {
            tokio::time::sleep_until(due).await;
            continue;
        }
        let asked_at = Instant::now();
        // Unlike /livez, this needs etcd, and towline has the right to it already.
        let ask = async { Box::pin(api.urgent(2 * DEADLINE).get("/api/v1/namespaces/kube-system")).await };
        if tokio::time::timeout(DEADLINE, ask).await.is_ok() {
            heartbeat.note_answer();
        } else if *lock(&heartbeat.answered_at) < asked_at {
            heartbeat.is_hung.send_replace(true);
            tokio::time::sleep(RETRY).await;
        }
    }
}
