//! Counting what a document would change if it were let through, by the dry runs of `diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    cluster::{self, Api},
    model::{Action, ClusterName, Difference, ObjectId, RecordName, Wanted, names::counted},
    plan::PlannedAction,
    reconcile::{
        changes::PlannedChange,
        clusters::{ClusterSync, Clusters},
        compare::{Preview, compare},
        documents::Documents,
        pipeline::Pipeline,
        queue::WorkQueue,
        tasks::{TaskHandle, Tasks},
    },
};

/// Documents that are compared at once.
const AT_ONCE: usize = 4;
/// A record's size must not grow with the number of its objects.
const MOST_NAMED: usize = 3;

type Key = (RecordName, ClusterName);

#[derive(Default)]
pub(super) struct Count {
    changing: BTreeSet<ObjectId>,
    errors: Vec<String>,
}

pub(super) struct Counted {
    key: Key,
    serial: u64,
    count: Count,
    unchanged: BTreeSet<ObjectId>,
    /// As `CountState::release_versions`, if they were read.
    release_versions: Option<Vec<String>>,
}

#[derive(Default)]
struct CountState {
    /// What the count is of. `None` for a document that wants nothing.
    wanted: Option<Wanted>,
    count: Option<Count>,
    /// Whether `count` is of `wanted`.
    is_current: bool,
    is_refresh_due: bool,
    /// The objects of `wanted` that were found to be as it has them. A refresh passes over these.
    unchanged: BTreeSet<ObjectId>,
    /// The resourceVersion of each release's newest Secret, at the last refresh.
    release_versions: Vec<String>,
    running: Option<(u64, TaskHandle)>,
}

pub(super) struct Counts {
    tasks: Tasks<Counted>,
    slots: Arc<Semaphore>,
    last_serial: u64,
    states: BTreeMap<Key, CountState>,
    /// The counts that start once their planner has all the facts.
    due: BTreeMap<ClusterName, BTreeSet<RecordName>>,
}

impl Count {
    /// Whether it is certain that nothing would change.
    pub fn is_zero(&self) -> bool {
        self.changing.is_empty() && self.errors.is_empty()
    }

    pub fn describe(&self, reason: &str) -> String {
        let mut text = format!("it would change {}", counted(self.changing.len(), "object"));
        let named: Vec<_> = self.changing.iter().take(MOST_NAMED).map(ObjectId::to_string).collect();
        if !named.is_empty() {
            let more = if self.changing.len() > MOST_NAMED { ", ..." } else { "" };
            text += &format!(" ({}{more})", named.join(", "));
        }
        text += &format!("; {reason}");
        if let Some(first) = self.errors.first() {
            text += &format!("\n{} cannot be compared, such as: {first}", counted(self.errors.len(), "object"));
        }
        text
    }
}

impl Counts {
    pub fn new(tasks: Tasks<Counted>) -> Self {
        let slots = Arc::new(Semaphore::new(AT_ONCE));
        Self { tasks, slots, last_serial: 0, states: BTreeMap::new(), due: BTreeMap::new() }
    }

    /// Also ends the counts that are running.
    pub fn clear(&mut self) {
        self.states.clear();
        self.due.clear();
    }

    /// The cluster may have caught up, so what differed is compared again.
    pub fn next_round(&mut self, documents: &Documents, queue: &mut WorkQueue) {
        self.states.retain(|(record, _), _| documents.get(record).is_some());
        for ((record, _), state) in &mut self.states {
            let differs = state.count.as_ref().is_some_and(|it| !it.is_zero());
            if differs && state.running.is_none() {
                state.is_refresh_due = true;
                queue.add(record);
            }
        }
    }

    pub fn finish(&mut self, counted: Counted, documents: &mut Documents, queue: &mut WorkQueue) {
        let Some(state) = self.states.get_mut(&counted.key) else { return };
        if state.running.take_if(|(serial, _)| *serial == counted.serial).is_none() {
            return;
        }
        let (record, cluster) = &counted.key;
        state.count = Some(counted.count);
        state.is_current = true;
        state.unchanged.extend(counted.unchanged);
        // A chart's hooks and generated values depend on the release, which the old tool may have upgraded.
        if let Some(versions) = counted.release_versions.filter(|versions| *versions != state.release_versions) {
            state.release_versions = versions;
            documents.reread_cluster(record, cluster);
        }
        queue.add(record);
    }

