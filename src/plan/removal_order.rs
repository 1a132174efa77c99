//! In what order removals are carried out: what others still need goes last.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    document_state::RemovalState,
    planner::Planner,
    prune_case::{CasesByRecord, Leftovers, PruneCase, Wait},
    prune_rules::Verdict,
    removal_stage::Group,
    uninstall::UninstallWait,
};
use crate::model::{HoldReason, ObjectId, RecordName};

/// For each document that has one, a document that depends on it and whose own deletions are not over.
pub(super) struct Dependants {
    pub any: BTreeMap<RecordName, RecordName>,
    /// Without those whose deletions wait for health, which may be waiting for this very document.
    pub active: BTreeMap<RecordName, RecordName>,
}

fn until_gone(id: &ObjectId) -> String {
    format!(
        "its deletions wait until {id} is gone; if nothing will remove its finalizers, run: \
         kubectl patch {} --type=merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'",
        id.for_kubectl()
    )
}

impl Planner {
    pub(super) fn queue_removals(
        &mut self,
        by_record: &CasesByRecord,
        leftovers: &BTreeMap<RecordName, Leftovers>,
        dependants: &Dependants,
    ) {
        let finalizing = self.finalizing_documents(by_record, leftovers, &dependants.any);
        self.has_waiting_removals = by_record.values().flatten().any(|case| case.wait.is_some());

        for (record, cases) in by_record {
            let mut to_remove = Vec::new();
            for case in cases.iter().filter(|case| matches!(case.decision.verdict, Verdict::Remove(_))) {
                if case.candidate.replacing {
                    self.permit_recreate(&case.candidate.id);
                } else {
                    to_remove.push(*case);
                }
            }
            let is_approved = to_remove.iter().all(|case| case.candidate.approved.is_some());
            let dependant = if is_approved { dependants.active.get(record) } else { dependants.any.get(record) };
            let uninstall_wait = self.review_uninstalls(record, cases, dependant.is_some());
            if matches!(uninstall_wait, Some(UninstallWait::Foundation)) {
                to_remove.retain(|case| !case.candidate.id.kind.contains_objects());
            }
            let removal_state = if let Some(UninstallWait::All(removal_state)) = uninstall_wait {
                self.has_waiting_removals = true;
                removal_state
            } else if to_remove.is_empty() {
                RemovalState::Nothing
            } else if self.documents[record].controls.paused || !self.has_turn(record) {
                RemovalState::AfterApplies
            } else if let Some(other) = dependant.filter(|other| self.is_left_out(other)) {
                RemovalState::Blocked(format!("its deletions wait for those of {other}; add --only {other}"))
            } else if let Some(other) = dependant {
                RemovalState::Waiting(format!("its deletions wait for those of {other}"))
            } else {
                // The operator of another document's custom resource may be among this one's workloads.
                let stops_pods = to_remove.iter().any(|case| case.stops_pods());
                let is_awaited = |other| stops_pods && other != record && !self.depends(record, other);
                let awaited = finalizing.iter().find(|(other, _)| is_awaited(other)).map(|(_, why)| why.as_str());
                self.queue_stage(record, &to_remove, leftovers.get(record), awaited)
            };
            if let Some(document) =
                self.documents.get_mut(record).filter(|document| document.removal_state != removal_state)
            {
                if let RemovalState::Waiting(reason)
                | RemovalState::AfterRollout(reason)
                | RemovalState::Blocked(reason) = &removal_state
                {
                    tracing::debug!(%record, reason, "removals wait");
                }
                document.removal_state = removal_state;
                self.touched.insert(record.clone());
            }
        }
    }

    pub(super) fn dependants(
        &self,
        by_record: &CasesByRecord,
        leftovers: &BTreeMap<RecordName, Leftovers>,
    ) -> Dependants {
        let mut deleting = BTreeSet::new();
        let mut active = BTreeSet::new();
        for (record, cases) in by_record {
            let is_finalizing = leftovers.get(record).is_some_and(|leftovers| !leftovers.terminating.is_empty());
            if is_finalizing || cases.iter().any(|case| case.is_deleted()) {
                deleting.insert(record);
            }
            if is_finalizing || cases.iter().any(|case| case.is_deleted() && !case.waits_for_health(false)) {
                active.insert(record);
            }
        }
        let any = self.deleting_dependants(&deleting);
        if active == deleting {
            return Dependants { active: any.clone(), any };
        }
        // One that waits for a dependant of its own is not active either.
        let waiting = deleting.difference(&active).copied().collect();
        let behind_waiting = self.deleting_dependants(&waiting);
        active.retain(|record| {
            !behind_waiting.contains_key(*record)
                || by_record[*record].iter().any(|case| case.candidate.approved.is_some())
        });
        Dependants { any, active: self.deleting_dependants(&active) }
    }

