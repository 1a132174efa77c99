//! Rendering the earlier version that a cluster runs in place of the newest, after a rollback or when it has joined.

use std::sync::Arc;

use super::{
    cluster_render::new_generation,
    entry::PinnedRender,
    recall::cannot_be_had,
    state::{DocumentEvent, Documents},
};
use crate::{
    cluster::Api,
    kinds::RenderResult,
    model::{ClusterName, Destination, Inventory, Kind, Policy, RecordName, Version, Wanted},
    plan::Intent,
    reconcile::queue::WorkQueue,
};

pub(in crate::reconcile) struct PinnedOutcome {
    record: RecordName,
    cluster: ClusterName,
    attempt: u64,
    result: Result<Arc<RenderResult>, String>,
}

impl Documents {
    /// Starts the render if it is due, and gives what the document wants on that cluster meanwhile.
    pub fn render_pinned(
        &mut self,
        (record, cluster): (&RecordName, &ClusterName),
        version: &Version,
        api: &Api,
        inventory: Option<&Inventory>,
    ) -> Intent {
        let known = self.entries.get(record).and_then(|entry| entry.pinned.get(cluster));
        let known = known.filter(|known| known.version.has_same_commits(version));
        let result = known.and_then(|known| known.result.clone());
        let intent = match &result {
            None => Intent::Rendering,
            Some(Ok(render)) => self.within_limits(record, cluster, render.wanted.clone()),
            Some(Err(why)) => Intent::Broken(format!(
                "it is frozen, since {}\nto go on, restore what is missing, such as by pushing that commit to any \
                 branch, or commit a change to this document",
                cannot_be_had(version, why)
            )),
        };
        if known.is_some_and(|known| !known.is_due) {
            return intent;
        }
        let Some(request) = self.recall_request(record, cluster, api, &inventory.cloned().unwrap_or_default()) else {
            return intent;
        };
        let record = record.clone();
        let cluster = cluster.clone();
        let version = version.clone();
        let attempt = new_generation();
        if let Some(entry) = self.entries.get_mut(&record) {
            entry.pinned.insert(
                cluster.clone(),
                PinnedRender { version: version.clone(), attempt, result, has_ended: false, is_due: false },
            );
        }
        self.tasks.spawn(async move {
            let result = Box::pin(request.render_from_git(&version, false)).await;
            DocumentEvent::Pinned(Box::new(PinnedOutcome { record, cluster, attempt, result }))
        });
        intent
    }

    /// An earlier version is held to the `allow` that the document has now.
    fn within_limits(&self, record: &RecordName, cluster: &ClusterName, mut wanted: Wanted) -> Intent {
        let Some(in_force) = self.entries.get(record).and_then(|entry| entry.in_force()) else {
            return Intent::Wants(wanted);
        };
        let destination = Destination { name: cluster.clone(), labels: self.clusters.get(cluster).cloned() };
        let Policy { allow, .. } = in_force.for_cluster(&destination).unwrap_or_else(|_| in_force.clone()).policy();
        if let Some(allow) = allow {
            let mut policy = Policy::clone(&wanted.policy);
            policy.creates_namespace &= allow.check(&Kind::NAMESPACE.into(), "", &wanted.default_namespace).is_ok();
            policy.allow = Some(allow);
            wanted.policy = policy.into();
        }
        Intent::Wants(wanted)
    }

    pub(super) fn finish_pinned(&mut self, outcome: PinnedOutcome, queue: &mut WorkQueue) {
        let known = self.entries.get_mut(&outcome.record).and_then(|entry| entry.pinned.get_mut(&outcome.cluster));
        if let Some(known) = known.filter(|known| known.attempt == outcome.attempt) {
            known.has_ended = true;
            known.result = Some(outcome.result);
            queue.add(&outcome.record);
        }
    }

    /// The earlier version has stored releases that the newest render does not know of.
    pub fn unpin(&mut self, record: &RecordName, cluster: &ClusterName) {
        if self.entries.get_mut(record).is_some_and(|entry| entry.pinned.remove(cluster).is_some())
            && let Some(render) = self.entries.get_mut(record).and_then(|entry| entry.renders.get_mut(cluster))
        {
            render.reread_releases();
        }
    }
}
