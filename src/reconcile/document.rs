//! One document: what the newest commit says of it, and its render for each cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use super::{
    counts::ChangeCounts,
    earlier::Recall,
    mailbox::{Mailbox, Message},
};
use crate::{
    cluster::Members,
    config::RepoConfig,
    document::{Document, DocumentStatus},
    kinds::{RenderCache, RenderOutcome, RenderRequest, RenderResult, source_repo},
    model::{Backoff, ClusterName, Destination, DocumentId, RecordName, RepoUrl, summarise},
    plan::{Intent, Notice, RemovalReason, Report},
    render::{Pinned, SourceId},
};

/// A render may fail for a reason outside the commit, such as a damaged mirror.
const RETRY: Backoff = Backoff::millis(5_000, 300_000);

pub(super) struct DocumentEntry {
    pub id: DocumentId,
    pub path: String,
    /// `None` until a commit has been read.
    pub listing: Option<DocumentStatus>,
    /// The last valid version that this process saw, which runs on while a newer one is invalid.
    pub in_force: Option<Arc<Document>>,
    pub cache: Arc<RenderCache>,
    pub renders: BTreeMap<ClusterName, Render>,
    /// Since it last came to rest.
    pub recent: ChangeCounts,
    pub total: ChangeCounts,
    pub busy_since: Option<Instant>,
    pub activity: Activity,
    /// The reports that its record was last brought in line with, and whether anything had been applied by then.
    pub reported: (BTreeMap<ClusterName, Report>, bool),
    /// Whether this process has said how it stands.
    pub is_announced: bool,
    /// Whether this process has repaired any of its objects, or its controller has written anything.
    pub has_written: bool,
    /// The last `towline retry` that this process acted on.
    pub retried: Option<String>,
}

/// What waiting for a document can bring, the most hopeful last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    /// Nothing, without a new commit or a command.
    Settled,
    /// It may yet become Ready.
    Hopeful,
    /// It is applied further once a wave or a dependency is healthy.
    Waiting,
    Busy,
}

pub(super) struct Render {
    /// `None` if the document no longer goes there.
    pub destination: Option<Destination>,
    pub source: Result<Option<RepoUrl>, String>,
    /// The remote bases and files that it reads, or that its last try asked for.
    pub remotes: BTreeSet<SourceId>,
    pub last: Option<Arc<RenderResult>>,
    pub recall: Recall,
    error: Option<String>,
    /// Changes with the inputs. The result above is for the newest of them if `is_current`.
    epoch: u64,
    is_current: bool,
    is_running: bool,
    /// The sources that changed while it ran, and that it may turn out to have read.
    changed_meanwhile: BTreeSet<SourceId>,
    failures: u32,
    pub again_at: Option<Instant>,
}

impl DocumentEntry {
    pub fn new(id: DocumentId, path: String) -> Self {
        Self {
            id,
            path,
            listing: None,
            in_force: None,
            cache: Arc::default(),
            renders: BTreeMap::new(),
            recent: ChangeCounts::default(),
            total: ChangeCounts::default(),
            busy_since: None,
            activity: Activity::Busy,
            reported: Default::default(),
            is_announced: false,
            has_written: false,
            retried: None,
        }
    }

    /// Takes in a new commit. `is_unchanged` says whether that left a cluster's inputs alone.
    pub fn list(&mut self, path: String, listing: DocumentStatus, is_unchanged: impl Fn(&ClusterName) -> bool) {
        match &listing {
            DocumentStatus::Valid(document) => self.in_force = Some(document.clone()),
            DocumentStatus::Invalid(_) => {}
            DocumentStatus::Deselected | DocumentStatus::Removed => self.in_force = None,
        }
        (self.path, self.listing) = (path, Some(listing));
        let digest = self.in_force.as_ref().map(|document| document.digest);
        for (cluster, render) in &mut self.renders {
            let is_same = render.error.is_none() && render.last.as_ref().map(|last| last.digest) == digest;
            if !(render.is_current && is_same && render.source == Ok(None) && is_unchanged(cluster)) {
                render.outdate();
            }
        }
    }

