//! Taking in a new render that changes only what some objects hold, at the cost of those objects.

use std::sync::Arc;

use super::planner::Planner;
use crate::model::{Object, RecordName, Wanted};

/// Whether one can take the other's place with no effect on any other entry.
fn is_alike(old: &Object, new: &Object) -> bool {
    (&old.kind, &old.version, &old.namespace, &old.name) == (&new.kind, &new.version, &new.namespace, &new.name)
        && (&old.rules, &old.role) == (&new.rules, &new.role)
        && !new.kind.is_placeholder()
        && !new.kind.runs_once()
}

fn is_plain(wanted: &Wanted) -> bool {
    wanted.releases.is_empty()
        && wanted.skipped.is_empty()
        && wanted.policy.allow.is_none()
        && !wanted.policy.reports_drift
}

impl Planner {
    /// Does what `reindex` would do, now that the document wants another render than `old`. `false` if the change is
    /// not so simple, and nothing was done.
    pub(super) fn take_small_change(&mut self, record: &RecordName, old: Option<&Wanted>) -> bool {
        let document = &self.documents[record];
        let Some((old, new)) = old.zip(document.wanted.as_ref()) else { return false };
        let is_comparable = is_plain(old)
            && is_plain(new)
            && (&old.default_namespace, &old.policy) == (&new.default_namespace, &new.policy)
            && [old.objects.len(), document.entries.len()] == [new.objects.len(); 2]
            && document.hook_runs.is_empty()
            && document.inventory.helm.is_empty()
            && document.inventory.jobs.is_empty()
            && document.approving.is_none();
        if !is_comparable {
            return false;
        }
        let mut changes = Vec::new();
        for (before, after) in old.objects.iter().zip(new.objects.iter()).filter(|(old, new)| !Arc::ptr_eq(old, new)) {
            let id = after.id(&self.api_resources, &new.default_namespace);
            match self.objects.get(&id).map(|state| state.wanted_by.as_slice()) {
                Some([(wanting, index)]) if wanting == record && is_alike(before, after) => {
                    changes.push((id, *index, after.clone()));
                }
                _ => return false,
            }
        }
        let Some(document) = self.documents.get_mut(record) else { return false };
        document.awaits_kinds = true;
        for (id, index, object) in &changes {
            document.replace_object(*index, object.clone());
            let state = self.objects.entry(id.clone()).or_default();
            state.approved = None;
            if state.has_applied(record, object)
                && let Some(baseline) = &mut state.baseline
            {
                baseline.object = object.clone();
            }
        }
        self.review_drift(record);
        for (id, ..) in &changes {
            self.refresh(id);
        }
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.is_applied()) {
            document.finish_version();
        }
        true
    }
}
