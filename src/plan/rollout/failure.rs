//! Halting a rollout that fails, and going back, by itself or by command.

use std::time::Duration;

use super::{
    input::{OnFailure, RolloutInput, Standing},
    output::{Decision, Turn, Wait},
    stages,
};
use crate::model::{
    ClusterProgress, RolloutFailure, RolloutState, StageState,
    names::{clipped_lines, short_revision},
};

/// Before the first retry. Each further one waits this much longer, up to ten times as long.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) fn answer_rollback(state: &mut RolloutState, input: &RolloutInput) {
    let (request, target) = input.rollback.unwrap_or_default();
    if request == state.rollback_request {
        return;
    }
    state.rollback_request = request.into();
    if target.is_none() && state.rollback.is_none() {
        return;
    }
    state.begin();
    state.rollback = target.cloned();
    let Some(target) = target else { return };
    for progress in state.clusters.values_mut() {
        progress.pin(target.clone());
    }
}

/// While the newest commit cannot be rendered, its mending must still count as a change, and so end a rollback.
pub(super) fn note_failed_renders(state: &mut RolloutState, input: &RolloutInput) {
    for view in input.clusters.iter().filter(|view| view.is_broken_since_applied) {
        if state.rollback.is_some()
            && let (Some(progress), Some(applied)) = (state.clusters.get_mut(&view.name), &view.applied)
            && progress.wanted.is_empty()
        {
            progress.wanted.clone_from(&applied.id);
        }
    }
}

/// Notes a failure, or the end of one.
pub(super) fn review(state: &mut RolloutState, input: &RolloutInput, decision: &mut Decision) {
    if state.failure.is_some() {
        return review_failed(state, input, decision);
    }
    let Some(failure) = find_failure(state, input, decision) else { return };
    for (name, progress) in &mut state.clusters {
        progress.was_ready &= *name != failure.cluster;
        if input.policy.on_failure == OnFailure::Rollback
            && progress.is_started
            && progress.is_updated()
            && let Some(fallback) = progress.fallback.clone().or_else(|| state.last_done.clone())
        {
            progress.pin(fallback);
        }
    }
    state.failure = Some(failure);
}

fn find_failure(state: &RolloutState, input: &RolloutInput, decision: &mut Decision) -> Option<RolloutFailure> {
    if input.policy.on_failure == OnFailure::Ignore || state.is_done {
        return None;
    }
    for view in input.clusters {
        let progress = &state.clusters[&view.name];
        if !progress.is_started || !progress.is_updated() {
            continue;
        }
        let Some(since) = progress.unready_since else { continue };
        let message = match &view.standing {
            Standing::Failed(why) => why.clone(),
            Standing::Progressing(why) if decision.pending(since, input.policy.timeout, input.now).is_none() => {
                format!("it was not Ready within {} s: {why}", input.policy.timeout.as_secs())
            }
            _ => continue,
        };
        return Some(RolloutFailure {
            cluster: view.name.clone(),
            message: clipped_lines(&message, 700),
            time: input.now,
        });
    }
    None
}

fn review_failed(state: &mut RolloutState, input: &RolloutInput, decision: &mut Decision) {
    let pinned = || state.clusters.values().filter(|progress| progress.is_pinned);
    let has_gone_back = pinned().next().is_some();
    let has_recovered = state.clusters.values().all(|progress| progress.is_updated() && progress.ready_since.is_some());
    let mut is_retried = input.is_retried;
    if let Some(failure) = &state.failure
        && state.retries < input.policy.retries
        && has_gone_back
        && pinned().all(|progress| progress.was_ready)
        && decision.pending(failure.time, RETRY_AFTER * (state.retries + 1).min(10), input.now).is_none()
    {
        state.retries += 1;
        is_retried = true;
    }
    // With no cluster left to protect, there is nothing to halt.
    if !is_retried && !has_recovered && input.policy.on_failure != OnFailure::Ignore {
        return;
    }
    if has_gone_back {
        state.begin();
    }
    state.failure = None;
    for progress in state.clusters.values_mut() {
        progress.unready_since = None;
    }
}

/// The turns while the document is halted or rolled back.
pub(super) fn hold_all(state: &mut RolloutState, input: &RolloutInput, decision: &mut Decision) {
    let record = input.record;
    let cause = match &state.failure {
        Some(RolloutFailure { cluster, message, .. }) => format!(
            "the new version failed on {cluster}: {message}\ncommit a fix, or try it again with: towline retry {record}"
        ),
        None => format!("it was rolled back by command; to go on, commit a change or run: towline resume {record}"),
    };
    let versions = stages::versions_for_joining(state, input.policy.stages.len());
    for view in input.clusters {
        let Some(progress) = state.clusters.get_mut(&view.name) else { continue };
        let for_joining = if view.closed.is_none() { versions[view.stage].as_ref() } else { None };
        if progress.given.is_none()
            && let Some(version) = state.rollback.as_ref().or(for_joining)
        {
            progress.pin(version.clone());
        }
        let has_failed_here = state.failure.as_ref().is_some_and(|failure| failure.cluster == view.name);
        let turn = match &progress.given {
            Some(given) if progress.is_pinned => {
                let verb = if progress.was_ready { "is back at" } else { "is going back to" };
                let message = format!("it {verb} {}, since {cause}", short_revision(given.revision()));
                Turn::Pinned(Wait::new(StageState::RolledBack, message))
            }
            _ if progress.is_updated() && !has_failed_here => Turn::Go,
            _ if progress.is_updated() => {
                let is_stranded = input.policy.on_failure == OnFailure::Rollback;
                let note = if is_stranded { " and has no earlier Ready version to go back to" } else { "" };
                Turn::Failed(Wait::new(StageState::Halted, format!("the rollout is halted{note}, since {cause}")))
            }
            _ => Turn::Wait(Wait::new(StageState::Halted, format!("it keeps its version, since {cause}"))),
        };
        decision.turns.insert(view.name.clone(), turn);
    }
    state.stages = stages::count(state, input.policy);
    for (index, stage) in state.stages.iter_mut().enumerate().filter(|(_, stage)| stage.clusters > 0) {
        let has_gone_back = |progress: &ClusterProgress| progress.stage == index && progress.is_pinned;
        stage.state =
            if state.clusters.values().any(has_gone_back) { StageState::RolledBack } else { StageState::Halted };
        stage.message.clone_from(&cause);
    }
    stages::drop_unnamed(&mut state.stages);
}
