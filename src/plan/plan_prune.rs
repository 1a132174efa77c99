//! One prune decision over all that a RepoConfig has on a cluster: when it can be made, and acting on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Freshness, Gate, Held, Notice, Planner,
    classify::PruneCase,
    document_state::{ApplyState, DocumentState, RenderState},
    kinds::CacheState,
    prune::{Contents, Verdict},
    removal_order::RemovalStage,
    removal_waits::Wait,
};
use crate::model::{Hold, HoldReason, Kind, ObjectId, RecordName};

/// It has every document, also those with no case.
pub(super) type CasesByRecord<'a> = BTreeMap<RecordName, Vec<&'a PruneCase>>;

/// What one document still has in the cluster, beside what it wants.
#[derive(Default)]
pub(super) struct Leftovers {
    kinds: BTreeSet<Kind>,
    /// Of the objects that are not being deleted.
    count: usize,
    /// Another document wants one of them, and its version has not had its turn.
    awaits_successor: bool,
    /// The deleted objects that are not gone yet.
    pub terminating: Vec<(RemovalStage, ObjectId)>,
    /// By `ObjectId::key`.
    secrets: BTreeSet<u64>,
}

impl Planner {
    /// `Err` while the facts are still coming in; else why some cannot be known, if so.
    pub(super) fn unreadable_reason(&self) -> Result<Option<String>, ()> {
        let commit = self.commit.as_ref().filter(|_| !self.is_rendering()).ok_or(())?;
        let broken = self.documents.iter().find_map(|(record, document)| match document.render_state {
            RenderState::Broken(_) => Some(format!("the document of {record} cannot be rendered")),
            RenderState::Deferred => Some(format!("the document of {record} waits for what it depends on")),
            _ => None,
        });
        let mut cause = commit.unreadable.clone().or(broken);
        for kind in self.recorded_kinds() {
            match self.cache_state(kind) {
                CacheState::Synced => {}
                CacheState::Pending => return Err(()),
                CacheState::Unavailable(message) => cause = cause.or(Some(message)),
            }
        }
        Ok(cause)
    }

    pub(super) fn plan_prune(&mut self) {
        self.removals.clear();
        self.is_prune_undecided = true;
        self.awaits_sources = false;
        let Ok(mut unreadable_reason) = self.unreadable_reason() else { return };
        if !self.record_strays() {
            return;
        }
        let candidates = self.candidates();
        // Two documents that want one object may be the two ends of a move, of which only one has been fetched.
        let is_contested = || self.objects_to_check_for_prune().any(|(_, state)| state.wanted_by.len() > 1);
        // A document that fails may replace what another source is about to be seen to lose.
        let is_failing = |it: &DocumentState| it.inventory.decided != it.ids_digest && it.has_failures();
        let needs_fresh_sources = || {
            candidates.iter().any(|(_, candidate)| !candidate.replacing)
                || is_contested()
                || self.documents.values().any(is_failing)
        };
        match self.freshness() {
            Freshness::Confirmed => {}
            _ if !needs_fresh_sources() => {}
            Freshness::Unconfirmed => {
                self.awaits_sources = true;
                return;
            }
            Freshness::Failing(source) => unreadable_reason = Some(format!("{source} cannot be fetched")),
        }
        let has_namespace_or_crd = candidates.iter().any(|(_, candidate)| candidate.id.kind.contains_objects());
        if std::mem::replace(&mut self.may_delete_namespace_or_crd, has_namespace_or_crd) != has_namespace_or_crd {
            return self.invalidate();
        }
        self.is_prune_undecided = false;
        self.note_awaited_documents(&candidates);
        let cases = self.classify(candidates, unreadable_reason.is_some());
        let mut by_record: CasesByRecord = self.documents.keys().map(|record| (record.clone(), Vec::new())).collect();
        for case in &cases {
            let PruneCase { record, candidate, decision, wait, .. } = case;
            tracing::debug!(%record, object = %candidate.id, verdict = ?decision.verdict, ?wait, "decided on a removal");
            by_record.entry(record.clone()).or_default().push(case);
        }
        let leftovers = self.leftovers();
        let dependants = self.dependants(&by_record, &leftovers);
        let is_working = cases.iter().any(|case| case.wait == Some(Wait::Working));
        for (record, cases) in &by_record {
            let is_behind_dependant = dependants.any.contains_key(record) && !dependants.active.contains_key(record);
            let (held, others): (Vec<&PruneCase>, Vec<_>) = cases.iter().partition(|case| case.is_held());
            let waiting: Vec<_> =
                others.into_iter().filter(|case| case.waits_for_health(is_behind_dependant)).collect();
            self.record_holds(record, cases, Held::of(&held, unreadable_reason.as_deref()), Held::of(&waiting, None));
            self.consider_approval(record, cases, if held.is_empty() { &waiting } else { &held }, is_working);
        }
        self.unreadable_reason = unreadable_reason;
        if self.prune_due {
            return;
        }
        self.queue_removals(&by_record, &leftovers, &dependants);
        self.close_inventories(&by_record, &leftovers, self.unreadable_reason.is_some());
        self.forget_former_owners();
    }

