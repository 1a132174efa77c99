//! All that is told to the outside world beside the records: commit statuses, and messages to receivers.

use std::time::Instant;

use futures::future::OptionFuture;

use super::{commit_status::commit_status, records::Records};
use crate::{
    cluster::Api,
    model::RecordName,
    notify::{Commit, CommitStatusReporter, Notifier},
    reconcile::{
        context::{Mode, ReconcilerContext},
        pipeline::Pipeline,
        queue::WorkQueue,
        tasks::now,
    },
    record::{Event, Status},
};

/// The default tells nothing.
#[derive(Default)]
pub(super) struct Announcer {
    commit_reporter: Option<CommitStatusReporter>,
    notifier: Option<Notifier>,
}

fn commit_in_force(pipeline: &Pipeline) -> Commit {
    let Some(commit) = pipeline.documents().commit() else { return Commit::default() };
    let summary = commit.snapshot.commit_summary().unwrap_or_default();
    Commit {
        revision: commit.snapshot.revision().into(),
        author: summary.author.clone(),
        subject: summary.subject.clone(),
    }
}

impl Announcer {
    pub fn new(context: &ReconcilerContext, records: &Records, home: &Api) -> Self {
        // With `--only`, it would speak for the documents that were left out too.
        if context.mode == Mode::Preview || context.choice.is_partial() {
            return Self::default();
        }
        let config = &context.config;
        let revision = &records.status(records.own()).revision;
        let reader = home.writing_as(config.spec.user()).reading_as_writer();
        Self {
            commit_reporter: CommitStatusReporter::start(config, revision, home.fence().clone()),
            notifier: Some(Notifier::new(config, reader, context.metrics.clone())),
        }
    }

    /// Call it before the status is written, since that keeps what was told.
    pub fn note_status(&mut self, record: &RecordName, status: Option<&mut Status>) {
        match (&mut self.notifier, status) {
            (Some(notifier), Some(status)) => notifier.update(record, status, now()),
            (Some(notifier), None) => notifier.forget(record, now()),
            (None, _) => {}
        }
    }

    pub fn note_event(&mut self, record: &RecordName, event: &Event) {
        if let Some(notifier) = &mut self.notifier {
            notifier.note_event(record, event, now());
        }
    }

    pub fn follow_alerts(&mut self, pipeline: &Pipeline, queue: &mut WorkQueue) {
        if self.notifier.as_mut().is_some_and(|notifier| notifier.set_alerts(pipeline.documents().alerts())) {
            queue.add_all();
        }
    }

    pub fn advance(&mut self, pipeline: &Pipeline, records: &Records, mode: Mode, is_at_rest: bool) {
        if let Some(reporter) = &mut self.commit_reporter {
            reporter.report(commit_status(pipeline, records, mode, is_at_rest, false));
        }
        if let Some(notifier) = &mut self.notifier {
            notifier.advance(is_at_rest, || commit_in_force(pipeline), now());
        }
    }

    /// Whether `advance` has any use for its `is_at_rest`, which takes a walk over all documents to find out.
    pub fn is_active(&self) -> bool {
        self.commit_reporter.is_some() || self.notifier.as_ref().is_some_and(Notifier::has_news)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.notifier.as_ref()?.wake_at()
    }

    /// Tells what is left, and waits a little for that to be taken.
    pub fn finish(
        self,
        (pipeline, records): (&Pipeline, &Records),
        mode: Mode,
        is_at_rest: bool,
        is_stopping: bool,
    ) -> impl Future<Output = ()> + use<> {
        let Self { mut commit_reporter, notifier } = self;
        if let Some(reporter) = &mut commit_reporter {
            reporter.report(commit_status(pipeline, records, mode, is_at_rest, !mode.is_daemon()));
        }
        let statuses = OptionFuture::from(commit_reporter.map(|it| it.finish(is_stopping)));
        let messages = OptionFuture::from(notifier.map(|it| it.finish(commit_in_force(pipeline), is_stopping)));
        async move {
            tokio::join!(statuses, messages);
        }
    }
}
