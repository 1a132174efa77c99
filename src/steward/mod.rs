//! Stewards keep what is more than a set of objects, such as a number of Pods. One module a kind.
//!
//! To the planner, such a document is one stand-in object. Applying it puts its steward in charge, and deleting it has
//! the steward clear up, so holds, pauses and dependencies work for every kind alike.

mod foresee;
mod hydration;
mod image;
mod node_pool;
mod post;
mod replica_set;
mod survey;
mod virtual_kubelet;

pub(crate) use foresee::{foresee, foresee_build, foresee_hydration};
pub(crate) use post::{Bulletin, Duty, Orders, Post, Word};
pub(crate) use survey::marked_records;

use crate::model::DocumentKind;

pub(crate) async fn run(post: Post) {
    match post.id.kind {
        DocumentKind::ManagedService => {}
        DocumentKind::ManifestSync => hydration::run(post).await,
        DocumentKind::VirtualKubelet => virtual_kubelet::run(post).await,
        DocumentKind::Image => image::run(post).await,
        DocumentKind::NodePool => node_pool::run(post).await,
        DocumentKind::ReplicaSet => replica_set::run(post).await,
    }
}
