//! Decisions, with no client and no clock: what to apply, in what order, and what may be deleted.
//!
//! A [`Planner`] holds what one RepoConfig wants on one cluster and what that cluster has. It is told what happened,
//! and asked what to do next. It guarantees that:
//!
//! - no object is written before its kind is in a stored inventory, so a crash strands nothing;
//! - no delete is asked for while any document is still rendering, or for an object that a document wants;
//! - nor is one asked for before the sources are confirmed and what may replace the object is applied, unless approved;
//! - an object has at most one request in flight;
//! - at rest it asks for nothing.

mod apply_state;
mod claim;
mod classify;
mod document_state;
mod flights;
mod held;
mod input;
mod kinds;
mod object_state;
mod plan_prune;
mod planned_actions;
mod planner;
mod prune;
mod release;
mod removal_order;
mod removal_waits;
mod report;
mod retry;
mod schedule;
mod strays;
#[cfg(test)]
mod tests;
mod versions;

pub(crate) use held::Held;
pub(crate) use input::{Approval, Commit, Controls, Freshness, Gate, Intent, RemovalReason, Setup};
pub(crate) use planned_actions::PlannedAction;
pub(crate) use planner::Planner;
pub(crate) use report::{Note, Notice, Phase, Report};
