//! A RepoConfig's records: as they are stored, as they should be, and which writes are due. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::{Duration, Instant},
};

use super::conditions::outline;
use crate::{
    metrics::LeaderMetrics,
    model::{Backoff, Digest, FEW_CLUSTERS, HOME, RecordName},
    record::{Pause, Record, RecordSpec, Status},
};

const MOST_WRITES: usize = 8;
const RETRY: Backoff = Backoff::millis(50, 10_000);
/// So many failed writes in a row are reported.
const REPORTED_FAILURES: u32 = 4;
/// Between writes that change only a message or a count.
const PACE: Duration = Duration::from_secs(1);
/// A write costs as much as the record has clusters, and each of them has news. So with more than a few, any two
/// writes have a gap.
const GAP_FOR_EACH_CLUSTER: Duration = Duration::from_millis(2);

#[derive(Default)]
struct RecordState {
    stored: Option<Record>,
    /// `None` if the record is to be deleted.
    wanted: Option<Status>,
    /// The newest version seen, also of a record that is gone.
    version: u64,
    is_writing: bool,
    /// Whether `wanted` differs from `stored` only in messages and counts.
    is_minor: bool,
    written_at: Option<Instant>,
    failures: u32,
}

pub(super) struct Write {
    pub name: RecordName,
    /// Of the stored record. Empty if there is none.
    pub uid: String,
    /// `None` to delete the record.
    pub status: Option<Status>,
}

pub(in crate::reconcile) struct Records {
    /// The RepoConfig's own record.
    own: RecordName,
    metrics: LeaderMetrics,
    /// Boxed, since a tree's nodes are rarely full.
    entries: BTreeMap<RecordName, Box<RecordState>>,
    unwritten: BTreeSet<RecordName>,
    writing: usize,
    /// Why each of those that keep failing cannot be written.
    errors: BTreeMap<RecordName, String>,
    /// The uids of the records that this process has deleted, until the watch shows that too.
    deleted: BTreeSet<String>,
}

impl RecordState {
    fn is_written(&self) -> bool {
        !self.is_writing && self.wanted.as_ref() == self.stored.as_ref().map(|record| &record.status)
    }

    /// `None` if the write need not wait. Unless `is_paced`, a minor change waits no longer than any other.
    fn writable_at(&self, is_paced: bool) -> Option<Instant> {
        let written_at = self.written_at?;
        if self.failures > 0 {
            return Some(written_at + RETRY.after(self.failures));
        }
        if self.cluster_count() > FEW_CLUSTERS {
            return Some(written_at + GAP_FOR_EACH_CLUSTER * self.cluster_count() as u32);
        }
        (is_paced && self.is_minor).then(|| written_at + PACE)
    }

    fn cluster_count(&self) -> usize {
        self.wanted.as_ref().map_or(0, |status| status.clusters.len())
    }
}

impl Records {
    pub(super) fn new(own: RecordName, metrics: LeaderMetrics) -> Self {
        Self {
            own,
            metrics,
            entries: BTreeMap::new(),
            unwritten: BTreeSet::new(),
            writing: 0,
            errors: BTreeMap::new(),
            deleted: BTreeSet::new(),
        }
    }

    /// The name of the RepoConfig's own record.
    pub fn own(&self) -> &RecordName {
        &self.own
    }

    /// The newest status, written or not.
    pub fn status(&self, name: &RecordName) -> &Status {
        static NONE: LazyLock<Status> = LazyLock::new(Status::default);
        self.entries.get(name).and_then(|entry| entry.wanted.as_ref()).unwrap_or(&NONE)
    }

    /// The newest status of each document.
    pub fn documents(&self) -> impl Iterator<Item = (&RecordName, &Status)> {
        let documents = self.entries.iter().filter(|(name, _)| name.document().is_some());
        documents.filter_map(|(name, entry)| Some((name, entry.wanted.as_ref()?)))
    }

    /// The records of the document's children, their children, and so on.
    pub(super) fn descendants(&self, name: &RecordName) -> Vec<RecordName> {
        let mut found = Vec::new();
        for (record, status) in self.documents() {
            let line =
                std::iter::successors(status.lineage.parent.as_ref(), |it| self.status(it).lineage.parent.as_ref());
            // Records that were edited by hand may name each other.
            if line.take(self.entries.len()).any(|ancestor| ancestor == name) {
                found.push(record.clone());
            }
        }
        found
    }

    /// Changes when a record that has objects in the home cluster is lost, or loses a kind.
    pub fn home_inventory_digest(&self) -> String {
        let mut parts = Vec::new();
        for (name, status) in self.documents() {
            if let Some(inventory) = status.inventory.get(HOME) {
                parts.push(name.as_str());
                parts.extend(inventory.kinds.iter().map(|kind| kind.as_str()));
            }
        }
        Digest::of(parts).to_string()
    }

