//! Plans on pull requests: a comment and a status that say what merging each would do.
//!
//! A plan is the difference between two renders, of the branch and of the branch with the pull request merged in. Both
//! are isolated, as `render/isolation.rs` says, and no cluster is asked anything. All of it runs in one task, which
//! the reconciler only tells of each fetch.

mod comment;
mod planning;
mod worker;

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{clusters::Clusters, context::ReconcilerContext, documents::ClusterLabels, pipeline::Pipeline};
use crate::{
    config::Location,
    model::{ApiResources, ClusterName, Fence},
    render::Fetched,
    source::Snapshot,
    sys::task,
};

/// The followed branch, as the reconciler has it.
#[derive(Clone)]
struct Branch {
    snapshot: Snapshot,
    fetched: Arc<Fetched>,
    clusters: ClusterLabels,
    api_resources: BTreeMap<ClusterName, Arc<ApiResources>>,
}

pub(super) struct PullRequests {
    branch: watch::Sender<Option<Branch>>,
    is_due: bool,
    _task: AbortOnDropHandle<()>,
}

impl PullRequests {
    /// `None` unless a daemon is to plan pull requests.
    pub fn start(context: &ReconcilerContext, pipeline: &Pipeline, fence: Fence) -> Option<Self> {
        let Location::Git(url) = &context.config.location else { return None };
        if !context.config.spec.plan_pull_requests || !context.mode.is_daemon() {
            return None;
        }
        let (branch, rounds) = watch::channel(None);
        let worker = worker::Worker::new(context, url, pipeline.documents().env().repositories.clone(), fence);
        Some(Self { branch, is_due: false, _task: AbortOnDropHandle::new(task::spawn(worker.run(rounds))) })
    }

    pub fn next_round(&mut self) {
        self.is_due = true;
    }

    /// Starts the round once the sources that go with the commit are fetched.
    pub fn advance(&mut self, pipeline: &mut Pipeline, clusters: &Clusters) {
        if !self.is_due || pipeline.is_catching_up() || clusters.is_any_connecting() {
            return;
        }
        self.is_due = false;
        if pipeline.source_error().is_some() {
            return;
        }
        let Some(commit) = pipeline.documents().commit() else { return };
        self.branch.send_replace(Some(Branch {
            snapshot: commit.snapshot.clone(),
            clusters: pipeline.documents().cluster_labels().clone(),
            api_resources: clusters
                .iter()
                .map(|(name, sync)| (name.clone(), sync.planner().api_resources().clone()))
                .collect(),
            fetched: pipeline.fetched(),
        }));
    }
}
