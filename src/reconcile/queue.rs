//! The documents that must be looked at again, now or later.

use std::{collections::BTreeSet, time::Instant};

use crate::model::RecordName;

#[derive(Default)]
pub(super) struct WorkQueue {
    due: BTreeSet<RecordName>,
    has_all: bool,
    /// Only the record of each is out of date. Planning a parent would look at the gates of all its children.
    reports: BTreeSet<RecordName>,
    later: BTreeSet<(Instant, RecordName)>,
    /// When a step is needed for no document in particular.
    step_at: Option<Instant>,
}

impl WorkQueue {
    pub fn add(&mut self, record: &RecordName) {
        self.due.insert(record.clone());
    }

    pub fn add_all(&mut self) {
        self.has_all = true;
    }

    pub fn add_report(&mut self, record: &RecordName) {
        self.reports.insert(record.clone());
    }

    pub fn take_report(&mut self) -> Option<RecordName> {
        self.reports.pop_first()
    }

    pub fn add_at(&mut self, record: &RecordName, at: Instant) {
        self.later.insert((at, record.clone()));
    }

    /// Makes due whatever was put off.
    pub fn add_all_later(&mut self) {
        self.due.extend(std::mem::take(&mut self.later).into_iter().map(|(_, record)| record));
    }

    pub fn wake_by(&mut self, at: Instant) {
        self.step_at = Some(self.step_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Whether `add_at` has been called for this record with a time that is no later than `at`.
    pub fn has_by(&self, record: &RecordName, at: Instant) -> bool {
        self.later.iter().take_while(|(time, _)| *time <= at).any(|(_, other)| other == record)
    }

    /// `all` is every document's record. A RepoConfig's own record stands for all of them.
    pub fn take<'a>(&mut self, all: impl Iterator<Item = &'a RecordName>, now: Instant) -> BTreeSet<RecordName> {
        self.step_at.take_if(|at| *at <= now);
        while self.later.first().is_some_and(|(at, _)| *at <= now) {
            self.due.extend(self.later.pop_first().map(|(_, record)| record));
        }
        let mut due = std::mem::take(&mut self.due);
        let count = due.len();
        due.retain(|record| record.document().is_some());
        if std::mem::take(&mut self.has_all) || due.len() < count {
            due.extend(all.cloned());
        }
        due
    }

    /// Whether nothing is due now.
    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && !self.has_all
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.later.first().map(|(at, _)| *at).into_iter().chain(self.step_at).min()
    }
}
