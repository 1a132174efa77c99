//! How far a document's newest version has come over its clusters. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ClusterName, Version, Window};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutState {
    /// Counts the rollouts, so that a promotion serves only one.
    pub serial: u64,
    /// Every stage has passed. A cluster that joins or comes back then starts at once, and nothing is rolled back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_done: bool,
    /// The names of the stages that were promoted in this rollout.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub promoted: BTreeSet<String>,
    /// A promotion has let this rollout through its windows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passes_windows: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<RolloutFailure>,
    /// How often this version has been tried again without a command.
    #[serde(skip_serializing_if = "super::json::is_default")]
    pub retries: u32,
    /// The version that `towline rollback` returned to, while that lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Version>,
    /// The last request for a rollback that was acted on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rollback_request: String,
    /// The last version that passed every stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_done: Option<Version>,
    pub clusters: BTreeMap<ClusterName, ClusterProgress>,
    /// The document's own, for its removal once git has lost it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// For people. No decision depends on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterProgress {
    /// The index of its stage.
    pub stage: usize,
    /// The `Version::id` that git wants there. Empty while that is not known.
    pub wanted: String,
    /// The last version that was let through to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<Version>,
    /// `given` is rendered from its own commits, and applied in place of the newest version.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pinned: bool,
    /// It was given its version by a rollout that is not done, and so can fail that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_started: bool,
    /// `given` has been Ready, and has not failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
    /// The last version before `given` that was Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Version>,
    /// These two count the soak and the timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RolloutFailure {
    pub cluster: ClusterName,
    pub message: String,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StageStatus {
    pub name: String,
    pub state: StageState,
    /// How many clusters it has, how many of them have the new version, and how many are Ready at that.
    pub clusters: usize,
    pub updated: usize,
    pub ready: usize,
    /// What the stages after it wait for, with the command if there is one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StageState {
    /// For an earlier stage.
    #[default]
    Waiting,
    AwaitingPromotion,
    OutsideWindow,
    Progressing,
    /// For something that time alone does not bring.
    Blocked,
    Soaking,
    Done,
    Empty,
    Halted,
    RolledBack,
}

/// A number of a stage's clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Count(usize),
    Percent(usize),
}

impl Limit {
    /// A percentage is rounded down.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total * percent / 100,
        }
    }
}

impl ClusterProgress {
    /// Whether it has been given what git wants.
    pub fn is_updated(&self) -> bool {
        !self.is_pinned && self.given.as_ref().is_some_and(|given| !given.id.is_empty() && given.id == self.wanted)
    }
}

impl RolloutState {
    /// The version that the cluster runs in place of the newest.
    pub fn pinned(&self, cluster: &str) -> Option<&Version> {
        self.clusters.get(cluster).filter(|progress| progress.is_pinned)?.given.as_ref()
    }
}
