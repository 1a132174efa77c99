//! `drift: report`: where an object would be repaired, a dry run tells whether it differs, and that is reported.

use super::{
    document_state::DocumentState,
    entries::WantedObject,
    object_state::{Baseline, Comparison, InFlightRequest, ObjectState, Purpose},
    output::{Note, Notice},
    planner::Planner,
};
use crate::model::{Digest, Kind, ObjectId, RecordName, Wanted};

/// Unlike `Version::digest`, it covers secret values, so it is kept in memory only.
fn content(wanted: &Wanted) -> u64 {
    let start = Digest::of([&*wanted.default_namespace]).short();
    wanted.objects.iter().fold(start, |sum, object| sum.wrapping_add(object.digest.short()))
}

impl DocumentState {
    /// Whether the record says that this very version was applied in full, to this cluster.
    fn has_applied_before(&self, wanted: &Wanted, source: &str) -> bool {
        let inventory = &self.inventory;
        let [applied] = inventory.versions.as_slice() else { return false };
        let has_releases = wanted.releases.iter().all(|release| {
            inventory.helm.get(&release.id).is_some_and(|mark| mark.is_deployed && mark.seal == release.mark.seal)
        });
        applied.through.is_none()
            && applied.version.digest == wanted.version.digest
            && has_releases
            && inventory.source == source
            && *inventory.owner == *self.label
    }

    /// Whether an earlier process applied this entry, so that applying it again could only undo drift.
    pub(super) fn only_compares(&self, entry: &WantedObject, state: &ObjectState) -> bool {
        let object = &entry.object;
        // Only a release's seal shows that a secret value has not changed meanwhile.
        let is_sealed = self.helm.get(&object.rules.release).is_some_and(|it| !it.release.mark.seal.is_empty());
        let holds_secrets = object.kind.as_str() == Kind::SECRET || !object.secrets().is_empty();
        self.policy.reports_drift
            && self.is_version_inherited
            && entry.step.is_none()
            && (is_sealed || !holds_secrets)
            && state.baseline.is_none()
            && state.live.as_ref().is_none_or(|live| self.has_marked(live))
    }
}

impl Planner {
    /// After the document's entries have been rebuilt. A new version undoes the drift that was reported.
    pub(super) fn review_drift(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get_mut(record) else { return };
        if document.is_kept_back() {
            return;
        }
        let Some(wanted) = &document.wanted else { return };
        let new = content(wanted);
        let is_new_version = document.content.is_some_and(|old| old != new);
        document.is_version_inherited = match document.content {
            None => document.has_applied_before(wanted, &self.setup.source),
            Some(_) => document.is_version_inherited && !is_new_version,
        };
        document.content = Some(new);
        let has_none_to_undo = if document.policy.reports_drift { !is_new_version } else { self.drifted.is_empty() };
        if has_none_to_undo {
            return;
        }
        for entry in &document.entries {
            let Some(state) = self.objects.get_mut(&entry.id) else { continue };
            let may_differ = state.reported_drift().is_some() || (document.policy.reports_drift && state.has_drifted());
            if may_differ {
                state.baseline.take_if(|baseline| baseline.record == *record);
            }
        }
    }

    pub(super) fn compared(&mut self, id: &ObjectId, request: &InFlightRequest, differs: bool) {
        let (Purpose::Apply(object) | Purpose::Repair(object)) = &request.purpose else { return };
        let record = &request.record;
        let Some(state) = self.objects.get_mut(id) else { return };
        state.retry_state = None;
        state.repair_retry_state = None;
        let is_still_asked = self.documents.get(record).is_some_and(|document| match request.purpose {
            Purpose::Apply(_) => document.policy.reports_drift && document.is_version_inherited,
            _ => document.policy.reports_drift && state.baseline.is_some(),
        });
        if !is_still_asked {
            return;
        }
        let seen = request.before.as_ref().map(|live| live.state);
        let is_known = state.reported_drift().is_some_and(|known| known.state.is_some() == seen.is_some());
        let editor = state.editor.take();
        if differs && !is_known {
            // At a first list every manager is new, so the last editor is not known.
            let editor = if matches!(request.purpose, Purpose::Repair(_)) { editor } else { None };
            self.notices.push((record.clone(), Notice::Drifted { id: id.clone(), editor, is_deleted: seen.is_none() }));
        }
        // A render that came meanwhile may have given the baseline other rules, which need another comparison.
        if state.baseline.as_ref().is_some_and(|baseline| !baseline.object.rules.ignores_same(&object.rules)) {
            return;
        }
        state.baseline = Some(Baseline {
            record: record.clone(),
            object: object.clone(),
            state: seen,
            older: Vec::new(),
            comparison: Some(Comparison { state: seen, differs }.into()),
        });
    }

    pub(super) fn drift_note(&self, record: &RecordName) -> Option<Note> {
        let mut drifted = self.drifted.iter().filter(|id| self.objects[*id].is_wanted_by(record));
        let id = drifted.next()?;
        Some(Note::Drifted { id: id.clone(), is_deleted: self.objects[id].live.is_none(), others: drifted.count() })
    }
}
