//! Drives the rollout's planner through random commits, health, outages, pauses, commands, restarts and time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;

use super::*;
use crate::model::{ClusterName, Limit, RecordName, StageState, Version};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Applying,
    Progressing,
    Ready,
    Failed,
}

struct Cluster {
    stage: usize,
    /// The commit whose render it runs.
    running: Option<usize>,
    health: Health,
    is_away: bool,
    is_paused: bool,
    is_closed: bool,
    /// Since when the planner has been shown nothing but Ready, and repairs.
    ready_since: Option<Timestamp>,
    /// The ids that it has been Ready at.
    was_ready: BTreeSet<String>,
    turn: Option<Turn>,
}

struct World {
    seed: u64,
    rng: Rng,
    now: Timestamp,
    policy: RolloutPolicy,
    /// For each commit and stage, the last commit that changed what that stage renders.
    commits: Vec<Vec<usize>>,
    /// Those that never become Ready.
    bad: BTreeSet<usize>,
    clusters: BTreeMap<ClusterName, Cluster>,
    state: RolloutState,
    promoted: Vec<String>,
    /// The stages that someone has promoted, each with the rollout's serial.
    promotions: BTreeSet<(u64, usize)>,
    rollback: Option<(String, Version)>,
    is_retried: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut stages = Vec::new();
        for index in 0..rng.usize(1..5) {
            let limits = [None, Some(Limit::Count(1)), Some(Limit::Count(2)), Some(Limit::Percent(34))];
            let soak = MINUTE * rng.u32(..3);
            let max_parallel = limits[rng.usize(..4)];
            stages.push(Stage { name: format!("s{index}"), soak, max_parallel, is_manual: rng.u8(..4) == 0 });
        }
        stages.push(Stage { name: "rest".into(), ..Stage::default() });
        let policy = RolloutPolicy {
            max_unavailable: Limit::Count(rng.usize(..2)),
            timeout: MINUTE * 10,
            on_failure: if rng.bool() { OnFailure::Halt } else { OnFailure::Rollback },
            retries: rng.u32(..2),
            stages,
        };
        let (bad, clusters, state, promoted, promotions, rollback, is_retried) = Default::default();
        let now = Timestamp::UNIX_EPOCH;
        let commits = vec![vec![0; policy.stages.len()]];
        let mut world =
            Self { seed, rng, now, policy, commits, bad, clusters, state, promoted, promotions, rollback, is_retried };
        for _ in 0..world.rng.usize(1..10) {
            world.join();
        }
        world
    }

    fn join(&mut self) {
        let cluster = Cluster {
            stage: self.rng.usize(..self.policy.stages.len()),
            running: None,
            health: Health::Applying,
            is_away: false,
            is_paused: false,
            is_closed: false,
            ready_since: None,
            was_ready: BTreeSet::new(),
            turn: None,
        };
        self.clusters.insert(format!("c{}", self.clusters.len()).into(), cluster);
    }

    fn version(&self, commit: usize, stage: usize) -> Version {
        let id = format!("{}-{stage}", self.commits[commit][stage]);
        Version { digest: id.clone(), id, commit: commit.to_string(), ..Version::default() }
    }

    fn wanted(&self, cluster: &Cluster) -> Version {
        self.version(self.commits.len() - 1, cluster.stage)
    }

    fn running_id(&self, cluster: &Cluster) -> Option<String> {
        cluster.running.map(|commit| self.version(commit, cluster.stage).id)
    }

    fn is_updated(&self, cluster: &Cluster) -> bool {
        self.running_id(cluster) == Some(self.wanted(cluster).id)
    }

    fn commit(&mut self, may_be_bad: bool) {
        let number = self.commits.len();
        let mut next = self.commits[number - 1].clone();
        match self.rng.u8(..6) {
            _ if !may_be_bad => next.fill(number),
            0 => next.clone_from(&self.commits[self.rng.usize(..number)]),
            1 => next[self.rng.usize(..self.policy.stages.len())] = number,
            2 => {}
            _ => next.fill(number),
        }
        if may_be_bad && self.rng.u8(..4) == 0 {
            self.bad.insert(number);
        }
        self.commits.push(next);
    }

    fn act(&mut self) {
        let name = self.rng.choice(self.clusters.keys()).unwrap().clone();
        let cluster = self.clusters.get_mut(&name).unwrap();
        match self.rng.u8(..100) {
            0..4 => self.commit(true),
            4..8 => cluster.is_away = self.rng.u8(..4) == 0,
            8..11 => cluster.is_paused = self.rng.u8(..4) == 0,
            11..14 => cluster.is_closed = self.rng.u8(..3) == 0,
            14..16 => cluster.health = [Health::Applying, Health::Progressing, Health::Failed][self.rng.usize(..3)],
            16..24 => self.promote(),
            24 => self.is_retried = true,
            25 if self.clusters.len() < 12 => self.join(),
            26 if self.rng.bool() => self.rollback = None,
            26 => self.rollback = self.state.last_done.clone().map(|done| (self.rng.u64(..).to_string(), done)),
            27..30 => self.state = serde_json::from_value(serde_json::to_value(&self.state).unwrap()).unwrap(),
            30..45 => self.now += MINUTE * self.rng.u32(..5),
            _ => self.progress(),
        }
        self.step();
    }

    fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.clusters.values().filter_map(|cluster| match cluster.turn.as_ref()? {
            Turn::Go => None,
            Turn::Wait(wait) | Turn::Pinned(wait) | Turn::Failed(wait) => Some(wait),
        })
    }

    fn promote(&mut self) {
        let tokens: Vec<_> = self.waits().map(|wait| wait.token.clone()).filter(|token| !token.is_empty()).collect();
        if !tokens.is_empty() {
            self.promoted = tokens;
        }
        for (index, stage) in self.state.stages.iter().enumerate() {
            if stage.state != StageState::OutsideWindow && stage.message.contains("towline promote") {
                self.promotions.insert((self.state.serial, index));
            }
        }
    }

    fn progress(&mut self) {
        for cluster in self.clusters.values_mut().filter(|_| self.rng.bool()) {
            let Some(commit) = cluster.running else { continue };
            let is_bad = self.bad.contains(&self.commits[commit][cluster.stage]);
            cluster.health = match cluster.health {
                Health::Applying => Health::Progressing,
                _ if !is_bad => Health::Ready,
                _ if commit % 2 == 0 => Health::Failed,
                _ => Health::Progressing,
            };
        }
    }

    fn view(&self, name: &ClusterName, cluster: &Cluster) -> ClusterView {
        let pinned = self.state.pinned(name).map(|version| version.commit.parse().unwrap());
        let is_at_pin = pinned.is_some() && pinned == cluster.running && !cluster.is_away;
        let standing = match cluster.health {
            _ if cluster.is_away || cluster.is_paused => Standing::Unavailable("away".into()),
            _ if !is_at_pin && !self.is_updated(cluster) => Standing::Working,
            Health::Applying => Standing::Working,
            Health::Progressing => Standing::Progressing("pods".into()),
            Health::Ready => Standing::Ready,
            Health::Failed => Standing::Failed("pods".into()),
        };
        ClusterView {
            name: name.clone(),
            stage: cluster.stage,
            wanted: (!cluster.is_away).then(|| self.wanted(cluster)),
            applied: cluster.running.map(|commit| self.version(commit, cluster.stage)),
            is_recorded_ready: false,
            is_broken_since_applied: false,
            pinned_id: if is_at_pin { self.running_id(cluster) } else { None },
            standing,
            closed: cluster.is_closed.then(|| "closed".into()),
            is_strictly_closed: false,
        }
    }

    /// Decides, checks the decision against what is true, and carries it out.
    fn step(&mut self) {
        let views: Vec<_> = self.clusters.iter().map(|(name, cluster)| self.view(name, cluster)).collect();
        for view in &views {
            let id = self.running_id(&self.clusters[&view.name]);
            let cluster = self.clusters.get_mut(&view.name).unwrap();
            match view.standing {
                Standing::Ready => {
                    cluster.ready_since.get_or_insert(self.now);
                    cluster.was_ready.extend(id);
                }
                Standing::Working => {}
                _ => cluster.ready_since = None,
            }
        }
        let input = RolloutInput {
            record: &RecordName::from("test.manifestsync.web"),
            policy: &self.policy,
            clusters: &views,
            promoted: &self.promoted,
            rollback: self.rollback.as_ref().map(|(request, version)| (request.as_str(), Some(version))),
            is_retried: std::mem::take(&mut self.is_retried),
            now: self.now,
        };
        let before = self.state.clone();
        let mut decision = decide(&mut self.state, &input);
        if self.state.is_done && (!before.is_done || before.serial != self.state.serial) {
            self.assert_passed(self.policy.stages.len());
        }
        for view in &views {
            let turn = decision.turns.remove(&view.name).expect("every cluster has a turn");
            let is_new = view.applied.is_none() && before.clusters.get(&view.name).is_none_or(|it| it.given.is_none());
            if is_new && matches!(turn, Turn::Pinned(_)) && self.state.rollback.is_none() {
                assert!(view.closed.is_none(), "{} joins outside its window", view.name);
            }
            self.carry_out(&view.name, &turn, &before);
            self.clusters.get_mut(&view.name).unwrap().turn = Some(turn);
        }
    }

    fn carry_out(&mut self, name: &ClusterName, turn: &Turn, before: &RolloutState) {
        let cluster = &self.clusters[name];
        let target = match turn {
            Turn::Wait(_) => return,
            Turn::Go | Turn::Failed(_) if self.is_updated(cluster) => return,
            Turn::Go | Turn::Failed(_) => self.commits.len() - 1,
            Turn::Pinned(_) => self.state.pinned(name).unwrap().commit.parse().unwrap(),
        };
        if cluster.is_away || cluster.is_paused || cluster.running == Some(target) {
            return;
        }
        let id = self.version(target, cluster.stage).id;
        let was_given = before.clusters.get(name).is_some_and(|it| it.given.as_ref().is_some_and(|it| it.id == id));
        if let Turn::Pinned(_) = turn {
            let is_known = cluster.was_ready.contains(&id) || self.state.clusters[name].fallback.is_none();
            // A cluster that was away during a rollback by command still follows it.
            let is_asked = self.state.rollback.is_some() || before.pinned(name) == self.state.pinned(name);
            assert!(is_known || is_asked || was_given, "{name} goes to a version never Ready there");
        } else if !was_given {
            self.assert_may_start(name, cluster);
        }
        let cluster = self.clusters.get_mut(name).unwrap();
        cluster.running = Some(target);
        cluster.health = Health::Applying;
        cluster.ready_since = None;
    }

    fn members(&self, stage: usize) -> Vec<&Cluster> {
        self.clusters.values().filter(|cluster| cluster.stage == stage).collect()
    }

    fn assert_passed(&self, stages: usize) {
        for (index, stage) in self.policy.stages.iter().enumerate().take(stages) {
            let members = self.members(index);
            let (left, present): (Vec<&Cluster>, Vec<_>) = members.iter().partition(|it| it.is_away || it.is_paused);
            assert!(left.len() <= self.policy.max_unavailable.of(members.len()), "{} is left behind", stage.name);
            assert!(members.is_empty() || !present.is_empty(), "no cluster has tried {}", stage.name);
            for cluster in present {
                let has_soaked = cluster.ready_since.is_some_and(|since| since + stage.soak <= self.now);
                assert!(self.is_updated(cluster) && cluster.health == Health::Ready && has_soaked, "{}", stage.name);
            }
        }
    }

    fn assert_may_start(&self, name: &ClusterName, cluster: &Cluster) {
        let state = &self.state;
        let stage = &self.policy.stages[cluster.stage];
        assert!(state.failure.is_none() && state.rollback.is_none(), "{name} starts after a failure");
        assert!(!cluster.is_closed || state.passes_windows, "{name} starts outside its window");
        let members = self.members(cluster.stage);
        let is_changing =
            |it: &Cluster| self.is_updated(it) && it.ready_since.is_none() && !it.is_away && !it.is_paused;
        let most = stage.max_parallel.map_or(usize::MAX, |limit| limit.of(members.len()).max(1));
        // A cluster that is told to go back may not have begun to, and a rollback obeys no limit.
        let going_on = self.clusters.iter().filter(|(name, _)| state.pinned(name).is_none()).map(|(_, it)| it);
        let changing = going_on.filter(|it| it.stage == cluster.stage && it.turn.is_some() && is_changing(it)).count();
        assert!(changing < most, "{name} starts beside {changing} others");
        if !state.is_done {
            self.assert_passed(cluster.stage);
            assert!(
                !stage.is_manual || self.promotions.contains(&(state.serial, cluster.stage)),
                "{name} is unpromoted"
            );
        }
    }

    fn settle(&mut self) {
        for _ in 0..250 {
            self.progress();
            self.now += MINUTE / 4;
            self.step();
            self.promote();
        }
    }

    fn is_finished(&self) -> bool {
        self.clusters.values().all(|cluster| self.is_updated(cluster) && cluster.turn == Some(Turn::Go))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("seed {}: {:?}\n{:?}", self.seed, self.policy, self.state);
        }
    }
}

#[test]
fn no_cluster_is_ahead_of_its_stage_and_every_rollout_ends_or_names_what_it_waits_for() {
    let mut finished = 0;
    let mut stopped = 0;
    for seed in 0..300 {
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.act();
        }
        for cluster in world.clusters.values_mut() {
            (cluster.is_away, cluster.is_paused, cluster.is_closed) = (false, false, false);
        }
        world.settle();
        if world.is_finished() {
            finished += 1;
        } else {
            stopped += 1;
            let says_why = |wait: &Wait| wait.message.contains("towline re") || wait.message.contains("waits for c");
            assert!(world.waits().next().is_some() && world.waits().all(says_why), "{:?}", world.state);
        }
        world.commit(false);
        world.settle();
        assert!(world.is_finished() && world.state.is_done, "a good commit is wedged: {:?}", world.state);
    }
    assert!(finished > 30 && stopped > 30, "{finished} finished and {stopped} stopped");
}
