//! Keeping the Applications of a set with RollingSync to their steps.
//!
//! `dependsOn` would not do: a step must wait for all the earlier ones, which costs the square of their size.

use std::collections::{BTreeMap, BTreeSet};

use super::{documents::DocumentEntry, gates::Gates, tasks::now};
use crate::{
    model::{ClusterName, DocumentKind, HOME, Health, RecordName},
    plan::{
        Gate, Phase,
        steps::{self, Member},
    },
};

#[derive(Default)]
pub(super) struct Steps {
    /// By set, the gates that are not open.
    closed: BTreeMap<RecordName, BTreeMap<RecordName, Gate>>,
    /// The sets with a gate that will open once the planners have decided their deletions.
    unsettled: BTreeSet<RecordName>,
}

impl Steps {
    pub fn is_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn gate(&self, record: &RecordName, entry: &DocumentEntry) -> Gate {
        entry.parent().and_then(|set| self.closed.get(set)?.get(record)).cloned().unwrap_or_default()
    }

    /// A gate does not keep back the deletions of a document that has left git, so its planner is told this too.
    pub fn removal_wait(&self, record: &RecordName, entry: &DocumentEntry) -> Option<String> {
        match self.gate(record, entry) {
            Gate::Waiting(why) if entry.removal_reason().is_some() => Some(why),
            _ => None,
        }
    }

    /// Decides anew for the sets that the `changed` documents are or are in. Gives those whose gate has changed.
    pub fn update<'a>(&mut self, changed: impl Iterator<Item = &'a RecordName>, gates: &Gates) -> Vec<RecordName> {
        let documents = gates.pipeline.documents();
        let mut sets = std::mem::take(&mut self.unsettled);
        for record in changed {
            let Some(entry) = documents.get(record) else { continue };
            let line = [(record, entry)].into_iter().chain(documents.ancestors(entry));
            sets.extend(line.filter(|(_, it)| it.id().kind == DocumentKind::ApplicationSet).map(|it| it.0.clone()));
        }
        let mut moved = Vec::new();
        for set in sets {
            let children = documents.links().children(&set).filter_map(|record| Some((record, documents.get(record)?)));
            let (removed, present): (Vec<_>, Vec<_>) = children.partition(|(_, it)| it.removal_reason().is_some());
            let old = self.closed.remove(&set).unwrap_or_default();
            let mut new = version_gates(&present, gates);
            // A version that only deletes looks Ready until its deletions are decided.
            let has_decided = |name: &ClusterName| gates.clusters.get(name).is_none_or(|it| it.planner().has_decided());
            let is_opening = |record: &&RecordName| old.contains_key(*record) && !new.contains_key(*record);
            let opening = Vec::from_iter(present.iter().map(|(record, _)| *record).filter(is_opening).cloned());
            if !opening.is_empty() && !present.iter().flat_map(|(_, entry)| entry.targets()).all(has_decided) {
                new.extend(opening.into_iter().map(|record| (record, Gate::Applying)));
                self.unsettled.insert(set.clone());
            }
            new.extend(removal_gates(&removed, gates));
            moved.extend(old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).cloned());
            if !new.is_empty() {
                self.closed.insert(set, new);
            }
        }
        moved
    }
}

fn version_gates(applications: &[(&RecordName, &DocumentEntry)], gates: &Gates) -> BTreeMap<RecordName, Gate> {
    if !applications.iter().any(|(_, entry)| entry.in_force().is_some_and(|it| it.step().is_some())) {
        return BTreeMap::new();
    }
    let mut records = Vec::new();
    let mut members = Vec::new();
    for (record, entry) in applications {
        let step = entry.in_force().map(|document| document.step());
        if matches!(step, Some(None)) {
            continue;
        }
        let step = step.flatten();
        let cluster = entry.targets().next().cloned().unwrap_or_else(|| HOME.into());
        let sync = gates.clusters.get(&cluster);
        let mut readiness = gates.dependency_gate(record, &cluster);
        if readiness == Gate::Open && !gates.pipeline.documents().is_left_out(record) {
            let why = || format!("it waits for the deletions of {}", entry.id());
            readiness = match sync.and_then(|sync| sync.report(record, now())).map(|report| report.phase) {
                None | Some(Phase::Applied(Health::Ready)) => Gate::Open,
                Some(Phase::Working) => Gate::Applying,
                Some(Phase::Waiting(_) | Phase::Applied(Health::Progressing(_))) => Gate::Waiting(why()),
                Some(_) => Gate::Stuck(why()),
            };
        }
        let phase = sync.and_then(|sync| sync.readiness(record));
        records.push((*record).clone());
        members.push(Member {
            step: step.map(|step| step.number),
            max_update: step.and_then(|step| step.max_update).map(|amount| amount.0),
            has_started: matches!(phase, Some(Phase::Applied(health)) if health != Health::Ready),
            readiness,
        });
    }
    records.into_iter().zip(steps::gates(&members)).filter(|(_, gate)| *gate != Gate::Open).collect()
}

/// With `deletionOrder: Reverse`, a removed Application waits for the removed ones of later steps.
fn removal_gates(removed: &[(&RecordName, &DocumentEntry)], gates: &Gates) -> Vec<(RecordName, Gate)> {
    let mut ordered = Vec::new();
    for (record, entry) in removed {
        let status = gates.records.status(record);
        let remains = status.inventory.keys().any(|name| gates.clusters.names().any(|it| it == name));
        if remains && let Some(step) = status.removal_step {
            ordered.push((step, *record, entry.id()));
        }
    }
    let Some((last, _, id)) = ordered.iter().max() else { return Vec::new() };
    let gate = Gate::Waiting(format!("{id} is in a later step, and is removed first"));
    ordered.iter().filter(|(step, ..)| step < last).map(|(_, record, _)| ((*record).clone(), gate.clone())).collect()
}
