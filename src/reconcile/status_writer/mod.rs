//! From what the planners report to records, Events, logs and commit statuses.

mod announcer;
mod commit_status;
mod conditions;
mod counts;
mod document_status;
mod events;
mod history;
mod observe;
mod progress;
mod records;
mod repo_config_record;
mod repo_config_status;
mod writer;

pub(crate) use counts::ChangeCounts;
pub(super) use progress::Activity;
pub(super) use records::Records;
pub(super) use writer::{StatusEvent, StatusWriter};
