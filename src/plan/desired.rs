//! Taking in what git wants: the commit, the documents and their controls.

use std::collections::BTreeSet;

use super::{
    document_state::{DocumentState, RenderState},
    input::{Commit, Controls, Gate, Intent},
    output::Phase,
    planner::Planner,
};
use crate::model::{Inventory, Kind, RecordName, Wanted};

impl Planner {
    /// Every document must get its intent for this commit before the next call of `next`.
    pub fn set_commit(&mut self, commit: Commit) {
        if self.commit.as_ref() != Some(&commit) {
            self.commit = Some(commit);
            self.invalidate();
        }
    }

    /// Starts keeping a document, from its stored inventory if it has one.
    pub fn add(&mut self, record: &RecordName, stored: Option<Inventory>) {
        let label = record.owner_label(&self.setup.home_uid);
        let inventory =
            stored.unwrap_or_else(|| Inventory { source: self.setup.source.clone(), ..Inventory::default() });
        for label in inventory.former_owners.iter().chain([&label]) {
            self.records_by_label.insert(label.clone(), record.clone());
        }
        self.last_recorded_write = self.last_recorded_write.max(inventory.last_write);
        self.documents.insert(record.clone(), Box::new(DocumentState::new(label, inventory)));
        self.rendering.insert(record.clone());
        self.touched.insert(record.clone());
        self.invalidate();
    }

    /// Only for a document whose report says that it is gone.
    pub fn forget(&mut self, record: &RecordName) {
        if let Some(document) = self.documents.remove(record) {
            for label in document.inventory.former_owners.iter().chain([&document.label]) {
                self.records_by_label.remove(label);
            }
            self.rendering.remove(record);
            self.has_forgotten = true;
        }
    }

