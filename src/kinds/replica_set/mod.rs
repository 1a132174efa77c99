//! A ReplicaSet, which keeps a number of Pods or virtual machines.

pub(crate) mod controller;
pub(crate) mod planner;