    /// Works out which clusters it goes to, and what it reads for each.
    pub fn select_clusters(&mut self, config: &RepoConfig, members: &Members) {
        self.renders.values_mut().for_each(|render| render.destination = None);
        let Some(document) = &self.in_force else { return };
        for (name, member) in members.iter().filter(|(name, member)| config.sends(document, name, &member.labels)) {
            let destination = Destination { name: name.clone(), labels: Some(member.labels.clone()) };
            let render = self.renders.entry(name.clone()).or_insert_with(Render::new);
            render.source = source_repo(document, &destination, config).map_err(|diagnostics| summarise(&diagnostics));
            render.destination = Some(destination);
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &ClusterName> {
        self.renders.iter().filter(|(_, render)| render.destination.is_some()).map(|(name, _)| name)
    }

    pub fn is_aimed_at(&self, cluster: &str) -> bool {
        self.renders.get(cluster).is_some_and(|render| render.destination.is_some())
    }

    /// Its `sourceRepo` for each cluster.
    pub fn source_repos(&self) -> impl Iterator<Item = &RepoUrl> {
        self.targets().filter_map(|name| self.renders[name].source.as_ref().ok()?.as_ref())
    }

    /// All that it reads beside the RepoConfig's own repository.
    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.targets().flat_map(|name| self.renders[name].sources())
    }

    /// For a summary. Members, nodes, pull requests and repairs count as one change, if there is no other.
    pub fn total(&self) -> ChangeCounts {
        let mut total = self.total.clone();
        if self.has_written && total.is_empty() {
            total.add(&Notice::Applied(self.id.placeholder()));
        }
        total
    }

    pub fn hydrates(&self) -> bool {
        self.in_force.as_ref().is_some_and(|document| document.hydrates())
    }

    pub fn pins_images(&self) -> bool {
        self.in_force.as_ref().is_some_and(|document| document.pins_images())
    }

    /// Those of all its clusters, sorted. `None` while there is no telling.
    pub fn pinned(&self) -> Option<BTreeSet<&Pinned>> {
        let lasts = self.targets().map(|name| self.renders[name].last.as_ref());
        let lasts: Vec<_> = lasts.flatten().collect();
        (!lasts.is_empty()).then(|| lasts.into_iter().flat_map(|last| last.pinned()).collect())
    }

    pub fn removal_reason(&self) -> Option<RemovalReason> {
        match self.listing {
            Some(DocumentStatus::Removed) => Some(RemovalReason::Removed),
            Some(DocumentStatus::Deselected) => Some(RemovalReason::Deselected),
            _ => None,
        }
    }

    pub fn diagnostics(&self) -> Option<String> {
        if let Some(DocumentStatus::Invalid(diagnostics)) = &self.listing { Some(summarise(diagnostics)) } else { None }
    }

    /// For a cluster that it does not target. `fetch_error` is why no commit has been read, if so.
    pub fn absent_intent(&self, fetch_error: Option<&String>) -> Intent {
        match (self.removal_reason(), &self.in_force, self.diagnostics().or(fetch_error.cloned())) {
            (Some(removal_reason), ..) => Intent::Departed(removal_reason),
            (None, Some(_), _) => Intent::Departed(RemovalReason::Deselected),
            (None, None, Some(message)) => Intent::Broken(message),
            (None, None, None) => Intent::Rendering,
        }
    }
}

/// Unique, since a render can outlive its document and come back to a new one of that name.
fn new_epoch() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl Render {
    fn new() -> Self {
        Self {
            destination: None,
            source: Ok(None),
            remotes: BTreeSet::new(),
            last: None,
            recall: Recall::default(),
            error: None,
            epoch: new_epoch(),
            is_current: false,
            is_running: false,
            changed_meanwhile: BTreeSet::new(),
            failures: 0,
            again_at: None,
        }
    }

    pub fn outdate(&mut self) {
        self.epoch = new_epoch();
        self.is_current = false;
        self.failures = 0;
        self.again_at = None;
    }

    pub fn source_repo(&self) -> Option<SourceId> {
        self.source.as_ref().ok()?.as_ref().map(SourceId::from)
    }

    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.source_repo().into_iter().chain(self.remotes.iter().cloned())
    }

    pub fn note_change_of(&mut self, id: &SourceId) {
        if self.sources().any(|source| source == *id) {
            self.outdate();
        } else if self.is_running {
            self.changed_meanwhile.insert(id.clone());
        }
    }

    pub fn has_never_succeeded(&self) -> bool {
        self.error.is_some() && self.last.is_none()
    }

    pub fn current(&self) -> Option<Arc<RenderResult>> {
        self.last.clone().filter(|_| self.is_current && !self.is_running)
    }

    pub fn may_have_asked_cluster(&self) -> bool {
        self.is_running
            || self.error.is_some()
            || self.last.as_ref().is_some_and(|last| last.inputs().include_capabilities())
    }

    pub fn is_due(&self, now: Instant) -> bool {
        !self.is_running && (!self.is_current || self.again_at.is_some_and(|at| at <= now))
    }

    /// While it is due, and not started because of the document's dependencies.
    pub fn deferred_intent(&self) -> Intent {
        if self.is_current { self.intent() } else { Intent::Deferred }
    }

    pub fn intent(&self) -> Intent {
        match (&self.error, &self.last) {
            (Some(message), _) if self.is_current => Intent::Broken(message.clone()),
            (None, Some(last)) if self.is_current => Intent::Wants(last.wanted.clone()),
            _ => Intent::Rendering,
        }
    }

    /// Its source cannot be had.
    pub fn refuse(&mut self, message: String) {
        (self.error, self.is_current, self.again_at) = (Some(message), true, None);
    }

    pub fn start(&mut self, mailbox: &Mailbox, record: RecordName, cluster: ClusterName, task: RenderRequest) {
        (self.is_running, self.again_at) = (true, None);
        let epoch = self.epoch;
        mailbox.spawn(async move {
            let outcome = task.run().await;
            Message::Rendered { record, cluster, epoch, outcome }
        });
    }

    /// Whether it now reads other sources than before.
    pub fn finish(&mut self, epoch: u64, RenderOutcome { result, asked }: RenderOutcome, now: Instant) -> bool {
        let before = self.remotes.clone();
        self.is_running = false;
        let has_read_old = !std::mem::take(&mut self.changed_meanwhile).is_disjoint(&asked);
        self.is_current = epoch == self.epoch && result.is_some() && !has_read_old;
        match result {
            Some(Ok(render_result)) => {
                self.remotes = render_result.inputs().remotes();
                self.last = Some(render_result);
                self.error = None;
                self.failures = 0;
            }
            Some(Err(diagnostics)) => {
                self.remotes = asked;
                self.error = Some(summarise(&diagnostics));
                self.failures = self.failures.saturating_add(1);
                self.again_at = self.is_current.then(|| now + RETRY.jittered(self.failures));
            }
            None => self.remotes.extend(asked),
        }
        self.remotes != before
    }
}
