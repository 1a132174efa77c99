//! How far the search of all kinds for stray objects has come.

use std::time::Instant;

use crate::model::{ObjectId, Owner};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Survey {
    /// The survey begins after the first prune decision, when it is known which kinds are watched anyway.
    Due,
    Ready,
    Running,
    /// What it found, and whether every kind answered.
    Answered(Vec<(ObjectId, Owner)>, bool),
    /// Some kind did not answer, or the cluster may have been restored since, so the survey is repeated at this time.
    Incomplete(Instant),
    Complete,
}

impl Survey {
    pub fn wake_at(&self) -> Option<Instant> {
        if let Self::Incomplete(at) = self { Some(*at) } else { None }
    }
}
