//! The tasks that follow the cause of each unhealthy workload that a record names.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::Notify;

use crate::{
    cluster::{Api, ApiError, follow_cause},
    model::{ObjectId, RecordName, Workload, cause::is_vaguer},
    plan::Planner,
    reconcile::tasks::{TaskHandle, Tasks},
};

/// A failure ends a `sync` and a rollout, and gives an Event, so it waits for its cause, but no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct CauseEvent {
    record: RecordName,
    serial: u64,
    /// `None` when `LONGEST_WAIT` is over.
    found: Option<Result<Option<String>, ApiError>>,
}

struct Follower {
    workload: Workload,
    /// Its health, in the words of its own status.
    health: Box<str>,
    cause: Option<String>,
    is_awaited: bool,
    serial: u64,
    changed: Arc<Notify>,
    _task: TaskHandle,
}

pub(super) struct Causes {
    api: Api,
    tasks: Tasks<CauseEvent>,
    followers: BTreeMap<RecordName, BTreeMap<ObjectId, Follower>>,
    started: u64,
}

impl Causes {
    /// Whatever is sent must be passed to `handle`.
    pub fn new(api: Api, tasks: Tasks<CauseEvent>) -> Self {
        Self { api, tasks, followers: BTreeMap::new(), started: 0 }
    }

    /// Follows the document's workloads that are unhealthy now, and no others.
    pub fn update(&mut self, record: &RecordName, planner: &mut Planner) {
        let mut old = self.followers.remove(record).unwrap_or_default();
        let mut new = BTreeMap::new();
        for (workload, health) in planner.workloads_to_explain(record) {
            let follower = match old.remove(&workload.id) {
                Some(known) if known.workload == workload => {
                    if known.health != health {
                        known.changed.notify_one();
                    }
                    Follower { health, ..known }
                }
                known => {
                    let cause = known.filter(|it| it.workload.version == workload.version).and_then(|it| it.cause);
                    self.start(workload, health, cause)
                }
            };
            new.insert(follower.workload.id.clone(), follower);
        }
        planner.set_causes(record, causes_of(&new));
        if !new.is_empty() {
            self.followers.insert(record.clone(), new);
        }
    }

    fn start(&mut self, workload: Workload, health: Box<str>, cause: Option<String>) -> Follower {
        self.started += 1;
        let serial = self.started;
        let record = workload.record.clone();
        let results = self.tasks.map(move |found| CauseEvent { record: record.clone(), serial, found });
        let changed = Arc::new(Notify::new());
        let is_awaited = workload.has_failed;
        let api = self.api.clone();
        let its_workload = workload.clone();
        let its_changed = changed.clone();
        let task = self.tasks.start(async move {
            let deadline = async {
                if is_awaited {
                    tokio::time::sleep(LONGEST_WAIT).await;
                    results.send(None);
                }
            };
            tokio::join!(deadline, follow_cause(api, its_workload, its_changed, |found| results.send(Some(found))));
        });
        Follower { workload, health, cause, is_awaited, serial, changed, _task: task }
    }

    pub fn handle(&mut self, CauseEvent { record, serial, found }: CauseEvent, planner: &mut Planner) {
        let Some(followers) = self.followers.get_mut(&record) else { return };
        let Some(follower) = followers.values_mut().find(|follower| follower.serial == serial) else { return };
        let was_awaited = std::mem::take(&mut follower.is_awaited);
        let old = follower.cause.clone();
        match found {
            Some(Ok(Some(new))) if old.as_ref().is_some_and(|old| is_vaguer(&new, old)) => {}
            // A Job may delete its Pods as it fails.
            Some(Ok(None)) if follower.workload.has_ended() => {}
            Some(Ok(new)) => follower.cause = new,
            Some(Err(error)) => {
                tracing::debug!(%record, "cannot tell why {} is unhealthy: {error}", follower.workload.id);
                follower.cause.take_if(|_| error.code == 403);
            }
            None => {}
        }
        if was_awaited || follower.cause != old {
            planner.set_causes(&record, causes_of(followers));
            planner.touch(&record);
        }
    }

    /// Whether one of the document's workloads has just failed, and its cause is about to be known.
    pub fn is_awaited(&self, record: &RecordName) -> bool {
        self.followers.get(record).is_some_and(|followers| followers.values().any(|follower| follower.is_awaited))
    }

    pub fn forget(&mut self, record: &RecordName) {
        self.followers.remove(record);
    }
}

fn causes_of(followers: &BTreeMap<ObjectId, Follower>) -> BTreeMap<ObjectId, String> {
    followers.iter().filter_map(|(id, follower)| Some((id.clone(), follower.cause.clone()?))).collect()
}
