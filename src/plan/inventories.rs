//! Keeping each document's inventory true: a kind enters before its first write, and leaves after its last object.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    document_state::{DocumentState, RenderState},
    input::{Freshness, Gate},
    planner::Planner,
    prune_case::{CasesByRecord, Leftovers, PruneCase},
    prune_rules::Verdict,
    watch_state::{CacheState, WatchState},
};
use crate::model::{ApiResources, HoldReason, Inventory, Kind, RecordName};

impl Planner {
    /// The record now holds this inventory.
    pub fn stored(&mut self, record: &RecordName, mut inventory: Inventory) {
        let Some(document) = self.documents.get_mut(record) else { return };
        inventory.kinds.retain(|kind| document.inventory.kinds.contains(kind));
        if document.stored != inventory {
            document.stored = inventory;
            self.pace.changed.insert(record.clone());
            self.touched.may_be_due.insert(record.clone());
            self.is_invalidated = true;
            self.prune_due |= self.removals.is_empty();
        }
    }

    /// Someone deleted the record, and with it any pause that kept deletions back.
    pub fn record_deleted(&mut self, record: &RecordName) {
        if self.documents.get(record).is_some_and(|document| document.controls.paused) {
            self.pause_lost(record);
        }
        let Some(document) = self.documents.get_mut(record) else { return };
        document.stored = Default::default();
        self.touched.insert(record.clone());
        self.invalidate();
    }

    /// A pause of the document or of an ancestor went with its record, so the deletions that it kept back are held.
    pub fn pause_lost(&mut self, record: &RecordName) {
        let unwanted = self.objects.iter().filter(|(_, s)| s.wanted_by.is_empty() && self.owner_of(s) == Some(record));
        let unwanted: BTreeSet<_> = unwanted.map(|(id, _)| id.key()).collect();
        let Some(document) = self.documents.get_mut(record) else { return };
        document.inventory.hold(HoldReason::Unrecorded, unwanted);
        self.touched.insert(record.clone());
        self.invalidate();
    }

    /// Adds a document's new kinds to its inventory, all in one write, once they are listed.
    pub(super) fn record_new_kinds(&mut self, record: &RecordName) {
        let document = &self.documents[record];
        let new = || document.kinds().filter(|kind| !document.inventory.kinds.contains(kind));
        let starting = |kind| self.watches.get(kind).is_some_and(|watch| watch.state == WatchState::Starting);
        let listing = document.kinds().any(starting);
        let new_kinds: BTreeSet<_> = new().filter(|kind| !listing && self.has_listed(kind)).cloned().collect();
        let is_known = !listing
            && !document.is_frozen()
            && document.inventory.kinds.iter().all(|kind| matches!(self.cache_state(kind), CacheState::Synced));
        let is_new_here = is_known && *document.inventory.owner != *document.label;
        if is_new_here || !new_kinds.is_empty() {
            self.find_former_owners(record);
        }
        // What already bears our mark dates from a record that was deleted, and deleting a record deletes no workload.
        let mut strays = BTreeSet::new();
        if !new_kinds.is_empty() {
            for (id, state) in self.objects_to_check_for_prune() {
                if new_kinds.contains(&id.kind) && state.wanted_by.is_empty() && self.owner_of(state) == Some(record) {
                    strays.insert(id.key());
                }
            }
        }
        let Some(document) = self.documents.get_mut(record) else { return };
        if is_new_here {
            document.inventory.owner = document.label.to_string();
            self.touched.insert(record.clone());
        }
        if !new_kinds.is_empty() {
            document.inventory.kinds.extend(new_kinds);
            document.inventory.hold(HoldReason::Unrecorded, strays);
            self.touched.insert(record.clone());
        }
        let awaits_kinds = listing || document.stored.kinds != document.inventory.kinds;
        if std::mem::replace(&mut document.awaits_kinds, awaits_kinds) != awaits_kinds {
            self.touched.insert(record.clone());
        }
    }

