//! How a commit stands. Whoever can read the repository sees this, so it holds names and reasons but no message.

use super::backlog::Verdict;
use crate::{
    github::CommitState,
    model::{DocumentId, names::counted},
    reconcile::{Mode, actor::Actor, status},
    record::{READY, SYNCED, Status},
};

/// Of documents that are all at rest. `None` while they may yet reach the `goal`.
fn judge(documents: &[(&DocumentId, &Status)], goal: &str) -> Option<(CommitState, String)> {
    let mut failing = documents.iter().filter_map(|(id, status)| Some((id, status::warnings(status).next()?.reason)));
    if let Some((id, reason)) = failing.next() {
        let others = Some(failing.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
        return Some((CommitState::Failure, format!("{reason}: {id}{}", others.unwrap_or_default())));
    }
    let is_reached = documents.iter().all(|(_, status)| status.is(goal));
    is_reached.then(|| (CommitState::Success, format!("{goal}: {}", counted(documents.len(), "document"))))
}

impl Actor {
    /// `is_last` if no process may be left to give a later one.
    pub(super) fn verdict(&self, is_last: bool) -> Option<Verdict> {
        let main = self.sources.main();
        if self.sources.is_cached(main) {
            return None;
        }
        let pending = Verdict::pending(self.sources.snapshot(main)?.revision());
        let unfinished = || (CommitState::Error, "The sync ended with a document paused or not ready".into());
        Some(match self.outcome().or_else(|| is_last.then(unfinished)) {
            Some((state, description)) => Verdict { state, description, ..pending },
            None => pending,
        })
    }

    fn outcome(&self) -> Option<(CommitState, String)> {
        let failure = |description: &str| Some((CommitState::Failure, description.into()));
        match &self.commit {
            _ if self.is_reading() => None,
            _ if self.read_error.is_some() => failure("Invalid: the commit cannot be read"),
            Some(commit) if !commit.faults.is_empty() => failure("Invalid: `towline validate` shows the file and line"),
            Some(commit) if commit.is_empty => failure("NoDocuments: none was found"),
            Some(_) if self.is_at_rest() => {
                let all = self.documents.iter().map(|(record, document)| (document, self.records.status(record)));
                let counting = all.filter(|(document, status)| document.departure().is_none() || status.held.is_some());
                let documents: Vec<_> = counting.map(|(document, status)| (&document.id, status)).collect();
                judge(&documents, if self.assignment.mode == Mode::UntilSynced { SYNCED } else { READY })
            }
            _ => None,
        }
    }
}
