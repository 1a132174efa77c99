//! The last versions of a document, and the rollback to one of them. This is a stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Record, RecordSpec, Status};
use crate::model::Version;

const LONGEST_HISTORY: usize = 10;

/// A version that was begun on some cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HistoryEntry {
    /// As the first cluster to get it had it.
    #[serde(flatten)]
    pub version: Version,
    /// A hash of each cluster's name and the `Version::id` of its render, if those ids differ.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub renders: String,
    /// It came with `Version::source_commit`, which `author` and `subject` are then of.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_source: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub author: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    /// When it was begun.
    pub time: Timestamp,
    pub outcome: VersionOutcome,
    /// It has been Ready on all clusters, or has passed all its stages, whatever came of it later.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
}

/// How a version last stood.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum VersionOutcome {
    #[default]
    Progressing,
    Ready,
    Failed,
    Halted,
    RolledBack,
    /// A newer version came before it was Ready.
    Superseded,
}

impl HistoryEntry {
    /// The commit that people know it by.
    pub fn revision(&self) -> &str {
        if self.is_from_source { &self.version.source_commit } else { &self.version.commit }
    }

    /// Whether every cluster gets the same from both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.renders == other.renders && (!self.renders.is_empty() || self.version.id == other.version.id)
    }

    /// A value for the annotation `ROLLBACK`. The time makes each a new request.
    pub fn rollback_request(&self, now: Timestamp) -> String {
        format!("{}/{}/{now}", self.version.id, self.version.commit)
    }
}

impl Status {
    pub fn add_to_history(&mut self, entry: HistoryEntry) {
        if let Some(last) = self.history.first_mut().filter(|last| last.outcome == VersionOutcome::Progressing) {
            last.outcome = VersionOutcome::Superseded;
        }
        self.history.insert(0, entry);
        self.history.truncate(LONGEST_HISTORY);
    }

    /// The value of the annotation `ROLLBACK`. Empty once a new version has ended that rollback.
    pub fn rollback_request<'a>(&self, spec: &'a RecordSpec) -> &'a str {
        if spec.rollback == self.ended_rollback { "" } else { &spec.rollback }
    }

    /// The index in `history` of the version that a value of the annotation `ROLLBACK` names.
    pub fn rollback_index(&self, request: &str) -> Option<usize> {
        let (id, rest) = request.split_once('/')?;
        // Two versions that differ only for other clusters have the same id.
        let has_commit = |it: &HistoryEntry| it.version.id == id && rest.starts_with(&it.version.commit);
        self.history.iter().position(has_commit).or_else(|| self.history.iter().position(|it| it.version.id == id))
    }
}

impl Record {
    /// The index in `history` of the version that the clusters have, or are going back to.
    pub fn current_version(&self) -> usize {
        let Record { spec, status, .. } = self;
        if let Some(index) = status.rollback_index(status.rollback_request(spec)) {
            return index;
        }
        let Some(rollout) = status.rollout.as_ref().filter(|rollout| rollout.failure.is_some()) else { return 0 };
        let has_everywhere = |entry: &HistoryEntry| {
            let mut given = rollout.clusters.values().filter_map(|progress| progress.given.as_ref());
            given.all(|given| given.id == entry.version.id || given.has_same_commits(&entry.version))
        };
        status.history.iter().position(has_everywhere).unwrap_or(0)
    }
}
