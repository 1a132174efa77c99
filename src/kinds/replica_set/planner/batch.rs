//! The writes that the planner asks for, and their results.

use super::Member;
use crate::model::Failure;

pub(super) const LARGEST_BATCH: usize = 250;

/// The kinds of write, in order of urgency.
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
    /// The member that each request is about; `None` for a create.
    pub targets: Vec<Option<Member>>,
}

/// What came of one request.
#[derive(Clone, Debug)]
pub(crate) enum WriteResult {
    Created(Member),
    Done,
    /// The member has changed or gone since it was seen.
    Outdated,
    /// The request was never sent.
    Skipped,
    Failed(Failure),
}
