//! What the rollout's planner decides.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{ClusterName, StageState};

#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub turns: BTreeMap<ClusterName, Turn>,
    /// When to decide again if nothing happens first.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It may apply the newest version.
    Go,
    /// It has the newest version and goes on with it, but the rollout has failed there.
    Failed(Wait),
    /// It keeps what it has.
    Wait(Wait),
    /// It applies `RolloutState::pinned`.
    Pinned(Wait),
}

/// Why a cluster is not Ready at the newest version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub state: StageState,
    pub message: String,
    /// What `towline promote` must name to end the wait. Empty if it cannot.
    pub token: String,
}

impl Wait {
    /// Whether it ends soon with no command and no commit, if all goes well.
    pub fn ends_by_itself(&self) -> bool {
        matches!(self.state, StageState::Waiting | StageState::Progressing | StageState::Soaking)
    }

    pub fn new(state: StageState, message: String) -> Self {
        Self { state, message, token: String::new() }
    }
}

impl Decision {
    /// Gives the end of the span if that has not come, and then asks to be woken at it.
    pub(super) fn pending(&mut self, since: Timestamp, span: Duration, now: Timestamp) -> Option<Timestamp> {
        let end = since.checked_add(span).unwrap_or(Timestamp::MAX);
        if end <= now {
            return None;
        }
        self.wake_at = Some(self.wake_at.map_or(end, |known| known.min(end)));
        Some(end)
    }
}
