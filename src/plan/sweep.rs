//! One prune decision over all that a RepoConfig has on a cluster: when it can be made, and acting on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Gate, Keeper, Notice,
    judge::{Case, summarise},
    kinds::Sight,
    prune::{Candidate, Verdict},
    target::{Removing, Standing, State, Target},
};
use crate::model::{
    Hold, HoldReason, Kind, ObjectId, RecordName, Removal,
    marks::{ApplyRule, Wave},
};

/// What one document still has in the cluster.
#[derive(Default)]
struct Remains {
    kinds: BTreeSet<Kind>,
    /// The deleted object of the highest wave that is not gone yet.
    terminating: Option<(Wave, ObjectId)>,
}

impl Keeper {
    /// `Err` while the facts are still coming in; else why some cannot be known, if so.
    pub(super) fn blind_spot(&self) -> Result<Option<String>, ()> {
        let commit = self.commit.as_ref().filter(|_| !self.is_rendering()).ok_or(())?;
        let broken = self.targets.iter().find_map(|(record, target)| match target.state {
            State::Broken(_) => Some(format!("the document of {record} cannot be rendered")),
            State::Deferred => Some(format!("the document of {record} waits for what it depends on")),
            _ => None,
        });
        let mut cause = commit.unreadable.clone().or(broken);
        for kind in self.recorded_kinds() {
            match self.sight(kind) {
                Sight::Clear => {}
                Sight::Soon => return Err(()),
                Sight::Blind(message) => cause = cause.or(Some(message)),
            }
        }
        Ok(cause)
    }

    pub(super) fn sweep(&mut self) {
        self.removals.clear();
        let Ok(blind_spot) = self.blind_spot() else { return self.undecided = true };
        let cases = self.judge(blind_spot.is_some());
        let surveying = cases.iter().any(|case| case.candidate.id.kind.contains_objects());
        if std::mem::replace(&mut self.surveying, surveying) != surveying {
            self.undecided = true;
            return self.stir();
        }
        self.undecided = false;
        let mut by_record: BTreeMap<_, Vec<&Case>> = self.targets.keys().map(|r| (r.clone(), Vec::new())).collect();
        cases.iter().for_each(|case| by_record.entry(case.record.clone()).or_default().push(case));
        for (record, cases) in &by_record {
            self.record_holds(record, cases, blind_spot.as_deref());
            self.consider_approval(record, cases);
        }
        if self.sweep_due {
            return;
        }
        let remains = self.remains();
        self.queue_removals(&by_record, &remains);
        self.close_ledgers(&cases, &remains, blind_spot.is_some());
    }

    /// The holds and the source go into the ledger together: a restart never finds the new source without its holds.
    fn record_holds(&mut self, record: &RecordName, cases: &[&Case], blind_spot: Option<&str>) {
        let sees_all = self.targets[record].ledger.kinds.iter().all(|kind| matches!(self.sight(kind), Sight::Clear));
        let Some(target) = self.targets.get_mut(record) else { return };
        let mut holds: BTreeMap<_, BTreeSet<u64>> = BTreeMap::new();
        for Case { candidate, decision, .. } in cases {
            let Some(reason) = decision.lasting else { continue };
            let provisional =
                reason == HoldReason::MassDeletion && (candidate.provisional || candidate.suspicion.is_none());
            holds.entry((reason, provisional)).or_default().insert(candidate.id.key());
        }
        let complete = sees_all && !target.is_frozen();
        for hold in target.ledger.holds.iter().filter(|_| !complete) {
            holds.entry((hold.reason, hold.provisional)).or_default().extend(&hold.objects);
        }
        let holds =
            holds.into_iter().map(|((reason, provisional), objects)| Hold { reason, provisional, objects }).collect();
        let source = if complete && !matches!(target.state, State::Broken(_) | State::Deferred) {
            &self.setup.source
        } else {
            &target.ledger.source
        };
        let (source, held) = (source.clone(), summarise(cases, blind_spot));
        if (&holds, &source, &held) != (&target.ledger.holds, &target.ledger.source, &target.held) {
            (target.ledger.holds, target.ledger.source, target.held) = (holds, source, held);
            self.touched.insert(record.clone());
        }
    }

