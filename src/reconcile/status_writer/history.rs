//! Keeping a record's `history`. It changes only with the rest of the status, so it costs no write of its own.

use std::collections::BTreeMap;

use super::{document_status::DocumentView, progress::Activity};
use crate::{
    kinds::RenderResult,
    model::{ClusterName, Digest, Version},
    record::{self, HistoryEntry, READY, Status, VersionOutcome},
};

fn applied<'a>(status: &'a Status, cluster: &str) -> Option<&'a Version> {
    Some(&status.inventory.get(cluster)?.versions.first()?.version)
}

/// A version that no render at hand tells more of.
fn bare_entry(version: &Version) -> HistoryEntry {
    // Earlier releases stored no id.
    let id = if version.id.is_empty() { &version.digest } else { &version.id };
    HistoryEntry {
        version: Version { id: id.clone(), ..version.clone() },
        is_from_source: !version.source_commit.is_empty(),
        time: record::now(),
        ..HistoryEntry::default()
    }
}

impl DocumentView<'_> {
    /// Call it last, with the rest of `status` up to date.
    pub(super) fn update_history(&self, activity: Activity, status: &mut Status) {
        let old = self.records.status(self.record);
        let is_busy = activity == Activity::Busy;
        if status.history.is_empty() {
            self.add_inherited(old, status);
        }
        if let Some(entry) = self.new_entry(old, status) {
            status.add_to_history(entry);
        }
        // While it is busy, the conditions may still be those of the version before.
        if !is_busy
            && let Some(outcome) = self.outcome(status)
            && let Some(newest) = status.history.first_mut()
        {
            newest.outcome = outcome;
            newest.was_ready |= outcome == VersionOutcome::Ready;
        }
    }

    /// The first commit after an upgrade from a release with no history can be rolled back too.
    fn add_inherited(&self, old: &Status, status: &mut Status) {
        let mut had = self.document.targets().filter_map(|cluster| Some((cluster, applied(old, cluster)?)));
        let Some((_, version)) = had.find(|(cluster, _)| self.begun_render(old, cluster).is_none()) else { return };
        let outcome = if old.is(READY) { VersionOutcome::Ready } else { VersionOutcome::Progressing };
        status.add_to_history(HistoryEntry { outcome, was_ready: old.is(READY), ..bare_entry(version) });
    }

    fn is_pinned(&self, cluster: &str) -> bool {
        self.rollout.is_some_and(|rollout| rollout.pinned(cluster).is_some())
    }

    /// The cluster's newest render, if it has begun to apply that.
    fn begun_render(&self, status: &Status, cluster: &str) -> Option<&RenderResult> {
        if self.is_pinned(cluster) {
            return None;
        }
        let render = self.document.last_render(cluster)?;
        applied(status, cluster)?.is_same_as(&render.wanted.version).then_some(render)
    }

    fn new_entry(&self, old: &Status, status: &Status) -> Option<HistoryEntry> {
        let newest = status.history.first();
        // After a rollback, a revert is a new version that the clusters have already.
        let is_any_new = newest.is_none_or(|newest| newest.outcome == VersionOutcome::RolledBack);
        // A cluster that joins others brings no new version.
        let are_all_new = self.document.targets().all(|cluster| applied(old, cluster).is_none());
        for cluster in self.document.targets().filter(|cluster| !self.is_pinned(cluster)) {
            let (before, Some(now)) = (applied(old, cluster), applied(status, cluster)) else { continue };
            let entry = match (self.begun_render(status, cluster), before) {
                (Some(render), _) if is_any_new || are_all_new => self.entry_of(render, newest),
                (Some(render), Some(before)) if before != now => self.entry_of(render, newest),
                (None, before) if before != Some(now) && (before.is_some() || are_all_new) => bare_entry(now),
                _ => continue,
            };
            if newest.is_none_or(|it| !it.is_same_as(&entry) && !it.version.has_same_commits(&entry.version)) {
                return Some(entry);
            }
        }
        None
    }

    fn entry_of(&self, render: &RenderResult, before: Option<&HistoryEntry>) -> HistoryEntry {
        let version = &render.wanted.version;
        // By cluster, since giving one cluster what another has already is a new version too.
        let mut ids = BTreeMap::new();
        for cluster in self.document.targets() {
            if let Some(render) = self.document.last_render(cluster) {
                ids.insert(&**cluster, render.wanted.version.id.as_str());
            }
        }
        let do_clusters_differ = ids.values().any(|id| *id != version.id);
        let digest = Digest::of(ids.into_iter().flat_map(|(cluster, id)| [cluster, id]));
        let is_from_source = !version.source_commit.is_empty()
            && before.is_none_or(|before| before.version.source_commit != version.source_commit);
        let commit = if is_from_source { &render.source_commit } else { &render.own_commit };
        let commit = commit.as_deref().cloned().unwrap_or_default();
        HistoryEntry {
            renders: if do_clusters_differ { format!("{:016x}", digest.short()) } else { String::new() },
            is_from_source,
            author: commit.author,
            subject: commit.subject,
            ..bare_entry(version)
        }
    }

    /// That of the newest entry. `None` if the status tells nothing new of it.
    fn outcome(&self, status: &Status) -> Option<VersionOutcome> {
        let newest = status.history.first()?;
        let has_begun = |cluster: &ClusterName| self.begun_render(status, cluster).is_some();
        if let Some(rollout) = self.rollout {
            if let Some(target) = &rollout.rollback {
                return (!target.has_same_commits(&newest.version)).then_some(VersionOutcome::RolledBack);
            }
            if rollout.failure.is_some() {
                let has_gone_back = rollout.clusters.values().any(|progress| progress.is_pinned);
                return Some(if has_gone_back { VersionOutcome::RolledBack } else { VersionOutcome::Halted });
            }
        }
        let mut failed = status.clusters.iter().filter(|cluster| match &*cluster.reason {
            "ApplyFailed" | "Unhealthy" => true,
            // As after a hook that failed.
            "Blocked" => !newest.was_ready,
            _ => false,
        });
        if failed.any(|cluster| has_begun(&cluster.name)) {
            return Some(VersionOutcome::Failed);
        }
        if !self.document.targets().any(has_begun) {
            return None;
        }
        let is_ready = match self.rollout.filter(|rollout| !rollout.stages.is_empty()) {
            Some(staged) => staged.is_done,
            None => status.is(READY),
        };
        if is_ready {
            return Some(VersionOutcome::Ready);
        }
        // A pod that restarts is not the fault of a version that has been Ready.
        let is_under_way = newest.outcome != VersionOutcome::Ready && status.condition(READY)?.reason != "Invalid";
        is_under_way.then_some(VersionOutcome::Progressing)
    }
}
