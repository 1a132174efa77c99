//! What one document's record is to say. Nothing here changes any state.

use std::{collections::BTreeMap, time::Instant};

use super::{conditions, progress::DocumentProgress, records::Records};
use crate::{
    model::{ClusterName, RecordName, RolloutState},
    plan::{Note, Phase, Report},
    reconcile::{clusters::Clusters, documents::DocumentEntry, pipeline::Pipeline},
    record::{ClusterRelease, ClusterStatus, READY, REMOVED, SYNCED, Status},
    source::Snapshot,
};

/// Boxed, since a map sets aside room for eleven, and most documents go to one cluster.
pub(super) type Reports = BTreeMap<ClusterName, Box<Report>>;

/// All that is known of one document.
pub(super) struct DocumentView<'a> {
    pub record: &'a RecordName,
    pub document: &'a DocumentEntry,
    pub pipeline: &'a Pipeline,
    pub clusters: &'a Clusters,
    pub records: &'a Records,
    pub rollout: Option<&'a RolloutState>,
}

/// Whether a restart would act differently with the new status. If not, the change is worth no write of its own.
pub(super) fn matters_to_restart(old: &Status, new: &Status) -> bool {
    let keeps = |status: &Status| status.keep && !status.inventory.is_empty();
    let has_same_inventories = old.inventory.keys().eq(new.inventory.keys())
        && old.inventory.values().zip(new.inventory.values()).all(|(old, new)| old.is_equivalent(new));
    !has_same_inventories
        || keeps(old) != keeps(new)
        || old.retried != new.retried
        || old.service_account != new.service_account
        || old.lineage != new.lineage
        || old.rollout != new.rollout
}

/// What is said of a cluster stays while nothing is known of its render.
fn describe_releases(reports: &Reports, status: &mut Status) {
    let is_unknown = |report: &Report| {
        report.releases.is_empty() && !matches!(report.phase, Phase::Applied(_) | Phase::Departed | Phase::Gone)
    };
    status.releases.retain(|known| reports.get(&known.cluster).is_some_and(|report| is_unknown(report)));
    for (cluster, report) in reports {
        for release in &report.releases {
            status.releases.push(ClusterRelease { cluster: cluster.clone(), release: release.clone() });
        }
    }
    status.releases.sort_by(|a, b| a.cluster.cmp(&b.cluster));
}

