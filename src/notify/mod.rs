//! Telling the outside world how commits fared: commit statuses, and messages to receivers.

mod alerts;
mod backlog;
mod commit_statuses;
mod message;
mod news;
mod notifier;
mod outbox;
mod payload;
mod receiver;

pub(crate) use backlog::CommitStatus;
pub(crate) use commit_statuses::CommitStatusReporter;
pub(crate) use message::Commit;
pub(crate) use notifier::Notifier;
