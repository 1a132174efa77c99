//! How a run ended.

use std::collections::BTreeMap;

use super::{changes::PlannedChange, choice::Outline, context::Mode, status_writer::ChangeCounts};
use crate::{
    model::{ClusterName, RecordName},
    record::{READY, SYNCED, Status},
};

#[derive(Default)]
pub(crate) struct Summary {
    pub repo_config: String,
    /// That of the RepoConfig's own record.
    pub status: Status,
    /// A document that is gone has no status.
    pub documents: Vec<(RecordName, Option<Status>, ChangeCounts)>,
    /// What kept towline itself from working.
    pub error: Option<String>,
    /// Only of a preview.
    pub changes: Vec<PlannedChange>,
    /// What those changes would wait for.
    pub waits: BTreeMap<(RecordName, ClusterName), String>,
    /// Only of a preview whose choice is pending.
    pub outline: Outline,
}

impl Summary {
    pub(super) fn failed(repo_config: &str, error: String) -> Self {
        Self { repo_config: repo_config.into(), error: Some(error), ..Self::default() }
    }

    pub fn is_success(&self, mode: Mode) -> bool {
        let goal = if mode == Mode::UntilReady { READY } else { SYNCED };
        let is_fine = |status: &Status| {
            let is_paused = mode != Mode::UntilReady && status.condition(goal).is_some_and(|c| c.reason == "Paused");
            status.held.is_none() && (status.is(goal) || is_paused)
        };
        self.error.is_none()
            && self.status.errors.is_empty()
            && self.documents.iter().filter_map(|(_, s, _)| s.as_ref()).all(is_fine)
    }
}
