//! Which members of a ReplicaSet to create, delete, adopt or release.
//!
//! A [`ReplicaPlanner`] asks for one batch of writes at a time, and guarantees that:
//!
//! - nothing is asked for until the watch has shown the last batch, or a list begun after it has come in;
//! - a write to a member names the version that the decision saw, so it cannot hit what has become someone else's;
//! - batches start at one request, and double up to [`LARGEST_BATCH`] while all goes well.
//!
//! Times are durations since any fixed moment.

mod cache;
mod census;
mod member;
mod pace;
mod planner;
#[cfg(test)]
mod tests;

pub(crate) use cache::CacheState;
pub(crate) use census::Counts;
pub(crate) use member::{Member, MemberPhase, Ownership};
pub(crate) use planner::{ReplicaPlanner, Step};

use crate::model::{Failure, MemberKind, Removal};

const LARGEST_BATCH: usize = 250;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Goal {
    pub mode: ReplicaMode,
    /// `None` if the document is not known.
    pub shape: Option<DesiredReplicas>,
    /// A hash of the record's UID, while there is a record.
    pub record: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplicaMode {
    #[default]
    Observe,
    Keep,
    Remove(Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DesiredReplicas {
    pub replicas: usize,
    pub kind: MemberKind,
    /// A hash of the template.
    pub template: u64,
    /// `None` without a rolling update.
    pub max_unavailable: Option<usize>,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Release,
    Adopt,
    Create,
    Delete,
}

impl Verb {
    pub const ALL: [Self; 4] = [Self::Release, Self::Adopt, Self::Create, Self::Delete];
}

#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub verb: Verb,
    /// One a request; `None` for a create.
    pub targets: Vec<Option<Member>>,
}

/// What came of one request.
#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Created(Member),
    Done,
    /// The member has changed or gone since it was seen.
    Outdated,
    /// It was never sent.
    Skipped,
    Failed(Failure),
}
