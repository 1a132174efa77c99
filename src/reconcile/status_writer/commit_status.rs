//! How a commit stands. Whoever can read the repository sees this, so it holds names and reasons but no message.

use super::{events::warnings, records::Records};
use crate::{
    github::CommitState,
    model::{DocumentId, RecordName, names::counted},
    notify::CommitStatus,
    reconcile::{context::Mode, pipeline::Pipeline},
    record::{READY, SYNCED, Status},
};

fn and_more(count: usize) -> String {
    if count > 0 { format!(" and {count} more") } else { String::new() }
}

/// Of documents that are all at rest. `None` while they may yet reach the `goal`, and no rollout tells more.
fn classify(documents: &[(&RecordName, &DocumentId, &Status)], goal: &str) -> Option<(CommitState, String)> {
    let mut failing = documents.iter().filter_map(|it @ (.., status)| Some((it, warnings(status).first()?.reason)));
    if let Some(((record, id, status), reason)) = failing.next() {
        let rollout = status.rollout_summary(record).filter(|it| it.has_failed() || !it.stage.is_empty());
        let rollout = rollout.map_or(String::new(), |rollout| format!("; {}", rollout.sentence()));
        return Some((CommitState::Failure, format!("{reason}: {id}{}{rollout}", and_more(failing.count()))));
    }
    if documents.iter().all(|(.., status)| status.is(goal)) {
        return Some((CommitState::Success, format!("{goal}: {}", counted(documents.len(), "document"))));
    }
    let rolling: Vec<_> =
        documents.iter().filter_map(|(record, id, status)| Some((id, status.rollout_summary(record)?))).collect();
    let (id, rollout) = rolling.iter().min_by_key(|(_, rollout)| rollout.command.is_empty())?;
    Some((CommitState::Pending, format!("{id}{}: {}", and_more(rolling.len() - 1), rollout.sentence())))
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
        Some((CommitState::Pending, description)) if is_last => {
            CommitStatus { state: CommitState::Error, description, ..pending }
        }
        Some((state, description)) => CommitStatus { state, description, ..pending },
        None if is_last => {
            let description = "The sync ended with a document paused or not ready".into();
            CommitStatus { state: CommitState::Error, description, ..pending }
        }
        None => pending,
    })
}

/// `None` while the commit is being applied.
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
            documents.push((record, document.id(), status));
        }
    }
    classify(&documents, if mode == Mode::UntilSynced { SYNCED } else { READY })
}
