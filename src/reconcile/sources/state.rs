//! What is known of each source of a RepoConfig: its own repository, each `sourceRepo`, remote bases and files.
//!
//! [`Sources`] does no I/O and has no clock. It is told what fetches gave, and says what to fetch, what renders may
//! read and whether deletions may be decided. One rule covers every source:
//!
//! - What was fetched last stays in force while fetches fail.
//! - A copy in the work folder is used only if it is the revision that the record says is in force.
//! - Deletions are decided only when each source has had a successful fetch that began after the last change of every
//!   other. Their contents are then a state that git really had, so an object that is moving is in one of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    model::{Backoff, RepoUrl},
    plan::Freshness,
    render::{Content, FetchError, Fetched, SourceId},
    source::Snapshot,
};

const FIRST_RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
const LAST_RETRY: Duration = Duration::from_secs(300);

/// Orders the starts and ends of fetches.
type Tick = u64;

pub(in crate::reconcile) struct Sources {
    main: SourceId,
    states: BTreeMap<SourceId, SourceState>,
    /// `None` to fetch only when there is a reason.
    interval: Option<Duration>,
    /// The revisions that the record has, by URL. They count for sources that this process has not fetched.
    recorded: BTreeMap<String, String>,
    clock: Tick,
    /// What `readable` gave, until that changes.
    readable: Option<Arc<Fetched>>,
}

#[derive(Default)]
struct SourceState {
    content: Option<Content>,
    /// Why the last fetch failed.
    error: Option<String>,
    /// When the last successful fetch began. `None` for content from the work folder.
    confirmed_at: Option<Tick>,
    /// When the fetch ended that brought this content.
    changed_at: Tick,
    /// Renders wait for a fetch that begins after this.
    awaited_after: Option<Tick>,
    /// When the fetch that is under way began.
    fetching_since: Option<Tick>,
    due: Option<Instant>,
    /// A rate limit, which no trigger overrides.
    embargo: Option<Instant>,
    failures: u32,
}

#[derive(Clone, Debug)]
pub(in crate::reconcile) struct Fetch {
    pub id: SourceId,
    began_at: Tick,
    /// The revision in force, if this process has one.
    pub known: Option<String>,
    /// If it fails, the copy in the work folder may do.
    pub wants_cache: bool,
    /// The revision that the record has, if this process has none.
    pub recorded: Option<String>,
}

pub(in crate::reconcile) struct FetchResult {
    pub fetch: Fetch,
    pub result: Result<Content, FetchError>,
    pub cached: Option<Content>,
}

impl SourceState {
    fn await_fetch(&mut self, clock: Tick, now: Instant) {
        self.awaited_after = Some(clock);
        self.due = Some(now);
    }

    fn starts_at(&self) -> Option<Instant> {
        if self.fetching_since.is_some() {
            return None;
        }
        self.due.map(|due| due.max(self.embargo.unwrap_or(due)))
    }

    /// All that a render can tell of it.
    fn outline(&self) -> (Option<String>, Option<String>, bool) {
        (self.content.as_ref().map(Content::revision), self.error.clone(), self.awaited_after.is_some())
    }
}

impl Sources {
    pub fn new(main: SourceId, interval: Option<Duration>, now: Instant) -> Self {
        let mut sources =
            Self { main, states: BTreeMap::new(), interval, recorded: BTreeMap::new(), clock: 0, readable: None };
        sources.follow(BTreeSet::new(), now);
        sources
    }

    /// Call it before the first `finish`, with nothing that the last leader may have gone beyond.
    pub fn set_recorded(&mut self, recorded: BTreeMap<String, String>) {
        self.recorded = recorded;
    }

    /// What the record is to say. Of what it said before, it repeats only the main source's trusted revision.
    pub fn revisions(&self) -> BTreeMap<String, String> {
        let mut revisions = BTreeMap::new();
        let mut disputed = BTreeSet::new();
        for (id, state) in &self.states {
            if let Some((url, content)) = id.git_url().zip(state.content.as_ref()) {
                let other = revisions.insert(url.to_string(), content.revision());
                if other.is_some_and(|other| other != content.revision()) {
                    disputed.insert(url.to_string());
                }
            }
        }
        // Each login has a mirror of its own. If they differ, either revision may be a step back for some document.
        // Another source may have gone further, and then been dropped and followed anew.
        let main = self.main.git_url().map(RepoUrl::to_string);
        if let Some((url, recorded)) = main.and_then(|url| self.recorded.get_key_value(&url)) {
            revisions.entry(url.clone()).or_insert_with(|| recorded.clone());
        }
        revisions.retain(|url, _| !disputed.contains(url));
        revisions
    }

