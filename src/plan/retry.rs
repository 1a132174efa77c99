//! Trying again before a backoff has ended.

use super::{Keeper, target::State};
use crate::model::{Failure, Health, JobResult, RecordName};

impl Keeper {
    /// Retries whatever is backing off.
    pub fn retry_now(&mut self) {
        self.hurry(|_| true);
        self.discovery.hurry();
        self.stir();
    }

    /// Beyond `retry_now`, runs a document's failed Jobs and Pods again.
    pub fn retry_document(&mut self, record: &RecordName) {
        if self.knows(record) {
            self.documents_to_retry.insert(record.clone());
            self.retry_now();
        }
    }

    /// Starts the chosen failures afresh, so that they count as work until they have failed again.
    pub(super) fn hurry(&mut self, chosen: impl Fn(&Failure) -> bool) {
        let waiting: Vec<_> = self.timers.iter().map(|(_, id)| id.clone()).collect();
        for id in waiting {
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            for trouble in [&mut slot.trouble, &mut slot.repair_trouble].into_iter().flatten() {
                if chosen(&trouble.failure) {
                    trouble.retry_at = self.now;
                    trouble.attempts = 0;
                }
            }
            self.refresh(&id);
        }
    }

    /// A retry that was asked for before a restart waits until the document's objects are known.
    pub(super) fn start_document_retries(&mut self) {
        for record in std::mem::take(&mut self.documents_to_retry) {
            let Some(target) = self.targets.get(&record) else { continue };
            if target.state == State::Rendering || (target.state == State::Current && target.admitting) {
                self.documents_to_retry.insert(record);
            } else {
                self.rerun_failed(&record);
            }
        }
    }

    fn rerun_failed(&mut self, record: &RecordName) {
        let target = &self.targets[record];
        let mut failed = Vec::new();
        for entry in target.entries.iter().filter(|entry| entry.id.kind.runs_once()) {
            let slot = &self.slots[&entry.id];
            let has_failed = match (self.spent(target, &entry.id, &entry.object, slot), &slot.live) {
                (Some(result), _) => result != JobResult::Complete,
                (None, Some(live)) => target.has_marked(live) && matches!(live.health, Health::Failed(_)),
                (None, None) => false,
            };
            if has_failed && slot.flight.is_none() && !target.is_dormant(&entry.object) {
                failed.push(entry.id.clone());
            }
        }
        for id in failed {
            if let Some(target) = self.targets.get_mut(record) {
                target.ledger.jobs.remove(&id.to_string());
            }
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.baseline = None;
                slot.rerun = slot.live.as_ref().map(|live| live.uid.clone());
            }
            self.refresh(&id);
        }
    }
}
