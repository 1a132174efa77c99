//! The reconciler: it passes each event to its part, and then takes one step through all parts in order.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    argocd::{ArgoCd, ArgoCdEvent},
    changes,
    choice::Choice,
    clusters::{ClusterOutput, Clusters, ClustersEvent},
    context::{Mode, ReconcilerContext},
    counts::Counted,
    desired::PlannerUpdater,
    documents::Recalled,
    pipeline::{Pipeline, PipelineEvent, PipelineOutput},
    progress::{ProgressCounter, awaited_activity},
    promotions::Promotions,
    pull_requests::PullRequests,
    queue::WorkQueue,
    rollouts::{Parts, Rollouts},
    setup::planner_setup,
    shadow::{Shadow, ShadowEvent},
    status_writer::{Activity, StatusEvent, StatusWriter},
    steps::Steps,
    summary::Summary,
    tasks::Tasks,
};
use crate::{
    cluster::{Connection, Members},
    model::RecordName,
    plan::Notice,
    record::{Record, SYNCED, Store},
};

/// For the requests in flight at a stop.
const GRACE: Duration = Duration::from_secs(6);

pub(super) enum Message {
    Pipeline(PipelineEvent),
    Clusters(ClustersEvent),
    Status(StatusEvent),
    Shadow(ShadowEvent),
    ArgoCd(ArgoCdEvent),
    Promotions(Box<Counted>),
}

pub(super) struct Reconciler {
    context: ReconcilerContext,
    queue: WorkQueue,
    pipeline: Pipeline,
    clusters: Clusters,
    status: StatusWriter,
    shadow: Shadow,
    /// `None` unless the RepoConfig has `argocd`.
    argocd: Option<ArgoCd>,
    promotions: Promotions,
    pull_requests: Option<PullRequests>,
    rollouts: Rollouts,
    steps: Steps,
    progress: Option<ProgressCounter>,
    /// Set once the reconciler is asked to stop. From then on it starts only the writes of records and Events.
    stopping_until: Option<Instant>,
}

impl Reconciler {
    /// `records` are those of every RepoConfig.
    pub fn new(
        context: ReconcilerContext,
        mut pipeline: Pipeline,
        home: Connection,
        store: Store,
        records: Vec<Record>,
        tasks: &Tasks<Message>,
    ) -> Self {
        let (ours, others) = records.into_iter().partition(|record| record.name.repo_config() == context.config.name);
        let shadow = Shadow::new(&context, &home.api, &store, tasks.map(Message::Shadow));
        let status = StatusWriter::new(&context, &home.api, store, ours, tasks.map(Message::Status));
        pipeline.documents_mut().choose(context.choice.clone());
        status.add_recorded_documents(pipeline.documents_mut());
        let mut argocd = None;
        if context.config.spec.argocd.is_some() {
            let api = home.api.writing_as(context.config.spec.user());
            argocd = Some(ArgoCd::new(api.reading_as_writer(), tasks.map(Message::ArgoCd)));
            pipeline.documents_mut().expect_argocd_facts(api);
        }
        let pull_requests = PullRequests::start(&context, &pipeline, home.api.fence().clone());
        let mut clusters =
            Clusters::new(context.config.clone(), context.metrics.clone(), home, tasks.map(Message::Clusters));
        clusters.replace_other_records(others);
        let progress = context.progress.clone().map(|sender| ProgressCounter::new(sender, context.mode));
        Self {
            rollouts: Rollouts::new(status.records()),
            steps: Steps::default(),
            context,
            queue: WorkQueue::default(),
            pipeline,
            clusters,
            status,
            shadow,
            argocd,
            promotions: Promotions::new(tasks.map(|counted| Message::Promotions(Box::new(counted)))),
            pull_requests,
            progress,
            stopping_until: None,
        }
    }

    /// Lets a copy in the work folder be used for a source that is down, if it is at the recorded revision.
    pub fn trust_recorded_revisions(&mut self) {
        let records = self.status.records();
        let status = records.status(records.own());
        // A record of the first release has only the revision of the RepoConfig's own repository.
        let only_main = || [(self.pipeline.sources().main().to_string(), status.revision.clone())].into();
        self.pipeline.trust_revisions(status.sources.clone().unwrap_or_else(only_main));
    }

    /// `false` if the home cluster is no longer the one that this reconciler began with.
    pub fn set_clusters(&mut self, mut members: Members, now: Instant) -> bool {
        if !self.clusters.has_same_home(&members) {
            return false;
        }
        if let Some(argocd) = &mut self.argocd {
            members = argocd.with_own_members(members);
        }
        self.set_members(members, now);
        true
    }

    pub fn cluster_count(&self) -> usize {
        self.clusters.count()
    }

