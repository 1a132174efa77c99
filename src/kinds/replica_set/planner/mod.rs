//! Which members of a ReplicaSet to create, delete, adopt or release.
//!
//! A [`ReplicaPlanner`] asks for one batch of writes at a time, and guarantees that:
//!
//! - nothing is asked for until the watch has shown the last batch, or a list begun after it has come in;
//! - a write to a member names the version that the decision saw, so it cannot hit what has become someone else's;
//! - batches start at one request, and double up to [`batch::LARGEST_BATCH`] while all goes well.
//!
//! Times are durations since any fixed moment.

mod batch;
mod cache;
mod goal;
mod member;
mod needed_writes;
mod replica_planner;
#[cfg(test)]
mod tests;
mod throttle;

pub(crate) use batch::{Batch, Verb, WriteResult};
pub(crate) use cache::CacheState;
pub(crate) use goal::{DesiredReplicas, Goal, ReplicaMode};
pub(crate) use member::{Member, MemberPhase, Ownership};
pub(crate) use needed_writes::Counts;
pub(crate) use replica_planner::{ReplicaPlanner, Step};
