//! Keeping what was applied repaired across a restart, while a newer version waits.
//!
//! An inventory lists the versions that are on the cluster. After a restart the planner has no manifest to repair
//! with, so a document that turns out to wait asks for those versions to be rendered again. A document that can wait
//! stores each wave of a version before beginning it, so that a crash never "repairs" an object to an older version.

use std::collections::BTreeSet;

use super::{
    document_state::{DocumentState, RenderState},
    entries::{WantedObject, object_entries},
    object_state::{Baseline, ObjectState},
    output::Phase,
    planner::Planner,
};
use crate::model::{AppliedVersion, Cause, ObjectId, RecordName, Storage, Version, Wanted, marks::Wave};

/// Objects of still older versions are left as they are until their turn comes.
const MAX_VERSIONS: usize = 4;

impl DocumentState {
    fn version(&self) -> Option<&Version> {
        self.wanted.as_ref().map(|wanted| &*wanted.version)
    }

    /// Whether `versions` begins with the wanted version, and that has come as far as `wave`.
    fn lists(&self, versions: &[AppliedVersion], wave: Wave) -> bool {
        let newest = versions.first().zip(self.version());
        newest.is_some_and(|(newest, wanted)| newest.version.is_same_as(wanted) && newest.has_begun(wave))
    }

    pub(super) fn begin_wave(&mut self, wave: Wave) {
        if self.lists(&self.inventory.versions, wave) {
            return;
        }
        let Some(version) = self.version().cloned() else { return };
        let versions = &mut self.inventory.versions;
        if versions.first().is_some_and(|newest| newest.version.is_same_as(&version)) {
            versions.remove(0);
        }
        versions.insert(0, AppliedVersion { version, through: Some(wave) });
        versions.truncate(MAX_VERSIONS);
    }

    pub(super) fn finish_version(&mut self) {
        // A version that only removes objects has nothing to apply, and is still not the one in force.
        if self.is_kept_back() {
            return;
        }
        let Some(wanted) = self.version() else { return };
        // The commit that first gave this version is kept, so that other commits cause no write.
        let known =
            self.inventory.versions.first().map(|newest| &newest.version).filter(|known| known.is_same_as(wanted));
        self.inventory.versions = vec![AppliedVersion { version: known.unwrap_or(wanted).clone(), through: None }];
        if !self.inventory.taken_over.is_empty() && !self.controls.is_pinned {
            let wanted: BTreeSet<_> = self.entries.iter().map(|entry| entry.id.key()).collect();
            self.inventory.taken_over.retain(|key| wanted.contains(key));
        }
        self.versions_to_recall.clear();
        self.recall_failure = None;
        self.is_ahead_of_record = false;
        self.inventory.may_have_missed_deletions = false;
        self.inventory.last_write = self.last_write;
        self.is_changing = false;
    }

    pub(super) fn can_wait(&self) -> bool {
        let wave = |entry: Option<&WantedObject>| entry.map(|entry| entry.stage.wave);
        self.controls.is_manual
            || self.controls.is_staged
            || !self.controls.depends_on.is_empty()
            || wave(self.entries.first()) != wave(self.entries.last())
    }

    /// Whether this wave must not begin yet, since a restart would take its objects for those of an older version.
    pub(super) fn must_store_wave(&self, wave: Wave) -> bool {
        self.can_wait() && self.inventory.versions.len() > 1 && !self.lists(&self.stored.versions, wave)
    }

    /// Whether the cluster is known to have another version than the wanted one.
    pub(super) fn is_outdated(&self) -> bool {
        let oldest = self.inventory.versions.last().zip(self.version());
        self.is_changing || oldest.is_some_and(|(oldest, wanted)| oldest.version.digest != wanted.digest)
    }
}