    fn set_members(&mut self, members: Members, now: Instant) {
        let labels = members.iter().map(|(name, member)| (name.clone(), member.labels.clone())).collect();
        self.pipeline.documents_mut().set_clusters(labels, &mut self.queue);
        let setup = |cluster: &_, home: &_, connection: &_| {
            planner_setup(&self.context, self.status.records(), cluster, home, connection)
        };
        for cluster in self.clusters.set_members(members, setup, now) {
            self.pipeline.documents_mut().note_new_connection(&cluster, &mut self.queue);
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

    /// Fetches now, and retries whatever is backing off.
    pub fn trigger(&mut self, now: Instant) {
        self.pipeline.trigger(&mut self.queue, now);
        self.clusters.retry_all();
    }

    pub fn stop(&mut self, now: Instant) {
        self.stopping_until = Some(now + GRACE);
        // A report that was put off must still reach its record.
        self.queue.add_all_later();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping_until.is_some()
    }

    pub fn handle(&mut self, message: Message, now: Instant) {
        match message {
            Message::Pipeline(event) => match self.pipeline.handle(event, &mut self.queue, now) {
                Some(PipelineOutput::NextRound) => {
                    self.clusters.next_round();
                    if let Some(argocd) = &self.argocd {
                        argocd.read_again();
                    }
                    if let Some(pull_requests) = &mut self.pull_requests {
                        pull_requests.next_round();
                    }
                    self.promotions.next_round(self.pipeline.documents(), &mut self.queue);
                    self.shadow.next_round(self.pipeline.documents(), &mut self.queue);
                    if self.context.mode != Mode::Preview {
                        self.pipeline
                            .keep_versions(self.status.records().documents().flat_map(|(_, it)| it.versions()));
                    }
                    if !self.context.choice.is_partial()
                        && self.status.are_all_below(Activity::Busy, self.pipeline.documents())
                    {
                        self.pipeline.remove_unused_mirrors();
                    }
                }
                Some(PipelineOutput::Recalled(Recalled { record, cluster, render_results, failure })) => {
                    if let Some(sync) = self.clusters.get_mut(&cluster) {
                        sync.recall(&record, render_results, failure);
                    }
                }
                None => {}
            },
            Message::Clusters(event) => match self.clusters.handle(event, now) {
                Some(ClusterOutput::ControllerChanged(record)) => self.queue.add(&record),
                Some(ClusterOutput::Event(record, subject, event)) => self.status.add_event(&record, subject, event),
                Some(ClusterOutput::Wrote(record)) => self.status.note_write(&record),
                Some(ClusterOutput::Merged(url)) => self.pipeline.expect_commit(&url, &mut self.queue, now),
                None => {}
            },
            Message::Shadow(event) => self.shadow.handle(event, self.pipeline.documents_mut(), &mut self.queue),
            Message::ArgoCd(event) => {
                if let Some(argocd) = &mut self.argocd {
                    argocd.handle(event);
                }
            }
            Message::Promotions(counted) => {
                self.promotions.finish_count(*counted, self.pipeline.documents_mut(), &mut self.queue);
            }
            Message::Status(event) => self.status.handle(event, &mut self.clusters, &mut self.queue, now),
        }
    }

    /// Starts the next Events, with no step. `false` once none is left waiting.
    pub fn publish_more(&mut self, now: Instant) -> bool {
        self.status.flush(self.is_stopping(), now);
        self.status.has_queued_events()
    }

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
                let (documents, records) = (self.pipeline.documents_mut(), self.status.records());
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

    /// When to take a step although no message has come.
    pub fn wake_at(&self) -> Option<Instant> {
        let mut times = vec![self.status.wake_at(self.is_stopping()), self.stopping_until];
        if !self.is_stopping() {
            times.extend([self.queue.wake_at(), self.pipeline.wake_at(), self.clusters.wake_at()]);
            times.push(self.argocd.as_ref().and_then(ArgoCd::wake_at));
            times.push(self.progress.as_ref().and_then(ProgressCounter::wake_at));
        }
        times.into_iter().flatten().min()
    }

    /// Whether there is nothing left to wait for in this mode.
    pub fn is_over(&mut self, now: Instant) -> bool {
        if let Some(until) = self.stopping_until {
            return (self.clusters.stop() && self.status.is_idle()) || until <= now;
        }
        match self.context.mode {
            Mode::Forever(_) => false,
            _ if self.argocd.as_ref().is_some_and(|argocd| !argocd.is_idle()) => false,
            Mode::Preview if self.context.choice == Choice::Pending && self.has_outline() => true,
            Mode::Preview => changes::can_plan(&self.pipeline, &self.clusters),
            Mode::UntilSynced | Mode::UntilReady => {
                let has_ended = self.status.is_idle()
                    && self.shadow.is_idle()
                    && !self.clusters.has_requests_in_flight()
                    && self.status.is_at_rest(&self.pipeline, &self.clusters)
                    && self.status.are_all_below(awaited_activity(self.context.mode), self.pipeline.documents());
                has_ended || self.status.records().error().is_some()
            }
        }
    }

    fn has_outline(&self) -> bool {
        !self.pipeline.is_reading() && self.pipeline.documents().is_tree_read()
    }

    pub async fn finish(mut self) -> Summary {
        let is_stopping = self.is_stopping();
        self.status.finish_announcing(&self.pipeline, &self.clusters, is_stopping).await;
        if self.context.mode == Mode::Preview {
            let records = self.status.records();
            return Summary::of_preview(&self.context.choice, &self.pipeline, &self.clusters, records, is_stopping);
        }
        Summary::of_run(&self.context, &self.pipeline, &self.clusters, &self.status)
    }
}
