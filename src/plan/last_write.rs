//! Noticing that a cluster is ahead of its records, as after the home cluster was restored from a backup.
//!
//! The version that such a record names is no longer in force, and a repair to it would take the cluster back. So an
//! inventory holds the time of towline's last write, by the clock of the cluster that was written to.

use super::planner::Planner;
use crate::model::{Live, ObjectId, RecordName, Wanted};

impl Planner {
    pub(super) fn note_last_write(&mut self, id: &ObjectId) {
        // The home cluster's objects and its records go back together, so there the time is not kept.
        if self.setup.is_home {
            return;
        }
        let Some(state) = self.objects.get(id) else { return };
        let Some(Live { owner: Some(owner), written_at, .. }) = &state.live else { return };
        let written_at = *written_at;
        let is_of_this_repo_config = owner.record.repo_config() == self.setup.repo_config;
        let record = self.owner_of(state).cloned();
        // An object that this process wrote loses its baseline when it leaves git, but its time has been noted.
        let document = record.as_ref().and_then(|record| self.documents.get(record));
        let is_noted = document.is_some_and(|document| written_at <= document.last_write);
        let is_by_earlier_process = state.baseline.is_none() && state.in_flight.is_none() && !is_noted;
        if is_by_earlier_process {
            // Its document may be newer than all the records.
            if is_of_this_repo_config && self.last_recorded_write != 0 && written_at > self.last_recorded_write {
                self.doubt_all_records();
            }
            if let Some(record) = &record {
                self.note_unrecorded_write(record);
            }
        }
        if let Some(record) = record {
            self.record_write(record, written_at);
        }
    }

    /// The versions that are yet to be recalled may be from before that write.
    fn note_unrecorded_write(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get_mut(record) else { return };
        if document.has_inherited_last_write && !document.versions_to_recall.is_empty() {
            document.is_ahead_of_record = true;
            self.doubt_all_records();
        }
    }

    fn record_write(&mut self, record: RecordName, written_at: i64) {
        let Some(document) = self.documents.get_mut(&record) else { return };
        document.last_write = document.last_write.max(written_at);
        // While the record is behind it keeps its old time, so that the next process notices too.
        if !document.is_ahead_of_record && document.inventory.last_write != document.last_write {
            document.inventory.last_write = document.last_write;
            self.touched.insert(record);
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
        let lacks_objects = |render| self.missing_objects(render).next().is_some();
        document.is_ahead_of_record
            || (document.inventory.may_have_missed_deletions && renders.iter().any(lacks_objects))
    }
}
