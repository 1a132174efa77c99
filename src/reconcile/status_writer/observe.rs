//! Passing on what happens to the stored records, which people may pause, approve or delete.

use std::collections::BTreeMap;

use super::{records::Records, writer::StatusWriter};
use crate::{
    model::{HOME, RecordName},
    reconcile::{clusters::Clusters, queue::WorkQueue},
    record::{self, Record},
};

impl StatusWriter {
    fn is_ours(&self, name: &RecordName) -> bool {
        name.repo_config() == self.records.own().repo_config()
    }

    pub(super) fn observe(&mut self, record: Record, exists: bool, clusters: &mut Clusters, queue: &mut WorkQueue) {
        let name = record.name.clone();
        if !self.is_ours(&name) {
            clusters.set_other_record(&name, exists.then_some(record));
        } else if exists && self.mode.is_daemon() && name.document().is_some() && self.records.is_unknown(&record) {
            self.adopt_restored(record);
        } else {
            self.change_record(&name, clusters, queue, |records| records.observe(record, exists));
        }
    }

    pub(super) fn observe_list(&mut self, records: Vec<Record>, clusters: &mut Clusters, queue: &mut WorkQueue) {
        let (ours, others): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| self.is_ours(&record.name));
        clusters.replace_other_records(others);
        let mut ours: BTreeMap<_, _> = ours.into_iter().map(|record| (record.name.clone(), record)).collect();
        for name in self.records.names() {
            self.change_record(&name, clusters, queue, |records| records.reset(&name, ours.remove(&name)));
        }
        for record in ours.into_values() {
            self.adopt_restored(record);
        }
        self.records.forget_deleted();
    }

    fn adopt_restored(&mut self, record: Record) {
        self.restored.push(record.name.clone());
        self.records.adopt(record);
    }

    /// The records that this process had deleted or never knew, and that a restore has brought back.
    pub fn take_restored(&mut self) -> Vec<RecordName> {
        std::mem::take(&mut self.restored)
    }

    /// Passes on whatever `change` does to one of our records, which people may pause, approve or delete.
    pub(super) fn change_record(
        &mut self,
        name: &RecordName,
        clusters: &mut Clusters,
        queue: &mut WorkQueue,
        change: impl FnOnce(&mut Records),
    ) {
        let identity = |records: &Records| records.stored(name).map(|record| (record.uid.clone(), record.spec.clone()));
        let before = identity(&self.records);
        change(&mut self.records);
        let after = identity(&self.records);
        let is_own = name == self.records.own();
        if !is_own && !self.choice.has(name) {
            // Whatever others do to this record is not undone.
            self.records.set(name, self.records.stored(name).map(|record| record.status.clone()));
        }
        if is_own && before == after {
            return;
        }
        queue.add(name);
        let was_paused = before.as_ref().is_some_and(|(_, spec)| spec.pause_on(Some(HOME), record::now()).is_some());
        let was_deleted = before.is_some_and(|(old_uid, _)| after.is_none_or(|(uid, _)| uid != old_uid));
        if was_deleted {
            let affected = if is_own { self.records.names() } else { vec![name.clone()] };
            let below = if was_paused { self.records.descendants(name) } else { Vec::new() };
            for (_, sync) in clusters.iter_mut() {
                for record in &affected {
                    sync.planner_mut().record_deleted(record);
                }
                for record in &below {
                    sync.planner_mut().pause_lost(record);
                }
            }
        }
    }
}
