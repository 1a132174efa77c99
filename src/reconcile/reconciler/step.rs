//! One step through all the reconciler's parts, in order.

use std::{collections::BTreeSet, time::Instant};

use super::state::Reconciler;
use crate::{
    model::RecordName,
    plan::Notice,
    reconcile::{context::Mode, desired::PlannerUpdater, rollouts::Parts},
    record::SYNCED,
};

impl Reconciler {
    /// Does all that can be done without waiting.
    pub fn step(&mut self, now: Instant) {
        if self.context.mode.is_daemon() && self.status.take_refresh() {
            tracing::info!("refreshing, as a command asked");
            self.context.reload.notify_one();
            self.trigger(now);
        }
        self.shadow.advance(&mut self.pipeline, &mut self.clusters, &mut self.queue, now);
        // A planner's progress opens gates, and a stored inventory lets a planner go on, so this runs until nothing
        // changes any more.
        let mut changed_before = BTreeSet::new();
        loop {
            self.add_unrecorded_documents();
            // What was just applied may outdate a render, which must be known before a gate opens for it.
            if self.context.mode != Mode::Preview {
                self.pass_on_notices();
            }
            self.follow_argocd(now);
            self.pipeline.documents_mut().update_children(&mut self.queue, now);
            self.status.follow_alerts(&self.pipeline, &mut self.queue);
            let queued = self.queue.take(self.pipeline.documents().records(), now);
            let mut changed = queued.clone();
            if !self.is_stopping() {
                self.plan(&mut changed, &changed_before, now);
            }
            if self.clusters.take_has_new_kinds() {
                self.pipeline.documents_mut().note_new_kinds(&mut self.queue);
            }
            for (cluster, record) in self.clusters.take_stale_renders() {
                self.pipeline.documents_mut().reread_cluster(&record, &cluster);
                self.queue.add(&record);
            }
            if self.clusters.take_has_ended_survey() {
                self.queue.add_all();
            }
            self.add_unrecorded_documents();
            changed.extend(self.clusters.take_touched());
            if !self.is_stopping() && self.context.mode != Mode::Preview {
                let documents = self.pipeline.documents_mut();
                let records = self.status.records();
                let parts = Parts { documents, clusters: &mut self.clusters, records, queue: &mut self.queue, now };
                self.rollouts.advance(&mut changed, parts);
                changed.extend(self.clusters.take_touched());
            }
            self.shadow.update(&changed, &self.pipeline, &mut self.clusters, self.status.records());
            self.promotions.start_counts(&self.pipeline, &self.clusters);
            if changed.is_empty() && self.queue.is_empty() {
                break;
            }
            if self.context.mode != Mode::Preview {
                self.report_documents(&changed, &queued, now);
            }
            changed_before = changed;
        }
        if !self.is_stopping() {
            if self.clusters.await_sources() {
                self.pipeline.confirm_sources(now);
            }
            self.pipeline.start_work(now);
            if let Some(pull_requests) = &mut self.pull_requests {
                pull_requests.advance(&mut self.pipeline, &self.clusters);
            }
        }
        if self.context.mode != Mode::Preview {
            self.report_repo_config(now);
        }
    }

    /// The clusters come first, since the documents that are then defined go to them.
    fn follow_argocd(&mut self, now: Instant) {
        let Some(argocd) = &mut self.argocd else { return };
        if let Some(namespace) = self.pipeline.documents().argocd_namespace() {
            argocd.follow(namespace);
        }
        if let Some((members, facts)) = argocd.take_change(now) {
            if !self.clusters.has_members(&members) {
                self.set_members(members, now);
            }
            self.pipeline.documents_mut().set_argocd_facts(facts);
        }
    }

