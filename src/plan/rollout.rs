//! Choosing the next requests, and taking in their outcomes.

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Keeper, Notice,
    claim::Obstacle,
    flights::Priority,
    slot::{Baseline, Fight, Flight, Purpose, Trouble},
    target::Standing,
};
use crate::model::{
    Apply, Cause, Failure, Kind, Live, Object, ObjectId, Outcome, Owner, RecordName, Remove, Request, Resource, Role,
    marks::ApplyRule,
};

/// Longer than an API server works on a request.
const DOUBT: Duration = Duration::from_secs(90);

impl Keeper {
    /// The requests to start now. Each must be answered through `finished`, `discovered`, `probed` or `surveyed`.
    pub fn next(&mut self, now: Instant) -> Vec<Request> {
        self.advance_clock(now);
        let mut requests = Vec::new();
        loop {
            if std::mem::take(&mut self.stirred) {
                self.review_kinds();
                self.unpark();
            }
            if self.has_made_room && self.removals.is_empty() && self.removals_in_flight == 0 {
                self.has_made_room = false;
                self.hurry(|failure| failure.cause == Cause::Refused);
            }
            self.start_document_retries();
            self.review_releases(|target| !target.admitting, &mut requests);
            self.start_applies(&mut requests);
            if std::mem::take(&mut self.sweep_due) {
                self.sweep();
            }
            if !self.stirred && !self.sweep_due {
                break;
            }
        }
        self.start_removals(&mut requests);
        requests.extend(self.discovery.start(now).then_some(Request::Discover));
        requests.extend(self.start_survey());
        requests
    }

