//! Telling each planner what the documents want, and what may hold them back.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    clusters::{Clusters, ControllerUpdate},
    documents::{DocumentEntry, Documents, RenderTarget},
    gates::Gates,
    pipeline::Pipeline,
    promotions::{Candidate, Promotions},
    queue::WorkQueue,
    rollouts::Rollouts,
    shadow::Shadow,
    status_writer::Records,
    steps::Steps,
};
use crate::{
    model::{ClusterName, HOME, RecordName, Removal},
    plan::{Approval, Controls, Gate, Intent},
    record,
};

/// Two readings of when one pause ends differ by less than this.
const SLACK: Duration = Duration::from_millis(100);

/// Borrows, for one step, the parts that the planners' input comes from and goes to.
pub(super) struct PlannerUpdater<'a> {
    pub pipeline: &'a mut Pipeline,
    pub clusters: &'a mut Clusters,
    pub records: &'a Records,
    pub queue: &'a mut WorkQueue,
    pub shadow: &'a mut Shadow,
    pub promotions: &'a mut Promotions,
    pub rollouts: &'a mut Rollouts,
    pub steps: &'a mut Steps,
    /// `diff` builds and merges nothing, and so waits for neither.
    pub is_preview: bool,
    pub now: Instant,
}

impl PlannerUpdater<'_> {
    fn gates(&self) -> Gates<'_> {
        Gates { pipeline: self.pipeline, clusters: self.clusters, records: self.records, known: Default::default() }
    }

    pub fn update_commit(&mut self) {
        let Some(commit) = self.pipeline.planner_commit() else { return };
        for (_, sync) in self.clusters.iter_mut() {
            sync.planner_mut().set_commit(commit.clone());
        }
    }

    /// A ReplicaSet's gate, and the members that it may take, depend on the removed sets of its namespace.
    pub fn add_successors(&self, records: &mut BTreeSet<RecordName>) {
        // How a removed child's objects go depends on its ancestors.
        let documents = self.pipeline.documents();
        let has_manual = records.iter().any(|record| documents.get(record).is_some_and(DocumentEntry::is_manual));
        let has_parent = records.iter().any(|record| documents.links().children(record).next().is_some());
        for (record, removed) in documents.removed().take_while(|_| has_manual || has_parent) {
            if has_manual || documents.ancestors(removed).any(|(ancestor, _)| records.contains(ancestor)) {
                records.insert(record.clone());
            }
        }
        let successors: Vec<_> = records.iter().flat_map(|record| self.gates().successors(record)).collect();
        records.extend(successors);
    }

    pub fn update_document(&mut self, record: &RecordName) {
        self.queue_end_of_pause(record);
        self.queue_end_of_pause(self.records.own());
        if self.only_looks(record) || self.shadow.has_seen_controller(record) {
            self.rollouts.forget(record);
        } else {
            self.rollouts.prepare(record, self.pipeline.documents(), self.clusters, self.records);
        }
        let is_deferred = self.pins_behind_gate(record);
        let clusters: Vec<_> = self.clusters.iter().map(|(name, _)| name.clone()).collect();
        for cluster in clusters {
            self.update_on_cluster(record, &cluster, is_deferred);
        }
    }

    /// Whether nothing of the document is applied in this run, so that it waits for nothing.
    fn only_looks(&self, record: &RecordName) -> bool {
        self.is_preview || self.pipeline.documents().is_left_out(record)
    }

    fn queue_end_of_pause(&mut self, record: &RecordName) {
        let Some(until) = self.records.spec(record).next_resume(record::now()) else { return };
        let Ok(left) = Duration::try_from(jiff::Timestamp::now().duration_until(until)) else { return };
        let Some(at) = self.now.checked_add(left) else { return };
        // An earlier entry leads back here. A later one may be that of a pause which this one replaced.
        if !self.queue.has_by(record, at + SLACK) {
            self.queue.add_at(record, at);
        }
    }

    /// Whether the document's dependencies may be building its images. Its render is then started by `update_gates`,
    /// which alone knows how they stand at this commit.
    fn pins_behind_gate(&self, record: &RecordName) -> bool {
        let document = self.pipeline.documents().get(record);
        !self.only_looks(record)
            && !self.shadow.covers(record)
            && document.is_some_and(|it| it.pins_images() && !it.depends_on().is_empty())
    }

    /// A child's removal is a part of its parent's new version, also if that comes under a new name.
    fn is_removal_unpromoted(&self, child: &DocumentEntry) -> bool {
        let Some(home) = self.clusters.get(HOME) else { return false };
        self.pipeline.documents().ancestors(child).any(|(record, ancestor)| {
            home.planner().awaits_promotion(record)
                || (ancestor.removal_reason().is_some() && self.promotions.has_new_parent())
        })
    }

    /// With `is_deferred`, no render is started.
    fn update_on_cluster(&mut self, record: &RecordName, cluster: &ClusterName, is_deferred: bool) {
        let (Some(document), Some(sync)) = (self.pipeline.documents().get(record), self.clusters.get(cluster)) else {
            return;
        };
        let inventory = self.records.status(record).inventory.get(cluster);
        if !document.goes_to(cluster) && inventory.is_none() && !sync.planner().knows(record) {
            return;
        }
        let connected = Some((&sync.connection().api, sync.planner().inventory(record).or(inventory)));
        let target = RenderTarget { record, cluster, connected, is_deferred };
        let mut rendered = self.pipeline.render(target, self.queue, self.now);
        let pinned = if rendered.is_some() { self.rollouts.pinned(record, cluster) } else { None };
        let newest = if pinned.is_some() { rendered.clone() } else { None };
        if let (Some(version), Some((api, inventory))) = (pinned, connected) {
            rendered = Some(self.pipeline.documents_mut().render_pinned((record, cluster), version, api, inventory));
        } else {
            self.pipeline.documents_mut().unpin(record, cluster);
        }
        let Some(document) = self.pipeline.documents().get(record) else { return };
        // After a failed fetch, the commit that was in force before may be about to be read.
        let source_error =
            if self.pipeline.documents().has_unread_commit() { None } else { self.pipeline.source_error() };
        let mut intent = rendered.unwrap_or_else(|| document.absent_intent(source_error));
        if matches!(intent, Intent::Broken(_))
            && !self.only_looks(record)
            && !self.shadow.covers(record)
            && self.gates().awaits_first_inputs(record, document, cluster)
        {
            intent = Intent::Deferred;
        }
        let predecessors = self.gates().predecessors(document, cluster);
        let mut controls = controls(record, document, cluster, self.pipeline.documents(), self.records);
        let is_current = matches!(intent, Intent::Wants(_) | Intent::Departed(_)) && document.diagnostics().is_none();
        controls.paused |= self.shadow.keeps_back(record, document, cluster, is_current, self.records);
        controls.paused |= document.removal_reason().is_some() && self.is_removal_unpromoted(document);
        controls.is_staged = self.rollouts.state(record).is_some();
        controls.is_pinned = pinned.is_some();
        controls.is_manual &= pinned.is_none();
        let is_paused = controls.paused;
        let is_staged = controls.is_staged;
        controls.is_left_out = self.pipeline.documents().is_left_out(record);
        controls.paused |= controls.is_left_out;
        let writes_nothing = controls.paused;
        let stored = self.records.stored(record);

        let Some(sync) = self.clusters.get_mut(cluster) else { return };
        let planner = sync.planner_mut();
        if !planner.knows(record) {
            planner.add(record, inventory.cloned());
            let stored = stored.and_then(|stored| stored.status.inventory.get(cluster));
            planner.stored(record, stored.cloned().unwrap_or_default());
        }
        planner.set_controls(record, controls);
        planner.set_intent(record, intent.clone());
        planner.set_newest(record, newest);
        let is_departed = matches!(intent, Intent::Departed(_));
        if !is_staged {
            sync.set_wait(record, None);
        }
        if pinned.is_some() {
            sync.clear_kept_back(record);
        } else if document.is_manual() && !is_departed && !self.is_preview && !self.shadow.covers(record) {
            let has_children = self.pipeline.documents().links().children(record).next().is_some();
            let promoted = &self.records.spec(record).promoted;
            self.promotions.review(Candidate { record, cluster, document, has_children, promoted, is_paused }, sync);
        } else if is_departed || document.in_force().is_some() {
            self.promotions.pass_over(record, cluster, sync);
        }
        let Some(owner) = sync.planner().owner(record) else { return };
        let update = ControllerUpdate {
            id: document.id(),
            owner,
            intent: &intent,
            render_result: document.last_render(cluster),
            predecessors,
            is_paused: writes_nothing,
            record_uid: stored.map(|record| record.uid.clone()),
            stored: self.records.status(record),
            env: self.pipeline.documents().env(),
        };
        sync.update_controller(update, self.now);
    }

    /// Those of the documents that may have changed, and of what waits for them.
    pub fn update_gates<'a>(&mut self, changed: impl Iterator<Item = &'a RecordName>) {
        let gates = Gates {
            pipeline: self.pipeline,
            clusters: self.clusters,
            records: self.records,
            known: Default::default(),
        };
        let mut changed: Vec<_> = changed.collect();
        let moved = self.steps.update(changed.iter().copied(), &gates);
        changed.extend(&moved);
        let affected = self.pipeline.documents().links().gated_by(changed.into_iter());
        let mut updates = Vec::new();
        for record in affected {
            let Some(document) = self.pipeline.documents().get(record) else { continue };
            for (cluster, sync) in self.clusters.iter() {
                if !sync.planner().knows(record) && !document.goes_to(cluster) {
                    continue;
                }
                let mut gate = Gate::Open;
                // What writes nothing need not wait, and a deferred render could not be compared.
                // Nor does a rollback wait.
                let is_left_out = |record| self.pipeline.documents().is_left_out(record);
                if !is_left_out(record)
                    && !self.shadow.covers(record)
                    && self.rollouts.pinned(record, cluster).is_none()
                {
                    gate = gates.gate(record, document, cluster).max(self.steps.gate(record, document));
                    for (ancestor, _) in self.pipeline.documents().ancestors(document) {
                        gate = gate.max(self.shadow.gate_below(ancestor, is_left_out(ancestor), self.records));
                    }
                }
                let was_gated = sync.planner().is_gated(record);
                if was_gated || gate != Gate::Open || !document.depends_on().is_empty() {
                    updates.push((record.clone(), cluster.clone(), gate, was_gated));
                }
            }
        }

        let mut to_render = Vec::new();
        for (record, cluster, gate, was_gated) in updates {
            let is_gated = gate != Gate::Open;
            if !is_gated && self.pins_behind_gate(&record) {
                if was_gated {
                    self.pipeline.documents_mut().note_new_images(&record, &cluster);
                }
                to_render.push((record.clone(), cluster.clone()));
            }
            let document = self.pipeline.documents().get(&record);
            if was_gated && !is_gated && document.is_some_and(|document| document.may_lack_cluster_objects(&cluster)) {
                self.pipeline.documents_mut().reread_cluster(&record, &cluster);
                to_render.push((record.clone(), cluster.clone()));
            }
            // Whether a render that has never succeeded counts as broken depends on the gate.
            let document = self.pipeline.documents().get(&record);
            if is_gated != was_gated && document.is_some_and(|document| document.has_never_rendered(&cluster)) {
                self.queue.add(&record);
            }
            if let Some(sync) = self.clusters.get_mut(&cluster) {
                sync.planner_mut().set_gate(&record, gate);
                sync.planner_mut()
                    .set_removal_wait(&record, document.and_then(|it| self.steps.removal_wait(&record, it)));
            }
        }
        for (record, cluster) in to_render {
            if self.pipeline.documents().get(&record).is_some_and(|it| it.needs_render(&cluster, self.now)) {
                self.update_on_cluster(&record, &cluster, false);
            }
        }
    }

    /// Has the versions rendered again that a planner needs for repairs, and that an earlier process applied.
    pub fn recall_versions(&mut self, records: &BTreeSet<RecordName>) {
        for (cluster, sync) in self.clusters.iter() {
            for record in records {
                if let Some(versions) = sync.planner().versions_to_recall(record)
                    && let Some(inventory) = sync.planner().inventory(record)
                {
                    self.pipeline.documents_mut().recall(record, cluster, &sync.connection().api, inventory, versions);
                }
            }
        }
    }
}