    pub fn set_intent(&mut self, record: &RecordName, intent: Intent) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let (render_state, wanted) = match intent {
            Intent::Rendering => (RenderState::Rendering, document.wanted.clone()),
            Intent::Deferred => (RenderState::Deferred, document.wanted.clone()),
            Intent::Broken(message) => (RenderState::Broken(message), document.wanted.clone()),
            Intent::Wants(wanted) => (RenderState::Current, Some(wanted)),
            Intent::Departed(removal_reason) => (RenderState::Absent(removal_reason), None),
        };
        let same = match (&document.wanted, &wanted) {
            (Some(old), Some(new)) => Wanted::same_as(old, new) && old.version.id == new.version.id,
            (old, new) => old.is_none() && new.is_none(),
        };
        if same && document.render_state == render_state {
            return;
        }
        if matches!(render_state, RenderState::Absent(_)) {
            document.inventory.unsettle();
        }
        if render_state == RenderState::Rendering {
            self.rendering.insert(record.clone());
        } else {
            self.rendering.remove(record);
        }
        self.pace.changed.insert(record.clone());
        document.render_state = render_state;
        let policy = wanted.as_ref().map(|wanted| wanted.policy.clone()).unwrap_or_default();
        let has_new_policy = std::mem::replace(&mut document.policy, policy) != document.policy;
        let old = std::mem::replace(&mut document.wanted, wanted);
        if !same {
            document.awaits_promotion = document.controls.is_manual && document.wanted.is_some();
            if document.controls.is_staged {
                document.turn = Gate::Applying;
            }
            document.track_prerequisites();
            self.documents_with_health_watches.insert(record.clone());
            self.update_gate(record);
            if !self.take_small_change(record, old.as_ref()) {
                self.reindex(record);
            }
        }
        if has_new_policy {
            self.retry_refusals_of(record);
        }
        self.touched.insert(record.clone());
        self.invalidate();
    }

    /// Replaces a document's claims with those of what it wants now.
    pub(super) fn reindex(&mut self, record: &RecordName) {
        self.review_breach(record);
        let inherited_run = self.inherited_run(record);
        let Some(document) = self.documents.get_mut(record) else { return };
        document.track_helm();
        let old = document.rebuild_entries(&self.api_resources, inherited_run.as_deref());
        document.awaits_kinds = true;
        document.needs_fingerprint |= !old.is_empty() && !document.may_restore;
        document.track_releases();
        let generated: Vec<_> = document.generated_secrets().collect();
        document.inventory.generated.extend(generated);
        self.skipped.retain(|_, records| {
            records.remove(record);
            !records.is_empty()
        });
        if let Some(wanted) = &document.wanted {
            for object in wanted.skipped.iter() {
                self.skipped
                    .entry(object.id(&self.api_resources, &wanted.default_namespace))
                    .or_default()
                    .insert(record.clone());
            }
        }
        if !document.helm.is_empty() || !document.hook_runs.is_empty() || document.prerequisites.is_due {
            self.documents_with_helm_work.insert(record.clone());
        }
        self.has_releases |= !document.releases.is_empty();
        for entry in &old {
            if let Some(state) = self.objects.get_mut(&entry.id) {
                state.wanted_by.retain(|(wanting, _)| wanting != record);
            }
        }
        for (index, entry) in document.entries.iter().enumerate() {
            let state = self.objects.entry(entry.id.clone()).or_default();
            state.note_interest(&entry.id, &mut self.interests);
            state.wanted_by.reserve_exact(1);
            state.wanted_by.push((record.clone(), index));
            state.approved = None;
            if state.has_applied(record, &entry.object)
                && let Some(baseline) = &mut state.baseline
            {
                if !baseline.object.rules.ignores_same(&entry.object.rules) {
                    // A field that is no longer ignored may have been edited.
                    baseline.state = None;
                    baseline.comparison = None;
                }
                // Lets go of the older render's copy.
                baseline.object = entry.object.clone();
            }
        }
        self.inherit_job_runs(record);
        self.review_drift(record);
        self.refresh_document(record);
        for entry in &old {
            self.refresh(&entry.id);
        }
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.is_applied()) {
            document.finish_version();
        }
    }

    pub fn set_controls(&mut self, record: &RecordName, controls: Controls) {
        let Some(document) = self.documents.get_mut(record).filter(|document| document.controls != controls) else {
            return;
        };
        let old = std::mem::replace(&mut document.controls, controls);
        let has_new_account = old.service_account != document.controls.service_account;
        let is_staged = document.controls.is_staged;
        let has_new_pause = old.paused != document.controls.paused;
        if old.is_staged != is_staged {
            self.set_turn(record, if is_staged { Gate::Applying } else { Gate::Open });
        }
        if has_new_pause {
            self.refresh_document(record);
        }
        if has_new_account {
            self.retry_refusals_of(record);
        }
        self.touched.insert(record.clone());
        self.invalidate();
    }

    pub fn set_gate(&mut self, record: &RecordName, gate: Gate) {
        if let Some(document) = self.documents.get_mut(record) {
            // The rollout goes by this gate, also while the turn hides it.
            if document.controls.is_staged && document.dependency_gate != gate {
                self.touched.insert(record.clone());
            }
            document.dependency_gate = gate;
            self.update_gate(record);
        }
    }

    pub(super) fn update_gate(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let mut gate = document.dependency_gate.clone();
        if gate == Gate::Open {
            gate = document.turn.clone();
        }
        if document.awaits_promotion {
            gate = Gate::Stuck(format!("its new version waits for: towline promote {record}"));
        }
        if let Some(breach) = &document.breach {
            gate = Gate::Stuck(breach.clone());
        }
        if document.gate != gate {
            document.gate = gate;
            self.touched.insert(record.clone());
            self.prune_due = true;
        }
    }

    /// How a document's controller stands with its new version. `None` once it has carried that out.
    pub fn set_controller_phase(&mut self, record: &RecordName, phase: Option<Phase>) {
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.controller_phase != phase) {
            document.controller_phase = phase;
            self.prune_due = true;
        }
    }

    /// Another RepoConfig's record, with its kinds on this cluster, or `None` once it is deleted.
    pub fn set_other(&mut self, record: &RecordName, kinds: Option<BTreeSet<Kind>>) {
        if self.other_records.get(record) != kinds.as_ref() {
            match kinds {
                Some(kinds) => self.other_records.insert(record.clone(), kinds),
                None => self.other_records.remove(record),
            };
            self.invalidate();
        }
    }
}