    fn advance_clock(&mut self, now: Instant) {
        self.now = now;
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, id)) = self.timers.pop_first() {
                self.refresh(&id);
            }
        }
        if std::mem::take(&mut self.has_doubts) {
            for target in self.targets.values_mut() {
                self.sweep_due |= target.doubt_until.take_if(|until| *until <= now).is_some();
                self.has_doubts |= target.doubt_until.is_some();
            }
        }
    }

    fn unpark(&mut self) {
        let held_back = self.targets.values().flat_map(|target| {
            let places = target.places(Standing::Parked).chain(target.places(Standing::Refused));
            places.map(|place| target.entries[place].id.clone())
        });
        let mut ids: Vec<_> = held_back.collect();
        // No entry leads to an object that has left its document and is still repaired.
        let missing = self.loose_slots().filter(|(_, slot)| slot.baseline.is_some() && slot.live.is_none());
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
        while let Some((record, place)) = self.next_turn() {
            requests.extend(self.attempt(&record, place));
            self.turn = Some(record);
        }
        while let Some(id) = self.next_retry() {
            self.retries.remove(&id);
            requests.extend(self.retry(&id));
        }
    }

    fn has_room_for(&self, record: Option<&RecordName>, priority: Priority) -> bool {
        record.is_none_or(|record| self.flights.has_room_for(record, priority, self.now))
    }

    fn next_repair(&self) -> Option<ObjectId> {
        if !self.flights.has_room(Priority::Repair, self.now) {
            return None;
        }
        let record = |id| Some(&self.slots.get(id)?.baseline.as_ref()?.record);
        self.repairs.iter().find(|id| self.has_room_for(record(id), Priority::Repair)).cloned()
    }

    fn next_retry(&self) -> Option<ObjectId> {
        if !self.flights.has_room(Priority::Normal, self.now) {
            return None;
        }
        let record = |id| Some(&self.slots.get(id)?.trouble.as_ref()?.subject.as_ref()?.0);
        self.retries.iter().find(|id| self.has_room_for(record(id), Priority::Normal)).cloned()
    }

    fn next_turn(&self) -> Option<(RecordName, usize)> {
        if !self.flights.has_room(Priority::Normal, self.now) {
            return None;
        }
        let later = self.turn.iter().flat_map(|last| self.targets.range::<RecordName, _>((Excluded(last), Unbounded)));
        for (record, target) in later.chain(&self.targets) {
            if let Some(place) = target.next_due()
                && self.has_room_for(Some(record), Priority::Normal)
            {
                return Some((record.clone(), place));
            }
        }
        None
    }

    fn attempt(&mut self, record: &RecordName, place: usize) -> Option<Request> {
        let target = self.targets.get_mut(record)?;
        if target.can_wait() {
            target.begin_wave(target.entries[place].stage.wave);
        }
        let cleared = self.clearance(record, place).cloned();
        let target = self.targets.get_mut(record)?;
        self.touched.insert(record.clone());
        match cleared {
            Ok(resource) => {
                let id = target.entries[place].id.clone();
                let object = target.entries[place].object.clone();
                target.is_changing |= self.slots[&id].baseline.is_some();
                self.note_rollout(record, &id, &object);
                return self.launch(&id, record, resource, object, Purpose::Apply);
            }
            Err(Obstacle::Soon | Obstacle::Wait(_)) => target.set(place, Standing::Parked),
            Err(Obstacle::Refuse(_)) => {
                target.begin_wave(target.entries[place].stage.wave);
                target.set(place, Standing::Refused);
            }
        }
        self.sweep_due |= self.has_waiting_removals && !target.is_working();
        None
    }

    fn retry(&mut self, id: &ObjectId) -> Option<Request> {
        let slot = self.slots.get(id)?;
        let (record, _) = slot.trouble.as_ref()?.subject.as_ref()?;
        let (record, place) = slot.claims.iter().find(|(claimant, _)| claimant == record)?.clone();
        if self.targets[&record].accepts_new_versions() && self.clearance(&record, place).is_ok() {
            return self.attempt(&record, place);
        }
        // Back to the queue, where it waits for whatever is in the way.
        self.slots.get_mut(id)?.trouble = None;
        self.refresh(id);
        None
    }

    /// Puts back what was last applied, even while a newer version waits for its turn.
    fn repair(&mut self, id: &ObjectId) -> Option<Request> {
        let slot = self.slots.get(id)?;
        let Baseline { record, object, .. } = slot.baseline.as_ref()?;
        let (record, object) = (record.clone(), object.clone());
        match self.catalog.resource(&id.kind, &object.version) {
            Some(resource) => self.launch(id, &record, resource.clone(), object, Purpose::Repair),
            None => {
                self.slots.get_mut(id)?.baseline = None;
                self.refresh(id);
                None
            }
        }
    }

    pub(super) fn apply_request(
        &self,
        id: &ObjectId,
        record: &RecordName,
        resource: Resource,
        mut object: Arc<Object>,
    ) -> Apply {
        let (target, slot) = (&self.targets[record], &self.slots[id]);
        if target.is_dormant(&object) {
            Arc::make_mut(&mut object).rules.apply = ApplyRule::Once;
        }
        let scaled = object.role == Role::Scaled || slot.live.as_ref().is_none_or(|live| live.owns_replicas);
        let holds_data = id.kind.is_protected() || object.is_generated_secret();
        let is_new_version = slot.baseline.as_ref().is_some_and(|last| last.object.digest != object.digest);
        Apply {
            id: id.clone(),
            resource,
            owner: Owner { label: target.label.clone(), record: record.clone() },
            live: slot.live.clone(),
            autoscaled: scaled && self.is_autoscaled(id),
            creates_namespace: target.wanted.as_ref().is_some_and(|wanted| wanted.default_namespace == id.namespace),
            may_recreate: object.is_rerun()
                || (object.rules.apply == ApplyRule::Recreate && (slot.may_recreate || !holds_data)),
            marks_name: is_new_version || slot.live.as_ref().is_none_or(|live| live.is_named || live.owner.is_none()),
            rerun: slot.rerun.clone(),
            object,
        }
    }

    fn is_autoscaled(&self, id: &ObjectId) -> bool {
        let first = ObjectId::new(Kind::AUTOSCALER.into(), &id.namespace, "");
        let ids = self.slots.range(&first..).map(|(id, _)| id);
        let beside = ids.take_while(|other| other.kind == first.kind && other.namespace == first.namespace);
        let role = Role::Autoscaler(id.kind.clone(), id.name.clone());
        self.wanted_of(beside).any(|entry| entry.object.role == role)
    }

    fn launch(
        &mut self,
        id: &ObjectId,
        record: &RecordName,
        resource: Resource,
        object: Arc<Object>,
        purpose: fn(Arc<Object>) -> Purpose,
    ) -> Option<Request> {
        let request = self.apply_request(id, record, resource, object.clone());
        self.take_off(id, record, purpose(object))?;
        Some(Request::Apply(Box::new(request)))
    }

    fn take_off(&mut self, id: &ObjectId, record: &RecordName, purpose: Purpose) -> Option<()> {
        let slot = self.slots.get_mut(id)?;
        slot.flight = Some(Box::new(Flight { record: record.clone(), purpose, before: slot.live.clone() }));
        self.flights.start(id, record, self.now);
        self.refresh(id);
        Some(())
    }

    fn next_removal(&self) -> Option<ObjectId> {
        if !self.flights.has_room(Priority::Normal, self.now) {
            return None;
        }
        let mut queued = self.removals.iter();
        queued.find(|(_, (record, ..))| self.has_room_for(Some(record), Priority::Normal)).map(|(id, _)| id.clone())
    }

    fn start_removals(&mut self, requests: &mut Vec<Request>) {
        while let Some(id) = self.next_removal()
            && let Some((record, uid, removal)) = self.removals.remove(&id)
        {
            let idle = self.slots.get(&id).filter(|slot| slot.claims.is_empty() && slot.flight.is_none());
            let live = idle.and_then(|slot| slot.live.as_ref()).filter(|live| live.uid == uid);
            let Some((live, resource)) = live.zip(self.catalog.preferred(&id.kind).cloned()) else { continue };
            let resource_version = live.resource_version.clone();
            self.slots.entry(id.clone()).or_default().baseline = None;
            self.take_off(&id, &record, Purpose::Remove);
            self.removals_in_flight += 1;
            requests.push(Request::Remove(Remove { id, resource, uid, resource_version, removal }));
        }
    }

    pub fn finished(&mut self, id: &ObjectId, outcome: Outcome, now: Instant) {
        self.now = now;
        let Some(flight) = self.slots.get_mut(id).and_then(|slot| slot.flight.take()) else { return };
        self.flights.end(id);
        match (&flight.purpose, outcome) {
            (_, Outcome::Failed(failure)) => self.failed(id, &flight, failure),
            (Purpose::Apply(_) | Purpose::Repair(_), Outcome::Applied { live, changed }) => {
                self.applied(id, &flight, *live, changed)
            }
            (_, outcome) => self.removed(id, &flight, &outcome),
        }
        let removal = matches!(flight.purpose, Purpose::Remove);
        self.removals_in_flight -= usize::from(removal);
        self.sweep_due |= match removal {
            true => self.removals.is_empty() && self.removals_in_flight == 0,
            // The last apply to end may free the documents that its objects moved from.
            false => {
                self.slots[id].claims.is_empty()
                    || (self.flights.len() == 0 && matches!(flight.purpose, Purpose::Apply(_)))
            }
        };
        if id.kind.as_str() == Kind::CRD {
            self.expect_new_kinds();
        }
        // Another document may be waiting to claim it.
        self.stirred |= self.slots[id].claims.len() > 1;
        self.refresh(id);
    }

    fn applied(&mut self, id: &ObjectId, flight: &Flight, live: Live, changed: Option<bool>) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let (Flight { record, before, .. }, editor) = (flight, slot.editor.take());
        let (Purpose::Apply(object) | Purpose::Repair(object)) = &flight.purpose else { return };
        let notice = if matches!(flight.purpose, Purpose::Repair(_)) {
            let changed =
                changed.unwrap_or_else(|| before.as_ref().is_none_or(|before| before.managed != live.managed));
            let editor = editor.or_else(|| slot.fight.as_ref()?.opponent.clone());
            changed.then(|| {
                slot.fight = Some(Fight::after(slot.fight.take(), editor.clone(), self.now));
                Notice::Repaired { id: id.clone(), editor, recreated: before.is_none() }
            })
        } else {
            (slot.trouble, slot.may_recreate, slot.approved, slot.fight) = (None, false, None, None);
            slot.rerun = None;
            let differs = slot.baseline.is_some() || before.as_ref().is_none_or(|before| before.state != live.state);
            changed.unwrap_or(differs).then(|| Notice::Applied(id.clone()))
        };
        slot.baseline = Some(Baseline { record: record.clone(), object: object.clone(), state: Some(live.state) });
        slot.repair_trouble = None;
        slot.see(live, true);
        if !slot.has_drifted() {
            slot.editor = None;
        }
        self.notices.extend(notice.map(|notice| (record.clone(), notice)));
        if id.kind.contains_objects() {
            self.hurry(|failure| failure.cause == Cause::Missing);
        }
    }

    fn removed(&mut self, id: &ObjectId, flight: &Flight, outcome: &Outcome) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        (slot.trouble, slot.approved) = (None, None);
        let same = |live: &mut Live| flight.before.as_ref().is_some_and(|before| before.uid == live.uid);
        if let (Outcome::Deleted, Some(live)) = (outcome, slot.live.take_if(same)) {
            // The watch says when it is really gone.
            slot.live = Some(Live { terminating: true, ..live });
        }
        let notice = match outcome {
            Outcome::Deleted => Notice::Deleted(id.clone()),
            Outcome::Orphaned => Notice::Orphaned(id.clone()),
            _ => return,
        };
        self.notices.push((flight.record.clone(), notice));
    }

    fn failed(&mut self, id: &ObjectId, flight: &Flight, failure: Failure) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let cause = failure.cause;
        let (last, subject) = match &flight.purpose {
            Purpose::Apply(object) => (&mut slot.trouble, Some((flight.record.clone(), object.digest))),
            Purpose::Repair(_) => (&mut slot.repair_trouble, None),
            Purpose::Remove => (&mut slot.trouble, None),
        };
        *last = Some(Trouble::after(last.take(), subject, failure, self.now, id.key()));
        if matches!(flight.purpose, Purpose::Apply(_)) && matches!(cause, Cause::Unknown | Cause::Transient) {
            // The new version may have landed, and must not be "repaired" back to the old one.
            slot.baseline = None;
        }
        if let Some(target) = self.targets.get_mut(&flight.record).filter(|_| cause == Cause::Unknown) {
            (target.doubt_until, self.has_doubts) = (Some(self.now + DOUBT), true);
        }
        if let Purpose::Apply(object) = &flight.purpose
            && let Some(target) = self.targets.get_mut(&flight.record)
        {
            // This version may stay half applied, which a restart must know.
            target.begin_wave(object.rules.wave);
        }
        self.sweep_due |= cause == Cause::Immutable;
        self.stirred |= id.kind.as_str() == Kind::CRD;
    }
}
