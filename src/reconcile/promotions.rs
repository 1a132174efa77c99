//! `manual: true`: which new versions wait for `towline promote`, and what they would change.

use std::collections::BTreeSet;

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
    /// The parents whose first version waits. Each may be a removed parent under a new name.
    new_parents: BTreeSet<RecordName>,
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
fn version_id(wanted: &Wanted, yielded: &Version, outline: &str) -> String {
    // A chart's objects may differ at each render, and `outline` has a digest without those parts.
    let is_of_release = |object: &Object| wanted.releases.iter().any(|release| release.id == object.rules.release);
    let others: Vec<_> = wanted.objects.iter().filter(|object| !is_of_release(object)).cloned().collect();
    let others = Version::of(&others, &wanted.default_namespace);
    let mut parts = vec![&others.digest, outline];
    if yielded.has_secrets || wanted.version.has_secrets {
        parts.extend([&*wanted.version.commit, &wanted.version.source_commit]);
    }
    hash(parts)
}

/// As in `Accepted`.
fn outline(wanted: &Wanted, yielded: &Version) -> String {
    let releases = wanted.releases.iter().flat_map(|release| [&*release.id, &release.mark.digest]);
    hash(releases.chain([&*yielded.digest]).collect())
}

fn hash(parts: Vec<&str>) -> String {
    format!("{:016x}", Digest::of(parts).short())
}

impl Promotions {
    pub fn new(tasks: Tasks<Counted>) -> Self {
        Self { counts: Counts::new(tasks), new_parents: BTreeSet::new() }
    }

    pub fn has_new_parent(&self) -> bool {
        !self.new_parents.is_empty()
    }

    /// Call it after the planner has the document's intent, and before it acts on that.
    pub fn review(&mut self, candidate: Candidate, sync: &mut ClusterSync) {
        let Candidate { record, cluster, document, promoted, .. } = candidate;
        let planner = sync.planner();
        let Some((wanted, inventory)) = planner.wanted(record).zip(planner.inventory(record)) else { return };
        let children = document.last_render(cluster).map_or(&[][..], |render| &render.yielded);
        let is_parent = candidate.has_children || !children.is_empty();
        let yielded = Version::of(children, "");
        let outline = outline(wanted, &yielded);
        let version = version_id(wanted, &yielded, &outline);
        let last = inventory.accepted.clone().unwrap_or_default();
        let token = hash(vec![&version, &last.count.to_string()]);
        let is_first = last.version.is_empty();
        // Whether a dry run shows all that this version changes.
        let is_comparable = if is_first {
            !is_parent && wanted.releases.iter().all(|release| release.mark.is_deployed)
        } else {
            last.outline == outline && !yielded.has_secrets
        };
        let is_applied = inventory.versions.first().is_some_and(|applied| applied.version.is_same_as(&wanted.version));
        let is_old = last.version == version || (is_first && is_comparable && is_applied);
        if is_old || promoted.contains(&token) {
            return self.let_through(record, cluster, (&version, &outline), sync);
        }

        let (count, is_current) = self.counts.review(record, cluster, sync);
        let current_count = if is_current { count } else { None };
        let phase = match current_count {
            Some(count) if count.is_zero() && is_comparable && !planner.takes_objects_over(record) => {
                return self.let_through(record, cluster, (&version, &outline), sync);
            }
            Some(count) => {
                let what = if is_parent { "it and its children's definitions" } else { "it" };
                let message = count.describe(&format!("to apply {what}, run: towline promote {record}"));
                Phase::AwaitingPromotion { message, version: token }
            }
            None => Phase::Working,
        };
        if is_first && is_parent {
            self.new_parents.insert(record.clone());
        }
        sync.planner_mut().await_promotion(record);
        if candidate.is_paused {
            sync.clear_kept_back(record);
        } else {
            sync.set_kept_back(record, phase, !is_current);
        }
    }

    /// For a document that is not manual, or not wanted on that cluster.
    pub fn pass_over(&mut self, record: &RecordName, cluster: &ClusterName, sync: &mut ClusterSync) {
        self.let_through(record, cluster, ("", ""), sync);
    }

    fn let_through(
        &mut self,
        record: &RecordName,
        cluster: &ClusterName,
        accepted: (&str, &str),
        sync: &mut ClusterSync,
    ) {
        if sync.planner().awaits_promotion(record) {
            sync.clear_kept_back(record);
        }
        sync.planner_mut().let_through(record, accepted.0, accepted.1);
        self.counts.forget(record, cluster);
        self.new_parents.remove(record);
    }

    pub fn start_counts(&mut self, pipeline: &Pipeline, clusters: &Clusters) {
        self.counts.start_due(pipeline, clusters);
    }

    pub fn finish_count(&mut self, counted: Counted, documents: &mut Documents, queue: &mut WorkQueue) {
        self.counts.finish(counted, documents, queue);
    }

    pub fn next_round(&mut self, documents: &Documents, queue: &mut WorkQueue) {
        self.counts.next_round(documents, queue);
    }
}