    /// A held workload keeps its configuration, and a held custom resource what may be its operator.
    pub(super) fn hold_what_held_objects_need(&self, cases: &mut [PruneCase]) {
        let mut users = BTreeMap::new();
        let mut custom_resource = None;
        for case in cases.iter().filter(|case| case.is_held() && !case.candidate.replacing) {
            let id = &case.candidate.id;
            let Some(live) = &self.objects[id].live else { continue };
            if live.has_pods {
                users.extend(live.uses.iter().map(|key| (*key, id.clone())));
            }
            if id.kind.is_custom() && live.has_finalizers {
                custom_resource.get_or_insert(id.clone());
            }
        }
        if users.is_empty() && custom_resource.is_none() {
            return;
        }
        let stopping: BTreeSet<_> = cases.iter().filter(|it| it.stops_pods()).map(|it| it.record.clone()).collect();
        for case in cases.iter_mut().filter(|case| case.is_deleted() && case.candidate.approved.is_none()) {
            let mut needing = users.get(&case.candidate.id.key());
            if stopping.contains(&case.record) && case.stage().group < Group::Custom {
                needing = needing.or(custom_resource.as_ref());
            }
            if let Some(id) = needing {
                case.decision.verdict = Verdict::Hold(HoldReason::Blocked);
                case.wait = Some(Wait::Stuck(format!("{id} is held and may need them")));
            }
        }
    }

    fn deleting_dependants(&self, deleting: &BTreeSet<&RecordName>) -> BTreeMap<RecordName, RecordName> {
        let mut dependants = BTreeMap::new();
        // What one document depends on is not walked again for the next, so a chain costs its length.
        for record in deleting {
            let mut frontier = vec![*record];
            while let Some(next) = frontier.pop() {
                for dependency in self.direct_dependencies(next) {
                    if !dependants.contains_key(dependency) {
                        dependants.insert(dependency.clone(), (*record).clone());
                        frontier.push(dependency);
                    }
                }
            }
        }
        if self.has_cycle(&dependants) { self.deleting_dependants_with_cycles(deleting) } else { dependants }
    }

    /// Whether some of the keys depend on each other. All that one of them depends on must be among them.
    fn has_cycle(&self, records: &BTreeMap<RecordName, RecordName>) -> bool {
        let mut dependants: BTreeMap<_, usize> = records.keys().map(|record| (record, 0)).collect();
        for dependency in records.keys().flat_map(|record| self.direct_dependencies(record)) {
            *dependants.entry(dependency).or_default() += 1;
        }
        let mut free: Vec<_> = records.keys().filter(|record| dependants[record] == 0).collect();
        let mut left = records.len();
        while let Some(record) = free.pop() {
            left -= 1;
            for dependency in self.direct_dependencies(record) {
                let count = dependants.entry(dependency).or_default();
                *count -= 1;
                if *count == 0 {
                    free.push(dependency);
                }
            }
        }
        left > 0
    }

    /// Removed documents can form a cycle with the ones that replaced them. Those in it do not wait for each other.
    fn deleting_dependants_with_cycles(&self, deleting: &BTreeSet<&RecordName>) -> BTreeMap<RecordName, RecordName> {
        let dependencies: BTreeMap<_, _> = deleting.iter().map(|record| (*record, self.dependencies(record))).collect();
        let mut dependants = BTreeMap::new();
        for (record, all) in &dependencies {
            for dependency in all {
                if dependencies.get(dependency).is_none_or(|back| !back.contains(record)) {
                    dependants.entry((*dependency).clone()).or_insert_with(|| (*record).clone());
                }
            }
        }
        dependants
    }

    fn direct_dependencies(&self, record: &RecordName) -> impl Iterator<Item = &RecordName> {
        self.documents.get(record).into_iter().flat_map(|document| &document.controls.depends_on)
    }

