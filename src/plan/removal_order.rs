//! In what order removals are carried out: what others still need goes last.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Planner,
    classify::PruneCase,
    document_state::Removing,
    plan_prune::{CasesByRecord, Remains},
    prune::Verdict,
    removal_waits::Wait,
};
use crate::model::{
    Kind, ObjectId, RecordName, Removal,
    marks::{Stage, Tier, Wave},
};

/// Removals start with the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    wave: Wave,
    group: Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Foundation,
    BuiltIn,
    /// Their finalizers need an operator, which is made of built-in kinds.
    Custom,
    Admission,
}

impl Turn {
    pub fn of(kind: &Kind, wave: Wave) -> Self {
        let group = match Stage::of(kind, wave).tier {
            Tier::Foundation => Group::Foundation,
            Tier::Admission => Group::Admission,
            Tier::Ordinary if kind.is_custom() => Group::Custom,
            Tier::Ordinary => Group::BuiltIn,
        };
        Self { wave, group }
    }

    /// Whether a deleted object of this turn must be gone before `next` begins.
    fn must_end_before(self, next: Self) -> bool {
        self.wave > next.wave || (self.group == Group::Custom && self > next)
    }
}

impl PruneCase {
    fn turn(&self) -> Turn {
        Turn::of(&self.candidate.id.kind, self.wave)
    }

    fn is_deleted(&self) -> bool {
        !self.candidate.replacing && self.decision.verdict == Verdict::Remove(Removal::Delete)
    }

    fn is_free_to_go(&self) -> bool {
        self.wait.is_none() || self.candidate.approved.is_some()
    }

    /// Whether its deletion may stop an operator.
    fn stops_pods(&self) -> bool {
        let kind = self.candidate.id.kind.as_str();
        self.is_deleted() && matches!(kind, "Deployment.apps" | "StatefulSet.apps" | "DaemonSet.apps" | Kind::NAMESPACE)
    }
}

fn until_gone(id: &ObjectId) -> String {
    format!(
        "its deletions wait until {id} is gone; if nothing will remove its finalizers, run: \
         kubectl patch {} --type=merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'",
        id.for_kubectl()
    )
}

impl Planner {
    pub(super) fn queue_removals(&mut self, by_record: &CasesByRecord, remains: &BTreeMap<RecordName, Remains>) {
        let deleting: BTreeSet<_> = by_record
            .iter()
            .filter(|(record, cases)| {
                cases.iter().any(|case| case.is_deleted())
                    || remains.get(record).is_some_and(|remains| !remains.terminating.is_empty())
            })
            .map(|(record, _)| record)
            .collect();
        let dependants = self.deleting_dependants(&deleting);
        let finalizing = self.custom_resources_going(by_record, remains, &dependants);
        self.has_waiting_removals = by_record.values().flatten().any(|case| case.wait.is_some());

        for (record, cases) in by_record {
            let mut going = Vec::new();
            for case in cases.iter().filter(|case| matches!(case.decision.verdict, Verdict::Remove(_))) {
                if case.candidate.replacing {
                    self.permit_recreate(&case.candidate.id);
                } else {
                    going.push(*case);
                }
            }
            let removing = if going.is_empty() {
                Removing::Nothing
            } else if self.documents[record].controls.paused {
                Removing::Behind
            } else if let Some(other) = dependants.get(record) {
                Removing::Waiting(format!("its deletions wait for those of {other}"))
            } else {
                // The operator of another document's custom resource may be among this one's workloads.
                let stops_pods = going.iter().any(|case| case.stops_pods());
                let is_awaited = |other| stops_pods && other != record && !self.depends(record, other);
                let awaited = finalizing.iter().find(|(other, _)| is_awaited(other)).map(|(_, why)| why.as_str());
                self.queue_turn(record, &going, remains.get(record), awaited)
            };
            if let Some(document) = self.documents.get_mut(record).filter(|document| document.removing != removing) {
                document.removing = removing;
                self.touched.insert(record.clone());
            }
        }
    }

    /// For each document that has one, a document that depends on it and whose own deletions are not over.
    fn deleting_dependants(&self, deleting: &BTreeSet<&RecordName>) -> BTreeMap<RecordName, RecordName> {
        let dependencies: BTreeMap<_, _> = deleting.iter().map(|record| (*record, self.dependencies(record))).collect();
        let mut dependants = BTreeMap::new();
        for (record, all) in &dependencies {
            for dependency in all {
                // Removed documents can form a cycle with the ones that replaced them.
                if dependencies.get(dependency).is_none_or(|back| !back.contains(record)) {
                    dependants.entry((*dependency).clone()).or_insert_with(|| (*record).clone());
                }
            }
        }
        dependants
    }

