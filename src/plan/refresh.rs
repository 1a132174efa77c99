//! Working out where one object stands, after anything about it has changed.

use super::{
    document_state::DocumentState,
    entries::{ApplyState, HookStep, WantedObject},
    object_state::ObjectState,
    planner::Planner,
};
use crate::model::{Health, JobResult, Live, ObjectId, RecordName};

impl Planner {
    pub(super) fn refresh_document(&mut self, record: &RecordName) {
        let ids: Vec<_> = self.documents[record].entries.iter().map(|entry| entry.id.clone()).collect();
        for id in &ids {
            self.refresh(id);
        }
    }

    /// Brings the queues, the timers and the entry of each document that wants the object in line with its state.
    pub(super) fn refresh(&mut self, id: &ObjectId) {
        self.drop_stale_state(id);
        self.note_last_write(id);
        self.note_job_run(id);
        self.note_hook_results(id, None);
        self.repairs.remove(id);
        self.retries.remove(id);
        self.ids_to_check_for_prune.remove(id);
        self.suspended.remove(id);
        self.drifted.remove(id);
        let Some(state) = self.objects.get(id) else { return };
        if state.is_empty() {
            if state.is_of_interest {
                self.interests.push((id.clone(), false));
            }
            self.objects.remove(id);
            return;
        }
        self.index_object(id);
        self.schedule_object(id);
        self.update_entries(id);
    }

    /// Enters the object in the sets that spare other steps a walk over all objects.
    fn index_object(&mut self, id: &ObjectId) {
        let state = &self.objects[id];
        if self.needs_prune_check(state) {
            self.ids_to_check_for_prune.insert(id.clone());
        }
        // An object that only the version before has still counts for the health of a document that waits.
        if state.wanted_by.is_empty()
            && let Some(owner) =
                self.owner_of(state).filter(|it| self.documents.get(*it).is_some_and(|it| it.is_standing_still()))
        {
            self.touched.insert(owner.clone());
        }
        if !state.wanted_by.is_empty() {
            self.has_unbound_pvcs |= state.live.as_ref().is_some_and(|live| live.unbound_class.is_some());
            if state.reported_drift().is_some() {
                self.drifted.insert(id.clone());
            }
            if state.is_suspended() {
                self.suspended.insert(id.clone());
            }
        }
    }

    /// Queues the object's repair or retry if that is due, and sets timers for what is due later.
    fn schedule_object(&mut self, id: &ObjectId) {
        let state = &self.objects[id];
        if self.needs_repair(id, state) {
            self.repairs.insert(id.clone());
        }
        if state.in_flight.is_none()
            && state.retry_state.as_ref().is_some_and(|retry_state| retry_state.retry_at <= self.now)
        {
            if state.wanted_by.is_empty() {
                self.prune_due = true;
            } else {
                self.retries.insert(id.clone());
            }
        }
        let retries = [&state.retry_state, &state.repair_retry_state]
            .into_iter()
            .flatten()
            .map(|retry_state| retry_state.retry_at);
        let times = retries.chain(state.fight.iter().flat_map(|fight| [fight.resume_at, fight.ends_at()]));
        self.timers.extend(times.filter(|at| *at > self.now).map(|at| (at, id.clone())));
    }

    /// Sets the object's `ApplyState` in each document that wants it.
    fn update_entries(&mut self, id: &ObjectId) {
        let state = &self.objects[id];
        let mut finished = Vec::new();
        for (record, index) in &state.wanted_by {
            let (holder, its_index) = self.holder(record, *index, state);
            let document = &self.documents[holder];
            let apply_state = match &document.entries[its_index] {
                _ if holder != record && document.controls.paused => ApplyState::Done,
                entry @ WantedObject { step: Some(step), .. } => step_state(holder, document, entry, step, state),
                entry => self.apply_state(holder, document, entry, state),
            };
            let Some(document) = self.documents.get_mut(record) else { continue };
            let was_applied = document.is_applied();
            document.set_apply_state(*index, apply_state);
            self.touched.insert(record.clone());
            // Deletes follow a document's applies, and a moved object frees its old document.
            if !was_applied && document.is_applied() {
                document.finish_version();
                finished.push(record.clone());
                self.prune_due |= state.fight.is_none();
            }
            let has_old_pods = apply_state != ApplyState::Done && state.live.as_ref().is_some_and(|live| live.has_pods);
            if !document.inventory.rollouts.is_empty() && apply_state >= ApplyState::Unhealthy && !has_old_pods {
                self.prune_due |= document.inventory.rollouts.remove(&id.to_string()).is_some();
            }
            self.prune_due |= self.has_waiting_removals && !document.is_working();
        }
        for record in &finished {
            self.take_fingerprint(record);
        }
    }

    /// Whether the object is still repaired to what was last applied. One that has left that document is, for as long
    /// as the change that takes it away has not had its turn.
    fn keeps_baseline(&self, id: &ObjectId, state: &ObjectState) -> bool {
        let Some(baseline) = &state.baseline else { return false };
        let Some(document) = self.documents.get(&baseline.record) else { return false };
        if state.live.as_ref().is_some_and(|live| live.owner.is_some() && !document.has_marked(live)) {
            return false;
        }
        if baseline.object.rules.hook.is_some() && state.live.is_none() {
            return false;
        }
        if state.is_wanted_by(&baseline.record) || document.is_frozen() {
            return true;
        }
        let is_repeatable = !id.kind.runs_once() && !id.kind.is_placeholder() && baseline.object.rules.hook.is_none();
        let is_moving = !state.wanted_by.is_empty();
        is_repeatable && !self.skipped.contains_key(id) && (is_moving || document.awaits_apply())
    }

