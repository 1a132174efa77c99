//! Gathering the facts for the prune rules, and what they make of each object.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Departure, Keeper,
    prune::{Candidate, Decision, Situation, Usage, decide},
    removal_waits::Wait,
    slot::Slot,
    target::{State, Target},
};
use crate::model::{
    Cause, DocumentKind, HoldReason, Live, Membership, ObjectId, RecordName,
    marks::{PruneRule, Wave},
};

/// A candidate, whose it is, and what was decided.
pub(super) struct Case {
    pub record: RecordName,
    pub candidate: Candidate,
    pub decision: Decision,
    /// What its removal waits for, unless it is approved.
    pub wait: Option<Wait>,
    pub uid: Arc<str>,
    pub wave: Wave,
    pub members: Option<Arc<Membership>>,
}

impl Keeper {
    /// Each with the document that it belongs to.
    pub(super) fn candidates(&self) -> Vec<(RecordName, Candidate)> {
        let mut found: Vec<_> = self.loose_slots().filter_map(|(id, slot)| self.candidate(id, slot)).collect();
        if found.is_empty() {
            return found;
        }
        // One object can be served under two kinds, and be wanted under the other.
        let wanted = self.slots.values().filter(|slot| !slot.claims.is_empty());
        let wanted: BTreeSet<_> = wanted.filter_map(|slot| Some(&slot.live.as_ref()?.uid)).collect();
        found.retain(|(_, candidate)| {
            candidate.replacing || self.slots[&candidate.id].live.as_ref().is_some_and(|l| !wanted.contains(&l.uid))
        });
        found
    }

    pub(super) fn judge(&self, mut found: Vec<(RecordName, Candidate)>, unreadable: bool) -> Vec<Case> {
        if found.is_empty() {
            return Vec::new();
        }
        let waits = self.removal_waits(&found);
        for ((_, candidate), wait) in found.iter_mut().zip(&waits) {
            candidate.is_blocked = matches!(wait, Some(Wait::Stuck(_)));
            candidate.may_be_renamed = candidate.id.kind.is_stand_in() && wait.is_some();
        }
        let candidates: Vec<_> = found.iter().map(|(_, candidate)| candidate.clone()).collect();
        let staying = self.staying(&found);
        let situation = Situation {
            mode: self.setup.prune,
            unreadable,
            total: self.count_before_change(),
            staying: &staying,
            catalog: &self.catalog,
        };
        let decisions = decide(&candidates, &situation);

        let mut cases = Vec::new();
        for (((record, candidate), decision), wait) in found.into_iter().zip(decisions).zip(waits) {
            let live = self.slots[&candidate.id].live.as_ref();
            cases.push(Case {
                members: live.and_then(|live| live.members.clone()),
                uid: live.map(|live| live.uid.clone()).unwrap_or_default(),
                wave: live.map(|live| live.wave).unwrap_or_default(),
                record,
                candidate,
                decision,
                wait,
            });
        }
        cases
    }

    fn staying(&self, found: &[(RecordName, Candidate)]) -> Usage<'_> {
        let active = found.iter().filter(|(record, c)| !c.replacing && !self.targets[record].controls.paused);
        let leaving: BTreeSet<_> = active.map(|(_, candidate)| &candidate.id).collect();
        let stays = |id: &ObjectId, slot: &Slot| !slot.claims.is_empty() || (slot.is_marked() && !leaving.contains(id));
        self.slots.iter().filter(|(id, slot)| stays(id, slot)).map(|(id, _)| id).collect()
    }

    /// The ledgers' counts leave out what this change has added, and may be old; the live count is neither.
    fn count_before_change(&self) -> usize {
        let ours = self.slots.values().filter(|slot| slot.is_marked() && self.owner_of(slot).is_some());
        let live: usize = ours.map(|slot| slot.weight()).sum();
        live.min(self.targets.values().map(|target| target.ledger.objects).sum())
    }

    fn candidate(&self, id: &ObjectId, slot: &Slot) -> Option<(RecordName, Candidate)> {
        let mut candidate = Candidate {
            id: id.clone(),
            weight: slot.weight(),
            rule: PruneRule::Guarded,
            holds_data: id.kind.is_protected(),
            is_blocked: false,
            may_be_renamed: false,
            suspicion: None,
            provisional: false,
            approved: slot.approved,
            replacing: !slot.claims.is_empty(),
        };
        if candidate.replacing {
            let trouble = slot.trouble.as_ref()?;
            let (record, place) =
                slot.claims.iter().find(|(r, _)| trouble.subject.as_ref().is_some_and(|s| s.0 == *r))?;
            let entry = &self.targets[record].entries[*place];
            if trouble.failure.cause != Cause::Immutable || slot.may_recreate || !entry.needs_approval_to_recreate() {
                return None;
            }
            candidate.rule = entry.object.rules.prune;
            candidate.holds_data = true;
            return Some((record.clone(), candidate));
        }
        let record = self.owner_of(slot)?;
        let live = slot.live.as_ref()?;
        let target = &self.targets[record];
        if live.terminating || target.is_frozen() || !target.ledger.kinds.contains(&id.kind) {
            return None;
        }
        let key = id.key();
        let hold = target.ledger.hold_on(key);
        candidate.rule = self.prune_rule(target, id, live);
        candidate.holds_data |= target.ledger.generated.contains(&key);
        candidate.provisional = hold.is_some_and(|hold| hold.provisional);
        candidate.suspicion = match hold {
            // Its members have gone, or have moved to its new name, so there is nothing to lose.
            _ if candidate.weight == 0 && id.kind == DocumentKind::ReplicaSet.stand_in() => None,
            _ if !target.has_marked(live) => Some(HoldReason::OtherHome),
            Some(hold) => Some(hold.reason),
            None => self.suspicion(target),
        };
        Some((record.clone(), candidate))
    }

    fn prune_rule(&self, target: &Target, id: &ObjectId, live: &Live) -> PruneRule {
        if target.controls.keep || self.skipped.contains_key(id) {
            PruneRule::Never
        } else if matches!(target.state, State::Departed(_)) {
            live.prune_with_document
        } else {
            live.prune
        }
    }

    /// Why whatever leaves this document now may not have been meant to.
    fn suspicion(&self, target: &Target) -> Option<HoldReason> {
        match target.state {
            _ if !target.ledger.settled.is_empty() => Some(HoldReason::Reappeared),
            _ if target.ledger.source != self.setup.source => Some(HoldReason::SourceChanged),
            State::Departed(Departure::Deselected) => Some(HoldReason::Deselected),
            State::Current if target.entries.is_empty() => Some(HoldReason::Emptied),
            _ if self.commit.as_ref().is_some_and(|commit| commit.has_no_documents) => Some(HoldReason::Emptied),
            _ => None,
        }
    }
}
