//! Gathering the facts for the prune rules, and what they make of each object.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Departure, Held, Keeper,
    prune::{Candidate, Decision, Situation, Usage, Verdict, decide},
    slot::Slot,
    target::{State, Target},
};
use crate::model::{
    Cause, Digest, HoldReason, Membership, ObjectId, RecordName,
    marks::{ApplyRule, PruneRule, Stage},
};

/// A candidate, whose it is, and what was decided.
pub(super) struct Case {
    pub record: RecordName,
    pub candidate: Candidate,
    pub decision: Decision,
    pub uid: Arc<str>,
    pub stage: Stage,
    pub members: Option<Arc<Membership>>,
}

impl Keeper {
    pub(super) fn judge(&self, unreadable: bool) -> Vec<Case> {
        let mut found: Vec<_> = self.loose_slots().filter_map(|(id, slot)| self.candidate(id, slot)).collect();
        if found.is_empty() {
            return Vec::new();
        }
        // One object can be served under two kinds, and be wanted under the other.
        let wanted = self.slots.values().filter(|slot| !slot.claims.is_empty());
        let wanted: BTreeSet<_> = wanted.filter_map(|slot| Some(&slot.live.as_ref()?.uid)).collect();
        found.retain(|(_, candidate, slot)| {
            candidate.replacing || slot.live.as_ref().is_some_and(|l| !wanted.contains(&l.uid))
        });

        let active = found.iter().filter(|(record, c, _)| !c.replacing && !self.targets[record].controls.paused);
        let leaving: BTreeSet<_> = active.map(|(_, candidate, _)| &candidate.id).collect();
        let exists = |slot: &Slot| slot.live.as_ref().is_some_and(|live| live.owner.is_some() && !live.terminating);
        let staying = self.slots.iter().filter(|(id, s)| !s.claims.is_empty() || (exists(s) && !leaving.contains(id)));
        let staying: Usage = staying.map(|(id, _)| id).collect();
        // The ledgers' counts leave out what this change has added, and may be old; the live count is neither.
        let live: usize = self
            .slots
            .values()
            .filter(|slot| exists(slot) && self.owner_of(slot).is_some())
            .map(|slot| slot.weight())
            .sum();
        let total = live.min(self.targets.values().map(|target| target.ledger.objects).sum());

        let candidates: Vec<_> = found.iter().map(|(_, candidate, _)| candidate.clone()).collect();
        let situation =
            Situation { mode: self.setup.prune, unreadable, total, staying: &staying, catalog: &self.catalog };
        let cases = found.into_iter().zip(decide(&candidates, &situation));
        cases
            .map(|((record, candidate, slot), decision)| Case {
                record: record.clone(),
                members: slot.live.as_ref().and_then(|live| live.members.clone()),
                uid: slot.live.as_ref().map(|live| live.uid.clone()).unwrap_or_default(),
                stage: Stage::of(&candidate.id.kind, slot.live.as_ref().map(|live| live.wave).unwrap_or_default()),
                candidate,
                decision,
            })
            .collect()
    }

    fn candidate<'a>(&'a self, id: &ObjectId, slot: &'a Slot) -> Option<(&'a RecordName, Candidate, &'a Slot)> {
        let candidate = |rule, suspicion, provisional, replacing| Candidate {
            id: id.clone(),
            weight: slot.weight(),
            rule,
            suspicion,
            provisional,
            approved: slot.approved,
            replacing,
        };
        if !slot.claims.is_empty() {
            let immutable =
                slot.trouble.as_ref().filter(|t| t.failure.cause == Cause::Immutable && !slot.may_recreate)?;
            let (record, place) =
                slot.claims.iter().find(|(r, _)| immutable.subject.as_ref().is_some_and(|s| s.0 == *r))?;
            let rules = &self.targets[record].entries[*place].object.rules;
            let guarded = rules.apply == ApplyRule::Recreate && id.kind.is_protected();
            return guarded.then(|| (record, candidate(rules.prune, None, false, true), slot));
        }
        let (record, live) = (self.owner_of(slot)?, slot.live.as_ref()?);
        let target = &self.targets[record];
        if live.terminating || target.is_frozen() || !target.ledger.kinds.contains(&id.kind) {
            return None;
        }
        let hold = (!target.ledger.holds.is_empty()).then(|| target.ledger.hold_on(id.key())).flatten();
        let suspicion = hold.map(|hold| hold.reason).or_else(|| self.suspicion(target));
        let rule = if target.controls.keep { PruneRule::Never } else { live.prune };
        Some((record, candidate(rule, suspicion, hold.is_some_and(|hold| hold.provisional), false), slot))
    }

    /// Why whatever leaves this document now may not have been meant to.
    fn suspicion(&self, target: &Target) -> Option<HoldReason> {
        match target.state {
            _ if target.ledger.source != self.setup.source => Some(HoldReason::SourceChanged),
            State::Departed(Departure::Deselected) => Some(HoldReason::Deselected),
            State::Current if target.entries.is_empty() => Some(HoldReason::Emptied),
            _ if self.commit.as_ref().is_some_and(|commit| commit.has_no_documents) => Some(HoldReason::Emptied),
            _ => None,
        }
    }
}

pub(super) fn summarise(cases: &[&Case], blind_spot: Option<&str>) -> Option<Arc<Held>> {
    let reason = |case: &Case| if let Verdict::Hold(reason) = case.decision.verdict { Some(reason) } else { None };
    let held: Vec<_> = cases.iter().filter(|case| reason(case).is_some()).collect();
    let mut listed = Vec::new();
    let mut keys = Vec::new();
    for Case { candidate: Candidate { id, weight, .. }, uid, members, .. } in &held {
        let shown = members.as_ref().map_or(std::slice::from_ref(id), |members| &members.first);
        keys.push(format!("{} {id} {uid} {weight}", id.kind));
        keys.extend(members.iter().flat_map(|members| &members.first).map(ObjectId::to_string));
        listed.extend(shown);
    }
    if listed.is_empty() {
        listed.extend(held.iter().map(|case| &case.candidate.id));
    }
    // What holds data must be among the hundred that an approver sees.
    listed.sort_by_key(|id| !id.kind.is_protected());
    (!held.is_empty()).then(|| {
        Arc::new(Held {
            count: held.iter().map(|case| case.candidate.weight).sum::<usize>().max(listed.len()),
            reasons: held.iter().filter_map(|case| reason(case)).collect(),
            blind_spot: blind_spot.map(String::from),
            objects: listed.into_iter().take(Held::LISTED).cloned().collect(),
            digest: Digest::of(keys).to_string(),
        })
    })
}
