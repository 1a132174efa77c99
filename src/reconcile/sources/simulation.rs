//! Drives `Sources` through random commits, fetch orders, outages and failovers.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use bytes::Bytes;
use fastrand::Rng;
use proptest::prelude::*;

use super::state::{Fetch, FetchResult, Sources};
use crate::{
    model::{Digest, RepoUrl},
    plan::Freshness,
    render::{Content, FetchError, SourceId},
};

const REPOSITORIES: usize = 3;

/// How many commits each repository has.
type Heads = [usize; REPOSITORIES];

struct World {
    rng: Rng,
    now: Instant,
    /// Every state that git has had, oldest first.
    history: Vec<Heads>,
    is_down: [bool; REPOSITORIES],
    sources: Sources,
    /// Each with the server's answer, once it has given one.
    fetches: Vec<(Fetch, Option<Option<usize>>)>,
    leader: usize,
    /// The work folder of each replica.
    caches: [[Option<usize>; REPOSITORIES]; 2],
    /// The newest commits that any replica has put in force.
    applied: Heads,
    record: BTreeMap<String, String>,
}

fn id(repository: usize) -> SourceId {
    SourceId::from(&format!("https://example.com/{repository}.git").parse::<RepoUrl>().unwrap())
}

fn content(commit: usize) -> Content {
    Content::File(Bytes::from(commit.to_string()), Digest::of([commit.to_string()]))
}

fn start(now: Instant, record: &BTreeMap<String, String>) -> Sources {
    let mut sources = Sources::new(id(0), Some(Duration::from_secs(30)), now);
    sources.set_recorded(record.clone());
    sources.follow((1..REPOSITORIES).map(id).collect::<BTreeSet<_>>(), now);
    sources
}

impl World {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            rng: Rng::with_seed(seed),
            now,
            history: vec![Heads::default()],
            is_down: Default::default(),
            sources: start(now, &BTreeMap::new()),
            fetches: Vec::new(),
            leader: 0,
            caches: Default::default(),
            applied: Heads::default(),
            record: BTreeMap::new(),
        }
    }

    fn heads(&self) -> Heads {
        *self.history.last().unwrap()
    }

    fn in_force(&self, repository: usize) -> Option<usize> {
        let Content::File(bytes, _) = self.sources.content(&id(repository))? else { unreachable!() };
        Some(str::from_utf8(bytes).unwrap().parse().unwrap())
    }

    fn act(&mut self) {
        let repository = self.rng.usize(..REPOSITORIES);
        match self.rng.u8(..100) {
            0..14 => {
                let mut heads = self.heads();
                heads[repository] += 1;
                self.history.push(heads);
            }
            14..17 => self.is_down[repository] = true,
            17..23 => self.is_down[repository] = false,
            23..27 => self.sources.trigger(self.now),
            27..33 => self.now += Duration::from_secs(self.rng.u64(..40)),
            33..35 => self.fail_over(),
            35..41 => self.record = self.sources.revisions(),
            41..55 => self.sources.confirm(self.now),
            _ => self.advance_a_fetch(),
        }
        self.step();
    }

    fn fail_over(&mut self) {
        let next = self.rng.usize(..2);
        if self.rng.bool() {
            self.record = self.sources.revisions();
        } else if next != self.leader {
            // The Lease tells the next leader that another has crashed.
            self.record.clear();
        }
        self.leader = next;
        self.fetches.clear();
        self.sources = start(self.now, &self.record);
    }

    /// A server answers at one moment, and its answer arrives at a later one.
    fn advance_a_fetch(&mut self) {
        if self.fetches.is_empty() {
            return;
        }
        let (fetch, answer) = self.fetches.swap_remove(self.rng.usize(..self.fetches.len()));
        let repository = (0..REPOSITORIES).find(|n| id(*n) == fetch.id).unwrap();
        let Some(answer) = answer else {
            let answer = (!self.is_down[repository]).then(|| self.heads()[repository]);
            return self.fetches.push((fetch, Some(answer)));
        };
        let cache = &mut self.caches[self.leader][repository];
        *cache = answer.or(*cache);
        let result = answer.map(content).ok_or(FetchError::from("down".to_owned()));
        let cached = if fetch.wants_cache { cache.map(content) } else { None };
        self.sources.finish(FetchResult { fetch, result, cached }, self.now);
    }

    fn step(&mut self) {
        self.fetches.extend(self.sources.start_due(self.now).into_iter().map(|fetch| (fetch, None)));
        let in_force: [_; REPOSITORIES] = std::array::from_fn(|repository| self.in_force(repository));
        for (applied, commit) in self.applied.iter_mut().zip(in_force) {
            assert!(commit.is_none_or(|commit| commit >= *applied), "a source went back from {applied} to {commit:?}");
            *applied = commit.unwrap_or(*applied);
        }
        if self.sources.freshness() == Freshness::Confirmed {
            let was_real = self.history.iter().any(|heads| heads.map(Some) == in_force);
            assert!(was_real, "deletions may be decided on {in_force:?}, which git never had");
            assert!((0..REPOSITORIES).all(|repository| !self.sources.is_cached(&id(repository))));
        }
    }

    /// With a deletion waiting, and no time passing.
    fn settle(&mut self) {
        for _ in 0..1000 {
            self.sources.confirm(self.now);
            self.step();
            if self.fetches.is_empty() {
                return;
            }
            self.advance_a_fetch();
        }
        panic!("fetching never ends");
    }
}

proptest! {
    #![proptest_config(crate::model::fuzz::seeded())]

    #[test]
    fn no_source_goes_back_and_deletions_are_decided_only_on_a_state_that_git_had(seed: u64) {
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.act();
        }
        world.settle();
        prop_assert_ne!(world.sources.freshness(), Freshness::Unconfirmed, "a deletion waits for nothing");

        world.is_down = Default::default();
        world.sources.trigger(world.now);
        world.settle();
        prop_assert_eq!(world.sources.freshness(), Freshness::Confirmed);
        prop_assert_eq!(world.applied, world.heads());
    }
}

#[test]
fn a_single_source_is_confirmed_by_the_fetch_that_changed_it_and_a_commit_id_is_not_fetched_again() {
    let now = Instant::now();
    let pinned = format!("https://example.com/base.git?sha={}", "a".repeat(40)).parse::<RepoUrl>().unwrap();
    let mut sources = Sources::new(id(0), None, now);
    sources.follow([SourceId::from(&pinned)].into(), now);
    for commit in 0..3 {
        let fetches = sources.start_due(now);
        assert_eq!(fetches.len(), if commit == 0 { 2 } else { 1 });
        for fetch in fetches {
            sources.finish(FetchResult { fetch, result: Ok(content(commit)), cached: None }, now);
        }
        assert_eq!(sources.freshness(), Freshness::Confirmed);
        sources.trigger_main(now);
    }
}