    /// Follows exactly these, beside the main one.
    pub fn follow(&mut self, mut ids: BTreeSet<SourceId>, now: Instant) {
        ids.insert(self.main.clone());
        self.states.retain(|id, _| ids.contains(id));
        for id in ids {
            self.states.entry(id).or_insert_with(|| {
                let mut state = SourceState::default();
                state.await_fetch(self.clock, now);
                state
            });
        }
        self.readable = None;
    }

    pub fn interval(&self) -> Option<Duration> {
        self.interval
    }

    pub fn urls(&self) -> impl Iterator<Item = &RepoUrl> {
        self.states.keys().filter_map(SourceId::git_url)
    }

    pub fn has_several(&self) -> bool {
        self.states.len() > 1
    }

    pub fn is_followed(&self, id: &SourceId) -> bool {
        self.states.contains_key(id)
    }

    pub fn main(&self) -> &SourceId {
        &self.main
    }

    pub fn content(&self, id: &SourceId) -> Option<&Content> {
        self.states.get(id)?.content.as_ref()
    }

    pub fn snapshot(&self, id: &SourceId) -> Option<&Snapshot> {
        self.content(id)?.snapshot()
    }

    pub fn error(&self, id: &SourceId) -> Option<&String> {
        self.states.get(id)?.error.as_ref()
    }

    /// Its content is from the work folder, and no fetch has confirmed it.
    pub fn is_cached(&self, id: &SourceId) -> bool {
        self.states.get(id).is_some_and(|state| state.content.is_some() && state.confirmed_at.is_none())
    }

    /// Whether what reads it must wait for a fetch.
    pub fn is_awaited(&self, id: &SourceId) -> bool {
        self.states.get(id).is_none_or(|state| state.awaited_after.is_some())
    }

    pub fn is_any_awaited(&self) -> bool {
        self.states.values().any(|state| state.awaited_after.is_some())
    }

    /// Each failing source, why it fails, and whether an earlier revision is in force.
    pub fn failures(&self) -> impl Iterator<Item = (&SourceId, &String, bool)> {
        self.states.iter().filter_map(|(id, state)| Some((id, state.error.as_ref()?, state.content.is_some())))
    }

    /// The sources that are not awaited.
    pub fn readable(&mut self) -> Arc<Fetched> {
        let gather = || {
            let ready = self.states.iter().filter(|(_, state)| state.awaited_after.is_none());
            let content = |state: &SourceState| state.content.clone().ok_or(state.error.clone().unwrap_or_default());
            Arc::new(ready.map(|(id, state)| (id.clone(), content(state))).collect())
        };
        self.readable.get_or_insert_with(gather).clone()
    }

    /// The sources that need another fetch before deletions are decided, each with the tick that it must begin after.
    fn unconfirmed(&self) -> impl Iterator<Item = (&SourceId, &SourceState, Tick)> {
        let mut last_change = 0;
        let mut change_before = 0;
        for state in self.states.values() {
            change_before = change_before.max(state.changed_at.min(last_change));
            last_change = last_change.max(state.changed_at);
        }
        self.states.iter().filter_map(move |(id, state)| {
            let last_change_of_others = if state.changed_at == last_change { change_before } else { last_change };
            let is_confirmed = if id.can_change() {
                state.awaited_after.is_none() && state.confirmed_at.is_some_and(|at| at > last_change_of_others)
            } else {
                state.content.is_some()
            };
            (!is_confirmed).then_some((id, state, last_change_of_others))
        })
    }

    pub fn freshness(&self) -> Freshness {
        let mut freshness = Freshness::Confirmed;
        for (id, state, _) in self.unconfirmed() {
            if state.error.is_some() {
                return Freshness::Failing(id.to_string());
            }
            freshness = Freshness::Unconfirmed;
        }
        freshness
    }

    /// A deletion is waiting, so whatever is unconfirmed is fetched now. A failing source keeps to its backoff.
    pub fn confirm(&mut self, now: Instant) {
        let mut needed = Vec::new();
        for (id, state, after) in self.unconfirmed() {
            if state.error.is_none() && state.fetching_since.is_none_or(|since| since <= after) {
                needed.push(id.clone());
            }
        }
        for id in needed {
            self.states.entry(id).and_modify(|state| state.due = Some(now));
        }
    }

    /// However many triggers arrive during a fetch, one more follows it.
    pub fn trigger(&mut self, now: Instant) {
        for state in self.states.values_mut() {
            state.due = Some(now);
        }
    }

    pub fn trigger_main(&mut self, now: Instant) {
        self.states.entry(self.main.clone()).and_modify(|state| state.due = Some(now));
    }

