//! All of each kind's behaviour, one folder a kind: its objects, controller, planner and diff.
//!
//! A kind that is more than a set of objects, such as a number of Pods, has a controller. The planner sees its document
//! as one placeholder object. Applying that puts the controller in charge, and deleting it has the controller clear up,
//! so holds, pauses and dependencies work for every kind alike.
//!
//! A new kind is a folder here that implements `behavior::Behavior`, and one match arm in `table`.

mod behavior;
mod controller;
mod hydration;
mod image;
mod look_up;
mod managed_service;
mod manifest_sync;
pub(crate) mod node_pool;
mod objects;
mod render_request;
mod render_result;
mod replica_set;
mod table;
mod version_id;
mod virtual_kubelet;
mod yielded;

pub(crate) use behavior::DiffContext;
pub(crate) use controller::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
pub(crate) use manifest_sync::source_repo;
pub(crate) use render_request::{RenderCache, RenderOutcome, RenderRequest};
pub(crate) use render_result::RenderResult;
pub(crate) use table::{diff, marked_records, run};
pub(crate) use yielded::may_yield;
