//! Decisions, with no client and no clock: what to apply, in what order, and what may be deleted.
//!
//! A [`Planner`] holds what one RepoConfig wants on one cluster and what that cluster has. It is told what happened,
//! and asked what to do next. It guarantees that:
//!
//! - no object is written before its kind is in a stored inventory, so a crash strands nothing;
//! - no delete is asked for while any document is still rendering, or for an object that a document wants, except
//!   for a hook that asks for it;
//! - nor is one asked for before the sources are confirmed and what may replace the object is applied, unless approved;
//! - an object has at most one request in flight;
//! - at rest it asks for nothing.

mod allow;
mod check_apply;
mod classify;
mod desired;
mod discovery;
mod document_state;
mod drift;
mod dry_run;
mod entries;
mod fingerprint;
mod health_checks;
mod health_watch_state;
mod held;
mod helm;
mod helm_state;
mod holds;
mod hooks;
mod input;
mod install_check;
mod install_state;
mod inventories;
mod jobs;
mod last_write;
mod left_out;
mod object_state;
mod outcomes;
mod output;
mod plan_prune;
mod planner;
mod prerequisites;
mod promotion;
pub(crate) mod proposal;
mod prune_case;
mod prune_rules;
mod refresh;
mod removal_order;
mod removal_stage;
mod removal_waits;
mod report;
mod request_limiter;
mod retry;
mod review_pace;
pub(crate) mod rollout;
mod running_health;
mod schedule;
mod sharing;
mod small_change;
pub(crate) mod steps;
mod strays;
mod survey_state;
#[cfg(test)]
mod tests;
mod touched;
mod turn;
mod unhealthy;
mod uninstall;
mod versions;
mod watch_state;
mod watches;
pub(crate) mod windows;

pub(crate) use dry_run::PlannedAction;
pub(crate) use held::Held;
pub(crate) use input::{Approval, Commit, Controls, Freshness, Gate, Intent, NameOrigin, RemovalReason, Setup};
pub(crate) use output::{Note, Notice, Phase, Report};
pub(crate) use planner::Planner;
pub(crate) use request_limiter::CONCURRENCY;
