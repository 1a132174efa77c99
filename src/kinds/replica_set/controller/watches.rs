//! Watching a namespace's Pods and virtual machines.
//!
//! No label selector is sent: a member that stopped matching while towline was down must still be found.

use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::marks::MemberReader;
use crate::{
    cluster::{Api, ApiError, Scope, follow},
    kinds::replica_set::planner::Member,
    model::{Backoff, Cause, Change, MemberKind, json::items},
    sys::task,
};

const RETRY: Backoff = Backoff::millis(100, 5000);
/// Fewer failures in a row than this are not reported.
const FAILURES_BEFORE_REPORT: u32 = 3;

/// `None` says that the cluster does not serve the kind.
pub(super) type MemberEvent = (MemberKind, Option<Change<Member>>);

/// The running watches. Dropping this ends them, and discards the events that have not been read.
pub(super) struct MemberWatches {
    pub events: mpsc::UnboundedReceiver<MemberEvent>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl MemberWatches {
    /// Both kinds are followed, since the template's may have changed. Only `wanted` is waited for if it is missing.
    pub fn start(api: &Api, namespace: &str, reader: &MemberReader, wanted: Option<MemberKind>) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let mut tasks = Vec::new();
        for kind in MemberKind::ALL {
            let scope = Scope { resource: kind.resource(), namespace: namespace.into(), labels: String::new() };
            let watch = KindWatch { api: api.clone(), kind, scope, reader: reader.clone(), sender: sender.clone() };
            tasks.push(AbortOnDropHandle::new(task::spawn(watch.run(wanted == Some(kind)))));
        }
        Self { events, _tasks: tasks }
    }
}

struct KindWatch {
    api: Api,
    kind: MemberKind,
    scope: Scope,
    reader: MemberReader,
    sender: mpsc::UnboundedSender<MemberEvent>,
}

impl KindWatch {
    async fn run(self, is_wanted: bool) {
        let mut failures = 0;
        for round in 1.. {
            let served = self.is_served().await;
            failures = if served.is_err() { failures + 1 } else { 0 };
            match served {
                Ok(true) => self.follow_while_served().await,
                Ok(false) if is_wanted => self.send(None),
                Ok(false) => return self.send(None),
                Err(error) if failures >= FAILURES_BEFORE_REPORT => self.send(Some(Change::Lost(error.failure()))),
                Err(_) => {}
            }
            tokio::time::sleep(RETRY.jittered(round)).await;
        }
    }

    /// Asks the discovery API, because a list that is forbidden does not say whether the kind exists.
    async fn is_served(&self) -> Result<bool, ApiError> {
        if self.kind == MemberKind::Pod {
            return Ok(true);
        }
        let group = self.api.find(&format!("/apis/{}", self.kind.api_version())).await?;
        Ok(group
            .is_some_and(|group| items(&group["resources"]).iter().any(|r| r["name"] == self.scope.resource.plural)))
    }

    async fn follow_while_served(&self) {
        let missing = Notify::new();
        let send = |change| {
            if matches!(&change, Change::Lost(failure) if failure.cause == Cause::Missing) {
                missing.notify_one();
            }
            self.send(Some(change));
        };
        let read = |object| self.reader.read(self.kind, &object);
        tokio::select! {
            () = follow(self.api.clone(), self.scope.clone(), read, send) => {}
            () = missing.notified() => {}
        }
    }

    fn send(&self, change: Option<Change<Member>>) {
        // Sending fails only once `MemberWatches` is dropped, which ends this task too.
        self.sender.send((self.kind, change)).ok();
    }
}
