//! A record's state, in one word.

use super::{PAUSED, READY, Status, Truth};

/// Reasons that are someone's job to look at, the gravest first.
pub(crate) const FAILURES: [&str; 9] =
    ["FetchFailed", "Invalid", "NoDocuments", ROLLED_BACK, HALTED, "ApplyFailed", "Unreachable", UNHEALTHY, "Blocked"];
pub(crate) const UNHEALTHY: &str = "Unhealthy";
pub(crate) const REMOVED: &str = "Removed";
pub(crate) const AWAITING_PROMOTION: &str = "AwaitingPromotion";
pub(crate) const OUTSIDE_WINDOW: &str = "OutsideWindow";
pub(crate) const HALTED: &str = "Halted";
pub(crate) const ROLLED_BACK: &str = "RolledBack";
pub(crate) const SHADOWING: &str = "Shadowing";

/// The states are ordered by how much attention they need, the most last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Ready,
    Progressing,
    Paused,
    /// The document has left git, and some of its objects remain.
    Removed,
    Failed,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Ready, Self::Progressing, Self::Paused, Self::Removed, Self::Failed];

    pub fn of(status: &Status) -> Self {
        match status.condition(READY) {
            Some(ready) if FAILURES.contains(&&*ready.reason) => Self::Failed,
            _ if status.is(PAUSED) => Self::Paused,
            Some(ready) if [SHADOWING, AWAITING_PROMOTION, OUTSIDE_WINDOW].contains(&&*ready.reason) => Self::Paused,
            Some(ready) if ready.status == Truth::True => Self::Ready,
            Some(ready) if ready.reason == REMOVED => Self::Removed,
            _ => Self::Progressing,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Progressing => "progressing",
            Self::Paused => "paused",
            Self::Removed => "removed",
            Self::Failed => "failed",
        }
    }
}
