//! How a run ended.

use std::collections::BTreeMap;

use super::{
    changes::{self, PlannedChange},
    choice::{Choice, Outline},
    clusters::Clusters,
    context::{Mode, ReconcilerContext},
    pipeline::Pipeline,
    rollouts,
    status_writer::{ChangeCounts, Records, StatusWriter},
};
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

    pub(super) fn of_run(
        context: &ReconcilerContext,
        pipeline: &Pipeline,
        clusters: &Clusters,
        writer: &StatusWriter,
    ) -> Self {
        let records = writer.records();
        let mut error = records.error().cloned();
        if error.is_none() && !writer.is_at_rest(pipeline, clusters) {
            error = Some("it was stopped before everything was applied".into());
        }
        let documents = writer.summarise(pipeline.documents());
        let mut status = records.status(records.own()).clone();
        if context.choice.is_partial() {
            status.errors = pipeline.errors_of_chosen();
            let chosen = context.choice.within(&context.config.name);
            let lost = chosen.filter(|record| documents.iter().all(|(known, ..)| known != *record));
            status.errors.extend(lost.map(|record| format!("{record} was not found when git was read again")));
        }
        Self { repo_config: context.config.name.clone(), status, documents, error, ..Self::default() }
    }

    pub(super) fn of_preview(
        choice: &Choice,
        pipeline: &Pipeline,
        clusters: &Clusters,
        records: &Records,
        is_stopping: bool,
    ) -> Self {
        let mut summary = Self::default();
        if *choice == Choice::Pending && !is_stopping {
            summary.outline = pipeline.documents().outline();
            summary.outline.gaps.extend(pipeline.source_error().cloned());
        } else if changes::can_plan(pipeline, clusters) {
            summary.changes = changes::planned_changes(pipeline, clusters);
            summary.waits = rollouts::waits(pipeline.documents(), clusters, records);
            summary.status = Status { errors: changes::errors(pipeline, clusters), ..Status::default() };
        } else {
            summary.status.errors.push("it was stopped before everything was read".into());
        }
        summary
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
