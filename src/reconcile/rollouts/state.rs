//! Each governed document's rollout: its state, and telling the clusters whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    turns::{Handover, gate_of, is_stored},
    views, windows,
};
use crate::{
    document::Document,
    model::{ClusterName, RecordName, RolloutState, StageState, Version},
    plan::{
        Gate,
        rollout::{self, ClusterView, RolloutInput, Standing, Wait},
    },
    reconcile::{
        clusters::Clusters,
        documents::{DocumentEntry, Documents},
        queue::WorkQueue,
        status_writer::Records,
    },
};

/// The wall clock may be set, or the machine suspended, so a far time is looked at again meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub(in crate::reconcile) struct Rollouts {
    /// A document with no stages, windows or rollback has none.
    states: BTreeMap<RecordName, RolloutState>,
    /// Those that wait for something of which no planner will tell, such as another document's render.
    unsettled: BTreeSet<RecordName>,
    retried: BTreeSet<RecordName>,
}

/// What deciding reads and changes, for one step.
pub(in crate::reconcile) struct Parts<'a> {
    pub documents: &'a mut Documents,
    pub clusters: &'a mut Clusters,
    pub records: &'a Records,
    pub queue: &'a mut WorkQueue,
    pub now: Instant,
}

impl Rollouts {
    pub fn new(records: &Records) -> Self {
        let stored = records.documents().filter_map(|(record, status)| Some((record.clone(), status.rollout.clone()?)));
        Self { states: stored.collect(), unsettled: BTreeSet::new(), retried: BTreeSet::new() }
    }

    pub fn state(&self, record: &RecordName) -> Option<&RolloutState> {
        self.states.get(record)
    }

    pub fn pinned(&self, record: &RecordName, cluster: &str) -> Option<&Version> {
        self.states.get(record)?.pinned(cluster)
    }

    pub fn note_retry(&mut self, record: &RecordName) {
        if self.states.contains_key(record) {
            self.retried.insert(record.clone());
        }
    }

    pub fn forget(&mut self, record: &RecordName) {
        self.states.remove(record);
        self.retried.remove(record);
    }

    /// Gives the document a state, or takes it away. Call it before its planners are told of it.
    pub fn prepare(&mut self, record: &RecordName, documents: &Documents, clusters: &Clusters, records: &Records) {
        let Some(entry) = documents.get(record) else { return };
        let Some(document) = entry.in_force() else { return };
        let is_governed = document.rollout().is_some()
            || !records.spec(record).rollback.is_empty()
            || windows::exist(document, &documents.env().config, clusters, entry.targets());
        if is_governed {
            self.states.entry(record.clone()).or_default();
        } else {
            self.forget(record);
        }
    }

    /// Call it after the planners have acted. Adds the documents whose state has changed to `changed`.
    pub fn advance(&mut self, changed: &mut BTreeSet<RecordName>, mut parts: Parts) {
        let mut due = std::mem::take(&mut self.unsettled);
        due.extend(changed.iter().filter(|record| self.states.contains_key(*record)).cloned());
        for record in due {
            let Some(entry) = parts.documents.get(&record) else { continue };
            if entry.removal_reason().is_some() {
                self.order_removal(&record, &mut parts);
            } else if let Some(document) = entry.in_force().cloned()
                && self.decide(&record, &document, &mut parts)
            {
                changed.insert(record);
            }
        }
    }

    /// Whether the state has changed.
    fn decide(&mut self, record: &RecordName, document: &Document, parts: &mut Parts) -> bool {
        let (Some(entry), Some(state)) = (parts.documents.get(record), self.states.get_mut(record)) else {
            return false;
        };
        let now = Timestamp::now();
        let is_rendering = |name: &ClusterName| parts.clusters.get(name).is_some() && entry.is_rendering(name);
        if entry.targets().any(is_rendering)
            || parts.documents.has_unread_commit()
            || parts.documents.may_be_redefined(entry)
        {
            self.unsettled.insert(record.clone());
            return false;
        }
        let (clusters, opens_at) = view_all(record, document, entry, state, parts, now);
        let spec = parts.records.spec(record);
        let input = RolloutInput {
            record,
            policy: &views::policy(document),
            clusters: &clusters,
            promoted: &spec.promoted,
            rollback: Some((&spec.rollback, parts.records.status(record).rollback_target(&spec.rollback))),
            is_retried: self.retried.remove(record),
            now,
        };
        let before = state.clone();
        let decision = rollout::decide(state, &input);
        if let Some(at) = decision.wake_at.into_iter().chain(opens_at).min() {
            wake(record, at, parts);
        }
        for (name, sync) in parts.clusters.iter_mut().filter(|(name, _)| !decision.turns.contains_key(*name)) {
            sync.set_turn(record, Gate::Open, None);
            parts.documents.unpin(record, name);
        }
        let stored = parts.records.stored(record).and_then(|it| it.status.rollout.as_ref());
        for view in &clusters {
            let has_new_pin = match (before.pinned(&view.name), state.pinned(&view.name)) {
                (Some(old), Some(new)) => !old.has_same_commits(new),
                (old, new) => old.is_some() != new.is_some(),
            };
            if has_new_pin {
                tracing::debug!(%record, cluster = %view.name, pinned = ?state.pinned(&view.name), "choosing a version");
                parts.documents.unpin(record, &view.name);
                parts.queue.add(record);
            }
            if let Some((turn, sync)) = decision.turns.get(&view.name).zip(parts.clusters.get_mut(&view.name)) {
                let has_turn = sync.planner().has_turn(record);
                let handover = Handover {
                    has_new_pin,
                    wants_another: views::wants_given(record, state.clusters.get(&view.name), sync) == Some(false),
                    must_store: !has_turn && !is_stored(&view.name, state, stored),
                };
                let (gate, shown) = gate_of(turn, view, handover);
                if gate == Gate::Open && !has_turn {
                    // What it will say of this version is only known after its planner's next step.
                    parts.queue.add(record);
                }
                if gate == Gate::Applying || (gate == Gate::Open && view.standing == Standing::Working) {
                    self.unsettled.insert(record.clone());
                }
                sync.set_turn(record, gate, shown);
            }
        }
        *state != before
    }

