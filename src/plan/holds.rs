//! Recording the deletions that are held, and taking approvals for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    document_state::{DocumentState, RenderState},
    entries::ApplyState,
    held::Held,
    input::Gate,
    output::Notice,
    planner::Planner,
    prune_case::PruneCase,
    prune_rules::{Contents, Verdict},
    watch_state::CacheState,
};
use crate::model::{Hold, HoldReason, RecordName};

impl Planner {
    /// The holds and the source go into the inventory together: a restart never finds the new source without its holds.
    pub(super) fn record_holds(
        &mut self,
        record: &RecordName,
        cases: &[&PruneCase],
        held: Option<Arc<Held>>,
        waiting: Option<Arc<Held>>,
    ) {
        let sees_all = self.documents[record]
            .inventory
            .kinds
            .iter()
            .all(|kind| matches!(self.cache_state(kind), CacheState::Synced));
        let Some(document) = self.documents.get_mut(record) else { return };
        let mut holds: BTreeMap<_, BTreeSet<u64>> = BTreeMap::new();
        for PruneCase { candidate, decision, .. } in cases {
            let Some(reason) = decision.stored_hold else { continue };
            let provisional =
                reason == HoldReason::MassDeletion && (candidate.provisional || candidate.hold_reason.is_none());
            holds.entry((reason, provisional)).or_default().insert(candidate.id.key());
        }
        let complete = sees_all && !document.is_frozen();
        if !complete {
            for hold in &document.inventory.holds {
                holds.entry((hold.reason, hold.provisional)).or_default().extend(&hold.objects);
            }
        }
        let holds =
            holds.into_iter().map(|((reason, provisional), objects)| Hold { reason, provisional, objects }).collect();
        let source = if complete && !matches!(document.render_state, RenderState::Broken(_) | RenderState::Deferred) {
            &self.setup.source
        } else {
            &document.inventory.source
        };
        let source = source.clone();
        let is_stored_alike = holds == document.inventory.holds && source == document.inventory.source;
        if !is_stored_alike || held != document.held || waiting != document.waiting {
            document.inventory.holds = holds;
            document.inventory.source = source;
            document.held = held;
            document.waiting = waiting;
            self.touched.insert(record.clone());
        }
    }

    /// `offered` are the cases that an approval can be about. With `is_working`, more may be held in a moment.
    pub(super) fn consider_approval(
        &mut self,
        record: &RecordName,
        cases: &[&PruneCase],
        offered: &[&PruneCase],
        is_working: bool,
    ) {
        let Some(document) = self.documents.get_mut(record) else { return };
        if document.controls.paused || document.turn != Gate::Open {
            return;
        }
        let is_new = |id: &String| *id != document.inventory.approval && Some(id) != document.approving.as_ref();
        if let Some(approval) = document.controls.approval.clone().filter(|approval| is_new(&approval.id)) {
            let shown = document.held.as_ref().or(document.waiting.as_ref());
            let differs = shown.is_none_or(|held| held.digest != approval.digest);
            if differs && (is_working || may_yet_hold_a_recreate(document)) {
                return;
            }
            self.touched.insert(record.clone());
            if differs {
                document.inventory.approval = approval.id;
                tracing::debug!(%record, "an approval is void, since it names other objects than are held");
                self.notices.push((record.clone(), Notice::ApprovalVoid));
                return;
            }
            document.approving = Some(approval.id);
            for case in offered {
                tracing::debug!(%record, object = %case.candidate.id, removal = ?approval.removal, "took an approval");
                self.objects.entry(case.candidate.id.clone()).or_default().approved = Some(approval.removal);
            }
            self.prune_due = true;
            return;
        }
        let approved = || cases.iter().filter(|case| case.candidate.approved.is_some());
        // An approved Namespace whose contents are held on another record waits for that approval too.
        let pending = |case: &&PruneCase| {
            matches!(case.decision.verdict, Verdict::Remove(_))
                || matches!(case.decision.contents, Some(Contents::Held(_)))
        };
        if !approved().any(pending)
            && let Some(id) = document.approving.take()
        {
            document.inventory.approval = id;
            self.touched.insert(record.clone());
            for case in approved() {
                self.objects.entry(case.candidate.id.clone()).or_default().approved = None;
            }
        }
    }
}

/// After a restart, such a hold shows only once the server has refused the change again.
fn may_yet_hold_a_recreate(document: &DocumentState) -> bool {
    let mut untried =
        [ApplyState::Due, ApplyState::Busy, ApplyState::Waiting].into_iter().flat_map(|s| document.indices(s));
    untried.any(|index| document.entries[index].needs_approval_to_recreate())
}
