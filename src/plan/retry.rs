//! Trying again before a backoff has ended.

use super::{document_state::RenderState, planner::Planner};
use crate::model::{Failure, Health, JobResult, ObjectId, RecordName};

impl Planner {
    /// Retries whatever is backing off.
    pub fn retry_now(&mut self) {
        self.reset_backoffs(|_| true);
        self.discovery.skip_backoff();
        self.retry_releases();
        self.invalidate();
    }

    /// Beyond `retry_now`, runs a document's failed Jobs and Pods again.
    pub fn retry_document(&mut self, record: &RecordName) {
        if self.knows(record) {
            self.documents_to_retry.insert(record.clone());
            self.retry_now();
        }
    }

    /// Makes the chosen failures due at once with no attempts counted, so that they are work until they fail again.
    pub(super) fn reset_backoffs(&mut self, chosen: impl Fn(&Failure) -> bool) {
        let waiting: Vec<_> = self.timers.iter().map(|(_, id)| id.clone()).collect();
        for id in waiting {
            let Some(state) = self.objects.get_mut(&id) else { continue };
            for retry_state in [&mut state.retry_state, &mut state.repair_retry_state].into_iter().flatten() {
                if chosen(&retry_state.failure) {
                    retry_state.retry_at = self.now;
                    retry_state.attempts = 0;
                }
            }
            self.refresh(&id);
        }
    }

    /// The document has changed in something that is in no manifest, and that may be what its objects lacked.
    pub(super) fn retry_refusals_of(&mut self, record: &RecordName) {
        if self.documents[record].has_failures() {
            self.reset_backoffs(|_| true);
        }
    }

    /// A retry that was asked for before a restart waits until the document's objects are known.
    pub(super) fn start_document_retries(&mut self) {
        for record in std::mem::take(&mut self.documents_to_retry) {
            let Some(document) = self.documents.get(&record) else { continue };
            if document.render_state == RenderState::Rendering
                || (document.render_state == RenderState::Current && document.awaits_kinds)
            {
                self.documents_to_retry.insert(record);
            } else {
                self.rerun_failed(&record);
                self.rerun_failed_hooks(&record);
                self.reload_uninstalls(&record);
            }
        }
    }

    fn rerun_failed(&mut self, record: &RecordName) {
        let document = &self.documents[record];
        let mut failed = Vec::new();
        for entry in document.entries.iter().filter(|entry| entry.id.kind.runs_once() && entry.step.is_none()) {
            let state = &self.objects[&entry.id];
            let has_failed = match (self.expired_job_result(document, &entry.id, &entry.object, state), &state.live) {
                (Some(result), _) => result != JobResult::Complete,
                (None, Some(live)) => document.has_marked(live) && matches!(live.health, Health::Failed(_)),
                (None, None) => false,
            };
            if has_failed && state.in_flight.is_none() {
                failed.push(entry.id.clone());
            }
        }
        for id in failed {
            if let Some(document) = self.documents.get_mut(record) {
                document.inventory.jobs.remove(&id.to_string());
                document.is_version_inherited = false;
            }
            self.run_again(&id);
        }
    }

    pub(super) fn run_again(&mut self, id: &ObjectId) {
        if let Some(state) = self.objects.get_mut(id) {
            state.baseline = None;
            state.rerun = state.live.as_ref().map(|live| live.uid.clone());
        }
        self.refresh(id);
    }
}