impl Planner {
    /// Whether a write waits for the inventory's `versions` to be stored.
    pub fn awaits_stored_versions(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| {
            document.can_wait()
                && document.inventory.versions.len() > 1
                && document.inventory.versions != document.stored.versions
        })
    }

    /// Another tool now writes the document's objects, so nothing is ever repaired to what was applied before.
    pub fn forget_versions(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get_mut(record) else { return };
        if !std::mem::take(&mut document.inventory.versions).is_empty() {
            self.touched.insert(record.clone());
        }
        document.versions_to_recall.clear();
        document.is_version_inherited = false;
        let wanted = document.entries.iter().map(|entry| &entry.id);
        for id in wanted.chain(&self.ids_to_check_for_prune).cloned().collect::<Vec<_>>() {
            let Some(state) = self.objects.get_mut(&id) else { continue };
            if state.baseline.take_if(|baseline| baseline.record == *record).is_some() {
                self.refresh(&id);
            }
        }
    }

    /// The versions that must be rendered again and given to `recall`, newest first.
    pub fn versions_to_recall(&self, record: &RecordName) -> Option<&[AppliedVersion]> {
        let document = self.documents.get(record)?;
        let is_waiting = || match document.render_state {
            RenderState::Absent(_) => document.awaits_successor || document.awaits_turn(),
            RenderState::Current | RenderState::Deferred => {
                document.awaits_turn()
                    || matches!(self.readiness(record), Some(Phase::Waiting(_) | Phase::Blocked(_) | Phase::Failed(_)))
            }
            RenderState::Rendering | RenderState::Broken(_) => false,
        };
        let is_known = |kind| self.has_listed(kind) || self.api_resources.preferred(kind).is_none();
        let is_ready = !document.versions_to_recall.is_empty()
            && !document.controls.paused
            && !document.awaits_kinds
            && !document.is_working()
            && !document.awaits_releases()
            && document.inventory.kinds.iter().all(is_known)
            && is_waiting();
        is_ready.then_some(&document.versions_to_recall)
    }

    /// `renders` are of the first of `versions_to_recall`. `failure` is why the next one could not be rendered.
    pub fn recall(&mut self, record: &RecordName, renders: &[Wanted], failure: Option<String>) {
        let Some(document) = self.documents.get_mut(record) else { return };
        // After a failure the versions stay, for another try.
        let versions = match failure {
            Some(_) => document.versions_to_recall.clone(),
            None => std::mem::take(&mut document.versions_to_recall),
        };
        document.inventory.may_have_missed_deletions &= failure.is_some();
        document.recall_failure = failure;
        self.touched.insert(record.clone());
        let mut recalled = BTreeSet::new();
        for (version, render) in versions.iter().zip(renders).filter(|(_, render)| !render.policy.reports_drift) {
            for entry in object_entries(render, &self.api_resources) {
                let state = self.objects.get(&entry.id);
                let retry_state = state.and_then(|state| state.retry_state_with(record, &entry.object));
                // The server has just refused this very manifest, so an older one is what it has.
                if retry_state.is_some() || !version.has_begun(entry.stage.wave) {
                    continue;
                }
                if !recalled.insert(entry.id.clone()) {
                    let baseline = self.objects.get_mut(&entry.id).and_then(|it| it.baseline.as_mut());
                    if let Some(baseline) = baseline.filter(|baseline| baseline.state.is_none()) {
                        baseline.older.push(entry.object);
                    }
                } else if self.may_recall(record, &entry.id, state.map(|state| &**state)) {
                    let baseline = Baseline {
                        record: record.clone(),
                        object: entry.object,
                        state: None,
                        older: Vec::new(),
                        comparison: None,
                    };
                    let state = self.objects.entry(entry.id.clone()).or_default();
                    state.baseline = Some(baseline);
                    // Another RepoConfig may have the object by now, and the watch would not say so unasked.
                    state.note_interest(&entry.id, &mut self.interests);
                    self.refresh(&entry.id);
                }
            }
        }
        self.prune_due = true;
    }

    /// Why `renders`, of the versions that the record names, must not be recalled.
    pub fn why_unfit_for_repairs(&self, record: &RecordName, renders: &[Wanted]) -> Option<&'static str> {
        if self.may_be_ahead_of(record, renders) {
            return Some(
                "towline has written to this cluster since the record was stored, so its version here is unknown",
            );
        }
        // A repair would create a new value, which the version that waits does not know, and so would replace.
        let has_lost_release = |render: &&Wanted| {
            render.releases.iter().any(|it| it.mark.revision == 1 && !matches!(it.storage, Storage::Stored(_)))
        };
        for render in renders.iter().filter(has_lost_release) {
            if self.missing_objects(render).any(|entry| entry.object.is_generated_secret()) {
                return Some("its release and a Secret with a generated value are both gone from this cluster");
            }
        }
        None
    }

    /// Those of the render that the cluster does not have.
    pub(super) fn missing_objects(&self, render: &Wanted) -> impl Iterator<Item = WantedObject> {
        let is_missing = |entry: &WantedObject| self.objects.get(&entry.id).is_none_or(|state| state.live.is_none());
        object_entries(render, &self.api_resources).into_iter().filter(is_missing)
    }

    fn may_recall(&self, record: &RecordName, id: &ObjectId, state: Option<&ObjectState>) -> bool {
        let document = &self.documents[record];
        if !self.has_listed(&id.kind) || !document.stored.kinds.contains(&id.kind) {
            return false;
        }
        let Some(state) = state else {
            // Nothing is deleted before its turn, so someone else has deleted what the only version lacks.
            return document.is_frozen() || (document.awaits_turn() && document.inventory.versions.len() == 1);
        };
        let may_have_landed =
            state.retry_state.as_ref().is_some_and(|t| matches!(t.failure.cause, Cause::Unknown | Cause::Transient));
        let is_ours = match &state.live {
            Some(live) => document.has_marked(live),
            // A document that takes it over may have written it since, unless that has applied nothing yet.
            None => state
                .wanted_by
                .iter()
                .any(|(wanting, _)| wanting == record || self.documents[wanting].inventory.versions.is_empty()),
        };
        is_ours && state.baseline.is_none() && state.in_flight.is_none() && !may_have_landed
    }
}
