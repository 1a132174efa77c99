//! Rendering the earlier version that a cluster runs in place of the newest, after a rollback or when it has joined.

use std::sync::Arc;

use super::{
    entry::PinnedRender,
    state::{DocumentEvent, Documents},
};
use crate::{
    cluster::Api,
    kinds::RenderResult,
    model::{ClusterName, Inventory, RecordName, Version, names::short_revision},
    plan::Intent,
    reconcile::queue::WorkQueue,
};

pub(in crate::reconcile) struct PinnedOutcome {
    record: RecordName,
    cluster: ClusterName,
    version: Version,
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
        if let Some(known) = known.filter(|known| known.version.has_same_commits(version)) {
            return match &known.result {
                None => Intent::Rendering,
                Some(Ok(render)) => Intent::Wants(render.wanted.clone()),
                Some(Err(why)) => Intent::Broken(format!(
                    "it is frozen, since its version of {} cannot be had: {why}; push that commit again, or commit a change",
                    short_revision(&version.commit)
                )),
            };
        }
        let Some(request) = self.recall_request(record, cluster, api, &inventory.cloned().unwrap_or_default()) else {
            return Intent::Rendering;
        };
        let (record, cluster, version) = (record.clone(), cluster.clone(), version.clone());
        if let Some(entry) = self.entries.get_mut(&record) {
            entry.pinned.insert(cluster.clone(), PinnedRender { version: version.clone(), result: None });
        }
        self.tasks.spawn(async move {
            let result = Box::pin(request.render_from_git(&version, false)).await;
            DocumentEvent::Pinned(Box::new(PinnedOutcome { record, cluster, version, result }))
        });
        Intent::Rendering
    }

    pub(super) fn finish_pinned(&mut self, outcome: PinnedOutcome, queue: &mut WorkQueue) {
        let known = self.entries.get_mut(&outcome.record).and_then(|entry| entry.pinned.get_mut(&outcome.cluster));
        if let Some(known) = known.filter(|known| known.version.has_same_commits(&outcome.version)) {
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
