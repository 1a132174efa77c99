//! One document's render for one cluster: its last result, and whether it must be made again.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use super::cluster_watches::ClusterChange;
use crate::{
    document::Document,
    kinds::{RenderOutcome, RenderResult},
    model::{Backoff, Destination, Diagnostic, RepoUrl, summarise},
    plan::Intent,
    render::{ClusterInputs, SourceId},
};

/// A render may fail for a reason outside the commit, such as a damaged mirror.
const RETRY: Backoff = Backoff::millis(5_000, 300_000);

pub(super) enum RenderError {
    Invalid(Vec<Diagnostic>),
    /// Why the document's `sourceRepo` cannot be fetched.
    SourceRepo(String),
    /// What the render needs from the network, while it is offline.
    Skipped(String),
}

pub(super) struct ClusterRender {
    /// `None` if the document no longer goes to this cluster.
    destination: Option<Destination>,
    source_repo: Result<Option<RepoUrl>, Vec<Diagnostic>>,
    /// The remote bases and files that the render read, or that its last try asked for.
    remotes: BTreeSet<SourceId>,
    last: Option<Arc<RenderResult>>,
    error: Option<RenderError>,
    /// Changes with the inputs.
    generation: u64,
    /// Whether `last` or `error` is of this generation.
    is_current: bool,
    is_running: bool,
    /// The sources that changed while the render ran, and that it may turn out to have read.
    changed_meanwhile: BTreeSet<SourceId>,
    /// What the last try read from the cluster.
    cluster_inputs: ClusterInputs,
    cluster_changed_meanwhile: Vec<ClusterChange>,
    /// Whether the next render must read the document's releases again.
    rereads_releases: bool,
    failures: u32,
    /// When to render again although no input is known to have changed.
    again_at: Option<Instant>,
}