impl DocumentView<'_> {
    pub fn reports(&self, now: Instant) -> Reports {
        let inventory = &self.records.status(self.record).inventory;
        let mut reports = Reports::new();
        for name in self.clusters.names() {
            let report = match self.clusters.get(name) {
                Some(sync) => sync.report(self.record, now),
                None if self.document.goes_to(name) || inventory.contains_key(name) => {
                    Some(Report::of(self.clusters.unconnected_phase(name)))
                }
                None => None,
            };
            if let Some(report) = report {
                reports.insert(name.clone(), Box::new(report));
            }
        }
        reports
    }

    /// Whether a planner starts nothing more until the record has the versions that it is about to apply.
    pub fn is_write_awaited(&self) -> bool {
        self.clusters.iter().any(|(_, sync)| sync.planner().awaits_stored_versions(self.record))
    }

    /// Whether any planner's inventory differs from the record's in a way that matters to a restart.
    pub fn has_new_inventory(&self) -> bool {
        let recorded = &self.records.status(self.record).inventory;
        self.clusters.iter().any(|(name, sync)| match (sync.planner().inventory(self.record), recorded.get(name)) {
            (Some(new), Some(old)) => !new.is_equivalent(old),
            (new, old) => new.is_some() != old.is_some(),
        })
    }

    /// The record's status, with only what a restart needs brought up to date.
    pub fn with_inventories(&self, progress: &DocumentProgress) -> Status {
        let mut status = self.records.status(self.record).clone();
        for (cluster, sync) in self.clusters.iter() {
            let Some(inventory) = sync.planner().inventory(self.record) else { continue };
            if inventory.is_empty() {
                status.inventory.remove(cluster);
            } else {
                status.inventory.insert(cluster.clone(), inventory.clone());
            }
        }
        // Once git has lost the document, the record keeps what it last said.
        if let Some(document) = self.document.in_force() {
            // A version that awaits promotion lifts no protection.
            let is_let_through = |name: &ClusterName| {
                self.clusters.get(name).is_some_and(|it| it.planner().has_let_through(self.record))
            };
            let is_waiting =
                (self.document.is_manual() || self.rollout.is_some()) && !self.document.targets().all(is_let_through);
            status.keep = document.keep_when_removed || (status.keep && is_waiting);
            status.removal_step = document.step().filter(|it| it.is_removed_in_reverse).map(|it| it.number);
            status.service_account = document.service_account().map(String::from);
            status.depends_on = document.depends_on.iter().map(|id| id.record(self.record.repo_config())).collect();
        }
        status.rollout = self.rollout.cloned();
        // Once this is noted, the request needs no rollout's state to keep it from being acted on again.
        let request = &self.records.spec(self.record).rollback;
        if request.is_empty() || self.rollout.is_some_and(|it| it.rollback.is_none() && it.rollback_request == *request)
        {
            status.ended_rollback.clone_from(request);
        }
        status.keep |= self.document.asks_to_be_kept();
        status.lineage.clone_from(self.document.lineage());
        status.path = self.document.path().into();
        if let Some(retried) = &progress.retried {
            status.retried.clone_from(retried);
        }
        status
    }

    /// Brings the rest of the status up to date. `is_overdue` if the document has been busy for some time.
    pub fn describe(&self, progress: &DocumentProgress, is_overdue: bool, status: &mut Status) {
        let has_changes = !progress.recent.is_empty();
        let mut clusters = Vec::new();
        let known: BTreeMap<_, _> = status.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
        for (name, report) in &progress.reports {
            // A restart, or a commit that changes nothing here, is not shown however long it takes.
            let is_changing = report.phase != Phase::Working || report.is_outdated || has_changes;
            let is_shown = !report.busy || (is_overdue && is_changing);
            let cluster = match known.get(name) {
                Some(&known) if !is_shown => known.clone(),
                _ if report.note == Some(Note::NoObjects)
                    && self.document.last_render(name).is_some_and(|it| !it.is_empty()) =>
                {
                    conditions::of_cluster(self.record, name, &Report { note: None, ..Report::clone(report) })
                }
                _ => conditions::of_cluster(self.record, name, report),
            };
            let paused = self.document.is_paused() || self.records.pause(self.record, Some(name)).is_some();
            clusters.push(ClusterStatus { paused, ..cluster });
        }
        status.clusters = clusters;
        conditions::conclude(status, self.document.diagnostics().as_deref(), self.document.removal_reason().is_some());
        self.describe_tree(status);
        conditions::set_paused(status, self.document.is_paused(), |cluster| self.records.pause(self.record, cluster));
        for (_, sync) in self.clusters.iter() {
            sync.controllers().describe(self.record, status);
        }
        if let Some(pinned) = self.document.pinned() {
            conditions::set_pinned(status, &pinned);
        }
        self.describe_deletions(&progress.reports, status);
        describe_releases(&progress.reports, status);
        if has_changes || (status.revision.is_empty() && status.is(SYNCED)) {
            status.revision = self.revision().unwrap_or_default().into();
        }
    }

    fn describe_tree(&self, status: &mut Status) {
        if self.document.removal_reason().is_some() && status.clusters.is_empty() {
            for name in [SYNCED, READY] {
                status.set(name, false, REMOVED, "git no longer wants it, and some of its children remain");
            }
        } else if status.is(READY) {
            let mut awaited = self.pipeline.documents().links().awaited(self.record);
            if let Some(id) = awaited.find(|it| !self.records.status(it).is(READY)).and_then(RecordName::document) {
                status.set(READY, false, "Progressing", &format!("it waits for {id} to be Ready"));
            }
        }
        // A condition that was set twice has not changed, if it ends as it began.
        for condition in &mut status.conditions {
            let old = self.records.status(self.record).condition(&condition.name);
            if let Some(old) = old.filter(|old| old.status == condition.status) {
                condition.last_transition_time = old.last_transition_time;
            }
        }
    }

    fn describe_deletions(&self, reports: &Reports, status: &mut Status) {
        let held: Vec<_> = reports.iter().filter_map(|(name, report)| Some((name, report.held.as_deref()?))).collect();
        let is_undecided = |name: &ClusterName| {
            reports.contains_key(name) && self.clusters.get(name).is_none_or(|sync| !sync.planner().has_decided())
        };
        // A hold stays in the status until its planner has decided again.
        let may_still_hold = status.held.iter().flat_map(|held| &held.sets).any(|set| is_undecided(&set.cluster));
        if !held.is_empty() || !may_still_hold {
            status.held = conditions::held(self.record, &held);
        }
        let waiting = reports.iter().filter_map(|(name, report)| Some((name, report.waiting.as_deref()?)));
        status.waiting_deletions = conditions::held(self.record, &waiting.collect::<Vec<_>>());
    }

    /// That of the document's source, or else of the commit that holds it.
    fn revision(&self) -> Option<&str> {
        let source = self.document.source_repos().next().and_then(|url| self.pipeline.sources().snapshot(&url.into()));
        let own = self.pipeline.documents().commit().map(|commit| &commit.snapshot);
        // Only a render knows a source that needs a Secret, or is made of copies.
        source.map(Snapshot::revision).or(self.document.rendered_source()).or(own.map(Snapshot::revision))
    }
}
