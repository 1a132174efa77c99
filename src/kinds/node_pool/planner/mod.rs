//! The planner of a NodePool. A [`PoolPlanner`] is told what nodes look like, and asked what to write. It guarantees that:
//!
//! - a write holds only for the version of the node that it was planned on, so it undoes nobody's change;
//! - an attribute and the memo that lists it are written together, so a crash strands nothing;
//! - a node whose memo names another record is never written;
//! - at rest it asks for nothing.

mod edit;
mod memo;
mod node;
mod pool_planner;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use memo::{ANNOTATION, record_of};
use node::Node;
pub(crate) use node::{Attributes, SeenNode, taint_id};
pub(crate) use pool_planner::{Answer, PoolPlanner, Warning};
pub(crate) use verdict::{DesiredAttributes, Pool, PoolMode};
