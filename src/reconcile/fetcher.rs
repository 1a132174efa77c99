//! Carrying out the fetches that `Sources` asks for, and timing them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Mode, ReconcilerContext,
    mailbox::{Mailbox, Message},
    sources::{Fetch, FetchResult, Sources},
};
use crate::{
    config::{Location, Watcher},
    metrics::Meter,
    model::RepoUrl,
    render::{Content, SourceId},
    source::Repositories,
};

/// The repositories that a reconciler reads, for webhooks to match. `None` while there is no reconciler.
pub(crate) type Following = tokio::sync::watch::Sender<Option<BTreeSet<RepoUrl>>>;

pub(super) struct Fetcher {
    repositories: Arc<Repositories>,
    interval: Option<Duration>,
    /// When each source's last good fetch began. `None` for one that has only failed.
    fetched_at: BTreeMap<SourceId, Option<Timestamp>>,
    /// When each commit came that is not applied yet. A source's first has no such time.
    changed_at: BTreeMap<SourceId, Timestamp>,
    /// The repositories whose mirrors were last kept.
    in_use: Option<BTreeSet<RepoUrl>>,
    following: Following,
    mailbox: Mailbox,
    meter: Arc<Meter>,
}

pub(super) struct Fetched {
    pub outcome: FetchResult,
    began_at: Timestamp,
    /// Only of a commit that is new.
    committed_at: Option<Timestamp>,
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.following.send_replace(None);
    }
}

impl Fetcher {
    /// With the sources, of which the main one is being fetched already.
    pub fn start(context: &ReconcilerContext, repositories: Arc<Repositories>, mailbox: Mailbox) -> (Self, Sources) {
        let ReconcilerContext { config, mode, work_dir, following, meter, .. } = context;
        let interval = if let Mode::Forever(default) = mode { Some(config.interval(*default)) } else { None };
        if let (Location::Folder(folder), Some(_)) = (&config.location, interval) {
            watch_folder(folder, work_dir, &mailbox);
        }
        let fetcher = Self {
            repositories,
            interval,
            fetched_at: BTreeMap::new(),
            changed_at: BTreeMap::new(),
            in_use: None,
            following: following.clone(),
            mailbox,
            meter: meter.clone(),
        };
        let now = Instant::now();
        let mut sources = Sources::new(SourceId::Repository(config.location.clone()), interval, now);
        fetcher.publish(&sources);
        fetcher.start_due(&mut sources, now);
        (fetcher, sources)
    }

    /// After a change to what is followed.
    pub fn publish(&self, sources: &Sources) {
        self.following.send_replace(Some(sources.urls().cloned().collect()));
    }

    /// Removes the mirrors of all repositories that are not followed.
    pub fn tidy(&mut self, sources: &Sources) {
        let in_use: BTreeSet<_> = sources.urls().cloned().collect();
        if self.interval.is_some() && self.in_use.replace(in_use.clone()).is_none_or(|old| !old.is_subset(&in_use)) {
            let repositories = self.repositories.clone();
            self.mailbox.start(async move { repositories.forget_unused(&Vec::from_iter(in_use)).await }).detach();
        }
    }

    pub fn start_due(&self, sources: &mut Sources, now: Instant) {
        for due in sources.start_due(now) {
            self.mailbox.spawn(fetch(self.repositories.clone(), self.meter.clone(), due));
        }
    }

    /// Brings the metrics up to date with a fetch that has ended.
    pub fn note(&mut self, Fetched { outcome, began_at, committed_at }: &Fetched, sources: &Sources) {
        let Fetch { id, known, .. } = &outcome.fetch;
        let fetched_at = self.fetched_at.entry(id.clone()).or_default();
        if let Ok(content) = &outcome.result
            && let Some(before) = fetched_at.replace(*began_at)
            && known.as_ref().is_some_and(|known| *known != content.revision())
        {
            // A commit came after the fetch before, however old it says that it is: it may be pushed late.
            self.changed_at.insert(id.clone(), committed_at.unwrap_or(*began_at).min(*began_at).max(before));
        }
        self.fetched_at.retain(|id, _| sources.is_followed(id));
        let oldest = self.fetched_at.values().min().copied().flatten();
        self.meter.note_freshness(oldest, self.interval.unwrap_or_default());
    }

    /// Every document is Synced at the commits that were last fetched.
    pub fn note_applied(&mut self) {
        for at in std::mem::take(&mut self.changed_at).into_values() {
            self.meter.commit_to_applied.observe(at.duration_until(Timestamp::now()).as_secs_f64().max(0.0));
        }
    }
}

async fn fetch(repositories: Arc<Repositories>, meter: Arc<Meter>, fetch: Fetch) -> Message {
    let began_at = Timestamp::now();
    let started = Instant::now();
    let result = fetch.id.fetch(&repositories).await;
    meter.fetches.note(started.elapsed(), result.is_err());
    let mut committed_at = None;
    if let Ok(Content::Repository(new)) = &result
        && fetch.known.as_ref().is_some_and(|known| known != new.revision())
    {
        let new = new.clone();
        committed_at = tokio::task::spawn_blocking(move || new.committed_at()).await.ok().flatten();
    }
    let cached = match fetch.id.git_url() {
        Some(url) if fetch.wants_cache && result.is_err() => {
            repositories.last_fetched(url).await.map(Content::Repository)
        }
        _ => None,
    };
    Message::Fetched(Box::new(Fetched { outcome: FetchResult { fetch, result, cached }, began_at, committed_at }))
}

fn watch_folder(folder: &Path, work_dir: &Path, mailbox: &Mailbox) {
    let (root, work_dir) = (folder.to_owned(), std::path::absolute(work_dir).unwrap_or(work_dir.into()));
    let relevant = move |path: &Path| {
        let is_gits = path.strip_prefix(&root).unwrap_or(path).iter().any(|name| name == ".git");
        !is_gits && (!path.starts_with(&work_dir) || root.starts_with(&work_dir))
    };
    match Watcher::new(relevant).and_then(|mut watcher| watcher.watch_tree(folder).map(|()| watcher)) {
        Ok(watcher) => {
            let sender = mailbox.clone();
            let tell = async move {
                loop {
                    watcher.changed().await;
                    sender.send(Message::FolderChanged);
                }
            };
            mailbox.start(tell).detach();
        }
        Err(error) => tracing::warn!("cannot watch {} ({error}); it is read at each interval", folder.display()),
    }
}
