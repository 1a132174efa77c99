//! Delivering to one receiver, in a task of its own, so that one which is down delays nothing else.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    alerts::{Alerts, Update},
    receiver::{Failure, Receiver},
};
use crate::{
    metrics::RepoMetrics,
    model::{Backoff, Fence},
    sys::task,
};

/// Slack takes one message a second, which is the least of all the services.
const GAP: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::millis(1_000, 300_000);
const MOST_QUEUED: usize = 100;

pub(super) enum Item {
    Message(Value),
    Alerts(Update),
}

pub(super) struct Outbox {
    pub receiver: Arc<Receiver>,
    sender: mpsc::UnboundedSender<Item>,
    task: AbortOnDropHandle<()>,
}

impl Outbox {
    pub fn start(receiver: Receiver, fence: Fence, metrics: Arc<RepoMetrics>) -> Self {
        let receiver = Arc::new(receiver);
        let (sender, inbox) = mpsc::unbounded_channel();
        let delivery = Delivery {
            receiver: receiver.clone(),
            fence,
            metrics,
            queue: VecDeque::new(),
            alerts: Alerts::default(),
            failures: 0,
        };
        Self { receiver, sender, task: AbortOnDropHandle::new(task::spawn(delivery.run(inbox))) }
    }

    /// For a receiver at the same address, which wants other news.
    pub fn wanting_as(self, receiver: Receiver) -> Self {
        Self { receiver: receiver.into(), ..self }
    }

    pub fn send(&self, item: Item) {
        // The task outlives this sender.
        self.sender.send(item).ok();
    }

    /// Ends once all is delivered.
    pub async fn close(self) {
        drop(self.sender);
        self.task.await.ok();
    }
}

struct Delivery {
    receiver: Arc<Receiver>,
    fence: Fence,
    metrics: Arc<RepoMetrics>,
    queue: VecDeque<Value>,
    alerts: Alerts,
    /// Since the last success.
    failures: u32,
}

impl Delivery {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Item>) {
        let mut not_before = Instant::now();
        let mut is_open = true;
        while is_open || !self.queue.is_empty() || self.alerts.has_changed() {
            let due = if self.queue.is_empty() { self.alerts.due_at() } else { Some(not_before) };
            tokio::select! {
                biased;
                item = inbox.recv(), if is_open => match item {
                    Some(item) => self.take(item),
                    None => is_open = false,
                },
                () = sleep_until(due.unwrap_or(not_before).max(not_before)), if due.is_some() => {
                    let pause = self.deliver().await;
                    not_before = Instant::now() + pause;
                }
            }
        }
    }

    fn take(&mut self, item: Item) {
        match item {
            Item::Alerts(update) => self.alerts.update(update, Instant::now()),
            Item::Message(payload) => self.queue.push_back(payload),
        }
        if self.queue.len() > MOST_QUEUED {
            self.queue.pop_front();
            tracing::warn!("{} has {MOST_QUEUED} messages waiting, so the oldest is dropped", self.receiver.name);
        }
    }

    /// Makes one request, and gives the time to wait before the next.
    async fn deliver(&mut self) -> Duration {
        let payload = self.queue.front().cloned().unwrap_or_else(|| self.alerts.payload());
        // The Lease may yet be renewed, and has its own warning.
        let Ok(posted) = self.fence.guard(self.receiver.post(&payload)).await else { return RETRY.first };
        let name = &self.receiver.name;
        if let Err(Failure { why, retry_after, is_final }) = posted {
            self.metrics.notification_failures.inc();
            if !is_final {
                self.failures = self.failures.saturating_add(1);
                if self.failures == 1 {
                    tracing::warn!("cannot notify {name}, and will try again: {why}");
                }
                return retry_after.unwrap_or(RETRY.jittered(self.failures));
            }
            tracing::warn!("{name} refused a message, which is dropped: {why}");
        } else if self.failures > 0 {
            tracing::info!("{name} can be notified again");
        }
        self.failures = 0;
        if self.queue.pop_front().is_none() {
            self.alerts.note_sent(Instant::now());
        }
        GAP
    }
}
