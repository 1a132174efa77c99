//! Working out where one object stands, after anything about it has changed.

use super::{
    Keeper,
    slot::Slot,
    target::{Entry, Standing, Target},
};
use crate::model::{Health, JobResult, JobRun, Kind, Live, Object, ObjectId, RecordName, Role};

fn job_result(health: &Health) -> JobResult {
    match health {
        Health::Ready => JobResult::Complete,
        Health::Failed(_) => JobResult::Failed,
        Health::Progressing(_) => JobResult::Unknown,
    }
}

impl Keeper {
    pub(super) fn refresh_document(&mut self, record: &RecordName) {
        let ids: Vec<_> = self.targets[record].entries.iter().map(|entry| entry.id.clone()).collect();
        ids.iter().for_each(|id| self.refresh(id));
    }

    /// Brings the queues, the timers and each claimant's entry in line with the object's slot.
    pub(super) fn refresh(&mut self, id: &ObjectId) {
        self.drop_what_no_longer_holds(id);
        self.note_job_run(id);
        self.repairs.remove(id);
        self.retries.remove(id);
        self.loose.remove(id);
        self.suspended.remove(id);
        let Some(slot) = self.slots.get(id) else { return };
        if slot.is_empty() {
            self.slots.remove(id);
            return;
        }
        if self.is_loose(slot) {
            self.loose.insert(id.clone());
        }
        if !slot.claims.is_empty() {
            self.has_unbound_claims |= slot.live.as_ref().is_some_and(|live| live.unbound_class.is_some());
            if slot.is_suspended() {
                self.suspended.insert(id.clone());
            }
        }
        if self.needs_repair(id, slot) {
            self.repairs.insert(id.clone());
        }
        if slot.flight.is_none() && slot.trouble.as_ref().is_some_and(|trouble| trouble.retry_at <= self.now) {
            match slot.claims.is_empty() {
                true => self.sweep_due = true,
                false => drop(self.retries.insert(id.clone())),
            }
        }
        let retries = [&slot.trouble, &slot.repair_trouble].into_iter().flatten().map(|trouble| trouble.retry_at);
        let times = retries.chain(slot.fight.iter().flat_map(|fight| [fight.resume_at, fight.ends_at()]));
        self.timers.extend(times.filter(|at| *at > self.now).map(|at| (at, id.clone())));
        for (record, place) in &slot.claims {
            let target = &self.targets[record];
            let standing = self.standing(record, target, &target.entries[*place], slot);
            let Some(target) = self.targets.get_mut(record) else { continue };
            let was_applied = target.is_applied();
            target.set(*place, standing);
            self.touched.insert(record.clone());
            // Deletes follow a document's applies, and a moved object frees its old document.
            if !was_applied && target.is_applied() {
                target.finish_version();
                self.sweep_due |= slot.fight.is_none();
            }
            let has_old_pods = standing != Standing::Done && slot.live.as_ref().is_some_and(|live| live.has_pods);
            if !target.ledger.rollouts.is_empty() && standing >= Standing::Unhealthy && !has_old_pods {
                self.sweep_due |= target.ledger.rollouts.remove(&id.to_string()).is_some();
            }
            self.sweep_due |= self.has_waiting_removals && !target.is_working();
        }
    }

    /// Whether the object is still repaired to what was last applied. One that has left that document is, for as long
    /// as the change that takes it away has not had its turn.
    fn keeps_baseline(&self, id: &ObjectId, slot: &Slot) -> bool {
        let Some(baseline) = &slot.baseline else { return false };
        let Some(target) = self.targets.get(&baseline.record) else { return false };
        if slot.live.as_ref().is_some_and(|live| live.owner.is_some() && !target.has_marked(live)) {
            return false;
        }
        if slot.is_claimed_by(&baseline.record) || target.is_frozen() {
            return true;
        }
        let is_repeatable = !id.kind.runs_once() && !id.kind.is_stand_in() && baseline.object.rules.hook.is_none();
        let is_moving = !slot.claims.is_empty();
        is_repeatable && !self.skipped.contains_key(id) && (is_moving || target.awaits_turn())
    }

    fn drop_what_no_longer_holds(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get(id) else { return };
        let loses_baseline = slot.baseline.is_some() && !self.keeps_baseline(id, slot);
        if loses_baseline && let Some(owner) = slot.live.as_ref().and_then(|live| live.owner.clone()) {
            self.note_rival(&owner.label);
        }
        let Some(slot) = self.slots.get_mut(id) else { return };
        if loses_baseline {
            slot.baseline = None;
            slot.fight = None;
        }
        if !slot.has_drifted() {
            slot.repair_trouble = None;
        }
        slot.fight.take_if(|fight| fight.ends_at() <= self.now);
        let wanted = |(record, place): &(RecordName, usize)| {
            let (target, object) = (&self.targets[record], &self.targets[record].entries[*place].object);
            slot.trouble_with(record, object).is_some() && !target.rests(record, object, slot)
        };
        let of_removal = slot.claims.is_empty() && slot.trouble.as_ref().is_some_and(|t| t.subject.is_none());
        if !of_removal && !slot.claims.iter().any(wanted) {
            (slot.trouble, slot.may_recreate) = (None, false);
        }
    }

