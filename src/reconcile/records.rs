//! A RepoConfig's records: as they are stored, as they should be, and the writes between the two.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::LazyLock,
    time::{Duration, Instant},
};

use super::{
    mailbox::{Mailbox, Message},
    status::outline,
};
use crate::{
    cluster::ApiError,
    metrics::LeaderMetrics,
    model::{Backoff, RecordName},
    record::{Event, Record, RecordSpec, Severity, Status, Store, Subject},
};

const MOST_WRITES: usize = 8;
const MOST_PUBLISHING: usize = 2;
/// Beyond this, Events are only logged.
const MOST_QUEUED_EVENTS: usize = 1024;
const RETRY: Backoff = Backoff::millis(50, 10_000);
const PATIENCE: u32 = 4;
/// Between writes that change only a message or a count.
const PACE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct RecordState {
    stored: Option<Record>,
    /// `None` if the record is to be deleted.
    wanted: Option<Status>,
    /// The newest version seen, also of a record that is gone.
    version: u64,
    is_writing: bool,
    written_at: Option<Instant>,
    failures: u32,
    error: Option<String>,
}

pub(super) struct Written {
    pub name: RecordName,
    /// `None` after a delete.
    result: Result<Option<Record>, ApiError>,
}

pub(super) struct Records {
    store: Store,
    mailbox: Mailbox,
    term: LeaderMetrics,
    entries: BTreeMap<RecordName, RecordState>,
    unwritten: BTreeSet<RecordName>,
    writing: usize,
    events: VecDeque<(RecordName, Option<Subject>, Event)>,
    publishing: usize,
}

impl RecordState {
    fn is_written(&self) -> bool {
        !self.is_writing && self.wanted.as_ref() == self.stored.as_ref().map(|record| &record.status)
    }

    fn writable_at(&self) -> Option<Instant> {
        let is_minor =
            || self.wanted.as_ref().map(outline) == self.stored.as_ref().map(|record| outline(&record.status));
        let wait = if self.failures > 0 {
            RETRY.after(self.failures)
        } else if is_minor() {
            PACE
        } else {
            return None;
        };
        self.written_at.map(|at| at + wait)
    }
}

impl Records {
    pub fn new(store: Store, mailbox: Mailbox, term: LeaderMetrics) -> Self {
        let (entries, unwritten, events) = Default::default();
        Self { store, mailbox, term, entries, unwritten, writing: 0, events, publishing: 0 }
    }

    /// The newest status, written or not.
    pub fn status(&self, name: &RecordName) -> &Status {
        static NONE: LazyLock<Status> = LazyLock::new(Status::default);
        self.entries.get(name).and_then(|entry| entry.wanted.as_ref()).unwrap_or(&NONE)
    }

    pub fn stored(&self, name: &RecordName) -> Option<&Record> {
        self.entries.get(name)?.stored.as_ref()
    }

    pub fn spec(&self, name: &RecordName) -> &RecordSpec {
        static NONE: LazyLock<RecordSpec> = LazyLock::new(RecordSpec::default);
        self.stored(name).map_or(&NONE, |record| &record.spec)
    }

    /// The stored status, unless a write may be changing it right now.
    pub fn settled(&self, name: &RecordName) -> Option<&Status> {
        Some(&self.entries.get(name).filter(|entry| !entry.is_writing)?.stored.as_ref()?.status)
    }

    /// Takes over a record that an earlier process left.
    pub fn adopt(&mut self, record: Record) {
        self.term.note(&record.name, Some(&record.status));
        let entry =
            RecordState { wanted: Some(record.status.clone()), version: record.version, ..RecordState::default() };
        self.entries.insert(record.name.clone(), RecordState { stored: Some(record), ..entry });
    }

    /// The watch and the answers to writes race, and the older must not win.
    pub fn see(&mut self, record: Record, exists: bool) {
        let name = record.name.clone();
        let Some(entry) = self.entries.get_mut(&name).filter(|entry| record.version > entry.version) else { return };
        (entry.version, entry.stored) = (record.version, exists.then_some(record));
        self.review(&name);
    }