    /// Drops from each inventory what is over. Once the whole change is over, the new object counts become the base for
    /// the mass-deletion rule.
    pub(super) fn close_inventories(
        &mut self,
        by_record: &CasesByRecord,
        leftovers: &BTreeMap<RecordName, Leftovers>,
        unreadable: bool,
    ) {
        let progress = self.change_progress(by_record, unreadable);
        let nothing = Leftovers::default();
        for (record, document) in &mut self.documents {
            if document.is_frozen() {
                continue;
            }
            let before = document.inventory.clone();
            let leftovers = leftovers.get(record).unwrap_or(&nothing);
            document.drop_finished_kinds(leftovers, &progress, &self.api_resources);
            if before.kinds.is_subset(&progress.synced_kinds) {
                document.settle_if_only_holds_remain(&by_record[record], leftovers);
                document.forget_gone_secrets(leftovers);
            }
            let awaits_successor = document.wanted.is_none() && leftovers.awaits_successor;
            if document.awaits_successor != awaits_successor {
                document.awaits_successor = awaits_successor;
                self.touched.insert(record.clone());
            }
            document.forget_lost_rollouts();
            if progress.is_final {
                document.mark_decided(progress.is_confirmed);
            }
            if progress.is_over {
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

    fn change_progress(&self, by_record: &CasesByRecord, unreadable: bool) -> ChangeProgress {
        let cases: Vec<_> = by_record.values().flatten().collect();
        let is_confirmed = *self.freshness() == Freshness::Confirmed;
        let is_stored = self.documents.values().all(|document| {
            let DocumentState { stored, inventory, .. } = &**document;
            stored.holds == inventory.holds && stored.jobs == inventory.jobs && stored.awaits == inventory.awaits
        });
        let is_final = is_stored && !unreadable;
        let is_removing = cases.iter().any(|case| matches!(case.decision.verdict, Verdict::Remove(_)));
        let is_over = is_final
            && cases
                .iter()
                .all(|case| matches!(case.decision.verdict, Verdict::Hold(why) if why != HoldReason::Blocked));
        let mut synced_kinds = BTreeSet::new();
        for kind in self.recorded_kinds() {
            if matches!(self.cache_state(kind), CacheState::Synced) {
                synced_kinds.insert(kind.clone());
            }
        }
        ChangeProgress { is_confirmed, is_final, is_removing, is_over, synced_kinds }
    }
}

/// How far the current change has come, over all documents.
struct ChangeProgress {
    /// The sources are a state that git really had.
    is_confirmed: bool,
    /// Everything could be read, and a restart would find the same holds.
    is_final: bool,
    is_removing: bool,
    /// The decision is final, and all that is left is held until someone acts.
    is_over: bool,
    synced_kinds: BTreeSet<Kind>,
}

impl DocumentState {
    /// Drops from the inventory each kind that the document does not want and is known to have no object of.
    fn drop_finished_kinds(&mut self, leftovers: &Leftovers, progress: &ChangeProgress, api_resources: &ApiResources) {
        let is_present = self.wanted.is_some();
        // A record outlasts its objects' finalizers only where others wait for them. A custom resource's operator
        // may leave git with a later commit.
        let is_awaited = |kind: &Kind| {
            leftovers.terminating.iter().any(|(_, id)| id.kind == *kind)
                && (progress.is_removing || (is_present && kind.is_custom()))
        };
        // The version in force may have an object that is missing, and that its recall will bring back.
        if self.turn != Gate::Open && !self.versions_to_recall.is_empty() {
            return;
        }
        let wanted_kinds: BTreeSet<_> = self.kinds().cloned().collect();
        self.inventory.kinds.retain(|kind| {
            (wanted_kinds.contains(kind) && api_resources.preferred(kind).is_some())
                || is_awaited(kind)
                || !progress.synced_kinds.contains(kind)
                || self.unanswered_write_until.is_some()
                || leftovers.kinds.contains(kind)
        });
    }

    /// Once a document is settled, an unwanted object that turns up did not leave git. It may be a restored backup.
    fn settle_if_only_holds_remain(&mut self, cases: &[&PruneCase], leftovers: &Leftovers) {
        let held = || cases.iter().filter(|case| case.is_held() && !case.candidate.replacing);
        let is_in_force = self.wanted.is_some() && self.turn == Gate::Open;
        if is_in_force && leftovers.count == held().count() && self.unanswered_write_until.is_none() {
            self.inventory.settled.clone_from(&self.ids_digest);
            let unlisted = held().filter(|case| case.decision.stored_hold.is_none());
            self.inventory.held_when_settled = unlisted.map(|case| case.candidate.id.key()).collect();
            // Git's own version has now decided on each of them.
            if !self.controls.is_pinned && self.render_state == RenderState::Current && self.is_applied() {
                let held: BTreeSet<_> = held().map(|case| case.candidate.id.key()).collect();
                self.inventory.exposed.retain(|key| held.contains(key));
            }
        }
    }

    fn forget_gone_secrets(&mut self, leftovers: &Leftovers) {
        if !self.inventory.generated.is_empty() {
            let wanted: BTreeSet<_> = self.generated_secrets().collect();
            self.inventory.generated.retain(|key| wanted.contains(key) || leftovers.secrets.contains(key));
        }
    }

    /// Notes that deletions are decided for the document's present objects, and forgets the Jobs and hooks that it lost.
    fn mark_decided(&mut self, are_sources_confirmed: bool) {
        // Until the sources are confirmed, the other half of this document's change may be unseen.
        if are_sources_confirmed || self.is_applied() {
            self.inventory.decided.clone_from(&self.ids_digest);
        }
        if self.uninstalls.is_empty() && self.inventory.helm.keys().all(|id| self.helm.contains_key(id)) {
            self.inventory.hooks.retain(|group, _| self.hook_runs.contains_key(group));
        }
        if !self.inventory.jobs.is_empty() {
            let wanted: BTreeSet<_> = self.entries.iter().map(|entry| entry.id.to_string()).collect();
            self.inventory.jobs.retain(|job, _| wanted.contains(job));
        }
    }
}