    fn needs_repair(&self, id: &ObjectId, slot: &Slot) -> bool {
        let Some(baseline) = slot.baseline.as_ref().filter(|_| slot.has_drifted()) else { return false };
        let target = &self.targets[&baseline.record];
        slot.flight.is_none()
            && !slot.is_terminating()
            && !slot.is_suspended()
            && !target.controls.paused
            && !target.is_dormant(&baseline.object)
            && slot.repair_trouble.as_ref().is_none_or(|trouble| trouble.retry_at <= self.now)
            && slot.fight.as_ref().is_none_or(|fight| fight.resume_at <= self.now)
            && self.spent(target, id, &baseline.object, slot).is_none()
    }

    fn standing(&self, record: &RecordName, target: &Target, entry: &Entry, slot: &Slot) -> Standing {
        let is_left_alone = slot.flight.is_none()
            && slot.live.as_ref().is_some_and(|live| live.suspended_by.is_some() && target.has_marked(live));
        if is_left_alone || target.rests(record, &entry.object, slot) {
            return Standing::Done;
        }
        if let Some(result) = self.spent(target, &entry.id, &entry.object, slot) {
            return if result == JobResult::Complete { Standing::Done } else { Standing::Unhealthy };
        }
        let applied = slot.has_applied(record, &entry.object);
        let trouble = if applied { slot.repair_trouble.as_deref() } else { slot.trouble_with(record, &entry.object) };
        let fighting = applied && slot.fight.as_ref().is_some_and(|fight| fight.is_reported());
        match trouble {
            Some(trouble) if trouble.is_reported() => return Standing::Failed,
            Some(_) => return Standing::Busy,
            None if fighting => return Standing::Failed,
            None => {}
        }
        match &slot.live {
            _ if slot.flight.is_some() => Standing::Busy,
            _ if !applied => Standing::Due,
            Some(live) if live.terminating => Standing::Unhealthy,
            _ if slot.has_drifted() => Standing::Busy,
            Some(live) if live.health == Health::Ready => Standing::Done,
            Some(Live { unbound_class: Some(class), .. }) => match &self.late_binding {
                None => Standing::Busy,
                // It is bound only once a pod uses it, and that pod may be in a later wave.
                Some(classes) if classes.contains(class) => Standing::Done,
                Some(_) => Standing::Unhealthy,
            },
            _ => Standing::Unhealthy,
        }
    }

    /// How this version of a Job ended, if its TTL has removed it.
    pub(super) fn spent(&self, target: &Target, id: &ObjectId, object: &Object, slot: &Slot) -> Option<JobResult> {
        if object.role != Role::ExpiringJob || !self.has_listed(&id.kind) {
            return None;
        }
        let run =
            target.ledger.jobs.get(&id.to_string()).filter(|run| run.manifest == object.public_digest().to_string())?;
        let expiring = |live: &Live| live.terminating && run.result != JobResult::Unknown;
        slot.live.as_ref().is_none_or(expiring).then_some(run.result)
    }

    fn note_job_run(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get(id).filter(|_| id.kind.as_str() == Kind::JOB) else { return };
        if let (Some(baseline), Some(live)) = (&slot.baseline, &slot.live)
            && baseline.object.role == Role::ExpiringJob
            && !live.terminating
            && let Some(target) = self.targets.get_mut(&baseline.record)
        {
            let run =
                JobRun { manifest: baseline.object.public_digest().to_string(), result: job_result(&live.health) };
            target.ledger.jobs.insert(id.to_string(), run);
        }
    }

    /// A TTL removes only finished Jobs. One that went unfinished was deleted by someone, which is drift.
    pub(super) fn note_job_end(&mut self, id: &ObjectId, health: &Health) {
        let gone = self.slots.get(id).filter(|slot| id.kind.as_str() == Kind::JOB && slot.live.is_none());
        for (record, _) in gone.into_iter().flat_map(|slot| &slot.claims) {
            let Some(jobs) = self.targets.get_mut(record).map(|target| &mut target.ledger.jobs) else { continue };
            match (job_result(health), jobs.get_mut(&id.to_string())) {
                (JobResult::Unknown, Some(run)) if run.result == JobResult::Unknown => {
                    drop(jobs.remove(&id.to_string()))
                }
                (JobResult::Unknown, _) | (_, None) => {}
                (result, Some(run)) => run.result = result,
            }
        }
    }
}
