//! All of each kind's behaviour, one folder a kind: its objects, its controller, that controller's planner, and its diff.
//!
//! A kind that is more than a set of objects, such as a number of Pods, has a controller. The planner sees its document
//! as one placeholder object. Applying that puts the controller in charge, and deleting it has the controller clear up,
//! so holds, pauses and dependencies work for every kind alike.

mod controller;
pub(crate) mod hydration;
pub(crate) mod image;
mod managed_service;
pub(crate) mod node_pool;
mod objects;
mod plan;
mod render_request;
mod replica_set;
mod survey;
mod virtual_kubelet;

pub(crate) use controller::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
pub(crate) use plan::{plan, plan_build, plan_hydration};
pub(crate) use render_request::{RenderCache, RenderOutcome, RenderRequest, RenderResult, source_repo};
pub(crate) use survey::marked_records;

use crate::model::DocumentKind;

pub(crate) async fn run(context: ControllerContext) {
    match context.id.kind {
        DocumentKind::ManagedService => {}
        DocumentKind::ManifestSync => hydration::controller::run(context).await,
        DocumentKind::VirtualKubelet => virtual_kubelet::controller::run(context).await,
        DocumentKind::Image => image::controller::run(context).await,
        DocumentKind::NodePool => node_pool::controller::run(context).await,
        DocumentKind::ReplicaSet => replica_set::controller::run(context).await,
    }
}
