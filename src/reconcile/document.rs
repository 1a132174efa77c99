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
    earlier::Recall,
    mailbox::{Mailbox, Message},
    tally::Tally,
};
use crate::{
    applier::{Rendition, Shelf, Task, source_repo},
    cluster::Members,
    config::RepoConfig,
    document::Document,
    model::{Backoff, ClusterName, Destination, DocumentId, Fault, RecordName, RepoUrl, summarise},
    plan::{Departure, Intent, Notice, Report},
    render::{Pinned, SourceId},
    source::Listing,
};

/// A render may fail for a reason outside the commit, such as a damaged mirror.
const RETRY: Backoff = Backoff::millis(5_000, 300_000);
/// Renders at once, over all RepoConfigs.
static RENDERERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

pub(super) struct Tracked {
    pub id: DocumentId,
    pub path: String,
    /// `None` until a commit has been read.
    pub listing: Option<Listing>,
    /// The last valid version that this process saw, which runs on while a newer one is invalid.
    pub in_force: Option<Arc<Document>>,
    pub shelf: Arc<Shelf>,
    pub renders: BTreeMap<ClusterName, Render>,
    /// Since it last came to rest.
    pub recent: Tally,
    pub total: Tally,
    pub busy_since: Option<Instant>,
    pub outlook: Outlook,
    /// The reports that its record was last brought in line with, and whether anything had been applied by then.
    pub reported: (BTreeMap<ClusterName, Report>, bool),
    /// Whether this process has said how it stands.
    pub is_announced: bool,
    /// Whether this process has repaired any of its objects, or its steward has written anything.
    pub has_written: bool,
    /// The last `towline retry` that this process acted on.
    pub retried: Option<String>,
}

/// What waiting for a document can bring, the most hopeful last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outlook {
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
    pub last: Option<Arc<Rendition>>,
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

pub(super) struct RenderOutcome {
    epoch: u64,
    /// `None` if it asked for a source that it was not given.
    result: Option<Result<Arc<Rendition>, Vec<Fault>>>,
    asked: BTreeSet<SourceId>,
}

impl Tracked {
    pub fn new(id: DocumentId, path: String) -> Self {
        Self {
            id,
            path,
            listing: None,
            in_force: None,
            shelf: Arc::default(),
            renders: BTreeMap::new(),
            recent: Tally::default(),
            total: Tally::default(),
            busy_since: None,
            outlook: Outlook::Busy,
            reported: Default::default(),
            is_announced: false,
            has_written: false,
            retried: None,
        }
    }

    /// Takes in a new commit. `is_unchanged` says whether that left a cluster's inputs alone.
    pub fn list(&mut self, path: String, listing: Listing, is_unchanged: impl Fn(&ClusterName) -> bool) {
        match &listing {
            Listing::Valid(document) => self.in_force = Some(document.clone()),
            Listing::Invalid(_) => {}
            Listing::Deselected | Listing::Removed => self.in_force = None,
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
    pub fn aim(&mut self, config: &RepoConfig, members: &Members) {
        self.renders.values_mut().for_each(|render| render.destination = None);
        let Some(document) = &self.in_force else { return };
        for (name, member) in members.iter().filter(|(name, member)| config.sends(document, name, &member.labels)) {
            let destination = Destination { name: name.clone(), labels: Some(member.labels.clone()) };
            let render = self.renders.entry(name.clone()).or_insert_with(Render::new);
            render.source = source_repo(document, &destination, config).map_err(|faults| summarise(&faults));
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
    pub fn total(&self) -> Tally {
        let mut total = self.total.clone();
        if self.has_written && total.is_empty() {
            total.add(&Notice::Applied(self.id.stand_in()));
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

    pub fn departure(&self) -> Option<Departure> {
        match self.listing {
            Some(Listing::Removed) => Some(Departure::Removed),
            Some(Listing::Deselected) => Some(Departure::Deselected),
            _ => None,
        }
    }

    pub fn faults(&self) -> Option<String> {
        if let Some(Listing::Invalid(faults)) = &self.listing { Some(summarise(faults)) } else { None }
    }

    /// For a cluster that it does not target. `fetch_error` is why no commit has been read, if so.
    pub fn absent_intent(&self, fetch_error: Option<&String>) -> Intent {
        match (self.departure(), &self.in_force, self.faults().or(fetch_error.cloned())) {
            (Some(departure), ..) => Intent::Departed(departure),
            (None, Some(_), _) => Intent::Departed(Departure::Deselected),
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

    pub fn current(&self) -> Option<Arc<Rendition>> {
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

    pub fn start(&mut self, mailbox: &Mailbox, record: RecordName, cluster: ClusterName, task: Task) {
        (self.is_running, self.again_at) = (true, None);
        let epoch = self.epoch;
        mailbox.spawn(async move {
            let _permit = RENDERERS.acquire().await;
            let document = task.document.clone();
            let render = move || {
                let result = task.render();
                let is_complete = task.remotes.lacking().is_empty();
                RenderOutcome { epoch, result: is_complete.then_some(result), asked: task.remotes.asked() }
            };
            let outcome = tokio::task::spawn_blocking(render).await.unwrap_or_else(|_| {
                let fault = document.item.fault(&[], "towline failed while rendering this; please report it");
                RenderOutcome { epoch, result: Some(Err(vec![fault])), asked: BTreeSet::new() }
            });
            Message::Rendered { record, cluster, outcome }
        });
    }

    /// Whether it now reads other sources than before.
    pub fn finish(&mut self, RenderOutcome { epoch, result, asked }: RenderOutcome, now: Instant) -> bool {
        let before = self.remotes.clone();
        self.is_running = false;
        let has_read_old = !std::mem::take(&mut self.changed_meanwhile).is_disjoint(&asked);
        self.is_current = epoch == self.epoch && result.is_some() && !has_read_old;
        match result {
            Some(Ok(rendition)) => {
                self.remotes = rendition.inputs().remotes();
                self.last = Some(rendition);
                self.error = None;
                self.failures = 0;
            }
            Some(Err(faults)) => {
                self.remotes = asked;
                self.error = Some(summarise(&faults));
                self.failures = self.failures.saturating_add(1);
                self.again_at = self.is_current.then(|| now + RETRY.jittered(self.failures));
            }
            None => self.remotes.extend(asked),
        }
        self.remotes != before
    }
}
