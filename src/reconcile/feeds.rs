//! The repositories that a RepoConfig follows, each with its own timer and backoff.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Assignment, Mode,
    mailbox::{Mailbox, Message},
};
use crate::{
    config::{Location, Watcher},
    metrics::Meter,
    model::{Backoff, RepoUrl},
    render::{Purpose, Workshop},
    source::{self, Repositories, Snapshot, read_folder},
};

const FIRST_RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
const LAST_RETRY: Duration = Duration::from_secs(300);

/// The repositories that an actor reads, for webhooks to match. `None` while there is no actor.
pub(crate) type Following = tokio::sync::watch::Sender<Option<BTreeSet<RepoUrl>>>;

#[derive(Default)]
pub(super) struct Feed {
    /// The last commit that was fetched. It stays in force while fetches fail.
    pub snapshot: Option<Snapshot>,
    /// It was found in the work folder, and no fetch has confirmed it.
    pub is_cached: bool,
    pub error: Option<String>,
    /// Documents that read it wait for the next result.
    pub is_awaited: bool,
    is_fetching: bool,
    due: Option<Instant>,
    /// A rate limit, which no trigger overrides.
    embargo: Option<Instant>,
    failures: u32,
    /// When the last good fetch began.
    fetched_at: Option<Timestamp>,
    /// When a commit came that is not applied yet. The first has no such time.
    changed_at: Option<Timestamp>,
}

pub(super) struct Fetched {
    pub location: Location,
    result: Result<Snapshot, source::Error>,
    pub cached: Option<Snapshot>,
    began_at: Timestamp,
    /// Only of a commit that is new.
    committed_at: Option<Timestamp>,
}

pub(super) struct Feeds {
    main: Location,
    feeds: BTreeMap<Location, Feed>,
    pub workshop: Arc<Workshop>,
    /// `None` to fetch only once.
    interval: Option<Duration>,
    /// The repositories whose mirrors were last kept.
    in_use: Option<BTreeSet<RepoUrl>>,
    following: Following,
    mailbox: Mailbox,
    meter: Arc<Meter>,
}

impl Drop for Feeds {
    fn drop(&mut self) {
        self.following.send_replace(None);
    }
}

impl Feed {
    fn new(now: Instant) -> Self {
        Self { is_awaited: true, due: Some(now), ..Self::default() }
    }

    /// A commit came after the fetch before, however old it says that it is: it may be pushed late, or a rollback.
    fn note_fetch(&mut self, snapshot: &Snapshot, began_at: Timestamp, committed_at: Option<Timestamp>) {
        let before = self.fetched_at.replace(began_at);
        if self.snapshot.as_ref().is_some_and(|old| old.revision() != snapshot.revision()) {
            self.changed_at = before.map(|before| committed_at.unwrap_or(began_at).min(began_at).max(before));
        }
    }

    fn starts_at(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_fetching).map(|due| due.max(self.embargo.unwrap_or(due)))
    }
}

impl Feeds {
    pub fn new(Assignment { config, mode, work_dir, following, meter, .. }: &Assignment, mailbox: Mailbox) -> Self {
        let interval = if let Mode::Forever(default) = mode { Some(config.interval(*default)) } else { None };
        if let (Location::Folder(folder), Some(_)) = (&config.location, interval) {
            watch_folder(folder, work_dir, &mailbox);
        }
        let purpose = if *mode == Mode::Preview { Purpose::Compare } else { Purpose::Apply };
        let (main, workshop) = (config.location.clone(), Workshop::new(config.clone(), work_dir, purpose).into());
        let feeds = Self {
            feeds: [(main.clone(), Feed::new(Instant::now()))].into(),
            main,
            workshop,
            interval,
            in_use: None,
            following: following.clone(),
            mailbox,
            meter: meter.clone(),
        };
        feeds.publish();
        feeds
    }

    fn urls(&self) -> impl Iterator<Item = RepoUrl> {
        self.feeds
            .keys()
            .filter_map(|location| if let Location::Git(url) = location { Some(url.clone()) } else { None })
    }

    fn publish(&self) {
        self.following.send_replace(Some(self.urls().chain(self.in_use.iter().flatten().cloned()).collect()));
    }

    pub fn main(&self) -> &Feed {
        &self.feeds[&self.main]
    }

    pub fn other(&self, url: &RepoUrl) -> Option<&Feed> {
        self.feeds.get(&Location::Git(url.clone()))
    }

    /// Follows exactly these beside the main one, and fetches them now: an object may have moved there.
    pub fn follow(&mut self, others: BTreeSet<RepoUrl>, now: Instant) {
        self.feeds.retain(|location, _| {
            *location == self.main || matches!(location, Location::Git(url) if others.contains(url))
        });
        for location in others.into_iter().map(Location::Git).filter(|location| *location != self.main) {
            let feed = self.feeds.entry(location).or_insert_with(|| Feed::new(now));
            if feed.error.is_none() && self.interval.is_some() {
                (feed.is_awaited, feed.due) =
                    (true, feed.due.filter(|_| feed.is_fetching).or((!feed.is_fetching).then_some(now)));
            }
        }
        self.publish();
    }

