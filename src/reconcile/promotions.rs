//! `manual: true`: which new versions wait for `towline promote`, and what they would change.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    clusters::{ClusterSync, Clusters},
    counts::{Counted, Counts},
    documents::{DocumentEntry, Documents},
    pipeline::Pipeline,
    queue::WorkQueue,
    tasks::Tasks,
};
use crate::{
    model::{ClusterName, Digest, Object, RecordName, Version, Wanted},
    plan::Phase,
};

pub(super) struct Promotions {
    counts: Counts,
    /// The version that was last found to change nothing, which therefore needs no promotion.
    harmless: BTreeMap<(RecordName, ClusterName), String>,
}

/// A document with `manual`, on one cluster.
pub(super) struct Candidate<'a> {
    pub record: &'a RecordName,
    pub cluster: &'a ClusterName,
    pub document: &'a DocumentEntry,
    pub has_children: bool,
    /// The versions that the last `towline promote` named.
    pub promoted: &'a [String],
    pub is_paused: bool,
}

/// Names a version in a way that another process would too, and with no hash of a secret value.
fn version_id(wanted: &Wanted, yielded: &[Arc<Object>]) -> String {
    // A chart's objects may differ at each render, and its release's digest leaves those parts out.
    let is_of_release = |object: &Object| wanted.releases.iter().any(|release| release.id == object.rules.release);
    let others: Vec<_> =
        wanted.objects.iter().filter(|object| !is_of_release(object)).chain(yielded).cloned().collect();
    let others = Version::of(&others, &wanted.default_namespace);
    let mut parts = vec![&others.digest];
    parts.extend(wanted.releases.iter().map(|release| &release.mark.digest));
    if others.has_secrets || wanted.version.has_secrets {
        parts.extend([&wanted.version.commit, &wanted.version.source_commit]);
    }
    format!("{:016x}", Digest::of(parts).short())
}

impl Promotions {
    pub fn new(tasks: Tasks<Counted>) -> Self {
        Self { counts: Counts::new(tasks), harmless: BTreeMap::new() }
    }

    /// Call it after the planner has the document's intent, and before it acts on that.
    pub fn review(&mut self, candidate: Candidate, sync: &mut ClusterSync) {
        let Candidate { record, cluster, document, promoted, .. } = candidate;
        let Some(wanted) = sync.planner().wanted(record) else { return self.let_through(record, cluster, sync) };
        let yielded = document.last_render(cluster).map_or(&[][..], |render| &render.yielded);
        let id = version_id(wanted, yielded);
        // Neither the inventory nor a dry run shows a change to the children.
        let is_parent = candidate.has_children || !yielded.is_empty();
        let applied = sync.planner().inventory(record).and_then(|inventory| inventory.versions.first());
        let is_applied = applied.is_some_and(|applied| applied.version.is_same_as(&wanted.version));
        let key = (record.clone(), cluster.clone());
        if promoted.contains(&id) || (!is_parent && (is_applied || self.harmless.get(&key) == Some(&id))) {
            return self.let_through(record, cluster, sync);
        }

        let (count, is_current) = self.counts.review(record, cluster, sync);
        let phase = match count.filter(|_| is_current) {
            Some(count) if count.is_zero() && !is_parent => {
                self.harmless.insert(key, id);
                return self.let_through(record, cluster, sync);
            }
            Some(count) => {
                let what = if is_parent { "it and its children's definitions" } else { "it" };
                let message = count.describe(&format!("to apply {what}, run: towline promote {record}"));
                Phase::AwaitingPromotion { message, version: id }
            }
            None => Phase::Working,
        };
        sync.planner_mut().set_awaits_promotion(record, true);
        if candidate.is_paused {
            sync.clear_kept_back(record);
        } else {
            sync.set_kept_back(record, phase, !is_current);
        }
    }

    pub fn let_through(&mut self, record: &RecordName, cluster: &ClusterName, sync: &mut ClusterSync) {
        if sync.planner().awaits_promotion(record) {
            sync.planner_mut().set_awaits_promotion(record, false);
            sync.clear_kept_back(record);
        }
        self.counts.forget(record, cluster);
    }

    pub fn start_counts(&mut self, pipeline: &Pipeline, clusters: &Clusters) {
        self.counts.start_due(pipeline, clusters);
    }

    pub fn finish_count(&mut self, counted: Counted, documents: &mut Documents, queue: &mut WorkQueue) {
        self.counts.finish(counted, documents, queue);
    }

    pub fn next_round(&mut self, documents: &Documents, queue: &mut WorkQueue) {
        self.harmless.retain(|(record, _), _| documents.get(record).is_some());
        self.counts.next_round(documents, queue);
    }
}