    fn drop_stale_state(&mut self, id: &ObjectId) {
        let Some(state) = self.objects.get(id) else { return };
        let loses_baseline = state.baseline.is_some() && !self.keeps_baseline(id, state);
        if loses_baseline && let Some(owner) = state.live.as_ref().and_then(|live| live.owner.clone()) {
            self.note_other_towline(&owner.label);
        }
        let Some(state) = self.objects.get_mut(id) else { return };
        if loses_baseline {
            state.baseline = None;
            state.fight = None;
        }
        if !state.has_drifted() {
            state.repair_retry_state = None;
        }
        state.fight.take_if(|fight| fight.ends_at() <= self.now);
        let wanted = |(record, index): &(RecordName, usize)| {
            let document = &self.documents[record];
            let entry = &document.entries[*index];
            state.retry_state_with(record, &entry.object).is_some()
                && entry.step.as_ref().is_none_or(|step| document.is_step_due(record, entry, step, state))
        };
        let of_removal = state.wanted_by.is_empty() && state.retry_state.as_ref().is_some_and(|t| t.subject.is_none());
        if !of_removal && !state.wanted_by.iter().any(wanted) {
            state.retry_state = None;
            state.may_recreate = false;
        }
    }

    fn needs_repair(&self, id: &ObjectId, state: &ObjectState) -> bool {
        let Some(baseline) = &state.baseline else { return false };
        if !state.has_drifted() {
            return false;
        }
        let document = &self.documents[&baseline.record];
        state.in_flight.is_none()
            && !state.is_terminating()
            && !state.is_suspended()
            && !document.controls.paused
            && baseline.object.rules.hook.is_none()
            && state.repair_retry_state.as_ref().is_none_or(|retry_state| retry_state.retry_at <= self.now)
            && state.fight.as_ref().is_none_or(|fight| fight.resume_at <= self.now)
            && self.expired_job_result(document, id, &baseline.object, state).is_none()
    }

    fn apply_state(
        &self,
        record: &RecordName,
        document: &DocumentState,
        entry: &WantedObject,
        state: &ObjectState,
    ) -> ApplyState {
        let is_left_alone = state.in_flight.is_none()
            && state.live.as_ref().is_some_and(|live| live.suspended_by.is_some() && document.has_marked(live));
        // Git has moved it since the earlier version, and the rest of that must still be applied.
        let has_moved_on = document.controls.is_pinned
            && self.owner_of(state).is_some_and(|owner| owner != record && state.is_wanted_by(owner));
        if is_left_alone || has_moved_on {
            return ApplyState::Done;
        }
        if let Some(result) = self.expired_job_result(document, &entry.id, &entry.object, state) {
            return if result == JobResult::Complete { ApplyState::Done } else { ApplyState::Unhealthy };
        }
        let applied = state.has_applied(record, &entry.object);
        let retry_state =
            if applied { state.repair_retry_state.as_deref() } else { state.retry_state_with(record, &entry.object) };
        let fighting = applied && state.fight.as_ref().is_some_and(|fight| fight.is_reported());
        match retry_state {
            Some(retry_state) if retry_state.is_reported() => return ApplyState::Failed,
            Some(_) => return ApplyState::Busy,
            None if fighting => return ApplyState::Failed,
            None => {}
        }
        match &state.live {
            _ if state.in_flight.is_some() => ApplyState::Busy,
            _ if !applied => ApplyState::Due,
            Some(live) if live.terminating => ApplyState::Unhealthy,
            _ if state.has_drifted() => ApplyState::Busy,
            // Its deletion has been reported, and stays.
            None => ApplyState::Done,
            Some(live)
                if document.policy.exprs_for(&entry.id.kind).is_some()
                    || document.policy.fixed_health(&entry.id.kind).is_some() =>
            {
                match document.health_of(&entry.id, live) {
                    None => ApplyState::Busy,
                    Some(Health::Ready) => ApplyState::Done,
                    Some(_) => ApplyState::Unhealthy,
                }
            }
            Some(live) if live.health == Health::Ready => ApplyState::Done,
            Some(Live { unbound_class: Some(class), .. }) => match &self.late_binding {
                None => ApplyState::Busy,
                // It is bound only once a pod uses it, and that pod may be in a later wave.
                Some(classes) if classes.contains(class) => ApplyState::Done,
                Some(_) => ApplyState::Unhealthy,
            },
            _ => ApplyState::Unhealthy,
        }
    }
}

fn step_state(
    record: &RecordName,
    document: &DocumentState,
    entry: &WantedObject,
    step: &HookStep,
    state: &ObjectState,
) -> ApplyState {
    if state.is_suspended() {
        return ApplyState::Done;
    }
    if !document.is_step_due(record, entry, step, state) {
        return document.resting_state(entry, step);
    }
    match state.retry_state_with(record, &entry.object) {
        Some(retry_state) if retry_state.is_reported() => ApplyState::Failed,
        Some(_) => ApplyState::Busy,
        None if state.in_flight.is_some() => ApplyState::Busy,
        None => ApplyState::Due,
    }
}