    /// Removes the mirrors of all but the feeds and these, which renders read.
    pub fn tidy(&mut self, mut in_use: BTreeSet<RepoUrl>) {
        in_use.extend(self.urls());
        if self.interval.is_some() && self.in_use.replace(in_use.clone()).is_none_or(|old| !old.is_subset(&in_use)) {
            let repositories = self.workshop.repositories.clone();
            self.mailbox.start(async move { repositories.forget_unused(&Vec::from_iter(in_use)).await }).detach();
        }
        self.publish();
    }

    /// However many triggers arrive during a fetch, one more follows it.
    pub fn trigger(&mut self, now: Instant) {
        self.feeds.values_mut().for_each(|feed| feed.due = Some(now));
    }

    pub fn trigger_main(&mut self, now: Instant) {
        self.feeds.entry(self.main.clone()).and_modify(|feed| feed.due = Some(now));
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.feeds.values().filter_map(Feed::starts_at).min()
    }

    pub fn start_due(&mut self, now: Instant) {
        for (location, feed) in self.feeds.iter_mut().filter(|(_, feed)| feed.starts_at().is_some_and(|at| at <= now)) {
            (feed.is_fetching, feed.due) = (true, None);
            let known = feed.snapshot.as_ref().map(|snapshot| snapshot.revision().to_owned());
            let (repositories, wants_cache) =
                (self.workshop.repositories.clone(), known.is_none() && self.interval.is_some());
            self.mailbox.spawn(fetch(repositories, self.meter.clone(), location.clone(), known, wants_cache));
        }
    }

    /// Whether what reads this feed must be looked at again.
    pub fn finish(&mut self, fetched: Fetched, now: Instant) -> bool {
        let Fetched { location, result, cached, began_at, committed_at } = fetched;
        let Some(feed) = self.feeds.get_mut(&location) else { return false };
        let state = |feed: &Feed| {
            (feed.snapshot.as_ref().map(|s| s.revision().to_owned()), feed.error.clone(), feed.is_awaited)
        };
        let before = state(feed);
        (feed.is_fetching, feed.is_awaited) = (false, false);
        let wait = match result {
            Ok(snapshot) => {
                feed.note_fetch(&snapshot, began_at, committed_at);
                (feed.snapshot, feed.is_cached, feed.error, feed.failures) = (Some(snapshot), false, None, 0);
                self.interval
            }
            Err(error) => {
                feed.is_cached |= cached.is_some();
                (feed.snapshot, feed.failures) = (feed.snapshot.take().or(cached), feed.failures.saturating_add(1));
                (feed.error, feed.embargo) = (Some(error.to_string()), error.retry_after().map(|wait| now + wait));
                let backoff = |interval: Duration| Backoff {
                    first: interval.clamp(FIRST_RETRY.0, FIRST_RETRY.1),
                    most: LAST_RETRY,
                };
                self.interval.map(|interval| backoff(interval).jittered(feed.failures))
            }
        };
        feed.due = feed.due.or(wait.and_then(|wait| now.checked_add(wait)));
        let has_changed = state(feed) != before;
        // One that is new has not failed yet.
        let tried = self.feeds.values().filter(|feed| feed.fetched_at.is_some() || feed.failures > 0);
        self.meter.note_freshness(tried.map(|feed| feed.fetched_at).min().flatten(), self.interval.unwrap_or_default());
        has_changed
    }

    /// Every document is Synced at the commits that were last fetched.
    pub fn note_applied(&mut self) {
        for at in self.feeds.values_mut().filter_map(|feed| feed.changed_at.take()) {
            self.meter.commit_to_applied.observe(at.duration_until(Timestamp::now()).as_secs_f64().max(0.0));
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = &String> {
        self.feeds.values().filter_map(|feed| feed.error.as_ref())
    }
}

async fn fetch(
    repositories: Arc<Repositories>,
    meter: Arc<Meter>,
    location: Location,
    known: Option<String>,
    wants_cache: bool,
) -> Message {
    let (began_at, started) = (Timestamp::now(), Instant::now());
    let result = match &location {
        Location::Git(url) => repositories.fetch(url).await,
        Location::Folder(path) => read_folder(path.clone()).await,
    };
    meter.fetches.note(started.elapsed(), result.is_err());
    let committed_at = match result.as_ref().ok().filter(|new| known.is_some_and(|old| old != new.revision())).cloned()
    {
        Some(new) => tokio::task::spawn_blocking(move || new.committed_at()).await.ok().flatten(),
        None => None,
    };
    let cached = match &location {
        Location::Git(url) if wants_cache && result.is_err() => repositories.last_fetched(url).await,
        _ => None,
    };
    Message::Fetched(Fetched { location, result, cached, began_at, committed_at })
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