    /// Direct and indirect ones.
    fn dependencies<'a>(&'a self, record: &'a RecordName) -> BTreeSet<&'a RecordName> {
        let mut found = BTreeSet::new();
        let mut frontier = vec![record];
        while let Some(next) = frontier.pop() {
            for dependency in self.documents.get(next).into_iter().flat_map(|document| &document.controls.depends_on) {
                if found.insert(dependency) {
                    frontier.push(dependency);
                }
            }
        }
        found
    }

    fn depends(&self, record: &RecordName, on: &RecordName) -> bool {
        self.dependencies(record).contains(on)
    }

    /// The documents whose custom resources are being deleted, each with what to tell those that wait for it. One that
    /// waits for some document's workloads itself is left out, or the two could wait for each other.
    fn custom_resources_going(
        &self,
        by_record: &CasesByRecord,
        remains: &BTreeMap<RecordName, Remains>,
        dependants: &BTreeMap<RecordName, RecordName>,
    ) -> Vec<(RecordName, String)> {
        let mut found = Vec::new();
        for (record, cases) in by_record {
            let mut terminating = remains.get(record).into_iter().flat_map(|remains| &remains.terminating);
            if let Some((_, id)) = terminating.find(|(turn, _)| turn.group == Group::Custom) {
                found.push((record.clone(), until_gone(id)));
                continue;
            }
            if dependants.contains_key(record) || self.documents[record].controls.paused {
                continue;
            }
            let custom = cases.iter().filter(|case| case.is_deleted() && case.turn().group == Group::Custom);
            let Some(first) = custom.max_by_key(|case| case.turn()) else { continue };
            let may_wait_for_others = cases.iter().any(|case| case.stops_pods())
                && cases.iter().any(|case| case.turn() > first.turn() && case.turn().group < Group::Custom);
            if !may_wait_for_others {
                found.push((record.clone(), format!("its deletions wait until {} is gone", first.candidate.id)));
            }
        }
        found
    }

    /// Queues the greatest turn of a document's removals, if its time has come.
    fn queue_turn(
        &mut self,
        record: &RecordName,
        going: &[&PruneCase],
        remains: Option<&Remains>,
        custom_resource: Option<&str>,
    ) -> Removing {
        // An approved removal may be what the others wait for, so they do not hold it up.
        let has_approved = going.iter().any(|case| case.candidate.approved.is_some());
        let counting = || going.iter().filter(|case| !has_approved || case.is_free_to_go());
        let Some(turn) = counting().map(|case| case.turn()).max() else { return Removing::Nothing };
        let (ready, waiting): (Vec<&PruneCase>, Vec<&PruneCase>) =
            counting().filter(|case| case.turn() == turn).partition(|case| case.is_free_to_go());
        if ready.is_empty() {
            return match waiting.iter().filter_map(|case| case.wait.clone()).max() {
                Some(Wait::Rollout(why)) => Removing::AfterRollout(why),
                Some(Wait::Waiting(why)) => Removing::Waiting(why),
                Some(Wait::Stuck(why)) => Removing::Blocked(format!("it still has objects that left git: {why}")),
                Some(Wait::Working) | None => Removing::Behind,
            };
        }
        let mut terminating = remains.into_iter().flat_map(|remains| &remains.terminating);
        if let Some((_, id)) = terminating.find(|(earlier, _)| earlier.must_end_before(turn)) {
            return Removing::Waiting(until_gone(id));
        }
        if let Some(why) = custom_resource
            && turn.group < Group::Custom
        {
            return Removing::Waiting(why.into());
        }
        let mut removing = Removing::Working;
        for PruneCase { candidate, decision, uid, .. } in ready {
            let Verdict::Remove(removal) = decision.verdict else { continue };
            let object_state = &self.objects[&candidate.id];
            if let Some(retry_state) = object_state.retry_state.as_ref().filter(|retry_state| retry_state.is_reported())
            {
                removing = Removing::Failed(format!("cannot remove {}: {}", candidate.id, retry_state.failure.message));
            }
            if object_state.flight.is_none()
                && object_state.retry_state.as_ref().is_none_or(|retry_state| retry_state.retry_at <= self.now)
            {
                self.removals.insert(candidate.id.clone(), (record.clone(), uid.clone(), removal));
            }
        }
        removing
    }

    fn permit_recreate(&mut self, id: &ObjectId) {
        let Some(object_state) = self.objects.get_mut(id) else { return };
        object_state.may_recreate = true;
        if let Some(retry_state) = &mut object_state.retry_state {
            retry_state.retry_at = self.now;
            retry_state.attempts = 0;
        }
        self.refresh(id);
        self.prune_due = true;
    }
}
