//! Noticing that a cluster is ahead of its records, as after the home cluster was restored from a backup.
//!
//! The version that such a record names is no longer in force, and a repair to it would take the cluster back. So an
//! inventory holds the time of towline's last write, by the clock of the cluster that was written to.

use super::{document_state::DocumentState, entries::object_entries, planner::Planner};
use crate::model::{Live, ObjectId, RecordName, Wanted};

impl Planner {
    /// The home cluster's objects and its records go back together, so there the time is not kept.
    pub(super) fn note_last_write(&mut self, id: &ObjectId) {
        let Some(state) = self.objects.get(id).filter(|_| !self.setup.is_home) else { return };
        let Some(Live { owner: Some(owner), written_at, .. }) = &state.live else { return };
        let written_at = *written_at;
        let is_by_earlier_process = state.baseline.is_none() && state.in_flight.is_none();
        // Its document may be newer than all the records.
        let is_after_all_records = owner.record.repo_config() == self.setup.repo_config
            && self.last_recorded_write != 0
            && written_at > self.last_recorded_write;
        let mut is_after_own_record = false;
        if let Some(record) = self.owner_of(state).cloned()
            && let Some(document) = self.documents.get_mut(&record)
        {
            is_after_own_record = is_by_earlier_process && document.would_miss_write(written_at);
            document.is_ahead_of_record |= is_after_own_record;
            document.last_write = document.last_write.max(written_at);
            // While the record is behind it keeps its old time, so that the next process notices too.
            if !document.is_ahead_of_record && document.inventory.last_write != document.last_write {
                document.inventory.last_write = document.last_write;
                self.touched.insert(record);
            }
        }
        if is_after_own_record || (is_by_earlier_process && is_after_all_records) {
            self.doubt_all_records();
        }
    }

    /// A deletion leaves no time, so if one record is behind, any other may have missed one. Each record notes that,
    /// since the one that was behind may have caught up by the time that the next process starts.
    fn doubt_all_records(&mut self) {
        if std::mem::replace(&mut self.has_doubted_records, true) {
            return;
        }
        for (record, document) in &mut self.documents {
            if !document.versions_to_recall.is_empty() {
                document.inventory.may_have_missed_deletions = true;
                self.touched.insert(record.clone());
            }
        }
    }

    /// Whether `renders`, of the versions that the record names, may be older than what the cluster has.
    pub(super) fn may_be_ahead_of(&self, record: &RecordName, renders: &[Wanted]) -> bool {
        let Some(document) = self.documents.get(record) else { return false };
        let mut entries = renders.iter().flat_map(|render| object_entries(render, &self.api_resources));
        document.is_ahead_of_record
            || (document.inventory.may_have_missed_deletions && entries.any(|entry| self.is_missing(&entry.id)))
    }
}

impl DocumentState {
    /// Whether the versions that are yet to be recalled were recorded before a write at that time.
    fn would_miss_write(&self, written_at: i64) -> bool {
        self.has_inherited_last_write && written_at > self.last_write && !self.versions_to_recall.is_empty()
    }
}
