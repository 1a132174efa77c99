//! Where `diff` leaves the way of `sync`: with everything decided, and nothing done.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    clusters::{ClusterSync, Clusters},
    pipeline::Pipeline,
};
use crate::{
    cluster::Api,
    kinds::{ControllerStatus, RenderResult},
    model::{ClusterName, RecordName, summarise},
    plan::{Phase, PlannedAction},
    render::RenderEnv,
};

/// One thing that a document would do on a cluster.
pub(crate) struct PlannedChange {
    pub record: RecordName,
    pub cluster: ClusterName,
    pub api: Api,
    pub env: Arc<RenderEnv>,
    pub planned: PlannedAction,
    /// For a placeholder: what its controller was shown and says, and whether that version is new to it.
    pub controller: Option<(Arc<RenderResult>, ControllerStatus, bool)>,
}

/// The clusters that some chosen document goes to, and that have no planner.
fn unconnected_targets<'a>(pipeline: &'a Pipeline, clusters: &Clusters) -> BTreeSet<&'a ClusterName> {
    let targets = pipeline.documents().chosen().flat_map(|(_, document)| document.targets());
    targets.filter(|name| clusters.get(name).is_none()).collect()
}

pub(super) fn can_plan(pipeline: &Pipeline, clusters: &Clusters) -> bool {
    let is_connecting = |name: &&ClusterName| clusters.unconnected_phase(name) == Phase::Working;
    !pipeline.is_reading()
        && clusters.iter().all(|(_, sync)| sync.planner().can_plan() && sync.controllers().have_answered())
        && !unconnected_targets(pipeline, clusters).iter().any(is_connecting)
}

/// What keeps the planned changes from being complete.
pub(super) fn errors(pipeline: &Pipeline, clusters: &Clusters) -> Vec<String> {
    let mut errors = Vec::from_iter(pipeline.source_error().cloned());
    let faults = match pipeline.documents().commit() {
        Some(commit) if !pipeline.documents().choice().is_partial() => commit.diagnostics.clone(),
        _ => pipeline.documents().faults_of_chosen(),
    };
    if !faults.is_empty() {
        errors.push(summarise(&faults));
    }
    for name in unconnected_targets(pipeline, clusters) {
        if let Phase::Unreachable(why) = clusters.unconnected_phase(name) {
            errors.push(format!("cluster {name}: {why}"));
        }
    }
    errors
}

pub(super) fn planned_changes(pipeline: &Pipeline, clusters: &Clusters) -> Vec<PlannedChange> {
    let mut changes = Vec::new();
    for (cluster, sync) in clusters.iter() {
        for (record, planned) in sync.planner().plan() {
            changes.push(PlannedChange::new(pipeline, cluster, sync, record, planned));
        }
    }
    changes
}

impl PlannedChange {
    pub(super) fn new(
        pipeline: &Pipeline,
        cluster: &ClusterName,
        sync: &ClusterSync,
        record: RecordName,
        planned: PlannedAction,
    ) -> Self {
        let controller = match &planned {
            PlannedAction::Apply(apply, _) if apply.id.kind.is_placeholder() => sync.controllers().activity(&record),
            _ => None,
        };
        Self {
            api: sync.connection().api.acting_as(sync.planner().service_account(&record)),
            record,
            cluster: cluster.clone(),
            env: pipeline.documents().env().clone(),
            planned,
            controller,
        }
    }
}
