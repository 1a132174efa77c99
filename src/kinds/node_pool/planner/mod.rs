//! The planner of a NodePool. A [`PoolPlanner`] is told what nodes look like, and asked what to write. It guarantees
//! that:
//!
//! - a write holds only for the version of the node that it was planned on, so it undoes nobody's change;
//! - an attribute and the annotation that lists it are written together, so a crash strands nothing;
//! - a node whose annotation names another record is never written;
//! - at rest it asks for nothing.

mod annotation;
mod decision;
mod edit;
mod node;
mod pool;
mod pool_planner;
#[cfg(test)]
mod tests;

pub(crate) use annotation::{ANNOTATION, record_of};
use node::Node;
pub(crate) use node::{SeenNode, taint_id};
pub(crate) use pool::{Attributes, DesiredAttributes, Pool, PoolMode};
pub(crate) use pool_planner::{PatchResult, PoolPlanner, Warning};
