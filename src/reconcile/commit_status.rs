//! How a commit stands. Whoever can read the repository sees this, so it holds names and reasons but no message.

use crate::notify::CommitStatus;
use crate::{
    github::CommitState,
    model::{DocumentId, names::counted},
    reconcile::{Mode, reconciler::Reconciler, status},
    record::{READY, SYNCED, Status},
};

/// Of documents that are all at rest. `None` while they may yet reach the `goal`.
fn classify(documents: &[(&DocumentId, &Status)], goal: &str) -> Option<(CommitState, String)> {
    let mut failing = documents.iter().filter_map(|(id, status)| Some((id, status::warnings(status).next()?.reason)));
    if let Some((id, reason)) = failing.next() {
        let others = Some(failing.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
        return Some((CommitState::Failure, format!("{reason}: {id}{}", others.unwrap_or_default())));
    }
    let is_reached = documents.iter().all(|(_, status)| status.is(goal));
    is_reached.then(|| (CommitState::Success, format!("{goal}: {}", counted(documents.len(), "document"))))
}

impl Reconciler {
    pub fn report_commit(&mut self) {
        if let Some(mut reporter) = self.commit_reporter.take() {
            reporter.tell(self.verdict(false));
            self.commit_reporter = Some(reporter);
        }
    }

    pub async fn finish_reporting_commits(&mut self) {
        let Some(mut reporter) = self.commit_reporter.take() else { return };
        reporter.tell(self.verdict(!matches!(self.context.mode, Mode::Forever(_))));
        reporter.finish(self.stopping_until.is_some()).await;
    }

    /// `is_last` if no process may be left to give a later one.
    pub(super) fn verdict(&self, is_last: bool) -> Option<CommitStatus> {
        let main = self.sources.main();
        if self.sources.is_cached(main) {
            return None;
        }
        let pending = CommitStatus::pending(self.sources.snapshot(main)?.revision());
        let unfinished = || (CommitState::Error, "The sync ended with a document paused or not ready".into());
        Some(match self.outcome().or_else(|| is_last.then(unfinished)) {
            Some((state, description)) => CommitStatus { state, description, ..pending },
            None => pending,
        })
    }

    fn outcome(&self) -> Option<(CommitState, String)> {
        let failure = |description: &str| Some((CommitState::Failure, description.into()));
        match &self.commit {
            _ if self.is_reading() => None,
            _ if self.read_error.is_some() => failure("Invalid: the commit cannot be read"),
            Some(commit) if !commit.diagnostics.is_empty() => {
                failure("Invalid: `towline validate` shows the file and line")
            }
            Some(commit) if commit.is_empty => failure("NoDocuments: none was found"),
            Some(_) if self.is_at_rest() => {
                let all = self.documents.iter().map(|(record, document)| (document, self.records.status(record)));
                let counting =
                    all.filter(|(document, status)| document.removal_reason().is_none() || status.held.is_some());
                let documents: Vec<_> = counting.map(|(document, status)| (&document.id, status)).collect();
                classify(&documents, if self.context.mode == Mode::UntilSynced { SYNCED } else { READY })
            }
            _ => None,
        }
    }
}
