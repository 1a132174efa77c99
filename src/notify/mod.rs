//! Telling the outside world how commits fared.

mod backlog;
mod commit_statuses;

pub(crate) use backlog::CommitStatus;
pub(crate) use commit_statuses::CommitStatusReporter;
