//! Keeping a new version back until the rollout gives this cluster its turn.

use super::{input::Gate, planner::Planner};
use crate::model::RecordName;

impl Planner {
    /// With any gate but `Open`, the version before stays in force. Each new render of a staged document begins so.
    pub fn set_turn(&mut self, record: &RecordName, turn: Gate) {
        let Some(document) = self.documents.get_mut(record).filter(|document| document.turn != turn) else { return };
        document.turn = turn;
        self.touched.insert(record.clone());
        self.prune_due = true;
        self.review_release(record);
    }

    /// After something that kept the wanted version back may have ended.
    pub(super) fn review_release(&mut self, record: &RecordName) {
        self.update_gate(record);
        if self.documents.get(record).is_none_or(|document| document.is_kept_back()) {
            return;
        }
        self.review_drift(record);
        self.refresh_document(record);
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.is_applied()) {
            document.finish_version();
        }
    }

    pub fn has_turn(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_none_or(|document| document.turn == Gate::Open)
    }

    pub fn dependency_gate(&self, record: &RecordName) -> Gate {
        self.documents.get(record).map(|document| document.dependency_gate.clone()).unwrap_or_default()
    }

    pub fn is_paused(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.controls.paused)
    }
}