    /// Direct and indirect ones.
    fn dependencies<'a>(&'a self, record: &'a RecordName) -> BTreeSet<&'a RecordName> {
        let mut found = BTreeSet::new();
        let mut frontier = vec![record];
        while let Some(next) = frontier.pop() {
            for dependency in self.direct_dependencies(next) {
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
    fn finalizing_documents(
        &self,
        by_record: &CasesByRecord,
        leftovers: &BTreeMap<RecordName, Leftovers>,
        dependants: &BTreeMap<RecordName, RecordName>,
    ) -> Vec<(RecordName, String)> {
        let mut found = Vec::new();
        for (record, cases) in by_record {
            let mut terminating = leftovers.get(record).into_iter().flat_map(|leftovers| &leftovers.terminating);
            if let Some((_, id)) = terminating.find(|(stage, _)| stage.group == Group::Custom) {
                found.push((record.clone(), until_gone(id)));
                continue;
            }
            if dependants.contains_key(record) || self.documents[record].controls.paused {
                continue;
            }
            let custom = cases.iter().filter(|case| case.is_deleted() && case.stage().group == Group::Custom);
            let Some(first) = custom.max_by_key(|case| case.stage()) else { continue };
            let may_wait_for_others = cases.iter().any(|case| case.stops_pods())
                && cases.iter().any(|case| case.stage() > first.stage() && case.stage().group < Group::Custom);
            if !may_wait_for_others {
                found.push((record.clone(), format!("its deletions wait until {} is gone", first.candidate.id)));
            }
        }
        found
    }

    /// Queues the greatest stage of a document's removals, if its time has come.
    fn queue_stage(
        &mut self,
        record: &RecordName,
        to_remove: &[&PruneCase],
        leftovers: Option<&Leftovers>,
        custom_resource: Option<&str>,
    ) -> RemovalState {
        // An approved removal may be what the others wait for, so they do not hold it up.
        let has_approved = to_remove.iter().any(|case| case.candidate.approved.is_some());
        let counting = || to_remove.iter().filter(|case| !has_approved || case.is_free_to_go());
        let Some(stage) = counting().map(|case| case.stage()).max() else { return RemovalState::Nothing };
        let (ready, waiting): (Vec<&PruneCase>, Vec<&PruneCase>) =
            counting().filter(|case| case.stage() == stage).partition(|case| case.is_free_to_go());
        if ready.is_empty() {
            return match waiting.iter().filter_map(|case| case.wait.clone()).max() {
                Some(Wait::Rollout(why)) => RemovalState::AfterRollout(why),
                Some(Wait::Waiting(why)) => RemovalState::Waiting(why),
                Some(Wait::Stuck(why)) => RemovalState::Blocked(format!("it still has objects that left git: {why}")),
                Some(Wait::Working) | None => RemovalState::AfterApplies,
            };
        }
        let mut terminating = leftovers.into_iter().flat_map(|leftovers| &leftovers.terminating);
        if let Some((_, id)) = terminating.find(|(earlier, _)| earlier.must_end_before(stage)) {
            return RemovalState::Waiting(until_gone(id));
        }
        if let Some(why) = custom_resource
            && stage.group < Group::Custom
        {
            return RemovalState::Waiting(why.into());
        }
        let mut removal_state = RemovalState::Working;
        for PruneCase { candidate, decision, uid, .. } in ready {
            let Verdict::Remove(removal) = decision.verdict else { continue };
            let state = &self.objects[&candidate.id];
            if let Some(retry_state) = state.retry_state.as_ref().filter(|retry_state| retry_state.is_reported()) {
                removal_state =
                    RemovalState::Failed(format!("cannot remove {}: {}", candidate.id, retry_state.failure.message));
            }
            if state.in_flight.is_none()
                && state.retry_state.as_ref().is_none_or(|retry_state| retry_state.retry_at <= self.now)
            {
                self.removals.insert(candidate.id.clone(), (record.clone(), uid.clone(), removal));
            }
        }
        removal_state
    }

    fn permit_recreate(&mut self, id: &ObjectId) {
        let Some(state) = self.objects.get_mut(id) else { return };
        state.may_recreate = true;
        if let Some(retry_state) = &mut state.retry_state {
            retry_state.retry_at = self.now;
            retry_state.attempts = 0;
        }
        self.refresh(id);
        self.prune_due = true;
    }
}
