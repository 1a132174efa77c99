//! Gathering the facts for the prune rules, and what they make of each object.

use std::collections::BTreeSet;

use super::{
    document_state::{DocumentState, RenderState},
    input::RemovalReason,
    object_state::ObjectState,
    planner::Planner,
    prune_case::{PruneCase, Wait},
    prune_rules::{Candidate, NamespacesAndKinds, PruneContext, decide},
};
use crate::model::{Cause, HoldReason, Live, ObjectId, RecordName, marks::PruneRule};

impl Planner {
    /// The objects that may have to be removed, each with the document that it belongs to.
    pub(super) fn candidates(&self) -> Vec<(RecordName, Candidate)> {
        let mut found: Vec<_> =
            self.objects_to_check_for_prune().filter_map(|(id, state)| self.candidate(id, state)).collect();
        if found.is_empty() {
            return found;
        }
        // One object can be served under two kinds, and be wanted under the other.
        let wanted = self.objects.values().filter(|state| !state.wanted_by.is_empty());
        let wanted: BTreeSet<_> = wanted.filter_map(|state| Some(&state.live.as_ref()?.uid)).collect();
        found.retain(|(_, candidate)| {
            candidate.replacing || self.objects[&candidate.id].live.as_ref().is_some_and(|l| !wanted.contains(&l.uid))
        });
        found
    }

    pub(super) fn classify(&self, mut found: Vec<(RecordName, Candidate)>, unreadable: bool) -> Vec<PruneCase> {
        if found.is_empty() {
            return Vec::new();
        }
        let waits = self.removal_waits(&found);
        for ((_, candidate), wait) in found.iter_mut().zip(&waits) {
            candidate.is_blocked = matches!(wait, Some(Wait::Stuck(_)));
            candidate.may_be_renamed = candidate.id.kind.is_placeholder() && wait.is_some();
        }
        let candidates: Vec<_> = found.iter().map(|(_, candidate)| candidate.clone()).collect();
        let staying = self.staying(&found);
        let context = PruneContext {
            mode: self.setup.prune,
            unreadable,
            total: self.count_before_change(),
            staying: &staying,
            api_resources: &self.api_resources,
        };
        let decisions = decide(&candidates, &context);

        let mut cases = Vec::new();
        for (((record, candidate), decision), wait) in found.into_iter().zip(decisions).zip(waits) {
            let live = self.objects[&candidate.id].live.as_ref();
            cases.push(PruneCase {
                members: live.and_then(|live| live.members.clone()),
                uid: live.map(|live| live.uid.clone()).unwrap_or_default(),
                wave: live.map(|live| live.wave).unwrap_or_default(),
                record,
                candidate,
                decision,
                wait,
            });
        }
        self.hold_what_held_objects_need(&mut cases);
        cases
    }

    fn staying(&self, found: &[(RecordName, Candidate)]) -> NamespacesAndKinds<'_> {
        let active = found.iter().filter(|(record, c)| !c.replacing && !self.documents[record].controls.paused);
        let leaving: BTreeSet<_> = active.map(|(_, candidate)| &candidate.id).collect();
        let stays = |id: &ObjectId, state: &ObjectState| {
            !state.wanted_by.is_empty() || (state.is_marked() && !leaving.contains(id))
        };
        self.objects.iter().filter(|(id, state)| stays(id, state)).map(|(id, _)| id).collect()
    }

    /// The inventories' counts leave out what this change has added, and may be old; the live count is neither.
    fn count_before_change(&self) -> usize {
        let ours = self.objects.values().filter(|state| state.is_marked() && self.owner_of(state).is_some());
        let live: usize = ours.map(|state| state.weight()).sum();
        live.min(self.documents.values().map(|document| document.inventory.objects).sum())
    }

    fn candidate(&self, id: &ObjectId, state: &ObjectState) -> Option<(RecordName, Candidate)> {
        let mut candidate = Candidate {
            id: id.clone(),
            weight: state.weight(),
            rule: PruneRule::Guarded,
            holds_data: id.kind.is_protected(),
            is_blocked: false,
            may_be_renamed: false,
            hold_reason: None,
            provisional: false,
            approved: state.approved,
            replacing: !state.wanted_by.is_empty(),
        };
        if candidate.replacing {
            let retry_state = state.retry_state.as_ref()?;
            let (record, index) = state.wanted_by.iter().find(|(record, index)| {
                state.retry_state_with(record, &self.documents[record].entries[*index].object).is_some()
            })?;
            let entry = &self.documents[record].entries[*index];
            if retry_state.failure.cause != Cause::Immutable
                || state.may_recreate
                || !entry.needs_approval_to_recreate()
            {
                return None;
            }
            candidate.rule = entry.object.rules.prune;
            candidate.holds_data = true;
            return Some((record.clone(), candidate));
        }
        let record = self.owner_of(state)?;
        let live = state.live.as_ref()?;
        let document = &self.documents[record];
        if live.terminating || document.is_frozen() || !document.inventory.kinds.contains(&id.kind) {
            return None;
        }
        let key = id.key();
        let hold = document.inventory.hold_on(key);
        candidate.rule = self.prune_rule(document, id, live);
        candidate.holds_data |= document.inventory.generated.contains(&key);
        candidate.provisional = hold.is_some_and(|hold| hold.provisional);
        candidate.hold_reason = match hold {
            _ if candidate.is_empty_replica_set() => None,
            _ if live.is_left_by_helm => Some(HoldReason::LeftByHelm),
            _ if !document.has_marked(live) => Some(HoldReason::OtherHome),
            Some(hold) => Some(hold.reason),
            None => self.hold_reason(document, key),
        };
        Some((record.clone(), candidate))
    }

    fn prune_rule(&self, document: &DocumentState, id: &ObjectId, live: &Live) -> PruneRule {
        // A chart may render a hook only once, such as a Secret that `lookup` does not find yet. Helm leaves it.
        let is_lasting_hook = live.is_helm_hook && !id.kind.runs_once() && !document.helm.is_empty();
        if document.controls.keep || self.skipped.contains_key(id) || is_lasting_hook {
            PruneRule::Never
        } else if matches!(document.render_state, RenderState::Absent(_)) {
            live.prune_with_document
        } else {
            live.prune
        }
    }

    /// Why whatever leaves this document now may not have been meant to.
    fn hold_reason(&self, document: &DocumentState, key: u64) -> Option<HoldReason> {
        match document.render_state {
            _ if !document.inventory.settled.is_empty() && !document.inventory.held_when_settled.contains(&key) => {
                Some(HoldReason::Reappeared)
            }
            _ if document.controls.has_lost_record => Some(HoldReason::Reappeared),
            _ if document.controls.is_pinned && document.inventory.taken_over.contains(&key) => {
                Some(HoldReason::TakenOver)
            }
            _ if document.inventory.exposed.contains(&key) => Some(HoldReason::Exposed),
            _ if document.inventory.source != self.setup.source => Some(HoldReason::SourceChanged),
            RenderState::Absent(RemovalReason::Deselected) => Some(HoldReason::Deselected),
            RenderState::Current if document.entries.is_empty() => Some(HoldReason::Emptied),
            _ if self.commit.as_ref().is_some_and(|commit| commit.has_no_documents) => Some(HoldReason::Emptied),
            RenderState::Absent(_) if self.commit.as_ref().is_some_and(|commit| commit.has_newly_empty_document) => {
                Some(HoldReason::EmptySuccessor)
            }
            _ => None,
        }
    }
}
