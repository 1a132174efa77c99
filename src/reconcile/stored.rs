//! News of the records as they are stored: ours, which people may pause or delete, and other RepoConfigs'.

use std::{collections::BTreeMap, time::Instant};

use super::{
    reconciler::Reconciler,
    records::{Records, Written},
};
use crate::{
    model::{Change, RecordName},
    record::Record,
};

impl Reconciler {
    pub fn records_changed(&mut self, change: Change<Record>) {
        match change {
            Change::Listed(records) => self.relisted(records),
            Change::Seen(record) => self.saw(record, true),
            Change::Gone(record) => self.saw(record, false),
            Change::Interrupted | Change::Resumed | Change::Lost(_) => {}
        }
    }

    pub fn record_written(&mut self, written: Written) {
        self.track_record(&written.name.clone(), |records, now| records.finish(written, now));
    }

    fn saw(&mut self, record: Record, exists: bool) {
        let name = record.name.clone();
        if self.is_ours(&name) {
            return self.track_record(&name, |records, _| records.see(record, exists));
        }
        for (cluster, site) in &mut self.sites {
            site.planner.set_other(&name, exists.then(|| record.status.kinds_on(cluster)));
        }
        match exists {
            true => self.others.insert(name, record),
            false => self.others.remove(&name),
        };
    }

    fn relisted(&mut self, records: Vec<Record>) {
        let mut listed: BTreeMap<_, _> = records.into_iter().map(|record| (record.name.clone(), record)).collect();
        let gone: Vec<_> = self.others.values().filter(|other| !listed.contains_key(&other.name)).cloned().collect();
        gone.into_iter().for_each(|other| self.saw(other, false));
        for name in self.documents.keys().chain([&self.own_record]).cloned().collect::<Vec<_>>() {
            self.track_record(&name, |records, _| records.reset(&name, listed.remove(&name)));
        }
        listed.into_values().for_each(|record| self.saw(record, true));
    }

    /// Passes on whatever `change` does to one of our records.
    fn track_record(&mut self, name: &RecordName, change: impl FnOnce(&mut Records, Instant)) {
        let identity = |records: &Records| records.stored(name).map(|record| (record.uid.clone(), record.spec.clone()));
        let before = identity(&self.records);
        change(&mut self.records, self.now);
        let after = identity(&self.records);
        let was_deleted = before.as_ref().is_some_and(|(uid, _)| after.as_ref().is_none_or(|(new, _)| new != uid));
        let affected: Vec<_> = match *name == self.own_record {
            true if before != after => self.documents.keys().cloned().collect(),
            true => Vec::new(),
            false => vec![name.clone()],
        };
        for record in affected {
            self.sites.values_mut().filter(|_| was_deleted).for_each(|site| site.planner.record_deleted(&record));
            self.dirty.insert(record);
        }
    }
}
