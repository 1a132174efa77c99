//! Choosing the next requests.

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::Instant,
};

use super::{
    check_apply::ApplyBlocker,
    entries::{ApplyState, HookAction, WantedObject},
    object_state::{Baseline, InFlightRequest, Purpose},
    planner::Planner,
    request_limiter::Priority,
};
use crate::model::{
    Apply, Cause, DocumentKind, HookApply, Kind, Live, Object, ObjectId, Owner, RecordName, Remove, Request, Resource,
    Role, marks::ApplyRule,
};

impl Planner {
    /// The requests to start now. Each must be answered through `finished`, `discovered`, `probed` or `surveyed`.
    pub fn next(&mut self, now: Instant) -> Vec<Request> {
        self.advance_clock(now);
        if std::mem::take(&mut self.has_forgotten) {
            // It had no objects, so the removals that are under way stand. Their end brings the next decision.
            self.is_invalidated = true;
            self.prune_due |= self.removals.is_empty();
        }
        let mut requests = Vec::new();
        let mut may_review = false;
        loop {
            may_review = may_review || self.begin_review();
            if may_review && std::mem::take(&mut self.is_invalidated) {
                self.review_kinds();
                self.recheck_blocked_objects();
            }
            if self.has_completed_deletion && self.removals.is_empty() && self.removals_in_flight == 0 {
                self.has_completed_deletion = false;
                self.reset_backoffs(|failure| failure.cause == Cause::Refused);
            }
            self.start_document_retries();
            self.review_releases(|document| !document.awaits_kinds, &mut requests);
            self.review_helm(&mut requests);
            self.start_applies(&mut requests);
            if may_review && std::mem::take(&mut self.prune_due) {
                self.plan_prune();
                self.has_applies_to_review |= self.limiter.len() > self.removals_in_flight;
            }
            if !self.is_review_due() || self.pace.put_off_until.is_some() {
                break;
            }
        }
        if self.prune_due {
            // No delete starts on old facts.
            self.removals.clear();
        }
        self.start_removals(&mut requests);
        requests.append(&mut self.uninstall_requests);
        requests.extend(self.discovery.start(now).then_some(Request::Discover));
        requests.extend(self.start_survey());
        requests
    }

    pub(super) fn is_review_due(&self) -> bool {
        self.is_invalidated || self.prune_due
    }

    /// Whether all documents are reviewed now. If that has to wait, those that changed are reviewed alone.
    fn begin_review(&mut self) -> bool {
        if !self.is_review_due() {
            return false;
        }
        let changed = std::mem::take(&mut self.pace.changed);
        if self.pace.admit(self.documents.len(), self.now) {
            self.touched.extend(std::mem::take(&mut self.pace.reported));
            return true;
        }
        for record in &changed {
            if self.documents.get(record).is_some_and(|document| self.has_all_watches(document)) {
                self.record_new_kinds(record);
                for id in self.documents[record].blocked_ids().cloned().collect::<Vec<_>>() {
                    self.refresh(&id);
                }
            }
        }
        false
    }

