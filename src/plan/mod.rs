//! Decisions, with no client and no clock: what to apply, in what order, and what may be deleted.
//!
//! A [`Keeper`] holds what one RepoConfig wants on one cluster and what that cluster has. It is told what happened,
//! and asked what to do next. It guarantees that:
//!
//! - no object is written before its kind is in a stored ledger, so a crash strands nothing;
//! - no delete is asked for while any document is still rendering, or for an object that a document wants;
//! - nor is one asked for before the sources are confirmed and what may replace the object is applied, unless approved;
//! - an object has at most one request in flight;
//! - at rest it asks for nothing.

mod claim;
mod flights;
mod forecast;
mod held;
mod input;
mod judge;
mod keeper;
mod kinds;
pub(crate) mod pool;
mod prune;
mod release;
mod removal_order;
mod removal_waits;
pub(crate) mod replicas;
mod report;
mod retry;
mod rollout;
mod slot;
mod standing;
mod strays;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod versions;

pub(crate) use forecast::Foreseen;
pub(crate) use held::Held;
pub(crate) use input::{Approval, Commit, Controls, Departure, Freshness, Gate, Intent, Setup};
pub(crate) use keeper::Keeper;
pub(crate) use report::{Note, Notice, Phase, Report};
