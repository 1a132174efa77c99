//! From a document and its planners to what the rollout's planner is told. Nothing here changes state.

use std::{sync::Arc, time::Duration};

use crate::{
    document::{self, Document},
    model::{ClusterName, ClusterProgress, Health, Labels, Limit, RecordName, Version},
    plan::{
        Gate, Phase,
        rollout::{OnFailure, RolloutPolicy, Stage, Standing},
    },
    reconcile::{
        clusters::{ClusterSync, Clusters},
        documents::DocumentEntry,
        tasks::now,
    },
    record::Status,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) fn policy(document: &Document) -> RolloutPolicy {
    let Some(rollout) = document.rollout() else { return RolloutPolicy::unstaged() };
    let mut stages = Vec::new();
    for stage in &rollout.stages {
        stages.push(Stage {
            name: stage.name.clone(),
            soak: stage.soak.map(|period| period.0).unwrap_or_default(),
            max_parallel: stage.max_parallel.map(|amount| amount.0),
            is_manual: stage.manual,
        });
    }
    let name = if stages.is_empty() { "" } else { document::LAST_STAGE };
    stages.push(Stage { name: name.into(), ..Stage::default() });
    RolloutPolicy {
        stages,
        max_unavailable: rollout.max_unavailable.map_or(Limit::Count(0), |amount| amount.0),
        timeout: rollout.timeout.map_or(DEFAULT_TIMEOUT, |period| period.0),
        on_failure: match rollout.on_failure {
            document::OnFailure::Halt => OnFailure::Halt,
            document::OnFailure::Rollback => OnFailure::Rollback,
        },
        retries: rollout.retries,
    }
}

pub(super) fn stage_of(document: &Document, labels: Option<&Labels>) -> usize {
    let stages = document.rollout().map_or(&[][..], |rollout| &rollout.stages);
    let first = labels.and_then(|labels| stages.iter().position(|stage| stage.clusters.matches(labels)));
    first.unwrap_or(stages.len())
}

/// The command refuses the same, but the annotation can be written without it.
pub(super) fn rollback_target<'a>(document: &Document, status: &'a Status, request: &str) -> Option<&'a Version> {
    let entry = &status.history[status.rollback_index(request)?];
    let has_stages = document.rollout().is_some_and(|rollout| !rollout.stages.is_empty());
    let applies = document.manifest_sync().is_some() && !document.hydrates();
    (applies && (entry.was_ready || !has_stages)).then_some(&entry.version)
}

/// The `Version::id` of the pinned render, once that is what the cluster's planner wants.
pub(super) fn pinned_id(
    record: &RecordName,
    entry: &DocumentEntry,
    cluster: &str,
    sync: &ClusterSync,
) -> Option<String> {
    let pinned = &entry.pinned_render(cluster)?.wanted;
    let wanted = sync.planner().wanted(record)?;
    Arc::ptr_eq(&pinned.objects, &wanted.objects).then(|| pinned.version.id.clone())
}

/// Whether the cluster's planner wants the version that was let through to it. `None` if it knows no version.
pub(super) fn wants_given(record: &RecordName, progress: Option<&ClusterProgress>, sync: &ClusterSync) -> Option<bool> {
    let wanted = sync.planner().wanted(record)?;
    Some(progress.and_then(|it| it.given.as_ref()).is_some_and(|given| given.id == wanted.version.id))
}

pub(super) fn standing(
    record: &RecordName,
    cluster: &ClusterName,
    progress: Option<&ClusterProgress>,
    clusters: &Clusters,
) -> Standing {
    let Some(sync) = clusters.get(cluster) else {
        return match clusters.unconnected_phase(cluster) {
            Phase::Unreachable(why) => Standing::Unavailable(why),
            // One that is still connecting, as after each restart, is not left behind and keeps its soak.
            _ => Standing::Working,
        };
    };
    let Some(report) = sync.report_apart_from_turn(record, now()) else { return Standing::Working };
    let planner = sync.planner();
    let may_recover = matches!(report.phase, Phase::Failed(_)) && report.may_recover;
    let standing = match (report.phase, planner.dependency_gate(record)) {
        (Phase::Unreachable(why), _) => Standing::Unavailable(why),
        (Phase::Invalid(why) | Phase::Shadowing(why) | Phase::AwaitingPromotion { message: why, .. }, _) => {
            Standing::Blocked(why)
        }
        // Without its turn, a paused document with nothing to apply would count as one that may start.
        (phase, _)
            if planner.is_paused(record) && (!planner.has_turn(record) || !matches!(phase, Phase::Applied(_))) =>
        {
            Standing::Unavailable("it is paused".into())
        }
        (Phase::Applied(health), _) if planner.has_turn(record) => match health {
            Health::Ready if planner.has_decided() => Standing::Ready,
            Health::Ready => Standing::Working,
            Health::Progressing(why) => Standing::Progressing(why.into()),
            Health::Failed(why) => Standing::Failed(why.into()),
        },
        _ if !planner.has_turn(record) && wants_given(record, progress, sync) == Some(true) => Standing::Working,
        (_, Gate::Waiting(why) | Gate::Stuck(why)) => Standing::Blocked(why),
        (_, Gate::Applying) if !planner.has_turn(record) => Standing::Blocked(APPLYING.into()),
        // A turn is never taken back, so one that came before the promotion would pass the windows at any later time.
        _ if !planner.has_turn(record) && planner.awaits_promotion(record) => Standing::Blocked(COMPARING.into()),
        _ if !planner.has_turn(record) || planner.awaits_promotion(record) => Standing::Working,
        // A failed object, hook or wave is a failure. Deletions that wait or fail are none, and must not hide one.
        (Phase::Failed(why) | Phase::Waiting(why) | Phase::Blocked(why), _) => match planner.readiness(record) {
            Some(Phase::Failed(_)) if may_recover => Standing::Progressing(why),
            Some(Phase::Failed(_) | Phase::Blocked(_)) => Standing::Failed(why),
            Some(Phase::Applied(Health::Failed(why))) => Standing::Failed(why.into()),
            Some(Phase::Applied(Health::Progressing(why))) => Standing::Progressing(why.into()),
            Some(Phase::Applied(Health::Ready)) => Standing::Blocked(why),
            _ => Standing::Progressing(why),
        },
        _ => Standing::Working,
    };
    match standing {
        // A rollout keeps the first words of a failure, so those must have the cause.
        Standing::Failed(why) if sync.awaits_cause(record) => Standing::Progressing(why),
        standing => standing,
    }
}

const APPLYING: &str = "it waits for a dependency that is being applied";
const COMPARING: &str = "its new version is being compared with the cluster";

/// Whether the message is of a wait that passes by itself, and so must not end a `sync`.
pub(super) fn is_brief(message: &str) -> bool {
    message.ends_with(APPLYING) || message.ends_with(COMPARING)
}