fn controls(
    record: &RecordName,
    document: &DocumentEntry,
    cluster: &ClusterName,
    documents: &Documents,
    records: &Records,
) -> Controls {
    let mut controls = Controls {
        paused: document.is_paused()
            || documents.is_stopped(document)
            || records.pause(record, Some(cluster)).is_some(),
        has_lost_record: document.has_lost_record(),
        ..Controls::default()
    };
    if let Some(in_force) = document.in_force() {
        controls.keep = in_force.keep;
        controls.is_manual = document.is_manual();
        controls.service_account = in_force.service_account().map(String::from);
        controls.depends_on = in_force.depends_on.iter().map(|id| id.record(record.repo_config())).collect();
    } else {
        // Git has lost the document, and the record has what it last said.
        controls.keep = records.status(record).keep;
        controls.service_account.clone_from(&records.status(record).service_account);
        controls.depends_on.clone_from(&records.status(record).depends_on);
        // A removed child goes as its parent's objects would: with the nearest ancestor that is still in git.
        for (name, ancestor) in documents.ancestors(document) {
            controls.keep |= ancestor.in_force().map_or(records.status(name).keep, |it| it.keep);
            if ancestor.in_force().is_some() {
                break;
            }
        }
        let is_paused =
            |(name, it): (&RecordName, &DocumentEntry)| it.is_paused() || records.pause(name, Some(HOME)).is_some();
        controls.paused |= document.removal_reason().is_some() && documents.ancestors(document).any(is_paused);
    }
    // A parent's objects, such as Namespaces and CRDs, go after its children's.
    controls.depends_on.extend(document.parent().cloned());
    if let Some(approval) = &records.spec(record).approval
        && let Some(set) = approval.sets.iter().find(|set| set.cluster == *cluster)
    {
        let removal = if approval.keep { Removal::Orphan } else { Removal::Delete };
        controls.approval = Some(Approval { id: approval.id.clone(), digest: set.digest.clone(), removal });
    }
    controls
}
