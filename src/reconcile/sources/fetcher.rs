//! Carrying out the fetches that `Sources` asks for, and timing them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Instant,
};

use jiff::Timestamp;

use super::state::{Fetch, FetchResult, Sources};
use crate::{
    config::Watcher,
    metrics::RepoMetrics,
    model::RepoUrl,
    reconcile::{
        context::Following,
        tasks::{TaskHandle, Tasks},
    },
    render::{Content, RenderEnv, SourceId},
    sys::task::off_thread,
};

pub(in crate::reconcile) enum FetcherEvent {
    Fetched(Box<Fetched>),
    FolderChanged,
}

pub(in crate::reconcile) struct Fetcher {
    env: Arc<RenderEnv>,
    /// When each source's last good fetch began. `None` for one that has only failed.
    fetched_at: BTreeMap<SourceId, Option<Timestamp>>,
    /// When each commit came that is not applied yet. A source's first has no such time.
    changed_at: BTreeMap<SourceId, Timestamp>,
    /// The repositories whose mirrors were last kept.
    in_use: Option<BTreeSet<RepoUrl>>,
    /// The revisions that records name.
    kept: BTreeSet<String>,
    /// One is no longer named, so its mirror may be unused.
    has_fewer_kept: bool,
    /// The last task that notes `kept` in the work folder, or cleans that up. Each waits for the one before.
    keeping: Option<TaskHandle>,
    following: Following,
    tasks: Tasks<FetcherEvent>,
    metrics: Arc<RepoMetrics>,
}

pub(in crate::reconcile) struct Fetched {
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
    pub fn new(
        env: Arc<RenderEnv>,
        following: Following,
        metrics: Arc<RepoMetrics>,
        tasks: Tasks<FetcherEvent>,
    ) -> Self {
        Self {
            env,
            fetched_at: BTreeMap::new(),
            changed_at: BTreeMap::new(),
            in_use: None,
            kept: BTreeSet::new(),
            has_fewer_kept: false,
            keeping: None,
            following,
            tasks,
            metrics,
        }
    }

    /// After a change to what is followed.
    pub fn publish(&self, sources: &Sources) {
        self.following.send_replace(Some(sources.urls().cloned().collect()));
    }

    pub fn keep(&mut self, revisions: BTreeSet<&str>) {
        if revisions.iter().copied().eq(self.kept.iter().map(String::as_str)) {
            return;
        }
        self.has_fewer_kept |= self.kept.iter().any(|old| !revisions.contains(old.as_str()));
        self.kept = revisions.into_iter().map(String::from).collect();
        let repositories = self.env.repositories.clone();
        let kept = self.kept.clone();
        self.after_keeping(async move { repositories.keep(&kept).await });
    }

    fn after_keeping(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        let before = self.keeping.take();
        self.keeping = Some(self.tasks.start(async move {
            if let Some(before) = before {
                before.await.ok();
            }
            work.await;
        }));
    }

    /// Only a daemon does this, since only it sees sources come and go.
    pub fn remove_unused_mirrors(&mut self, sources: &Sources) {
        if sources.interval().is_none() {
            return;
        }
        let in_use: BTreeSet<_> = sources.urls().cloned().collect();
        let before = self.in_use.replace(in_use.clone());
        if std::mem::take(&mut self.has_fewer_kept) || before.is_none_or(|before| !before.is_subset(&in_use)) {
            let repositories = self.env.repositories.clone();
            self.after_keeping(async move { repositories.forget_unused(&Vec::from_iter(in_use)).await });
        }
    }

    pub fn start_due(&self, sources: &mut Sources, now: Instant) {
        for due in sources.start_due(now) {
            self.tasks.spawn(fetch(self.env.clone(), self.metrics.clone(), due));
        }
    }

    pub fn watch_folder(&self, folder: &Path, work_dir: &Path) {
        let root = folder.to_owned();
        let work_dir = std::path::absolute(work_dir).unwrap_or(work_dir.into());
        let is_relevant = move |path: &Path| {
            let is_in_git_dir = path.strip_prefix(&root).unwrap_or(path).iter().any(|name| name == ".git");
            !is_in_git_dir && (!path.starts_with(&work_dir) || root.starts_with(&work_dir))
        };
        match Watcher::new(is_relevant).and_then(|mut watcher| watcher.watch_tree(folder).map(|()| watcher)) {
            Ok(watcher) => {
                let tasks = self.tasks.clone();
                let forward = async move {
                    loop {
                        watcher.changed().await;
                        tasks.send(FetcherEvent::FolderChanged);
                    }
                };
                self.tasks.start(forward).detach();
            }
            Err(error) => tracing::warn!("cannot watch {} ({error}); it is read at each interval", folder.display()),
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
        self.metrics.note_freshness(oldest, sources.interval().unwrap_or_default());
    }

    /// Every document is Synced at the commits that were last fetched.
    pub fn note_applied(&mut self) {
        for at in std::mem::take(&mut self.changed_at).into_values() {
            self.metrics.commit_to_applied.observe(at.duration_until(Timestamp::now()).as_secs_f64().max(0.0));
        }
    }
}

async fn fetch(env: Arc<RenderEnv>, metrics: Arc<RepoMetrics>, fetch: Fetch) -> FetcherEvent {
    let repositories = &env.repositories;
    let began_at = Timestamp::now();
    let started = Instant::now();
    let result = match &env.isolation {
        Some(isolation) => Box::pin(isolation.fetch(&fetch.id, env.as_ref())).await,
        None => fetch.id.fetch(repositories).await,
    };
    metrics.fetches.note(started.elapsed(), result.is_err());
    let mut committed_at = None;
    if let Ok(Content::Repository(new)) = &result
        && fetch.known.as_ref().is_some_and(|known| known != new.revision())
    {
        let new = new.clone();
        committed_at = off_thread(move || new.committed_at()).await;
    }
    let cached = match (fetch.id.git_url(), &fetch.recorded) {
        // The newest commit in the mirror may be unsigned. If the server answers, even a new work folder will do.
        (Some(url), Some(revision)) if result.is_err() && env.config.spec.verify.is_some() => {
            Box::pin(repositories.fetch_revision(url, revision)).await.ok().map(Content::Repository)
        }
        (Some(url), _) if fetch.wants_cache && result.is_err() => {
            repositories.last_fetched(url).await.map(Content::Repository)
        }
        _ => None,
    };
    let outcome = FetchResult { fetch, result, cached };
    FetcherEvent::Fetched(Box::new(Fetched { outcome, began_at, committed_at }))
}
