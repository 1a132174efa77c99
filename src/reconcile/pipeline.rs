//! From git to what each document wants: fetch, read and render. Every command that reads documents runs this.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    context::Following,
    documents::{DocumentEvent, Documents, Recalled, RenderTarget},
    queue::WorkQueue,
    sources::{Fetcher, FetcherEvent, Sources},
    tasks::Tasks,
};
use crate::{
    config::Location,
    metrics::RepoMetrics,
    model::{RepoUrl, Version},
    plan::{self, Freshness, Intent},
    render::{Fetched, RenderEnv, SourceId},
};

pub(super) enum PipelineEvent {
    Fetcher(FetcherEvent),
    Documents(DocumentEvent),
}

/// What an event means for the parts after the pipeline.
pub(super) enum PipelineOutput {
    /// A fetch of the RepoConfig's own repository has ended, well or not.
    NextRound,
    Recalled(Recalled),
}

pub(super) struct Pipeline {
    sources: Sources,
    fetcher: Fetcher,
    documents: Documents,
}

impl Pipeline {
    /// With no `interval`, a source is fetched again only when there is a reason.
    pub fn new(
        env: Arc<RenderEnv>,
        interval: Option<Duration>,
        following: Following,
        metrics: Arc<RepoMetrics>,
        tasks: &Tasks<PipelineEvent>,
        now: Instant,
    ) -> Self {
        let sources = Sources::new(SourceId::Repository(env.config.location.clone()), interval, now);
        let fetcher = Fetcher::new(env.clone(), following, metrics, tasks.map(PipelineEvent::Fetcher));
        fetcher.publish(&sources);
        Self { sources, fetcher, documents: Documents::new(env, tasks.map(PipelineEvent::Documents)) }
    }

    /// If the RepoConfig reads a folder, has it read again as soon as a file changes.
    pub fn watch_folder(&self, work_dir: &Path) {
        if let Location::Folder(folder) = &self.documents.env().config.location {
            self.fetcher.watch_folder(folder, work_dir);
        }
    }

    /// Lets a copy in the work folder be used for a source that is down, if it is at the revision given for its URL.
    pub fn trust_revisions(&mut self, revisions: BTreeMap<String, String>) {
        self.sources.set_recorded(revisions);
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// What each source holds now.
    pub fn fetched(&mut self) -> Arc<Fetched> {
        self.sources.readable()
    }

    pub fn documents(&self) -> &Documents {
        &self.documents
    }

    pub fn documents_mut(&mut self) -> &mut Documents {
        &mut self.documents
    }

    pub fn handle(&mut self, event: PipelineEvent, queue: &mut WorkQueue, now: Instant) -> Option<PipelineOutput> {
        match event {
            PipelineEvent::Documents(event) => self.documents.handle(event, queue, now).map(PipelineOutput::Recalled),
            PipelineEvent::Fetcher(FetcherEvent::FolderChanged) => {
                self.sources.trigger_main(now);
                None
            }
            PipelineEvent::Fetcher(FetcherEvent::Fetched(fetched)) => {
                let id = fetched.outcome.fetch.id.clone();
                self.fetcher.note(&fetched, &self.sources);
                if self.sources.finish(fetched.outcome, now) {
                    self.documents.note_change_of(&id, queue);
                }
                if id != *self.sources.main() {
                    return None;
                }
                self.documents.next_round(queue, now);
                if let Some(snapshot) = self.sources.snapshot(&id) {
                    self.documents.note_fetched(snapshot);
                }
                Some(PipelineOutput::NextRound)
            }
        }
    }

    /// Fetches everything now, and ends every backoff.
    pub fn trigger(&mut self, queue: &mut WorkQueue, now: Instant) {
        self.sources.trigger(now);
        self.documents.retry_all(queue, now);
    }

    /// This repository is known to have a new commit, so what reads it waits for a fetch.
    pub fn expect_commit(&mut self, repository: &RepoUrl, queue: &mut WorkQueue, now: Instant) {
        for id in self.sources.expect_commit(repository, now) {
            self.documents.note_change_of(&id, queue);
        }
    }

    /// Has every render wait for a fetch of what it reads.
    pub fn await_all_sources(&mut self, queue: &mut WorkQueue, now: Instant) {
        for id in self.sources.await_all(now) {
            self.documents.note_change_of(&id, queue);
        }
    }

    /// Call it before `render`.
    pub fn follow_sources(&mut self, now: Instant) {
        if let Some(ids) = self.documents.take_new_sources() {
            self.sources.follow(ids, now);
            self.fetcher.publish(&self.sources);
        }
    }

    /// See [`Documents::render`].
    pub fn render(&mut self, target: RenderTarget, queue: &mut WorkQueue, now: Instant) -> Option<Intent> {
        self.documents.render(target, &mut self.sources, queue, now)
    }

    /// A deletion is waiting, so every source that may have missed a commit is fetched.
    pub fn confirm_sources(&mut self, now: Instant) {
        self.sources.confirm(now);
    }

    /// Starts the fetches that are due, and the reading of a new commit.
    pub fn start_work(&mut self, now: Instant) {
        if let Some(snapshot) = self.sources.snapshot(self.sources.main()) {
            self.documents.start_reading(snapshot);
        }
        self.fetcher.start_due(&mut self.sources, now);
    }

    /// The work folder keeps the commits of these, and the newest, which a record may be about to name.
    pub fn keep_versions<'a>(&mut self, versions: impl Iterator<Item = &'a Version>) {
        let mut revisions: BTreeSet<_> = versions.flat_map(Version::revisions).map(String::as_str).collect();
        revisions.extend(self.sources.snapshot(self.sources.main()).map(|newest| newest.revision()));
        self.fetcher.keep(revisions);
    }