    pub(super) fn freshness(&self) -> &Freshness {
        self.commit.as_ref().map_or(&Freshness::Unconfirmed, |commit| &commit.freshness)
    }

    /// The holds and the source go into the inventory together: a restart never finds the new source without its holds.
    fn record_holds(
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
                reason == HoldReason::MassDeletion && (candidate.provisional || candidate.suspicion.is_none());
            holds.entry((reason, provisional)).or_default().insert(candidate.id.key());
        }
        let complete = sees_all && !document.is_frozen();
        for hold in document.inventory.holds.iter().filter(|_| !complete) {
            holds.entry((hold.reason, hold.provisional)).or_default().extend(&hold.objects);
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
    fn consider_approval(
        &mut self,
        record: &RecordName,
        cases: &[&PruneCase],
        offered: &[&PruneCase],
        is_working: bool,
    ) {
        let Some(document) = self.documents.get_mut(record).filter(|document| !document.controls.paused) else {
            return;
        };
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
                return self.notices.push((record.clone(), Notice::ApprovalVoid));
            }
            document.approving = Some(approval.id);
            for case in offered {
                self.objects.entry(case.candidate.id.clone()).or_default().approved = Some(approval.removal);
            }
            return self.prune_due = true;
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
            approved().for_each(|case| self.objects.entry(case.candidate.id.clone()).or_default().approved = None);
        }
    }

    fn leftovers(&self) -> BTreeMap<RecordName, Leftovers> {
        let mut all: BTreeMap<RecordName, Leftovers> = BTreeMap::new();
        for (id, state) in self.objects_to_check_for_prune() {
            let writer = state.in_flight.as_ref().map(|request| &request.record);
            let repairer = state.baseline.as_ref().map(|baseline| &baseline.record);
            // What a document still wants is covered by its wanted kinds.
            for record in BTreeSet::from_iter([self.owner_of(state), writer, repairer].into_iter().flatten()) {
                if state.is_wanted_by(record) {
                    continue;
                }
                let leftovers = all.entry(record.clone()).or_default();
                match &state.live {
                    Some(live) if live.terminating && state.in_flight.is_none() => {
                        leftovers.terminating.push((RemovalStage::of(&id.kind, live.wave), id.clone()));
                    }
                    _ => {
                        leftovers.kinds.insert(id.kind.clone());
                        leftovers.count += 1;
                    }
                }
                let is_waiting = |successor: &DocumentState| {
                    !successor.awaits_kinds && !successor.is_working() && successor.gate != Gate::Soon
                };
                leftovers.awaits_successor |=
                    state.wanted_by.iter().any(|(other, _)| is_waiting(&self.documents[other]));
                if id.kind.as_str() == Kind::SECRET {
                    leftovers.secrets.insert(id.key());
                }
            }
        }
        all
    }

    /// Drops from each inventory what is over, and once the whole change is, takes the new counts as the base for the next.
    fn close_inventories(
        &mut self,
        by_record: &CasesByRecord,
        leftovers: &BTreeMap<RecordName, Leftovers>,
        unreadable: bool,
    ) {
        let cases: Vec<_> = by_record.values().flatten().collect();
        let is_confirmed = *self.freshness() == Freshness::Confirmed;
        let is_stored = self.documents.values().all(|DocumentState { stored, inventory, .. }| {
            stored.holds == inventory.holds && stored.jobs == inventory.jobs && stored.awaits == inventory.awaits
        });
        let is_final = is_stored && !unreadable;
        let is_removing = cases.iter().any(|case| matches!(case.decision.verdict, Verdict::Remove(_)));
        let is_over = is_final
            && cases
                .iter()
                .all(|case| matches!(case.decision.verdict, Verdict::Hold(why) if why != HoldReason::Blocked));
        let clear: BTreeSet<_> = self
            .recorded_kinds()
            .into_iter()
            .filter(|k| matches!(self.cache_state(k), CacheState::Synced))
            .cloned()
            .collect();
        let nothing = Leftovers::default();
        for (record, document) in self.documents.iter_mut().filter(|(_, document)| !document.is_frozen()) {
            let before = document.inventory.clone();
            let leftovers = leftovers.get(record).unwrap_or(&nothing);
            let is_present = document.wanted.is_some();
            // A record outlasts its objects' finalizers only where others wait for them. A custom resource's operator
            // may leave git with a later commit.
            let is_awaited = |kind: &Kind| {
                leftovers.terminating.iter().any(|(_, id)| id.kind == *kind)
                    && (is_removing || (is_present && kind.is_custom()))
            };
            let wanted_kinds: BTreeSet<_> = document.kinds().cloned().collect();
            document.inventory.kinds.retain(|kind| {
                (wanted_kinds.contains(kind) && self.api_resources.preferred(kind).is_some())
                    || is_awaited(kind)
                    || !clear.contains(kind)
                    || document.unanswered_write_until.is_some()
                    || leftovers.kinds.contains(kind)
            });
            let sees_all = before.kinds.is_subset(&clear);
            let held = || by_record[record].iter().filter(|case| case.is_held() && !case.candidate.replacing);
            if is_present && sees_all && leftovers.count == held().count() && document.unanswered_write_until.is_none()
            {
                document.inventory.settled.clone_from(&document.ids_digest);
                let unlisted = held().filter(|case| case.decision.stored_hold.is_none());
                document.inventory.held_when_settled = unlisted.map(|case| case.candidate.id.key()).collect();
            }
            let awaits_successor = !is_present && leftovers.awaits_successor;
            if std::mem::replace(&mut document.awaits_successor, awaits_successor) != awaits_successor {
                self.touched.insert(record.clone());
            }
            if sees_all && !document.inventory.generated.is_empty() {
                let wanted: BTreeSet<_> = document.generated_secrets().collect();
                document.inventory.generated.retain(|key| wanted.contains(key) || leftovers.secrets.contains(key));
            }
            document.forget_lost_rollouts();
            // Until the sources are confirmed, the other half of this document's change may be unseen.
            if is_final && (is_confirmed || document.is_applied()) {
                document.inventory.decided.clone_from(&document.ids_digest);
            }
            if is_final && !document.inventory.jobs.is_empty() {
                let wanted: BTreeSet<_> = document.entries.iter().map(|entry| entry.id.to_string()).collect();
                document.inventory.jobs.retain(|job, _| wanted.contains(job));
            }
            if is_over {
                document.inventory.objects = document.weight(&self.objects);
                for hold in &mut document.inventory.holds {
                    hold.provisional = false;
                }
            }
            if document.inventory != before {
                document.stored.kinds.retain(|kind| document.inventory.kinds.contains(kind));
                self.is_invalidated |= document.inventory.kinds != before.kinds;
                self.touched.insert(record.clone());
            }
        }
    }

    /// Once no object has an earlier home cluster's label, one that gets it again is another towline's.
    fn forget_former_owners(&mut self) {
        if self.records_by_label.len() == self.documents.len()
            || self.is_surveying()
            || self.unreadable_reason.is_some()
        {
            return;
        }
        let owners = self.objects_to_check_for_prune().filter_map(|(_, state)| state.live.as_ref()?.owner.as_ref());
        let in_use: BTreeSet<Arc<str>> = owners.map(|owner| owner.label.clone()).collect();
        for (record, document) in &mut self.documents {
            for label in document.inventory.former_owners.extract_if(.., |label| !in_use.contains(label)) {
                self.records_by_label.remove(&label);
                self.touched.insert(record.clone());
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