    pub fn forget(&mut self, record: &RecordName, cluster: &ClusterName) {
        self.states.remove(&(record.clone(), cluster.clone()));
    }

    /// Notes whether the document must be counted. Gives its last count, and whether that is of what it wants now.
    pub fn review(&mut self, record: &RecordName, cluster: &ClusterName, sync: &ClusterSync) -> (Option<&Count>, bool) {
        let state = self.states.entry((record.clone(), cluster.clone())).or_default();
        let wanted = sync.planner().wanted(record);
        let is_same = match (&state.wanted, wanted) {
            (Some(old), Some(new)) => old.same_as(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        if !is_same {
            state.wanted = wanted.cloned();
            state.is_current = false;
            state.unchanged.clear();
            state.running = None;
        }
        if state.running.is_none() && (!state.is_current || state.is_refresh_due) {
            self.due.entry(cluster.clone()).or_default().insert(record.clone());
        }
        (state.count.as_ref(), state.is_current)
    }

    pub fn start_due(&mut self, pipeline: &Pipeline, clusters: &Clusters) {
        for (cluster, records) in std::mem::take(&mut self.due) {
            let Some(sync) = clusters.get(&cluster) else { continue };
            if !sync.planner().can_plan() {
                self.due.insert(cluster, records);
                continue;
            }
            for record in records {
                self.start((record, cluster.clone()), pipeline, sync);
            }
        }
    }

    fn start(&mut self, key: Key, pipeline: &Pipeline, sync: &ClusterSync) {
        let Some(state) = self.states.get_mut(&key) else { return };
        let (record, cluster) = &key;
        let mut changes = Vec::new();
        for planned in sync.planner().plan_paused(record) {
            if !matches!(&planned, PlannedAction::Apply(apply, _) if state.unchanged.contains(&apply.id)) {
                changes.push(PlannedChange::new(pipeline, cluster, sync, record.clone(), planned));
            }
        }
        let mut releases = Vec::new();
        if std::mem::take(&mut state.is_refresh_due) {
            releases.extend(state.wanted.iter().flat_map(|wanted| wanted.releases.iter()).map(|it| it.id.clone()));
        }
        self.last_serial += 1;
        let serial = self.last_serial;
        let api = sync.connection().api.acting_as(sync.planner().service_account(record));
        let slots = self.slots.clone();
        let sender = self.tasks.clone();
        let task = self.tasks.start(async move {
            let _slot = slots.acquire().await;
            let (count, unchanged) = Box::pin(count(changes)).await;
            let release_versions = Box::pin(release_versions(&api, &releases)).await;
            sender.send(Counted { key, serial, count, unchanged, release_versions });
        });
        state.running = Some((serial, task));
    }
}

/// Also gives the objects that would not change.
async fn count(changes: Vec<PlannedChange>) -> (Count, BTreeSet<ObjectId>) {
    let mut unchanged = BTreeSet::new();
    for change in &changes {
        if let PlannedAction::Apply(apply, _) = &change.planned {
            unchanged.insert(apply.id.clone());
        }
    }
    let mut preview = Preview::default();
    compare(changes, &mut preview).await;
    let mut changing = BTreeSet::new();
    for (_, _, difference) in preview.differences {
        if !changes_only_marks(&difference) {
            changing.insert(difference.id);
        }
    }
    unchanged.retain(|id| !changing.contains(id) && !preview.unchecked.contains(id));
    (Count { changing, errors: preview.errors }, unchanged)
}

fn changes_only_marks(difference: &Difference) -> bool {
    match difference.action {
        Action::Orphan => true,
        Action::Change => without_marks(&difference.before) == without_marks(&difference.after),
        Action::Create | Action::Recreate | Action::Delete | Action::Hold => false,
    }
}

fn without_marks(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        for name in ["labels", "annotations"] {
            let Some(Value::Object(mut map)) = metadata.remove(name) else { continue };
            map.retain(|key, _| !key.starts_with("towline.dev/"));
            if !map.is_empty() {
                metadata.insert(name.into(), map.into());
            }
        }
    }
    object
}

/// `None` if there are no releases, or one cannot be read. The next refresh then tries again.
async fn release_versions(api: &Api, releases: &[Arc<str>]) -> Option<Vec<String>> {
    let mut versions = Vec::new();
    for id in releases {
        let history = cluster::read_history(api, id).await.ok()?;
        versions.extend(history.latest.map(|(_, version)| version));
    }
    (!releases.is_empty()).then_some(versions)
}
