//! A RepoConfig on its clusters: a planner for each, and the watches, requests and controllers that serve it.

mod causes;
mod cluster_sync;
mod controller_handle;
mod controllers;
mod event;
mod requests;
mod state;
mod storage_classes;
mod survey;
mod watches;

pub(super) use cluster_sync::ClusterSync;
pub(super) use controllers::{APPLIED_SPEC, ControllerUpdate};
pub(super) use event::{ClusterOutput, ClustersEvent};
pub(super) use state::Clusters;
