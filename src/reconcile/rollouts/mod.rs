//! Running the rollout's planner for the documents that have stages, windows or a rollback.

mod preview;
mod removal;
mod state;
mod turns;
mod views;
mod windows;

pub(super) use preview::waits;
pub(super) use state::{Parts, Rollouts};
