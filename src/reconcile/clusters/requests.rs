//! Carrying out one request of a planner.

use std::{sync::Arc, time::Instant};

use super::{event::ClusterEvent, survey::survey};
use crate::{
    cluster::{self, Api},
    metrics::RepoMetrics,
    model::{Outcome, Request},
};

#[derive(Clone)]
pub(super) struct Executor {
    pub api: Api,
    pub repo_config: Arc<str>,
    pub is_home: bool,
    pub metrics: Arc<RepoMetrics>,
}

impl Executor {
    pub async fn run(self, request: Request) -> ClusterEvent {
        let started = Instant::now();
        // The box keeps each wrapper from holding, and copying, the whole of a large future.
        let event = Box::pin(self.execute(request)).await;
        if let ClusterEvent::Finished(_, outcome) = &event {
            self.metrics.applies.note(started.elapsed(), matches!(outcome, Outcome::Failed(_)));
        }
        event
    }

    async fn execute(&self, request: Request) -> ClusterEvent {
        let api = &self.api;
        match request {
            Request::Apply(apply) if apply.only_compares => {
                ClusterEvent::Finished(apply.id.clone(), Box::pin(cluster::compare(api, &apply)).await)
            }
            Request::Create(create) => {
                let outcome = Box::pin(cluster::create_missing(api, &create)).await;
                ClusterEvent::Created(create, outcome)
            }
            Request::Apply(apply) => ClusterEvent::Finished(apply.id.clone(), cluster::apply(api, &apply).await),
            Request::Remove(remove) => ClusterEvent::Finished(remove.id.clone(), cluster::remove(api, &remove).await),
            Request::Probe(probe) => {
                let exists = cluster::probe(api, &probe).await;
                ClusterEvent::Probed(probe, exists)
            }
            Request::Release(request) => {
                let outcome = Box::pin(cluster::release_request(api, &request)).await;
                ClusterEvent::Release(request, outcome)
            }
            Request::Survey(resources) => {
                ClusterEvent::Surveyed(Box::pin(survey(api, resources, &self.repo_config, self.is_home)).await)
            }
            Request::Discover => ClusterEvent::Discovered(cluster::discover(api).await.ok().map(Arc::new)),
        }
    }
}