    pub fn stored(&self, name: &RecordName) -> Option<&Record> {
        self.entries.get(name)?.stored.as_ref()
    }

    pub fn spec(&self, name: &RecordName) -> &RecordSpec {
        static NONE: LazyLock<RecordSpec> = LazyLock::new(RecordSpec::default);
        self.stored(name).map_or(&NONE, |record| &record.spec)
    }

    /// The `towline pause` that holds for this record or for the whole RepoConfig. With no cluster, only a pause on
    /// all clusters counts.
    pub fn pause(&self, name: &RecordName, cluster: Option<&str>) -> Option<&Pause> {
        let now = jiff::Timestamp::now();
        self.spec(name).pause_on(cluster, now).or_else(|| self.spec(&self.own).pause_on(cluster, now))
    }

    /// The stored status, unless a write may be changing it right now.
    pub(super) fn settled(&self, name: &RecordName) -> Option<&Status> {
        let entry = self.entries.get(name).filter(|entry| !entry.is_writing)?;
        Some(&entry.stored.as_ref()?.status)
    }

    /// Takes over a record that an earlier process left.
    pub(super) fn adopt(&mut self, record: Record) {
        self.metrics.note(&record.name, Some(&record.status));
        let entry = self.entries.entry(record.name.clone()).or_default();
        entry.wanted = Some(record.status.clone());
        entry.version = record.version;
        entry.stored = Some(record);
    }

    /// Whether someone else has created this record, as a backup tool does. The watch may still be showing a write
    /// from before this process deleted it.
    pub(super) fn is_unknown(&self, record: &Record) -> bool {
        !self.entries.contains_key(&record.name) && !self.deleted.contains(&record.uid)
    }

    /// After a list, the watch shows nothing older than it.
    pub(super) fn forget_deleted(&mut self) {
        self.deleted.clear();
    }

    /// The watch and the answers to writes race, and the older must not win.
    pub(super) fn observe(&mut self, record: Record, exists: bool) {
        if !exists {
            self.deleted.remove(&record.uid);
        }
        let name = record.name.clone();
        let Some(entry) = self.entries.get_mut(&name) else { return };
        if record.version > entry.version {
            entry.version = record.version;
            entry.stored = exists.then_some(record);
            self.review(&name);
        }
    }

