//! How a commit stands. Whoever can read the repository sees this, so it holds names and reasons but no message.

use super::{events::warnings, records::Records};
use crate::{
    github::CommitState,
    model::{DocumentId, names::counted},
    notify::CommitStatus,
    reconcile::{context::Mode, pipeline::Pipeline},
    record::{READY, SYNCED, Status},
};

/// Of documents that are all at rest. `None` while they may yet reach the `goal`.
fn classify(documents: &[(&DocumentId, &Status)], goal: &str) -> Option<(CommitState, String)> {
    let mut failing = documents.iter().filter_map(|(id, status)| Some((id, warnings(status).first()?.reason)));
    if let Some((id, reason)) = failing.next() {
        let others = Some(failing.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
        return Some((CommitState::Failure, format!("{reason}: {id}{}", others.unwrap_or_default())));
    }
    let is_reached = documents.iter().all(|(_, status)| status.is(goal));
    is_reached.then(|| (CommitState::Success, format!("{goal}: {}", counted(documents.len(), "document"))))
}

/// `None` if there is no commit to speak of. `is_last` if no process may be left to give a later status.
pub(super) fn commit_status(
    pipeline: &Pipeline,
    records: &Records,
    mode: Mode,
    is_at_rest: bool,
    is_last: bool,
) -> Option<CommitStatus> {
    let sources = pipeline.sources();
    if sources.is_cached(sources.main()) {
        return None;
    }
    let pending = CommitStatus::pending(sources.snapshot(sources.main())?.revision());
    Some(match outcome(pipeline, records, mode, is_at_rest) {
        Some((state, description)) => CommitStatus { state, description, ..pending },
        None if is_last => {
            let description = "The sync ended with a document paused or not ready".into();
            CommitStatus { state: CommitState::Error, description, ..pending }
        }
        None => pending,
    })
}

/// `None` while the commit is pending.
fn outcome(pipeline: &Pipeline, records: &Records, mode: Mode, is_at_rest: bool) -> Option<(CommitState, String)> {
    let failure = |description: &str| Some((CommitState::Failure, description.into()));
    if pipeline.is_reading() {
        return None;
    }
    if pipeline.documents().read_error().is_some() {
        return failure("Invalid: the commit cannot be read");
    }
    let commit = pipeline.documents().commit()?;
    if !commit.diagnostics.is_empty() {
        return failure("Invalid: `towline validate` shows the file and line");
    }
    if commit.has_no_documents {
        return failure("NoDocuments: none was found");
    }
    if !is_at_rest {
        return None;
    }
    let mut documents = Vec::new();
    for (record, document) in pipeline.documents().iter() {
        let status = records.status(record);
        if document.removal_reason().is_none() || status.held.is_some() {
            documents.push((document.id(), status));
        }
    }
    classify(&documents, if mode == Mode::UntilSynced { SYNCED } else { READY })
}