    /// A document that has left git goes from its clusters in the order of its stages, and within their windows.
    fn order_removal(&mut self, record: &RecordName, parts: &mut Parts) {
        let Some(state) = self.states.get(record) else { return };
        let inventory = &parts.records.status(record).inventory;
        let remains = |name: &ClusterName| inventory.contains_key(name) && parts.clusters.names().any(|it| it == name);
        let first = state.clusters.iter().filter(|(name, _)| remains(name)).min_by_key(|(_, it)| it.stage);
        let mut waits = Vec::new();
        let mut opens_at = None;
        for (name, _) in parts.clusters.iter() {
            let stage = state.clusters.get(name).map_or(0, |progress| progress.stage);
            let windows = windows::review(None, &parts.documents.env().config, parts.clusters, name, Timestamp::now());
            opens_at = opens_at.into_iter().chain(windows.opens_at).min();
            let wait = match (first.filter(|(_, first)| first.stage < stage), windows.closed) {
                _ if !remains(name) => None,
                (Some((ahead, _)), _) => {
                    Some(Wait::new(StageState::Blocked, format!("it has left git, and is removed from {ahead} first")))
                }
                (None, closed) => closed.map(|why| Wait::new(StageState::OutsideWindow, why)),
            };
            waits.push((name.clone(), wait));
        }
        for (name, wait) in waits {
            let gate = wait.as_ref().map_or(Gate::Open, |wait| Gate::Stuck(wait.message.clone()));
            if gate != Gate::Open {
                self.unsettled.insert(record.clone());
            }
            let Some(sync) = parts.clusters.get_mut(&name) else { continue };
            if gate == Gate::Open && !sync.planner().has_turn(record) {
                parts.queue.add(record);
            }
            sync.set_turn(record, gate, wait);
        }
        if let Some(at) = opens_at {
            wake(record, at, parts);
        }
    }
}

/// Also gives the time at which the first closed window opens.
fn view_all(
    record: &RecordName,
    document: &Document,
    entry: &DocumentEntry,
    state: &RolloutState,
    parts: &Parts,
    now: Timestamp,
) -> (Vec<ClusterView>, Option<Timestamp>) {
    let status = parts.records.status(record);
    let ready: BTreeSet<_> = status.clusters.iter().filter(|it| it.ready).map(|it| &it.name).collect();
    let mut all = Vec::new();
    let mut opens_at = None;
    for (destination, _) in entry.destinations() {
        let name = &destination.name;
        let sync = parts.clusters.get(name);
        let inventory = sync.and_then(|sync| sync.planner().inventory(record)).or(status.inventory.get(name));
        let windows = windows::review(Some(document), &parts.documents.env().config, parts.clusters, name, now);
        opens_at = opens_at.into_iter().chain(windows.opens_at).min();
        all.push(ClusterView {
            name: name.clone(),
            stage: views::stage_of(document, destination.labels.as_ref()),
            wanted: entry.sound_render_for(name).filter(|_| sync.is_some()).map(|it| (*it.wanted.version).clone()),
            applied: inventory.and_then(|it| it.versions.first()).map(|applied| applied.version.clone()),
            is_recorded_ready: ready.contains(name),
            pinned_id: sync.and_then(|sync| views::pinned_id(record, entry, name, sync)),
            standing: views::standing(record, name, state.clusters.get(name), parts.clusters),
            closed: windows.closed,
        });
    }
    (all, opens_at)
}

fn wake(record: &RecordName, at: Timestamp, parts: &mut Parts) {
    let left = Duration::try_from(Timestamp::now().duration_until(at)).unwrap_or_default().min(LONGEST_SLEEP);
    let at = parts.now + left + Duration::from_millis(5);
    if !parts.queue.has_by(record, at + Duration::from_millis(20)) {
        parts.queue.add_at(record, at);
    }
}