    /// After a list, whose versions may have gone backwards with a restored cluster.
    pub fn reset(&mut self, name: &RecordName, record: Option<Record>) {
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.version, entry.stored) = (record.as_ref().map_or(0, |record| record.version), record);
            self.review(name);
        }
    }

    pub fn set(&mut self, name: &RecordName, status: Option<Status>) {
        self.term.note(name, status.as_ref());
        self.entries.entry(name.clone()).or_default().wanted = status;
        self.review(name);
    }

    fn review(&mut self, name: &RecordName) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if !entry.is_written() {
            self.unwritten.insert(name.clone());
            return;
        }
        self.unwritten.remove(name);
        (entry.failures, entry.error) = (0, None);
        if entry.wanted.is_none() {
            self.entries.remove(name);
        }
    }

    pub fn is_written(&self, name: &RecordName) -> bool {
        !self.unwritten.contains(name)
    }

    pub fn has_written_all_but(&self, name: &RecordName) -> bool {
        self.unwritten.iter().all(|other| other == name)
    }

    pub fn is_idle(&self) -> bool {
        self.unwritten.is_empty() && self.events.is_empty() && self.publishing == 0
    }

    /// Why some record cannot be written, once that has lasted.
    pub fn error(&self) -> Option<&String> {
        self.unwritten.iter().find_map(|name| self.entries[name].error.as_ref())
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let waiting = self.unwritten.iter().map(|name| &self.entries[name]).filter(|entry| !entry.is_writing);
        waiting.filter_map(RecordState::writable_at).min().filter(|_| self.writing < MOST_WRITES)
    }

    /// Logs the event now, and publishes it once its record exists.
    pub fn raise(&mut self, name: &RecordName, event: Event) {
        self.raise_about(name, None, event);
    }

    /// With no subject, it is about the record.
    pub fn raise_about(&mut self, name: &RecordName, subject: Option<Subject>, event: Event) {
        log(name, &event);
        if self.events.len() < MOST_QUEUED_EVENTS {
            self.events.push_back((name.clone(), subject, event));
        }
    }

    /// With `in_haste`, minor changes are not paced.
    pub fn flush(&mut self, now: Instant, in_haste: bool) {
        for name in &self.unwritten {
            let Some(entry) = self.entries.get_mut(name).filter(|_| self.writing < MOST_WRITES) else { break };
            if entry.is_writing
                || (!(in_haste && entry.failures == 0) && entry.writable_at().is_some_and(|at| at > now))
            {
                continue;
            }
            (entry.is_writing, self.writing) = (true, self.writing + 1);
            let uid = entry.stored.as_ref().map(|record| record.uid.clone()).unwrap_or_default();
            self.mailbox.spawn(write(self.store.clone(), name.clone(), uid, entry.wanted.clone()));
        }
        self.publish();
    }

    fn publish(&mut self) {
        while self.publishing < MOST_PUBLISHING
            && let Some(place) =
                self.events.iter().position(|(name, ..)| self.stored(name).is_some() || self.is_written(name))
            && let Some((name, subject, event)) = self.events.remove(place)
        {
            let Some(subject) =
                subject.or_else(|| self.stored(&name).map(|record| Subject::record(&name, &record.uid)))
            else {
                continue;
            };
            let store = self.store.clone();
            self.publishing += 1;
            self.mailbox.spawn(async move {
                if let Err(api_error) = store.publish(&subject, &event).await {
                    tracing::debug!("cannot publish an Event: {api_error}");
                }
                Message::Published
            });
        }
    }

    pub fn published(&mut self) {
        self.publishing -= 1;
    }

    pub fn finish(&mut self, Written { name, result }: Written, now: Instant) {
        self.writing -= 1;
        let Some(entry) = self.entries.get_mut(&name) else { return };
        (entry.is_writing, entry.written_at) = (false, Some(now));
        match result {
            Ok(Some(record)) if record.version < entry.version => {}
            Ok(record) => {
                entry.version = record.as_ref().map_or(entry.version, |record| record.version);
                (entry.stored, entry.failures, entry.error) = (record, 0, None);
            }
            Err(api_error) => {
                entry.failures = entry.failures.saturating_add(1);
                let error =
                    (entry.failures >= PATIENCE).then(|| format!("cannot write the record {name}: {api_error}"));
                error.iter().filter(|_| entry.error.is_none()).for_each(|error| tracing::warn!("{error}"));
                entry.error = error;
            }
        }
        self.review(&name);
    }
}

pub(super) fn log(name: &RecordName, Event { severity, reason, note }: &Event) {
    match severity {
        Severity::Normal => tracing::info!(record = %name, reason = %reason, "{note}"),
        Severity::Warning => tracing::warn!(record = %name, reason = %reason, "{note}"),
    }
}

async fn write(store: Store, name: RecordName, uid: String, status: Option<Status>) -> Message {
    let result = match status {
        // What was sent counts as stored, so that a server that alters it causes no endless writing.
        Some(status) => store.write(&name, &status).await.map(|record| Some(Record { status, ..record })),
        None => store.delete(&name, &uid).await.map(|()| None),
    };
    Message::Written(Box::new(Written { name, result }))
}
