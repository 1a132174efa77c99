//! Whether a document's new version may be applied yet, or must wait for other documents. Nothing here changes state.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    clusters::{APPLIED_SPEC, Clusters},
    documents::DocumentEntry,
    pipeline::Pipeline,
    status_writer::Records,
};
use crate::{
    model::{ClusterName, DocumentKind, HOME, Health, RecordName},
    plan::{Gate, Phase},
    record::{READY, UNHEALTHY},
};

pub(super) struct Gates<'a> {
    pub pipeline: &'a Pipeline,
    pub clusters: &'a Clusters,
    pub records: &'a Records,
    /// What each ancestor says to its descendants, which may be thousands.
    pub known: RefCell<BTreeMap<RecordName, Gate>>,
}

impl Gates<'_> {
    /// If this document is a removed ReplicaSet, those that may be it under a new name.
    pub fn successors(&self, record: &RecordName) -> Vec<RecordName> {
        let documents = self.pipeline.documents();
        let removed = documents.get(record).filter(|document| document.removal_reason().is_some());
        let Some(removed) = removed.filter(|document| document.id().kind == DocumentKind::ReplicaSet) else {
            return Vec::new();
        };
        let successors = documents.iter().filter(|(_, document)| may_be_renamed(document, removed));
        successors.map(|(record, _)| record.clone()).collect()
    }

    pub fn gate(&self, record: &RecordName, document: &DocumentEntry, cluster: &ClusterName) -> Gate {
        let mut gate = self.rename_gate(record, document, cluster);
        for id in document.depends_on() {
            gate = gate.max(self.dependency_gate(&id.record(record.repo_config()), cluster));
        }
        gate.max(self.parent_gate(document))
    }

    /// A child's new version waits for what its ancestors apply, and for all that they depend on. It does not wait
    /// for their health, which may depend on the child.
    fn parent_gate(&self, document: &DocumentEntry) -> Gate {
        let home = ClusterName::from(HOME);
        let mut gate = Gate::Open;
        for (record, ancestor) in self.pipeline.documents().ancestors(document) {
            if let Some(known) = self.known.borrow().get(record) {
                gate = gate.max(known.clone());
                continue;
            }
            let mut own = Gate::Open;
            if ancestor.is_paused() || self.records.pause(record, Some(&home)).is_some() {
                own = Gate::Stuck(format!("it waits for {}, which defines it and is paused", ancestor.id()));
            } else if self.pipeline.documents().is_stopped(ancestor) {
                own = Gate::Stuck(format!("it waits for {}, which defines it and is invalid", ancestor.id()));
            } else {
                match self.clusters.get(&home).and_then(|sync| sync.readiness(record)) {
                    Some(Phase::Working) => own = Gate::Applying,
                    Some(Phase::AwaitingPromotion { .. }) => {
                        own = Gate::Stuck(format!(
                            "it waits for {}, which defines it; run: towline promote {record}",
                            ancestor.id()
                        ));
                    }
                    Some(Phase::Staged(wait)) => {
                        own =
                            Gate::Stuck(format!("it waits for {}, which defines it: {}", ancestor.id(), wait.message));
                    }
                    Some(Phase::Failed(_)) => {
                        own = Gate::Stuck(format!("it waits for {}, which defines it and is failing", ancestor.id()));
                    }
                    _ => {}
                }
            }
            for id in ancestor.depends_on() {
                own = own.max(self.dependency_gate(&id.record(record.repo_config()), &home));
            }
            self.known.borrow_mut().insert(record.clone(), own.clone());
            gate = gate.max(own);
        }
        gate
    }

    /// The removed documents that this one may be under a new name, and whose members it may take over.
    pub fn predecessors(&self, document: &DocumentEntry, cluster: &ClusterName) -> BTreeSet<RecordName> {
        let mut predecessors = BTreeSet::new();
        if document.id().kind != DocumentKind::ReplicaSet {
            return predecessors;
        }
        for (record, removed) in self.pipeline.documents().removed() {
            if may_be_renamed(document, removed)
                && self.records.pause(record, Some(cluster)).is_none()
                && !self.pipeline.documents().is_left_out(record)
            {
                predecessors.insert(record.clone());
            }
        }
        predecessors
    }

    /// A new ReplicaSet makes no members while it may yet inherit some, or there would be twice as many.
    fn rename_gate(&self, record: &RecordName, document: &DocumentEntry, cluster: &ClusterName) -> Gate {
        let is_new = document.id().kind == DocumentKind::ReplicaSet
            && document.goes_to(cluster)
            && !self.records.status(record).details.contains_key(APPLIED_SPEC);
        let Some(sync) = self.clusters.get(cluster) else { return Gate::Open };
        if !is_new {
            return Gate::Open;
        }
        for (name, removed) in self.pipeline.documents().removed() {
            let is_left_out = self.pipeline.documents().is_left_out(name);
            if is_left_out && may_be_renamed(document, removed) && sync.planner().knows(name) {
                let id = removed.id();
                return Gate::Stuck(format!("it waits for {id}, which may have its members; add --only {name}"));
            }
            let is_paused = self.records.pause(name, Some(cluster)).is_some();
            if is_paused && may_be_renamed(document, removed) && sync.planner().knows(name) {
                return Gate::Stuck(format!(
                    "it waits for {}, which is paused and may have its members; run: towline resume {name}",
                    removed.id()
                ));
            }
        }
        // The survey may find members whose record was lost.
        if sync.planner().is_surveying() { Gate::Applying } else { Gate::Open }
    }

    /// Whether the document's render may fail only because what it reads has yet to be hydrated and merged, or applied.
    pub fn awaits_first_inputs(&self, record: &RecordName, document: &DocumentEntry, cluster: &ClusterName) -> bool {
        let is_pending = |dependency: RecordName| {
            let hydrates = self.pipeline.documents().get(&dependency).is_some_and(DocumentEntry::hydrates);
            (hydrates || document.may_lack_cluster_objects(cluster))
                && self.dependency_gate(&dependency, cluster) != Gate::Open
        };
        let awaits_parent = || document.may_lack_cluster_objects(cluster) && self.parent_gate(document) != Gate::Open;
        document.has_never_rendered(cluster)
            && (document.depends_on().iter().map(|id| id.record(record.repo_config())).any(is_pending)
                || awaits_parent())
    }

    /// What one dependency says to a dependant on `cluster`.
    pub fn dependency_gate(&self, record: &RecordName, cluster: &ClusterName) -> Gate {
        let awaited = self.pipeline.documents().links().with_awaited(record);
        awaited.into_iter().map(|record| self.readiness_gate(record, cluster)).max().unwrap_or_default()
    }

    /// The same, leaving aside the documents that the dependency's own readiness waits for.
    fn readiness_gate(&self, record: &RecordName, cluster: &ClusterName) -> Gate {
        let documents = self.pipeline.documents();
        let dependency = documents.get(record);
        if dependency.map_or(documents.is_tree_growing(), |it| !it.is_read() || documents.may_be_redefined(it)) {
            return Gate::Applying;
        }
        if let Some(dependency) = dependency.filter(|it| documents.is_left_out(record) && it.removal_reason().is_none())
        {
            return self.left_out_gate(record, dependency, cluster);
        }
        let Some(dependency) = dependency.filter(|it| it.diagnostics().is_none() && it.removal_reason().is_none())
        else {
            let name = record.document().map_or_else(|| record.to_string(), |id| id.to_string());
            return Gate::Stuck(format!("it waits for {name}, which is invalid or gone"));
        };
        let id = dependency.id();
        let mut gate = Gate::Open;
        // A dependency that does not go to this cluster must be Ready on all that it does go to.
        for target in dependency.targets().filter(|target| *target == cluster || !dependency.goes_to(cluster)) {
            let place = if target == cluster { String::new() } else { format!(" on {target}") };
            let readiness = self.clusters.get(target).and_then(|sync| sync.readiness(record));
            gate = gate.max(match readiness.unwrap_or_else(|| self.clusters.unconnected_phase(target)) {
                // What the dependency has merged may be in a commit that has not been read yet.
                Phase::Applied(Health::Ready) if dependency.hydrates() && self.pipeline.is_catching_up() => {
                    Gate::Applying
                }
                Phase::Applied(Health::Ready) => Gate::Open,
                Phase::Working => Gate::Applying,
                Phase::Waiting(_) | Phase::Applied(Health::Progressing(_)) => {
                    Gate::Waiting(format!("it waits for {id} to be Ready{place}"))
                }
                Phase::AwaitingPromotion { .. } => {
                    Gate::Stuck(format!("it waits for {id}{place}; run: towline promote {record}"))
                }
                Phase::Staged(wait) if wait.ends_by_itself() => {
                    Gate::Waiting(format!("it waits for {id} to be Ready{place}"))
                }
                Phase::Staged(wait) => Gate::Stuck(format!("it waits for {id}{place}: {}", wait.message)),
                Phase::Shadowing(_) => Gate::Stuck(format!("it waits for {id}, which is shadowing{place}")),
                Phase::Paused => Gate::Stuck(format!("it waits for {id}, which is paused{place}")),
                _ => Gate::Stuck(format!("it waits for {id}, which is failing{place}")),
            });
        }
        gate
    }

    /// A dependency that `--only` leaves out counts as it was last applied: by its record, and its live objects.
    fn left_out_gate(&self, record: &RecordName, dependency: &DocumentEntry, cluster: &ClusterName) -> Gate {
        let id = dependency.id();
        let status = self.records.status(record);
        let stuck =
            |why: &str| Gate::Stuck(format!("it waits for {id}, which is not chosen and {why}; add --only {record}"));
        let mut targets: BTreeSet<_> = dependency.targets().collect();
        if dependency.in_force().is_none() {
            targets.extend(status.clusters.iter().map(|it| &it.name));
            if targets.is_empty() && !status.is(READY) {
                return stuck("is not applied");
            }
        }
        if targets.contains(cluster) {
            targets = [cluster].into();
        }
        let mut gate = Gate::Open;
        for target in targets {
            let place = if target == cluster { String::new() } else { format!(" on {target}") };
            let Some(recorded) = status.clusters.iter().find(|it| it.name == *target && it.synced) else {
                return stuck(&format!("is not applied{place}"));
            };
            let phase = match self.clusters.get(target) {
                // What has failed may be gone, as a Job with a TTL is.
                _ if recorded.reason == UNHEALTHY => Some(Phase::Failed(recorded.message.clone())),
                Some(sync) => sync.planner().live_phase(record, recorded.ready),
                None if self.clusters.names().any(|name| name == target) => {
                    Some(self.clusters.unconnected_phase(target))
                }
                None => Some(Phase::Unreachable("the config has no such cluster".into())),
            };
            gate = gate.max(match phase {
                Some(Phase::Working) => Gate::Applying,
                Some(Phase::Applied(Health::Progressing(why))) => {
                    Gate::Waiting(format!("it waits for {id} to be Ready{place}: {why}"))
                }
                Some(Phase::Applied(Health::Failed(why))) => stuck(&format!("is failing{place}: {why}")),
                Some(Phase::Failed(why) | Phase::Unreachable(why)) => stuck(&format!("is not Ready{place}: {why}")),
                _ => Gate::Open,
            });
        }
        gate
    }
}

/// Whether `document` is a ReplicaSet in git that may be `removed` under a new name.
fn may_be_renamed(document: &DocumentEntry, removed: &DocumentEntry) -> bool {
    let new = document.id();
    let old = removed.id();
    document.removal_reason().is_none()
        && new.kind == DocumentKind::ReplicaSet
        && new.kind == old.kind
        && new.namespace == old.namespace
}