    fn desired(&mut self, now: Instant) -> PlannerUpdater<'_> {
        PlannerUpdater {
            pipeline: &mut self.pipeline,
            clusters: &mut self.clusters,
            records: self.status.records(),
            queue: &mut self.queue,
            shadow: &mut self.shadow,
            promotions: &mut self.promotions,
            rollouts: &mut self.rollouts,
            steps: &mut self.steps,
            is_preview: self.context.mode == Mode::Preview,
            now,
        }
    }

    /// Tells the planners of the `changed` documents, and starts the requests that they then ask for.
    fn plan(&mut self, changed: &mut BTreeSet<RecordName>, changed_before: &BTreeSet<RecordName>, now: Instant) {
        self.pipeline.follow_sources(now);
        self.desired(now).add_successors(changed);
        // Whether a parent awaits promotion must be known before its removed children are looked at.
        let mut ordered = Vec::from_iter(changed.iter());
        ordered.sort_by_cached_key(|record| !self.pipeline.documents().get(record).is_some_and(|it| it.is_manual()));
        for record in ordered {
            self.desired(now).update_document(record);
            self.answer_retry(record);
        }
        self.desired(now).update_commit();
        changed.extend(self.clusters.take_touched());
        self.desired(now).update_gates(changed.union(changed_before));
        // That may have started the render of a parent, which keeps the deletions on every cluster back.
        self.desired(now).update_commit();
        self.clusters.advance(self.context.mode == Mode::Preview, now);
        if self.steps.is_unsettled() {
            self.desired(now).update_gates(std::iter::empty());
        }
    }

    fn add_unrecorded_documents(&mut self) {
        for record in self.clusters.take_unrecorded().into_iter().chain(self.status.take_restored()) {
            self.pipeline.documents_mut().add_unrecorded(&record);
            self.queue.add(&record);
        }
    }

    /// Acts on a `towline retry`, once the planners know the document.
    fn answer_retry(&mut self, record: &RecordName) {
        if self.context.mode == Mode::Preview || !self.context.choice.has(record) || !self.status.is_retry_asked(record)
        {
            return;
        }
        let Some(document) = self.pipeline.documents().get(record) else { return };
        // A cluster that is still connecting would miss the retry.
        let has_all_planners = document.targets().all(|name| self.clusters.get(name).is_some());
        if !document.is_read() || (!has_all_planners && self.clusters.is_any_connecting()) {
            return;
        }
        tracing::info!(%record, "retrying, as a command asked");
        self.status.note_retried(record);
        self.pipeline.documents_mut().retry(record);
        self.clusters.retry(record);
        self.rollouts.note_retry(record);
        self.queue.add(record);
    }

    fn pass_on_notices(&mut self) {
        for (cluster, record, notice) in self.clusters.take_notices() {
            if let Notice::Applied(id) = &notice {
                self.pipeline.documents_mut().note_written(&cluster, id, &mut self.queue);
                if let Some(argocd) = &self.argocd {
                    argocd.note_written(id);
                }
            }
            self.status.add_notice(&cluster, &record, &notice);
        }
    }

    fn report_documents(&mut self, changed: &BTreeSet<RecordName>, queued: &BTreeSet<RecordName>, now: Instant) {
        if !self.is_stopping() {
            self.desired(now).recall_versions(changed);
        }
        self.pass_on_notices();
        for record in changed {
            self.report_document(record, queued.contains(record) || self.is_stopping(), now);
        }
        while let Some(record) = self.queue.take_report() {
            self.report_document(&record, true, now);
        }
    }

    fn report_document(&mut self, record: &RecordName, was_queued: bool, now: Instant) {
        if !self.context.choice.has(record) {
            return;
        }
        let state = (&self.pipeline, self.rollouts.state(record));
        if !self.status.update_document(record, was_queued, state, &mut self.clusters, &mut self.queue, now) {
            self.rollouts.forget(record);
            self.pipeline.documents_mut().forget(record, &mut self.queue);
        }
    }

    fn report_repo_config(&mut self, now: Instant) {
        let is_stopping = self.is_stopping();
        if let Some(at_rest) = self.status.update_repo_config(&self.pipeline, &self.clusters, is_stopping, now) {
            if at_rest.is(SYNCED) {
                self.pipeline.note_applied();
            }
            if !at_rest.empty_successor {
                self.pipeline.documents_mut().note_rest();
            }
        }
        self.status.announce(&self.pipeline, &self.clusters);
        if let Some(progress) = &mut self.progress {
            progress.update(&self.pipeline, &self.clusters, &self.status, now);
        }
        self.status.flush(is_stopping, now);
    }
}
