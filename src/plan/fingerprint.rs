//! Sparing a restart its applies, if neither the manifests nor the objects have changed since the last process.
//!
//! An inventory holds one hash of all that its document last applied, and of how each object then looked. Every part of
//! that is salted with the object's UID, which no record has. So it confirms no guess of a secret value for anyone who
//! cannot read the object.

use std::sync::Arc;

use super::{
    document_state::DocumentState,
    entries::WantedObject,
    object_state::{Baseline, ObjectState},
    planner::Planner,
};
use crate::model::{Digest, Live, RecordName};

fn part(entry: &WantedObject, live: &Live) -> u64 {
    let rules = &entry.object.rules;
    // A field that is no longer ignored may have been edited.
    let ignored =
        if rules.ignores_any() { format!("{:?} {:?}", rules.ignore, rules.ignored_fields) } else { String::new() };
    Digest::of([live.uid.as_bytes(), entry.object.digest.as_ref(), &live.state.to_be_bytes(), ignored.as_bytes()])
        .short()
}

impl Planner {
    /// The objects that a fingerprint is about. Whatever runs, or is only compared, has more to it than its apply.
    fn covered<'a>(
        &'a self,
        document: &'a DocumentState,
    ) -> impl Iterator<Item = (&'a WantedObject, &'a ObjectState, &'a Live)> {
        let is_plain = |entry: &&WantedObject| {
            let kind = &entry.id.kind;
            !document.policy.reports_drift && entry.step.is_none() && !kind.is_placeholder() && !kind.runs_once()
        };
        document.entries.iter().filter(is_plain).filter_map(|entry| {
            let state = &*self.objects[&entry.id];
            let live = state.live.as_ref().filter(|live| document.has_marked(live) && !live.terminating)?;
            (state.wanted_by.len() == 1 && !state.is_suspended()).then_some((entry, state, live))
        })
    }

    /// Empty if it covers nothing. Another version of towline, or another account, may apply in another way.
    fn fingerprint(&self, document: &DocumentState) -> String {
        let Some(sum) = self.covered(document).map(|(entry, _, live)| part(entry, live)).reduce(u64::wrapping_add)
        else {
            return String::new();
        };
        let account = self.setup.account.as_deref().or(document.controls.service_account.as_deref());
        let parts = [env!("CARGO_PKG_VERSION"), account.unwrap_or_default(), &sum.to_string()];
        format!("{:016x}", Digest::of(parts).short())
    }

    /// Call it when a document has come to be applied in full. A repair leaves the fingerprint out of date, which costs
    /// the next process some applies, and spares this one a write of the record.
    pub(super) fn take_fingerprint(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get(record).filter(|document| document.needs_fingerprint) else { return };
        let is_as_applied = |(entry, state, _): (&WantedObject, &ObjectState, _)| {
            state.has_applied(record, &entry.object) && !state.has_drifted()
        };
        let fingerprint =
            if self.covered(document).all(is_as_applied) { self.fingerprint(document) } else { String::new() };
        let Some(document) = self.documents.get_mut(record) else { return };
        document.needs_fingerprint = false;
        document.inventory.fingerprint = fingerprint;
    }

    /// Call it before each attempt to apply. `true` if it has found objects to be applied already.
    pub(super) fn restore_baselines(&mut self, record: &RecordName) -> bool {
        let Some(document) = self.documents.get_mut(record) else { return false };
        if !std::mem::take(&mut document.may_restore) {
            return false;
        }
        let document = &self.documents[record];
        if self.fingerprint(document) != document.inventory.fingerprint {
            return false;
        }
        let idle = self.covered(document).filter(|(_, state, _)| state.in_flight.is_none());
        let restored: Vec<_> =
            idle.map(|(entry, _, live)| (entry.id.clone(), Arc::clone(&entry.object), live.state)).collect();
        tracing::debug!(%record, objects = restored.len(), "found objects as the last process left them");
        for (id, object, state) in restored {
            let baseline =
                Baseline { record: record.clone(), object, state: Some(state), older: Vec::new(), comparison: None };
            let known = self.objects.entry(id.clone()).or_default();
            known.baseline = Some(baseline);
            known.editor = None;
            self.refresh(&id);
        }
        true
    }
}