/// Unique in the process, since a render can outlive its document and come back to a new one of that name.
pub(super) fn new_generation() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl ClusterRender {
    pub fn new() -> Self {
        Self {
            destination: None,
            source_repo: Ok(None),
            remotes: BTreeSet::new(),
            last: None,
            error: None,
            generation: new_generation(),
            is_current: false,
            is_running: false,
            changed_meanwhile: BTreeSet::new(),
            cluster_inputs: ClusterInputs::default(),
            cluster_changed_meanwhile: Vec::new(),
            rereads_releases: false,
            failures: 0,
            again_at: None,
        }
    }

    pub fn select(&mut self, destination: Destination, source_repo: Result<Option<RepoUrl>, Vec<Diagnostic>>) {
        self.destination = Some(destination);
        self.source_repo = source_repo;
    }

    pub fn deselect(&mut self) {
        self.destination = None;
    }

    pub fn destination(&self) -> Option<&Destination> {
        self.destination.as_ref()
    }

    pub fn source_repo(&self) -> Option<&RepoUrl> {
        self.source_repo.as_ref().ok()?.as_ref()
    }

    /// Why `spec.sourceRepo` names no repository for this cluster.
    pub fn source_repo_error(&self) -> Option<&Vec<Diagnostic>> {
        self.source_repo.as_ref().err()
    }

    /// All that the render reads beside the RepoConfig's own repository.
    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.source_repo().map(SourceId::from).into_iter().chain(self.remotes.iter().cloned())
    }

    /// The last render that succeeded, which may be out of date.
    pub fn last(&self) -> Option<&Arc<RenderResult>> {
        self.last.as_ref()
    }

    /// Whether the newest inputs have been rendered, well or not.
    pub fn is_finished(&self) -> bool {
        self.is_current && !self.is_running
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn current(&self) -> Option<&Arc<RenderResult>> {
        if self.is_finished() { self.last() } else { None }
    }

    /// The render of the newest inputs, if it succeeded.
    pub fn sound(&self) -> Option<&Arc<RenderResult>> {
        if self.error.is_none() { self.current() } else { None }
    }

    pub fn skipped(&self) -> Option<&str> {
        match &self.error {
            Some(RenderError::Skipped(what)) => Some(what),
            _ => None,
        }
    }

    /// `None` until the render is finished.
    pub fn result(&self, document: &Document) -> Option<Result<Arc<RenderResult>, Vec<Diagnostic>>> {
        if !self.is_finished() {
            return None;
        }
        match &self.error {
            None => self.last.clone().map(Ok),
            Some(RenderError::Invalid(diagnostics)) => Some(Err(diagnostics.clone())),
            Some(RenderError::SourceRepo(why)) => Some(Err(vec![document.diagnostic("sourceRepo", why.clone())])),
            Some(RenderError::Skipped(_)) => Some(Err(Vec::new())),
        }
    }

    pub fn intent(&self) -> Intent {
        if !self.is_current {
            return Intent::Rendering;
        }
        match (&self.error, &self.last) {
            (Some(RenderError::Invalid(diagnostics)), _) => Intent::Broken(summarise(diagnostics)),
            (Some(RenderError::SourceRepo(why) | RenderError::Skipped(why)), _) => Intent::Broken(why.clone()),
            (None, Some(last)) => Intent::Wants(last.wanted.clone()),
            (None, None) => Intent::Rendering,
        }
    }

    /// For a render that is due, and is not started because of the document's dependencies.
    pub fn deferred_intent(&self) -> Intent {
        if self.is_current { self.intent() } else { Intent::Deferred }
    }

    pub fn has_never_succeeded(&self) -> bool {
        self.error.is_some() && self.last.is_none()
    }

    pub fn may_have_asked_for_apis(&self) -> bool {
        self.is_running || self.error.is_some() || self.cluster_inputs.capabilities.is_some()
    }

    pub fn cluster_inputs(&self) -> &ClusterInputs {
        &self.cluster_inputs
    }

    /// Whether the render is now due.
    pub fn note_cluster_change(&mut self, change: &ClusterChange) -> bool {
        if self.is_running {
            self.cluster_changed_meanwhile.push(change.clone());
            return false;
        }
        let is_outdated = change.outdates(&self.cluster_inputs);
        if is_outdated {
            self.invalidate();
        }
        is_outdated
    }

    /// The document's releases may not be what the last render found.
    pub fn reread_releases(&mut self) {
        let may_have_releases =
            self.is_running || self.last.as_ref().is_some_and(|last| !last.wanted.releases.is_empty());
        if may_have_releases {
            self.rereads_releases = true;
            self.invalidate();
        }
    }

    pub fn rereads_releases(&self) -> bool {
        self.rereads_releases
    }

    /// Whether a dependency may bring what the last try looked for in the cluster.
    pub fn may_lack_cluster_objects(&self) -> bool {
        let is_missing = self.cluster_inputs.objects.values().any(Option::is_none);
        let is_undeployed = |last: &Arc<RenderResult>| last.wanted.releases.iter().any(|it| it.occasion.is_some());
        let has_guessed = self.cluster_inputs.has_looked_up
            && (self.error.is_some() || self.last.as_ref().is_some_and(is_undeployed));
        is_missing || has_guessed
    }

    pub fn is_due(&self, now: Instant) -> bool {
        !self.is_running && (!self.is_current || self.again_at.is_some_and(|at| at <= now))
    }

    pub fn again_at(&self) -> Option<Instant> {
        self.again_at
    }

    /// The last result stays current until the new one comes.
    pub fn repeat_at(&mut self, at: Instant) {
        self.again_at = Some(at);
    }

    pub fn cancel_retry(&mut self) {
        self.again_at = None;
    }

    pub fn invalidate(&mut self) {
        self.generation = new_generation();
        self.is_current = false;
        self.failures = 0;
        self.again_at = None;
    }

    /// After a new commit, whose version of the document is `document`. `has_same_files` if that commit touched no
    /// file that the render read.
    pub fn note_commit(&mut self, document: Option<&Document>, has_same_files: bool) {
        let is_same_document = self.last.as_ref().map(|last| last.digest) == document.map(|document| document.digest);
        let reads_own_repository = matches!(self.source_repo, Ok(None));
        let is_sound = self.is_current && self.error.is_none();
        if !(is_sound && is_same_document && reads_own_repository && has_same_files) {
            self.invalidate();
        }
    }

    pub fn note_change_of(&mut self, id: &SourceId) {
        if self.sources().any(|source| source == *id) {
            self.invalidate();
        } else if self.is_running {
            self.changed_meanwhile.insert(id.clone());
        }
    }

    /// For a render that cannot even start. It is tried again when its inputs change.
    pub fn fail(&mut self, error: RenderError) {
        self.error = Some(error);
        self.is_current = true;
        self.again_at = None;
    }

    /// Gives the generation to pass to `finish`.
    pub fn start(&mut self) -> u64 {
        self.is_running = true;
        self.again_at = None;
        self.generation
    }

    /// Whether the render now reads other sources than before.
    pub fn finish(&mut self, generation: u64, outcome: RenderOutcome, now: Instant) -> bool {
        let RenderOutcome { result, asked, origins, cluster_inputs, skipped } = outcome;
        let before = self.remotes.clone();
        self.is_running = false;
        let has_read_old = !std::mem::take(&mut self.changed_meanwhile).is_disjoint(&asked);
        let changes = std::mem::take(&mut self.cluster_changed_meanwhile);
        let has_read_old = has_read_old || changes.iter().any(|change| change.outdates(&cluster_inputs));
        self.cluster_inputs = cluster_inputs;
        self.is_current = generation == self.generation && result.is_some() && !has_read_old;
        match result {
            Some(Ok(render_result)) => {
                self.remotes = render_result.inputs().remotes();
                self.remotes.extend(origins);
                self.last = Some(render_result);
                self.rereads_releases &= generation != self.generation;
                self.error = None;
                self.failures = 0;
            }
            Some(Err(diagnostics)) => {
                self.remotes = asked;
                self.error = Some(skipped.map_or(RenderError::Invalid(diagnostics), RenderError::Skipped));
                self.failures = self.failures.saturating_add(1);
                self.again_at = self.is_current.then(|| now + RETRY.jittered(self.failures));
            }
            None => self.remotes.extend(asked),
        }
        self.remotes != before
    }
}
