//! What makes a render due other than a commit.

use std::{collections::BTreeSet, time::Instant};

use super::{
    cluster_watches::{ClusterChange, watched_by},
    state::Documents,
};
use crate::{
    model::{ClusterName, Kind, ObjectId, RecordName},
    reconcile::queue::WorkQueue,
    render::SourceId,
};

impl Documents {
    pub fn note_change_of(&mut self, id: &SourceId, queue: &mut WorkQueue) {
        for render in self.entries.values_mut().flat_map(|entry| entry.renders.values_mut()) {
            render.note_change_of(id);
        }
        queue.add_all();
    }

    /// What is outside git is looked at again as often as git is.
    pub fn next_round(&mut self, queue: &mut WorkQueue, now: Instant) {
        self.env.next_round();
        self.end_unused_watches();
        for (record, entry) in &mut self.entries {
            if entry.next_round(now) {
                queue.add(record);
            }
        }
    }

    /// A chart may yield other objects once a cluster has other APIs.
    pub fn note_new_kinds(&mut self, queue: &mut WorkQueue) {
        self.env.forget_capabilities();
        for (record, entry) in &mut self.entries {
            for render in entry.renders.values_mut().filter(|render| render.may_have_asked_for_apis()) {
                render.invalidate();
                queue.add(record);
            }
        }
    }

    /// A dependency has pushed images, so what the registries said before no longer holds.
    pub fn note_new_images(&mut self, record: &RecordName, cluster: &ClusterName) {
        self.env.forget_images();
        if let Some(render) = self.entries.get_mut(record).and_then(|entry| entry.renders.get_mut(cluster)) {
            render.invalidate();
        }
    }

    /// Ends every render's backoff.
    pub fn retry_all(&mut self, queue: &mut WorkQueue, now: Instant) {
        for (record, entry) in &mut self.entries {
            for render in entry.renders.values_mut().filter(|render| render.again_at().is_some()) {
                render.repeat_at(now);
                queue.add(record);
            }
        }
    }

    /// For `towline retry`.
    pub fn retry(&mut self, record: &RecordName) {
        let Some(entry) = self.entries.get_mut(record) else { return };
        entry.allow_recall_retry();
        for render in entry.renders.values_mut().filter(|render| render.again_at().is_some()) {
            render.invalidate();
        }
    }

    fn end_unused_watches(&mut self) {
        if self.cluster_watches.is_empty() {
            return;
        }
        let mut needed = BTreeSet::new();
        for (cluster, render) in self.entries.values().flat_map(|entry| entry.selected_renders()) {
            needed.extend(watched_by(render.cluster_inputs()).map(|watched| (cluster.clone(), watched)));
        }
        self.cluster_watches.retain(|key| needed.contains(key));
    }

    /// towline itself has written this object. Waiting for its watch could end a `sync` too soon.
    pub fn note_written(&mut self, cluster: &ClusterName, id: &ObjectId, queue: &mut WorkQueue) {
        if matches!(id.kind.as_str(), Kind::SECRET | Kind::CONFIG_MAP) && self.cluster_watches.has(cluster, id) {
            self.note_cluster_change(cluster, &ClusterChange::Object(id.clone(), Some(String::new())), queue);
        }
    }

    /// The cluster may be another than before.
    pub fn note_new_connection(&mut self, cluster: &ClusterName, queue: &mut WorkQueue) {
        self.env.forget_capabilities();
        self.cluster_watches.retain(|(name, _)| name != cluster);
        for (record, entry) in &mut self.entries {
            entry.pinned.remove(cluster);
            if let Some(render) = entry.renders.get_mut(cluster) {
                render.reread_releases();
                render.invalidate();
                queue.add(record);
            }
        }
    }

    /// Renders the document again from what the cluster has now.
    pub fn reread_cluster(&mut self, record: &RecordName, cluster: &ClusterName) {
        self.unpin(record, cluster);
        if let Some(render) = self.entries.get_mut(record).and_then(|entry| entry.renders.get_mut(cluster)) {
            render.reread_releases();
            render.invalidate();
        }
    }
}
