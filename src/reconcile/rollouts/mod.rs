//! Running the rollout's planner for the documents that have stages, windows or a rollback.

mod preview;
mod state;
mod views;
mod windows;

pub(super) use preview::waits;
pub(super) use state::{Parts, Rollouts};