    fn consider_approval(&mut self, record: &RecordName, cases: &[&Case]) {
        let Some(target) = self.targets.get_mut(record).filter(|target| !target.controls.paused) else { return };
        let is_new = |id: &String| *id != target.ledger.approval && Some(id) != target.approving.as_ref();
        if let Some(approval) = target.controls.approval.clone().filter(|approval| is_new(&approval.id)) {
            let differs = target.held.as_ref().is_none_or(|held| held.digest != approval.digest);
            if differs && may_yet_hold_a_recreate(target) {
                return;
            }
            self.touched.insert(record.clone());
            if differs {
                target.ledger.approval = approval.id;
                return self.notices.push((record.clone(), Notice::ApprovalVoid));
            }
            target.approving = Some(approval.id);
            for case in cases.iter().filter(|case| matches!(case.decision.verdict, Verdict::Hold(_))) {
                self.slots.entry(case.candidate.id.clone()).or_default().approved = Some(approval.removal);
            }
            return self.sweep_due = true;
        }
        let approved = || cases.iter().filter(|case| case.candidate.approved.is_some());
        // An approved Namespace whose contents are held on another record waits for that approval too.
        let pending =
            |case: &&Case| matches!(case.decision.verdict, Verdict::Remove(_)) || case.decision.awaits_contents;
        if !approved().any(pending)
            && let Some(id) = target.approving.take()
        {
            target.ledger.approval = id;
            self.touched.insert(record.clone());
            approved().for_each(|case| self.slots.entry(case.candidate.id.clone()).or_default().approved = None);
        }
    }

    fn remains(&self) -> BTreeMap<RecordName, Remains> {
        let mut all: BTreeMap<RecordName, Remains> = BTreeMap::new();
        for (id, slot) in self.loose_slots() {
            let (owner, writer) = (self.owner_of(slot), slot.flight.as_ref().map(|flight| &flight.record));
            // What a document still wants is covered by its wanted kinds.
            for record in owner.into_iter().chain(writer).filter(|record| !slot.is_claimed_by(record)) {
                let remains = all.entry(record.clone()).or_default();
                match slot.live.as_ref().filter(|live| live.terminating && slot.flight.is_none()) {
                    Some(live) => remains.terminating = remains.terminating.take().max(Some((live.wave, id.clone()))),
                    None => drop(remains.kinds.insert(id.kind.clone())),
                }
            }
        }
        all
    }

    fn queue_removals(
        &mut self,
        by_record: &BTreeMap<RecordName, Vec<&Case>>,
        remains: &BTreeMap<RecordName, Remains>,
    ) {
        let goes = |case: &&Case| matches!(case.decision.verdict, Verdict::Remove(_));
        let busy = self
            .targets
            .values()
            .any(|target| target.first(&[Standing::Busy]).or(target.next_due()).is_some() || target.admitting);
        for (record, cases) in by_record {
            let (replaced, going): (Vec<&Case>, Vec<&Case>) =
                cases.iter().copied().filter(goes).partition(|c| c.candidate.replacing);
            replaced.iter().for_each(|case| self.permit_recreate(&case.candidate.id));
            let dependant = (!going.is_empty()).then(|| self.dependant(record, by_record, remains)).flatten();
            let removing = match dependant {
                Some(other) => Removing::Waiting(format!("its deletions wait for those of {other}")),
                None => self.queue_stage(record, &going, remains.get(record), busy),
            };
            if let Some(target) = self.targets.get_mut(record).filter(|target| target.removing != removing) {
                target.removing = removing;
                self.touched.insert(record.clone());
            }
        }
    }

    /// A document that depends on `record`, and whose own deletions are not over.
    fn dependant(
        &self,
        record: &RecordName,
        by_record: &BTreeMap<RecordName, Vec<&Case>>,
        remains: &BTreeMap<RecordName, Remains>,
    ) -> Option<RecordName> {
        let deleting = |other: &RecordName| {
            by_record[other]
                .iter()
                .any(|case| !case.candidate.replacing && case.decision.verdict == Verdict::Remove(Removal::Delete))
                || remains.get(other).is_some_and(|remains| remains.terminating.is_some())
        };
        let depends = |from: &RecordName, on: &RecordName| self.depends(from, on, &mut BTreeSet::new());
        // Removed documents can form a cycle with the ones that replaced them.
        let mut others = self.targets.keys().filter(|other| *other != record && deleting(other));
        others.find(|other| depends(other, record) && !depends(record, other)).cloned()
    }