    /// This repository is known to have a new commit. Gives the sources that are awaited because of that.
    pub fn expect_commit(&mut self, repository: &RepoUrl, now: Instant) -> Vec<SourceId> {
        let mut awaited = Vec::new();
        for (id, state) in &mut self.states {
            if id.can_change() && id.git_url().is_some_and(|url| url.canonical() == repository.canonical()) {
                state.await_fetch(self.clock, now);
                awaited.push(id.clone());
            }
        }
        self.readable = None;
        awaited
    }

    /// Any source may have moved on. Gives those that are awaited because of that.
    pub fn await_all(&mut self, now: Instant) -> Vec<SourceId> {
        let mut awaited = Vec::new();
        for (id, state) in self.states.iter_mut().filter(|(id, _)| id.can_change()) {
            state.await_fetch(self.clock, now);
            awaited.push(id.clone());
        }
        self.readable = None;
        awaited
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.states.values().filter_map(SourceState::starts_at).min()
    }

    /// Each must be answered through `finish`.
    pub fn start_due(&mut self, now: Instant) -> Vec<Fetch> {
        let mut fetches = Vec::new();
        for (id, state) in &mut self.states {
            if state.starts_at().is_some_and(|at| at <= now) {
                self.clock += 1;
                state.fetching_since = Some(self.clock);
                state.due = None;
                let known = state.content.as_ref().map(Content::revision);
                let wants_cache = known.is_none() && self.interval.is_some();
                let recorded = id.git_url().and_then(|url| self.recorded.get(&url.to_string()));
                let recorded = if wants_cache { recorded.cloned() } else { None };
                fetches.push(Fetch { id: id.clone(), began_at: self.clock, known, wants_cache, recorded });
            }
        }
        fetches
    }

    /// Whether what reads this source must be looked at again.
    pub fn finish(&mut self, FetchResult { fetch, result, cached }: FetchResult, now: Instant) -> bool {
        let Fetch { id, began_at, .. } = fetch;
        // The source may have been dropped, and followed anew, meanwhile.
        let Some(state) = self.states.get_mut(&id).filter(|state| state.fetching_since == Some(began_at)) else {
            return false;
        };
        self.clock += 1;
        self.readable = None;
        state.fetching_since = None;
        let before = state.outline();
        let mut wait = self.interval;
        let result = match result {
            // No document is there to take the blame for the RepoConfig's own source.
            Ok(Content::Refused { why, .. }) if id == self.main => Err(why.into()),
            result => result,
        };
        match result {
            Ok(content) => {
                state.content = Some(content);
                state.error = None;
                state.failures = 0;
                state.confirmed_at = Some(began_at);
                state.awaited_after.take_if(|after| *after < began_at);
            }
            Err(error) => {
                let recorded = id.git_url().and_then(|url| self.recorded.get(&url.to_string()));
                if state.content.is_none() {
                    state.content = cached.filter(|cached| Some(&cached.revision()) == recorded);
                }
                state.error = Some(error.message);
                state.failures = state.failures.saturating_add(1);
                state.embargo = error.retry_after.map(|wait| now + wait);
                state.awaited_after = None;
                let first = |interval: Duration| interval.clamp(FIRST_RETRY.0, FIRST_RETRY.1);
                let most = |interval| if error.is_unsigned { interval } else { LAST_RETRY };
                wait = wait.map(|it| Backoff { first: first(it), most: most(it) }.jittered(state.failures));
            }
        }
        if state.due.is_none() {
            state.due = wait.and_then(|wait| now.checked_add(wait));
        }
        let after = state.outline();
        if after.0 != before.0 && id.can_change() {
            state.changed_at = self.clock;
            self.recorded.remove(&id.to_string());
            if id == self.main {
                self.await_others(now);
            }
        }
        after != before
    }

    /// A commit's documents may rely on what was pushed to another source just before it.
    fn await_others(&mut self, now: Instant) {
        for (id, state) in &mut self.states {
            if *id != self.main && id.can_change() && state.error.is_none() {
                state.await_fetch(self.clock, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SecretLogin;

    #[test]
    fn a_url_is_recorded_only_while_its_logins_have_the_same_revision() {
        let url = "https://h/a".parse::<RepoUrl>().unwrap();
        let now = Instant::now();
        let id = |name| SourceId::from(&url.clone().with_login(Some(SecretLogin::new(name, BTreeMap::new()))));
        let mut sources = Sources::new((&url).into(), None, now);
        sources.follow([id("a"), id("b")].into(), now);
        for (texts, recorded) in [(["1", "1", "1"], 1), (["2", "1", "1"], 0), (["2", "2", "2"], 1)] {
            sources.trigger(now);
            for (fetch, text) in sources.start_due(now).into_iter().zip(texts) {
                let result = Ok(Content::Repository(Snapshot::of(&[("a", text)])));
                sources.finish(FetchResult { fetch, result, cached: None }, now);
            }
            assert_eq!(sources.revisions().len(), recorded, "{texts:?}");
        }
    }
}