    /// Call it only while no document is being rendered, since a render may ask for further sources.
    pub fn remove_unused_mirrors(&mut self) {
        if self.documents.commit().is_some() {
            self.fetcher.remove_unused_mirrors(&self.sources);
        }
    }

    /// Every document is Synced at the commits that were last fetched.
    pub fn note_applied(&mut self) {
        self.fetcher.note_applied();
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.sources.wake_at()
    }

    /// Whether the newest commit's documents are yet to be known.
    pub fn is_reading(&self) -> bool {
        self.documents.has_unread_commit() || self.sources.is_awaited(self.sources.main())
    }

    /// Whether any source has a commit that is yet to be fetched or read.
    pub fn is_catching_up(&self) -> bool {
        self.documents.has_unread_commit() || self.sources.is_any_awaited()
    }

    /// Why no newer commit than the one in force is known, if fetching or reading one has failed.
    pub fn source_error(&self) -> Option<&String> {
        self.documents.read_error().or(self.sources.error(self.sources.main()))
    }

    /// A remote base or file that has never been fetched is left out. That is its document's fault, since its URL may
    /// be wrong.
    pub fn fetch_errors(&self) -> Vec<&String> {
        self.fetch_errors_of(|_| true)
    }

    /// What is wrong with the commit and the sources, as far as the chosen documents are concerned.
    pub fn errors_of_chosen(&self) -> Vec<String> {
        let unfetched = self.fetch_errors_of(|id| id == self.sources.main() || self.documents.is_read_by_chosen(id));
        let unread = self.documents.read_error().into_iter().chain(unfetched).cloned();
        unread.chain(self.documents.faults_of_chosen().iter().map(ToString::to_string)).collect()
    }

    fn fetch_errors_of(&self, counts: impl Fn(&SourceId) -> bool) -> Vec<&String> {
        let is_source_repo = |id: &SourceId| {
            let mut urls = self.documents.iter().flat_map(|(_, document)| document.source_repos());
            urls.any(|url| id.git_url() == Some(url))
        };
        let mut errors = Vec::new();
        for (id, error, is_in_force) in self.sources.failures() {
            if (is_in_force || id == self.sources.main() || is_source_repo(id)) && counts(id) {
                errors.push(error);
            }
        }
        errors
    }

    /// What the planners must know of the commit as a whole. `None` while the first is being fetched or read.
    pub fn planner_commit(&self) -> Option<plan::Commit> {
        let mut told = plan::Commit::default();
        let whole_repository = || Some("the repository".to_owned());
        match self.documents.commit() {
            None => {
                self.source_error()?;
                told.unreadable = whole_repository();
            }
            Some(commit) => {
                if let Some(diagnostic) = commit.diagnostics.first() {
                    told.unreadable = Some(diagnostic.path.clone());
                } else if self.documents.read_error().is_some() {
                    told.unreadable = whole_repository();
                }
                told.is_parent_rendering = self.documents.is_parent_rendering();
                told.broken_parent = self.documents.broken_parent().cloned();
                told.has_no_documents = commit.has_no_documents;
                told.has_newly_empty_document = self.documents.has_empty_successor();
            }
        }
        told.freshness = self.sources.freshness();
        // The planners still have the documents of the commit before, which the other sources may have moved on from.
        if told.freshness == Freshness::Confirmed && self.documents.has_unread_commit() && self.sources.has_several() {
            told.freshness = Freshness::Unconfirmed;
        }
        Some(told)
    }
}
