//! A NodePool, which keeps labels, annotations and taints on nodes.

pub(crate) mod controller;
pub(crate) mod planner;
