//! One prune decision over all that a RepoConfig has on a cluster: when it can be made, and acting on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Freshness, Held, Keeper, Notice,
    judge::Case,
    kinds::Sight,
    prune::{Contents, Verdict},
    removal_order::Turn,
    removal_waits::Wait,
    target::{Standing, State, Target},
};
use crate::model::{Hold, HoldReason, Kind, ObjectId, RecordName};

/// It has every document, also those with no case.
pub(super) type CasesByRecord<'a> = BTreeMap<RecordName, Vec<&'a Case>>;

/// What one document still has in the cluster, beside what it wants.
#[derive(Default)]
pub(super) struct Remains {
    kinds: BTreeSet<Kind>,
    /// The deleted objects that are not gone yet.
    pub terminating: Vec<(Turn, ObjectId)>,
    /// By `ObjectId::key`.
    secrets: BTreeSet<u64>,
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
        self.undecided = true;
        self.awaits_sources = false;
        let Ok(mut blind_spot) = self.blind_spot() else { return };
        if !self.admit_strays() {
            return;
        }
        let candidates = self.candidates();
        // Two documents that want one object may be the two ends of a move, of which only one has been fetched.
        let is_contested = || self.loose_slots().any(|(_, slot)| slot.claims.len() > 1);
        match self.freshness() {
            Freshness::Confirmed => {}
            _ if candidates.iter().all(|(_, candidate)| candidate.replacing) && !is_contested() => {}
            Freshness::Unconfirmed => {
                self.awaits_sources = true;
                return;
            }
            Freshness::Failing(source) => blind_spot = Some(format!("{source} cannot be fetched")),
        }
        let may_delete_container = candidates.iter().any(|(_, candidate)| candidate.id.kind.contains_objects());
        if std::mem::replace(&mut self.surveying, may_delete_container) != may_delete_container {
            return self.stir();
        }
        self.undecided = false;
        self.note_awaited_documents(&candidates);
        let cases = self.judge(candidates, blind_spot.is_some());
        let mut by_record: CasesByRecord = self.targets.keys().map(|record| (record.clone(), Vec::new())).collect();
        for case in &cases {
            let Case { record, candidate, decision, wait, .. } = case;
            tracing::debug!(%record, object = %candidate.id, verdict = ?decision.verdict, ?wait, "decided on a removal");
            by_record.entry(record.clone()).or_default().push(case);
        }
        for (record, cases) in &by_record {
            self.record_holds(record, cases, blind_spot.as_deref());
            self.consider_approval(record, cases);
        }
        self.blind_spot = blind_spot;
        if self.sweep_due {
            return;
        }
        let remains = self.remains();
        self.queue_removals(&by_record, &remains);
        self.close_ledgers(&cases, &remains, self.blind_spot.is_some());
        self.forget_former_owners();
    }

    pub(super) fn freshness(&self) -> &Freshness {
        self.commit.as_ref().map_or(&Freshness::Unconfirmed, |commit| &commit.freshness)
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
        let (source, held) = (source.clone(), Held::of(cases, blind_spot));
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
            let may_yet_be_blocked = cases.iter().any(|case| case.wait == Some(Wait::Working));
            if differs && (may_yet_be_blocked || may_yet_hold_a_recreate(target)) {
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
        let pending = |case: &&Case| {
            matches!(case.decision.verdict, Verdict::Remove(_))
                || matches!(case.decision.contents, Some(Contents::Held(_)))
        };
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
            let writer = slot.flight.as_ref().map(|flight| &flight.record);
            let repairer = slot.baseline.as_ref().map(|baseline| &baseline.record);
            // What a document still wants is covered by its wanted kinds.
            for record in [self.owner_of(slot), writer, repairer].into_iter().flatten() {
                if slot.is_claimed_by(record) {
                    continue;
                }
                let remains = all.entry(record.clone()).or_default();
                match &slot.live {
                    Some(live) if live.terminating && slot.flight.is_none() => {
                        remains.terminating.push((Turn::of(&id.kind, live.wave), id.clone()));
                    }
                    _ => drop(remains.kinds.insert(id.kind.clone())),
                }
                if id.kind.as_str() == Kind::SECRET {
                    remains.secrets.insert(id.key());
                }
            }
        }
        all
    }

    /// Drops from each ledger what is over, and once the whole change is, takes the new counts as the base for the next.
    fn close_ledgers(&mut self, cases: &[Case], remains: &BTreeMap<RecordName, Remains>, unreadable: bool) {
        let is_stored = self.targets.values().all(|Target { stored, ledger, .. }| {
            stored.holds == ledger.holds && stored.jobs == ledger.jobs && stored.awaits == ledger.awaits
        });
        let is_final = is_stored && !unreadable;
        let is_removing = cases.iter().any(|case| matches!(case.decision.verdict, Verdict::Remove(_)));
        let is_over = is_final
            && cases
                .iter()
                .all(|case| matches!(case.decision.verdict, Verdict::Hold(why) if why != HoldReason::Blocked));
        let clear: BTreeSet<_> =
            self.recorded_kinds().into_iter().filter(|k| matches!(self.sight(k), Sight::Clear)).cloned().collect();
        let nothing = Remains::default();
        for (record, target) in self.targets.iter_mut().filter(|(_, target)| !target.is_frozen()) {
            let before = target.ledger.clone();
            let remains = remains.get(record).unwrap_or(&nothing);
            let is_present = target.wanted.is_some();
            // A record outlasts its objects' finalizers only where others wait for them. A custom resource's operator
            // may leave git with a later commit.
            let is_awaited = |kind: &Kind| {
                remains.terminating.iter().any(|(_, id)| id.kind == *kind)
                    && (is_removing || (is_present && kind.is_custom()))
            };
            let wanted_kinds: BTreeSet<_> = target.kinds().cloned().collect();
            target.ledger.kinds.retain(|kind| {
                (wanted_kinds.contains(kind) && self.catalog.preferred(kind).is_some())
                    || is_awaited(kind)
                    || !clear.contains(kind)
                    || target.doubt_until.is_some()
                    || remains.kinds.contains(kind)
            });
            let sees_all = before.kinds.is_subset(&clear);
            if is_present && sees_all && remains.kinds.is_empty() && target.doubt_until.is_none() {
                target.ledger.settled.clone_from(&target.ids_digest);
            }
            if sees_all && !target.ledger.generated.is_empty() {
                let wanted: BTreeSet<_> = target.generated_secrets().collect();
                target.ledger.generated.retain(|key| wanted.contains(key) || remains.secrets.contains(key));
            }
            target.forget_lost_rollouts();
            if is_final {
                target.ledger.decided.clone_from(&target.ids_digest);
            }
            if is_final && !target.ledger.jobs.is_empty() {
                let wanted: BTreeSet<_> = target.entries.iter().map(|entry| entry.id.to_string()).collect();
                target.ledger.jobs.retain(|job, _| wanted.contains(job));
            }
            if is_over {
                target.ledger.objects = target.weight(&self.slots);
                for hold in &mut target.ledger.holds {
                    hold.provisional = false;
                }
            }
            if target.ledger != before {
                target.stored.kinds.retain(|kind| target.ledger.kinds.contains(kind));
                self.stirred |= target.ledger.kinds != before.kinds;
                self.touched.insert(record.clone());
            }
        }
    }

    /// Once no object has an earlier home cluster's label, one that gets it again is another towline's.
    fn forget_former_owners(&mut self) {
        if self.labels.len() == self.targets.len() || self.is_surveying() || self.blind_spot.is_some() {
            return;
        }
        let owners = self.loose_slots().filter_map(|(_, slot)| slot.live.as_ref()?.owner.as_ref());
        let in_use: BTreeSet<Arc<str>> = owners.map(|owner| owner.label.clone()).collect();
        for (record, target) in &mut self.targets {
            for label in target.ledger.former_owners.extract_if(.., |label| !in_use.contains(label)) {
                self.labels.remove(&label);
                self.touched.insert(record.clone());
            }
        }
    }
}

/// After a restart, such a hold shows only once the server has refused the change again.
fn may_yet_hold_a_recreate(target: &Target) -> bool {
    let mut untried = [Standing::Due, Standing::Busy, Standing::Parked].into_iter().flat_map(|s| target.places(s));
    untried.any(|place| target.entries[place].needs_approval_to_recreate())
}
