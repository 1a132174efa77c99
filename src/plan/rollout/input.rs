//! What the rollout's planner is told.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{ClusterName, Limit, RecordName, Version};

pub(crate) struct RolloutInput<'a> {
    pub record: &'a RecordName,
    pub policy: &'a RolloutPolicy,
    /// The clusters that the document goes to.
    pub clusters: &'a [ClusterView],
    /// What the last `towline promote` named.
    pub promoted: &'a [String],
    /// The request of `towline rollback`, and the version that it names if the history has that.
    pub rollback: Option<(&'a str, Option<&'a Version>)>,
    /// `true` once for each `towline retry`.
    pub is_retried: bool,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct RolloutPolicy {
    /// Never empty. The last has the clusters that no other matches.
    pub stages: Vec<Stage>,
    pub max_unavailable: Limit,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub retries: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stage {
    pub name: String,
    pub soak: Duration,
    pub max_parallel: Option<Limit>,
    pub is_manual: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// For a document that has only windows, or only a rollback by command.
    Ignore,
    Halt,
    Rollback,
}

#[derive(Clone, Debug)]
pub(crate) struct ClusterView {
    pub name: ClusterName,
    /// The index of its stage.
    pub stage: usize,
    /// Its render of the newest commit, if that succeeded.
    pub wanted: Option<Version>,
    /// The newest version in its inventory, and whether its record says Ready. They begin its state.
    pub applied: Option<Version>,
    pub is_recorded_ready: bool,
    /// Its render has failed, and `applied` is the newest version in the history. Had it missed that version, its
    /// next render would differ from `applied` with no new commit.
    pub is_broken_since_applied: bool,
    /// The `Version::id` of what it is pinned to, once its planner has that.
    pub pinned_id: Option<String>,
    /// Of its newest or pinned version. Of a cluster that waits, only `Blocked` and `Unavailable` tell anything.
    pub standing: Standing,
    /// Why its windows are closed.
    pub closed: Option<String>,
    /// No promotion passes them.
    pub is_strictly_closed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Applied and healthy, with its deletions decided and made.
    Ready,
    /// Requests are under way, as for a repair. It says nothing of health.
    Working,
    Progressing(String),
    Failed(String),
    /// It waits for a dependency, a promotion or an approval, or cannot be rendered. No timeout runs.
    Blocked(String),
    /// It is unreachable or paused.
    Unavailable(String),
}

impl RolloutPolicy {
    /// All clusters at once.
    pub fn unstaged() -> Self {
        Self {
            stages: vec![Stage::default()],
            max_unavailable: Limit::Percent(100),
            timeout: Duration::MAX,
            on_failure: OnFailure::Ignore,
            retries: 0,
        }
    }
}
