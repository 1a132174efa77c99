//! Each governed document's rollout: its state, and telling the clusters whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    removal,
    turns::{Handover, gate_of, is_stored},
    views,
    windows::{Openings, Subject, Windows},
};
use crate::{
    document::Document,
    model::{ClusterName, RecordName, RolloutState, Version},
    plan::{
        Gate,
        rollout::{self, ClusterView, RolloutInput, Standing},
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
    openings: Openings,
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
        Self {
            states: stored.collect(),
            unsettled: BTreeSet::new(),
            retried: BTreeSet::new(),
            openings: Openings::default(),
        }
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
        let own = entry.in_force().map_or(&[][..], |document| &document.windows);
        let places = entry.targets().chain(records.status(record).inventory.keys());
        let has_windows = Subject { entry, own, documents, clusters }.has_any(places);
        let Some(document) = entry.in_force() else {
            if has_windows && entry.removal_reason().is_some() {
                self.states.entry(record.clone()).or_default();
            }
            return;
        };
        let is_rolled_back = !records.status(record).rollback_request(records.spec(record)).is_empty();
        let is_governed = document.rollout().is_some() || is_rolled_back || has_windows;
        if is_governed {
            self.states.entry(record.clone()).or_default().windows.clone_from(&document.windows);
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
        let (clusters, opens_at) = view_all(record, document, entry, state, parts, &mut self.openings, now);
        let spec = parts.records.spec(record);
        let request = parts.records.status(record).rollback_request(spec);
        let input = RolloutInput {
            record,
            policy: &views::policy(document),
            clusters: &clusters,
            promoted: &spec.promoted,
            rollback: Some((request, views::rollback_target(document, parts.records.status(record), request))),
            is_retried: self.retried.remove(record),
            now,
        };
        let before = state.clone();
        removal::end_promotion(record, entry, parts.clusters, parts.records, state);
        let decision = rollout::decide(state, &input);
        if let Some(at) = decision.wake_at.into_iter().chain(opens_at).min() {
            wake(record, at, parts);
        }
        for (name, _) in parts.clusters.iter().filter(|(name, _)| !decision.turns.contains_key(*name)) {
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
        let has_changed = *state != before;
        self.order_removal(record, parts);
        has_changed
    }

    /// A document goes from a cluster within its windows, and once it has left git, in the order of its stages.
    fn order_removal(&mut self, record: &RecordName, parts: &mut Parts) {
        let (Some(entry), Some(state)) = (parts.documents.get(record), self.states.get(record)) else { return };
        let subject = Subject { entry, own: &state.windows, documents: parts.documents, clusters: parts.clusters };
        let (waits, opens_at) = removal::waits(record, subject, state, parts.records, &mut self.openings);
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
    openings: &mut Openings,
    now: Timestamp,
) -> (Vec<ClusterView>, Option<Timestamp>) {
    let status = parts.records.status(record);
    let ready: BTreeSet<_> = status.clusters.iter().filter(|it| it.ready).map(|it| &it.name).collect();
    let subject = Subject { entry, own: &document.windows, documents: parts.documents, clusters: parts.clusters };
    let mut all = Vec::new();
    let mut opens_at = None;
    for (destination, _) in entry.destinations() {
        let name = &destination.name;
        let sync = parts.clusters.get(name);
        let inventory = sync.and_then(|sync| sync.planner().inventory(record)).or(status.inventory.get(name));
        let render = entry.sound_render_for(name);
        let mut applied = inventory.and_then(|it| it.versions.first()).map(|applied| &applied.version);
        let mut windows = openings.review(subject, name, now);
        if let Some(parent) = render.filter(|render| !render.yielded.is_empty()) {
            // An inventory does not follow a change of the children alone.
            let last = status.history.iter().find(|it| it.was_ready).map(|it| &it.version);
            applied = last.filter(|last| applied.is_none_or(|it| it.is_same_as(last))).or(applied);
            // It changes nothing itself, and its children have its windows, unless those are an Argo CD project's.
            let is_passed_on = !document.id.kind.is_imported() || document.windows.is_empty();
            if is_passed_on && parent.wanted.objects.is_empty() && inventory.is_none_or(|it| it.objects == 0) {
                windows = Windows::default();
            }
        }
        opens_at = opens_at.into_iter().chain(windows.opens_at).min();
        let newest = status.history.first().map(|it| &it.version);
        let has_newest =
            applied.zip(newest).is_some_and(|(it, newest)| it.id == newest.id || it.has_same_commits(newest));
        all.push(ClusterView {
            name: name.clone(),
            stage: views::stage_of(document, destination.labels.as_ref()),
            wanted: if sync.is_some() { render.map(|it| (*it.wanted.version).clone()) } else { None },
            applied: applied.cloned(),
            is_recorded_ready: ready.contains(name),
            is_broken_since_applied: sync.is_some() && render.is_none() && has_newest,
            pinned_id: sync.and_then(|sync| views::pinned_id(record, entry, name, sync)),
            standing: views::standing(record, name, state.clusters.get(name), parts.clusters),
            closed: windows.closed,
            is_strictly_closed: windows.is_strict,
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
