//! Which clusters may have a document's new version, with no client and no clock.
//!
//! `decide` is given the stored state and how each cluster stands. It guarantees that:
//!
//! - no cluster starts before the stages ahead of it have been Ready at the new version for their soak;
//! - a cluster starts only while fewer than `maxParallel` of its stage are changing, and only within its windows;
//! - after a failure no cluster starts, until the render changes or it is retried;
//! - a promotion serves one rollout;
//! - every cluster that waits is told what for.
//!
//! A rollback waits for no stage, window or limit.

mod failure;
mod input;
mod observe;
mod output;
#[cfg(test)]
mod simulation;
mod stages;

pub(crate) use input::{ClusterView, OnFailure, RolloutInput, RolloutPolicy, Stage, Standing};
pub(crate) use output::{Decision, Turn, Wait};

use crate::model::RolloutState;

/// Call it only while no cluster's render is under way, so that all views are of one commit.
pub(crate) fn decide(state: &mut RolloutState, input: &RolloutInput) -> Decision {
    observe::note_renders(state, input);
    observe::note_health(state, input);
    failure::answer_rollback(state, input);
    failure::note_failed_renders(state, input);
    let mut decision = Decision::default();
    failure::review(state, input, &mut decision);
    if state.rollback.is_some() || state.failure.is_some() {
        failure::hold_all(state, input, &mut decision);
    } else {
        stages::advance(state, input, &mut decision);
    }
    decision
}
