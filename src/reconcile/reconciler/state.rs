//! The reconciler's parts, which event goes to which, and when it has finished.

use std::time::{Duration, Instant};

use crate::{
    cluster::{Connection, Members},
    reconcile::{
        argocd::{ArgoCd, ArgoCdEvent},
        changes,
        choice::Choice,
        clusters::{ClusterOutput, Clusters, ClustersEvent},
        context::{Mode, ReconcilerContext},
        counts::Counted,
        documents::Recalled,
        pipeline::{Pipeline, PipelineEvent, PipelineOutput},
        progress::{ProgressCounter, awaited_activity},
        promotions::Promotions,
        pull_requests::PullRequests,
        queue::WorkQueue,
        rollouts::Rollouts,
        setup::planner_setup,
        shadow::{Shadow, ShadowEvent},
        status_writer::{Activity, StatusEvent, StatusWriter},
        steps::Steps,
        summary::Summary,
        tasks::Tasks,
    },
    record::{Record, Store},
};

/// For the requests in flight at a stop.
const GRACE: Duration = Duration::from_secs(6);

pub(in crate::reconcile) enum Message {
    Pipeline(PipelineEvent),
    Clusters(ClustersEvent),
    Status(StatusEvent),
    Shadow(ShadowEvent),
    ArgoCd(ArgoCdEvent),
    Promotions(Box<Counted>),
}

pub(in crate::reconcile) struct Reconciler {
    pub(super) context: ReconcilerContext,
    pub(super) queue: WorkQueue,
    pub(super) pipeline: Pipeline,
    pub(super) clusters: Clusters,
    pub(super) status: StatusWriter,
    pub(super) shadow: Shadow,
    /// `None` unless the RepoConfig has `argocd`.
    pub(super) argocd: Option<ArgoCd>,
    pub(super) promotions: Promotions,
    pub(super) pull_requests: Option<PullRequests>,
    pub(super) rollouts: Rollouts,
    pub(super) steps: Steps,
    pub(super) progress: Option<ProgressCounter>,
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

    pub(super) fn set_members(&mut self, members: Members, now: Instant) {
        let labels = members.iter().map(|(name, member)| (name.clone(), member.labels.clone())).collect();
        self.pipeline.documents_mut().set_clusters(labels, &mut self.queue);
        let setup = |cluster: &_, home: &_, connection: &_| {
            planner_setup(&self.context, self.status.records(), cluster, home, connection)
        };
        for cluster in self.clusters.set_members(members, setup, now) {
            self.pipeline.documents_mut().note_new_connection(&cluster, &mut self.queue);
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
                    if let Some(sync) = self.clusters.get_mut(&cluster)
                        && !sync.recall(&record, render_results, failure)
                    {
                        self.pipeline.documents_mut().note_failed_recall(&record, &cluster);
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
