//! How far the one search of all kinds for stray objects has come.

use crate::model::{ObjectId, Owner};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Survey {
    /// The survey begins after the first prune decision, when it is known which kinds are watched anyway.
    Due,
    Ready,
    Running,
    /// What it found, and whether every kind answered.
    Answered(Vec<(ObjectId, Owner)>, bool),
    Over {
        is_complete: bool,
    },
}