    fn advance_clock(&mut self, now: Instant) {
        self.now = now;
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, id)) = self.timers.pop_first() {
                self.refresh(&id);
            }
        }
        if std::mem::take(&mut self.has_unanswered_writes) {
            for document in self.documents.values_mut() {
                self.prune_due |= document.unanswered_write_until.take_if(|until| *until <= now).is_some();
                self.has_unanswered_writes |= document.unanswered_write_until.is_some();
            }
        }
    }

    fn recheck_blocked_objects(&mut self) {
        let mut ids: Vec<_> = self.documents.values().flat_map(|it| it.blocked_ids()).cloned().collect();
        // No entry leads to an object that has left its document and is still repaired.
        let missing =
            self.objects_to_check_for_prune().filter(|(_, state)| state.baseline.is_some() && state.live.is_none());
        ids.extend(missing.map(|(id, _)| id.clone()));
        for id in &ids {
            self.refresh(id);
        }
    }

    fn start_applies(&mut self, requests: &mut Vec<Request>) {
        while let Some(id) = self.next_repair() {
            self.repairs.remove(&id);
            requests.extend(self.repair(&id));
        }
        while let Some((record, index)) = self.next_due_entry() {
            if self.restore_baselines(&record) {
                continue;
            }
            requests.extend(self.attempt(&record, index));
            self.last_served = Some(record);
        }
        while let Some(id) = self.next_retry() {
            self.retries.remove(&id);
            requests.extend(self.retry(&id));
        }
    }

    fn has_room_for(&self, record: Option<&RecordName>, priority: Priority) -> bool {
        record.is_none_or(|record| self.limiter.has_room_for(record, priority, self.now))
    }

    fn next_repair(&self) -> Option<ObjectId> {
        if !self.limiter.has_room(Priority::Repair, self.now) {
            return None;
        }
        let record = |id| Some(&self.objects.get(id)?.baseline.as_ref()?.record);
        self.repairs.iter().find(|id| self.has_room_for(record(id), Priority::Repair)).cloned()
    }

    fn next_retry(&self) -> Option<ObjectId> {
        if !self.limiter.has_room(Priority::Normal, self.now) {
            return None;
        }
        let record = |id| Some(&self.objects.get(id)?.retry_state.as_ref()?.subject.as_ref()?.0);
        self.retries.iter().find(|id| self.has_room_for(record(id), Priority::Normal)).cloned()
    }

    fn next_due_entry(&mut self) -> Option<(RecordName, usize)> {
        if !self.limiter.has_room(Priority::Normal, self.now) {
            return None;
        }
        let candidates = &self.touched.may_be_due;
        let after = self.last_served.as_ref().map_or(Unbounded, Excluded);
        let up_to = self.last_served.iter().flat_map(|last| candidates.range::<RecordName, _>(..=last));
        let mut idle = Vec::new();
        let mut found = None;
        for record in candidates.range::<RecordName, _>((after, Unbounded)).chain(up_to) {
            match self.documents.get(record).and_then(|document| document.next_due()) {
                None => idle.push(record.clone()),
                Some(index) if self.has_room_for(Some(record), Priority::Normal) => {
                    found = Some((record.clone(), index));
                    break;
                }
                Some(_) => {}
            }
        }
        for record in &idle {
            self.touched.may_be_due.remove(record);
        }
        #[cfg(debug_assertions)]
        for (record, document) in self.documents.iter().take(32) {
            assert!(
                document.next_due().is_none() || self.touched.may_be_due.contains(record),
                "{record} is overlooked"
            );
        }
        found
    }

    fn attempt(&mut self, record: &RecordName, index: usize) -> Option<Request> {
        let document = self.documents.get_mut(record)?;
        document.begin_wave(document.entries[index].stage.wave);
        self.note_coming_takeover(record, index);
        let checked = self.check_apply(record, index).cloned();
        let document = self.documents.get_mut(record)?;
        self.touched.insert(record.clone());
        match checked {
            Ok(resource) => {
                let id = document.entries[index].id.clone();
                let object = document.entries[index].object.clone();
                let reason = match &self.objects[&id] {
                    state if state.retry_state.is_some() => "retrying after a failure",
                    state if state.baseline.is_some() => "its manifest or document changed",
                    _ => "this process has not applied it yet",
                };
                tracing::debug!(%record, object = %id, reason, "applying an object");
                document.is_changing |= self.objects[&id].baseline.is_some() && document.entries[index].step.is_none();
                self.note_rollout(record, &id, &object);
                return self.start_entry(record, index, resource);
            }
            Err(blocker) => {
                let id = &document.entries[index].id;
                tracing::debug!(%record, object = %id, reason = ?blocker, "not applying an object");
                let apply_state = match blocker {
                    ApplyBlocker::Pending | ApplyBlocker::Waiting(_) => ApplyState::Waiting,
                    ApplyBlocker::Refused(_) => ApplyState::Refused,
                };
                document.set_apply_state(index, apply_state);
            }
        }
        self.prune_due |= self.has_waiting_removals && !document.is_working();
        None
    }

    fn start_entry(&mut self, record: &RecordName, index: usize, resource: Resource) -> Option<Request> {
        let state = &self.objects[&self.documents[record].entries[index].id];
        let (record, index) = self.holder(record, index, state);
        let record = record.clone();
        let WantedObject { id, object, step, .. } = &self.documents[&record].entries[index];
        let id = id.clone();
        let object = object.clone();
        if let Some(HookAction::Remove(_, removal)) = step.as_ref().map(|step| step.action) {
            let Live { uid, resource_version, .. } = state.live.clone()?;
            self.mark_in_flight(&id, &record, Purpose::RemoveHook(object))?;
            return Some(Request::Remove(Remove { id, resource, uid, resource_version, removal }));
        }
        let mut request = self.entry_request(&record, index, resource);
        let document = &self.documents[&record];
        request.only_compares = document.only_compares(&document.entries[index], state);
        self.mark_in_flight(&id, &record, Purpose::Apply(object))?;
        Some(Request::Apply(Box::new(request)))
    }

    pub(super) fn entry_request(&self, record: &RecordName, index: usize, resource: Resource) -> Apply {
        let document = &self.documents[record];
        let entry = &document.entries[index];
        let mut request = self.apply_request(&entry.id, record, resource, entry.object.clone());
        match entry.step.as_deref() {
            Some(step) if document.is_to_run(entry, step) => {
                let adopts = document.hook_run(step).is_some_and(|run| run.adopts);
                request.hook = Some(HookApply { marks: step.marks.clone(), adopts });
            }
            Some(_) => Arc::make_mut(&mut request.object).rules.apply = ApplyRule::Once,
            None => {}
        }
        request
    }

    fn retry(&mut self, id: &ObjectId) -> Option<Request> {
        let state = self.objects.get(id)?;
        let has_failed = |(record, index): &&(RecordName, usize)| {
            state.retry_state_with(record, &self.documents[record].entries[*index].object).is_some()
        };
        let (record, index) = state.wanted_by.iter().find(has_failed)?.clone();
        if self.documents[&record].accepts_new_versions() && self.check_apply(&record, index).is_ok() {
            return self.attempt(&record, index);
        }
        tracing::debug!(%record, object = %id, "put off a retry, since the object may not be applied now");
        // Back to the queue, where it waits for whatever is in the way.
        self.objects.get_mut(id)?.retry_state = None;
        self.refresh(id);
        None
    }

    /// Puts back what was last applied, even while a newer version waits for its turn.
    fn repair(&mut self, id: &ObjectId) -> Option<Request> {
        let state = self.objects.get(id)?;
        let Baseline { record, object, .. } = state.baseline.as_ref()?;
        let record = record.clone();
        let object = object.clone();
        match self.api_resources.resource(&id.kind, &object.version) {
            Some(resource) => {
                let reason = if state.live.is_some() { "it may differ from what was applied" } else { "it is missing" };
                tracing::debug!(%record, object = %id, reason, "repairing an object");
                let mut request = self.apply_request(id, &record, resource.clone(), object.clone());
                request.only_compares = self.documents[&record].policy.reports_drift;
                self.mark_in_flight(id, &record, Purpose::Repair(object))?;
                Some(Request::Apply(Box::new(request)))
            }
            None => {
                self.objects.get_mut(id)?.baseline = None;
                self.refresh(id);
                None
            }
        }
    }

    fn apply_request(&self, id: &ObjectId, record: &RecordName, resource: Resource, mut object: Arc<Object>) -> Apply {
        let document = &self.documents[record];
        let state = &self.objects[id];
        let scaled = object.role == Role::Scaled || state.live.as_ref().is_none_or(|live| live.owns_replicas);
        let holds_data = id.kind.is_protected() || object.is_generated_secret();
        let is_new_version = object.rules.hook.is_none()
            && state.baseline.as_ref().is_some_and(|last| last.object.digest != object.digest);
        if is_new_version && object.rules.ignored_fields.iter().any(|fields| fields.is_only_drift) {
            Arc::make_mut(&mut object).rules.ignored_fields.retain(|fields| !fields.is_only_drift);
        }
        Apply {
            id: id.clone(),
            resource,
            owner: Owner { label: document.label.clone(), record: record.clone() },
            live: state.live.clone(),
            autoscaled: scaled && self.is_autoscaled(id),
            creates_namespace: document.policy.creates_namespace
                && document.wanted.as_ref().is_some_and(|wanted| wanted.default_namespace == id.namespace),
            may_recreate: object.is_rerun()
                || (object.rules.apply == ApplyRule::Recreate && (state.may_recreate || !holds_data)),
            marks_name: is_new_version || state.live.as_ref().is_none_or(|live| live.is_named || live.owner.is_none()),
            rerun: state.rerun.clone(),
            hook: None,
            only_compares: false,
            keeps_edits: document.policy.reports_drift
                && state.baseline.is_none()
                && state.live.as_ref().is_none_or(|live| live.owner.is_none())
                && object.rules.hook.is_none()
                && record.document().is_some_and(|id| id.kind == DocumentKind::Application),
            object,
        }
    }

    fn is_autoscaled(&self, id: &ObjectId) -> bool {
        let first = ObjectId::new(Kind::AUTOSCALER.into(), &id.namespace, "");
        let ids = self.objects.range(&first..).map(|(id, _)| id);
        let beside = ids.take_while(|other| other.kind == first.kind && other.namespace == first.namespace);
        let role = Role::Autoscaler(id.kind.clone(), id.name.clone());
        self.wanted_of(beside).any(|entry| entry.object.role == role)
    }

    fn mark_in_flight(&mut self, id: &ObjectId, record: &RecordName, purpose: Purpose) -> Option<()> {
        let state = self.objects.get_mut(id)?;
        state.in_flight =
            Some(Box::new(InFlightRequest { record: record.clone(), purpose, before: state.live.clone() }));
        self.limiter.start(id, record, self.now);
        self.refresh(id);
        Some(())
    }

    fn next_removal(&self) -> Option<ObjectId> {
        if !self.limiter.has_room(Priority::Normal, self.now) {
            return None;
        }
        let mut queued = self.removals.iter();
        queued.find(|(_, (record, ..))| self.has_room_for(Some(record), Priority::Normal)).map(|(id, _)| id.clone())
    }

    fn start_removals(&mut self, requests: &mut Vec<Request>) {
        while let Some(id) = self.next_removal()
            && let Some((record, uid, removal)) = self.removals.remove(&id)
        {
            let idle = self.objects.get(&id).filter(|state| state.wanted_by.is_empty() && state.in_flight.is_none());
            let live = idle.and_then(|state| state.live.as_ref()).filter(|live| live.uid == uid);
            let Some((live, resource)) = live.zip(self.api_resources.preferred(&id.kind).cloned()) else { continue };
            let resource_version = live.resource_version.clone();
            let reason = if self.objects[&id].approved.is_some() { "approved" } else { "no document wants it" };
            tracing::debug!(%record, object = %id, ?removal, reason, "removing an object");
            self.objects.entry(id.clone()).or_default().baseline = None;
            self.mark_in_flight(&id, &record, Purpose::Remove);
            self.removals_in_flight += 1;
            requests.push(Request::Remove(Remove { id, resource, uid, resource_version, removal }));
        }
    }
}