    /// After a list, whose versions may have gone backwards with a restored cluster.
    pub(super) fn reset(&mut self, name: &RecordName, record: Option<Record>) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.version = record.as_ref().map_or(0, |record| record.version);
            entry.stored = record;
            self.review(name);
        }
    }

    pub(super) fn names(&self) -> Vec<RecordName> {
        self.entries.keys().cloned().collect()
    }

    /// `None` has the record deleted.
    pub(super) fn set(&mut self, name: &RecordName, status: Option<Status>) {
        self.metrics.note(name, status.as_ref());
        self.entries.entry(name.clone()).or_default().wanted = status;
        self.review(name);
    }

    /// After any change to an entry.
    fn review(&mut self, name: &RecordName) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if !entry.is_written() {
            entry.is_minor = entry.cluster_count() <= FEW_CLUSTERS
                && entry.wanted.as_ref().map(outline) == entry.stored.as_ref().map(|record| outline(&record.status));
            self.unwritten.insert(name.clone());
            return;
        }
        self.unwritten.remove(name);
        entry.failures = 0;
        self.errors.remove(name);
        if entry.wanted.is_none() {
            self.entries.remove(name);
        }
    }

    pub(super) fn is_written(&self, name: &RecordName) -> bool {
        !self.unwritten.contains(name)
    }

    pub(super) fn are_documents_written(&self) -> bool {
        self.unwritten.iter().all(|name| *name == self.own)
    }

    pub(super) fn are_all_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Why some record cannot be written, once that has lasted.
    pub fn error(&self) -> Option<&String> {
        self.errors.values().next()
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        if self.writing >= MOST_WRITES {
            return None;
        }
        let waiting = self.unwritten.iter().map(|name| &self.entries[name]).filter(|entry| !entry.is_writing);
        waiting.filter_map(|entry| entry.writable_at(true)).min()
    }

    /// Each must be answered through `finish`. Unless `is_paced`, a minor change is written at once too.
    pub(super) fn start_writes(&mut self, is_paced: bool, now: Instant) -> Vec<Write> {
        let mut writes = Vec::new();
        for name in &self.unwritten {
            if self.writing >= MOST_WRITES {
                break;
            }
            let Some(entry) = self.entries.get_mut(name) else { continue };
            if entry.is_writing || entry.writable_at(is_paced).is_some_and(|at| at > now) {
                continue;
            }
            entry.is_writing = true;
            self.writing += 1;
            let uid = entry.stored.as_ref().map(|record| record.uid.clone()).unwrap_or_default();
            writes.push(Write { name: name.clone(), uid, status: entry.wanted.clone() });
        }
        writes
    }

    /// The result is `Ok(None)` after a delete.
    pub(super) fn finish(&mut self, name: &RecordName, result: Result<Option<Record>, String>, now: Instant) {
        self.writing -= 1;
        let Some(entry) = self.entries.get_mut(name) else { return };
        entry.is_writing = false;
        entry.written_at = Some(now);
        match result {
            // The watch has already shown a later change.
            Ok(Some(record)) if record.version < entry.version => {}
            Ok(record) => {
                if record.is_none() {
                    self.deleted.extend(entry.stored.take().map(|stored| stored.uid));
                }
                entry.version = record.as_ref().map_or(entry.version, |record| record.version);
                entry.stored = record;
                entry.failures = 0;
                self.errors.remove(name);
            }
            Err(why) => {
                entry.failures = entry.failures.saturating_add(1);
                if entry.failures >= REPORTED_FAILURES {
                    let error = format!("cannot write the record {name}: {why}");
                    if !self.errors.contains_key(name) {
                        tracing::warn!("{error}");
                    }
                    self.errors.insert(name.clone(), error);
                }
            }
        }
        self.review(name);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{metrics::RepoMetrics, record::READY};

    fn name() -> RecordName {
        RecordName::of_repo_config("paced")
    }

    fn status(is_ready: bool, message: &str) -> Status {
        let mut status = Status::default();
        status.set(READY, is_ready, "Reason", message);
        status
    }

    fn record(version: u64, status: Status) -> Record {
        let metadata = json!({"name": name(), "uid": "uid", "resourceVersion": version.to_string()});
        Record { status, ..Record::read(&json!({"metadata": metadata})) }
    }

    /// With one record, which was written at `now` in version 1.
    fn written(now: Instant) -> Records {
        let mut records = Records::new(name(), RepoMetrics::of("paced").lead());
        records.set(&name(), Some(status(false, "first")));
        let write = records.start_writes(true, now).remove(0);
        records.finish(&name(), Ok(Some(record(1, write.status.unwrap()))), now);
        assert!(records.are_all_written());
        records
    }

    fn reworded(records: &Records, message: &str) -> Option<Status> {
        let mut status = records.status(&name()).clone();
        status.conditions[0].message = message.into();
        Some(status)
    }

    #[test]
    fn a_new_message_waits_a_second_and_a_new_condition_does_not() {
        let start = Instant::now();
        let mut records = written(start);
        records.set(&name(), reworded(&records, "second"));
        assert!(records.start_writes(true, start).is_empty());
        assert_eq!(records.wake_at(), Some(start + PACE));
        records.set(&name(), Some(status(true, "")));
        assert_eq!(records.start_writes(true, start).len(), 1);
    }

    #[test]
    fn a_failing_write_backs_off_and_is_reported_once_it_has_lasted() {
        let mut now = Instant::now();
        let mut records = written(now);
        records.set(&name(), Some(status(true, "")));
        let mut waits = Vec::new();
        while records.error().is_none() {
            assert_eq!(records.start_writes(false, now).len(), 1);
            records.finish(&name(), Err("no".into()), now);
            assert!(records.start_writes(false, now).is_empty());
            let next = records.wake_at().unwrap();
            waits.push((next - now).as_millis());
            now = next;
        }
        assert_eq!(waits, [50, 100, 200, 400]);
    }

    #[test]
    fn the_answer_to_a_write_does_not_undo_a_later_deletion() {
        let now = Instant::now();
        let mut records = written(now);
        records.set(&name(), Some(status(true, "")));
        let status = records.start_writes(true, now).remove(0).status.unwrap();
        records.observe(record(3, status.clone()), false);
        records.finish(&name(), Ok(Some(record(2, status))), now);
        assert!(records.stored(&name()).is_none());
        assert_eq!(records.start_writes(true, now).len(), 1);
    }

    #[test]
    fn a_late_event_of_a_deleted_record_is_no_restore() {
        let now = Instant::now();
        let mut records = written(now);
        records.set(&name(), None);
        assert_eq!(records.start_writes(true, now).len(), 1);
        records.finish(&name(), Ok(None), now);
        let late = || record(1, status(false, "first"));
        assert!(!records.is_unknown(&late()));
        assert!(records.is_unknown(&Record { uid: "another".into(), ..late() }));
        records.observe(late(), false);
        assert!(records.deleted.is_empty());
    }
}
