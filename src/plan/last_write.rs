//! Noticing that a cluster is ahead of its records, as after the home cluster was restored from a backup.
//!
//! The version that such a record names is no longer in force, and a repair to it would take the cluster back. So an
//! inventory holds the time of towline's last write, by the clock of the cluster that was written to.

use super::{entries::object_entries, planner::Planner};
use crate::model::{ObjectId, RecordName, Wanted};

impl Planner {
    /// The home cluster's objects and its records go back together, so there the time is not kept.
    pub(super) fn note_last_write(&mut self, id: &ObjectId) {
        let Some(state) = self.objects.get(id).filter(|_| !self.setup.is_home) else { return };
        let Some(live) = &state.live else { return };
        let is_by_this_process = state.baseline.is_some() || state.in_flight.is_some();
        let is_ours = live.owner.as_ref().is_some_and(|owner| owner.record.repo_config() == self.setup.repo_config);
        // Its document may be newer than all the records.
        if is_ours && !is_by_this_process && self.last_recorded_write != 0 && live.written_at > self.last_recorded_write
        {
            self.is_ahead_of_a_record = true;
        }
        let Some(record) = self.owner_of(state).cloned() else { return };
        let Some(document) = self.documents.get_mut(&record) else { return };
        if live.written_at > document.last_write {
            document.last_write = live.written_at;
            if document.has_inherited_last_write && !is_by_this_process && !document.versions_to_recall.is_empty() {
                document.is_ahead_of_record = true;
                self.is_ahead_of_a_record = true;
            }
        }
        // While the record is behind it keeps its old time, so that the next process notices too.
        if !document.is_ahead_of_record && document.inventory.last_write != document.last_write {
            document.inventory.last_write = document.last_write;
            self.touched.insert(record);
        }
    }

    /// Whether `renders`, of the versions that the record names, may be older than what the cluster has.
    pub(super) fn may_be_ahead_of(&self, record: &RecordName, renders: &[Wanted]) -> bool {
        if self.documents.get(record).is_some_and(|document| document.is_ahead_of_record) {
            return true;
        }
        // A deletion leaves no time, so for a missing object the other documents' objects must tell.
        let mut entries = renders.iter().flat_map(|render| object_entries(render, &self.api_resources));
        self.is_ahead_of_a_record && entries.any(|entry| self.is_missing(&entry.id))
    }
}