    fn depends<'a>(&'a self, from: &RecordName, on: &RecordName, seen: &mut BTreeSet<&'a RecordName>) -> bool {
        let mut next = self.targets.get(from).into_iter().flat_map(|target| &target.controls.depends_on);
        next.any(|next| next == on || (seen.insert(next) && self.depends(next, on, seen)))
    }

    /// Queues the highest stage of a document's removals, if their time has come.
    fn queue_stage(&mut self, record: &RecordName, going: &[&Case], remains: Option<&Remains>, busy: bool) -> Removing {
        let target = &self.targets[record];
        let applied = match target.state {
            State::Departed(_) => !busy,
            _ => target.is_applied() && target.gate == Gate::Open,
        };
        let ready =
            || going.iter().filter(|case| !target.controls.paused && (applied || case.candidate.approved.is_some()));
        let Some(stage) = ready().map(|case| case.stage).max() else {
            return if going.is_empty() { Removing::Nothing } else { Removing::Behind };
        };
        if let Some((_, id)) = remains.and_then(|r| r.terminating.as_ref()).filter(|(wave, _)| *wave > stage.wave) {
            return Removing::Waiting(format!("its deletions wait until {id} is gone"));
        }
        let mut removing = Removing::Working;
        for Case { candidate: Candidate { id, .. }, decision, uid, .. } in ready().filter(|case| case.stage == stage) {
            let Verdict::Remove(removal) = decision.verdict else { continue };
            let slot = &self.slots[id];
            if let Some(trouble) = slot.trouble.as_ref().filter(|trouble| trouble.is_reported()) {
                removing = Removing::Failed(format!("cannot remove {id}: {}", trouble.failure.message));
            }
            if slot.flight.is_none() && slot.trouble.as_ref().is_none_or(|trouble| trouble.retry_at <= self.now) {
                self.removals.insert(id.clone(), (record.clone(), uid.clone(), removal));
            }
        }
        removing
    }

    fn permit_recreate(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.may_recreate = true;
        if let Some(trouble) = &mut slot.trouble {
            (trouble.retry_at, trouble.attempts) = (self.now, 0);
        }
        self.refresh(id);
        self.sweep_due = true;
    }

    /// Drops from each ledger what is over, and once the whole change is, takes the new counts as the base for the next.
    fn close_ledgers(&mut self, cases: &[Case], remains: &BTreeMap<RecordName, Remains>, unreadable: bool) {
        let stored = self.targets.values().all(|t| t.stored.holds == t.ledger.holds && t.stored.jobs == t.ledger.jobs);
        let over = stored && !unreadable && cases.iter().all(|case| matches!(case.decision.verdict, Verdict::Hold(_)));
        let clear: BTreeSet<_> =
            self.recorded_kinds().into_iter().filter(|k| matches!(self.sight(k), Sight::Clear)).cloned().collect();
        for (record, target) in self.targets.iter_mut().filter(|(_, target)| !target.is_frozen()) {
            let mut ledger = target.ledger.clone();
            let remains = remains.get(record);
            // Its record must outlast its objects' finalizers only where others wait for them.
            let awaited = |kind: &Kind| {
                remains.and_then(|r| r.terminating.as_ref()).is_some_and(|(_, id)| id.kind == *kind)
                    && cases.iter().any(|case| matches!(case.decision.verdict, Verdict::Remove(_)))
            };
            ledger.kinds.retain(|kind| {
                let wanted = target.kinds().any(|wanted| wanted == kind) && self.catalog.preferred(kind).is_some();
                wanted
                    || awaited(kind)
                    || !clear.contains(kind)
                    || target.doubt_until.is_some()
                    || remains.is_some_and(|r| r.kinds.contains(kind))
            });
            if stored && !unreadable && !ledger.jobs.is_empty() {
                let wanted: BTreeSet<_> = target.entries.iter().map(|entry| entry.id.to_string()).collect();
                ledger.jobs.retain(|job, _| wanted.contains(job));
            }
            if over {
                ledger.objects = target.weight(&self.slots);
                ledger.holds.iter_mut().for_each(|hold| hold.provisional = false);
            }
            if ledger != target.ledger {
                target.stored.kinds.retain(|kind| ledger.kinds.contains(kind));
                self.stirred |= ledger.kinds != target.ledger.kinds;
                target.ledger = ledger;
                self.touched.insert(record.clone());
            }
        }
    }
}

/// After a restart, such a hold shows only once the server has refused the change again.
fn may_yet_hold_a_recreate(target: &Target) -> bool {
    let untried = [Standing::Due, Standing::Busy, Standing::Parked].into_iter().flat_map(|s| target.places(s));
    untried
        .map(|place| &target.entries[place])
        .any(|entry| entry.id.kind.is_protected() && entry.object.rules.apply == ApplyRule::Recreate)
}
