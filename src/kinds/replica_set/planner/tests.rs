//! The planner against a simulated server, whose watch is late, repeats itself, breaks and falls silent.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;

use super::{batch::LARGEST_BATCH, replica_planner::UNANSWERED_WRITE_WAIT, *};
use crate::model::{Cause, Change, Failure, MemberKind, Removal};

const POD: MemberKind = MemberKind::Pod;

#[derive(Default)]
struct World {
    planner: ReplicaPlanner,
    goal: Goal,
    now: Duration,
    version: u64,
    server: BTreeMap<String, Member>,
    /// Each with whether it is a deletion.
    events: VecDeque<(Member, bool)>,
    shown: Vec<(Member, bool)>,
    /// A list that was taken and has not arrived.
    list: Option<Vec<Member>>,
    is_silent: bool,
    /// Under way, with the answers so far.
    batch: Option<(Batch, Vec<WriteResult>, Goal)>,
    /// Creates that got no answer, and will land within `UNANSWERED_WRITE_WAIT`.
    late_creates: Vec<Goal>,
    batches: Vec<(Verb, usize)>,
    deleted: Vec<String>,
    refuses: bool,
}

fn desired(replicas: usize) -> DesiredReplicas {
    DesiredReplicas { replicas, kind: POD, template: 1, max_unavailable: None }
}

impl World {
    fn new(desired: DesiredReplicas) -> Self {
        let mut world =
            Self { goal: Goal { mode: ReplicaMode::Keep, desired: Some(desired), record: Some(1) }, ..Self::default() };
        world.restart();
        world
    }

    fn change_goal(&mut self, change: impl FnOnce(&mut Goal)) {
        change(&mut self.goal);
        self.planner.set_goal(self.goal);
    }

    fn restart(&mut self) {
        self.finish_late_creates();
        self.planner = ReplicaPlanner::default();
        self.batch = None;
        self.planner.set_goal(self.goal);
        self.relist();
    }

    fn relist(&mut self) {
        self.planner.handle(POD, Change::Interrupted, self.now);
        self.planner.mark_unserved(MemberKind::VirtualMachineInstance);
        self.events.clear();
        self.shown.clear();
        self.is_silent = false;
        self.list = Some(self.server.values().cloned().collect());
    }

    fn store(&mut self, mut member: Member, is_gone: bool) -> Member {
        self.version += 1;
        member.version = self.version;
        match is_gone {
            true => self.server.remove(&*member.name),
            false => self.server.insert(member.name.to_string(), member.clone()),
        };
        self.events.push_back((member.clone(), is_gone));
        member
    }

    fn add(&mut self, ownership: Ownership, matches: bool, template: Option<u64>) -> Member {
        let name = format!("m{:05}", self.version);
        let phase = MemberPhase::Pending;
        let uid = name.as_str().into();
        let name = name.into();
        let co_owners = Box::default();
        let member = Member {
            kind: POD,
            name,
            uid,
            version: 0,
            created: 0,
            ownership,
            matches,
            phase,
            template,
            keep: false,
            co_owners,
        };
        self.store(member, false)
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Member)) {
        let mut member = self.server[name].clone();
        change(&mut member);
        self.store(member, false);
    }

    fn set_all(&mut self, phase: MemberPhase) {
        for name in self.names().iter() {
            self.edit(name, |member| member.phase = phase);
        }
    }

    fn names(&self) -> Vec<String> {
        self.server.keys().cloned().collect()
    }

    fn active(&self) -> impl Iterator<Item = &Member> {
        self.server.values().filter(|member| member.is_ours() && member.is_active())
    }

    fn create(&mut self, goal: Goal) -> Member {
        let desired = goal.desired.unwrap();
        let made = self.active().filter(|member| member.template.is_some()).count();
        assert!(made < desired.replicas, "overshot {}", desired.replicas);
        self.add(Ownership::Ours(goal.record), true, Some(desired.template))
    }

    fn finish_late_creates(&mut self) {
        for goal in std::mem::take(&mut self.late_creates) {
            self.create(goal);
        }
    }

    fn pass(&mut self, time: Duration) {
        self.finish_late_creates();
        self.now += time;
    }

    fn send_event(&mut self, (member, is_gone): (Member, bool)) {
        self.planner.handle(POD, if is_gone { Change::Gone(member) } else { Change::Seen(member) }, self.now);
    }

    fn deliver(&mut self) -> bool {
        if let Some(list) = self.list.take() {
            self.planner.handle(POD, Change::Listed(list), self.now);
        } else if let Some(event) = self.events.pop_front() {
            if !self.is_silent {
                self.shown.push(event.clone());
                self.send_event(event);
            }
        } else {
            return false;
        }
        true
    }

    fn write(&mut self, verb: Verb, target: Option<Member>, goal: Goal) -> WriteResult {
        let Some(target) = target else { return WriteResult::Created(self.create(goal)) };
        let Some(live) = self.server.get(&*target.name).filter(|live| live.version == target.version).cloned() else {
            return WriteResult::Outdated;
        };
        let may_adopt = verb == Verb::Adopt && live.ownership == Ownership::Free && live.matches;
        assert!(live.is_ours() || may_adopt, "{verb:?} touched {live:?}");
        match verb {
            Verb::Delete => {
                assert!(live.matches, "deleted {live:?}");
                self.deleted.push(live.name.to_string());
                self.store(live, true)
            }
            Verb::Adopt => self.store(Member { ownership: Ownership::Ours(goal.record), ..live }, false),
            _ => self.store(Member { ownership: Ownership::Free, ..live }, false),
        };
        WriteResult::Done
    }

    /// Serves one request. With a `failure`, it fails.
    fn serve(&mut self, failure: Option<(Cause, bool)>) -> bool {
        let Some((batch, mut results, goal)) = self.batch.take() else { return false };
        let target = batch.targets[results.len()].clone();
        results.push(match failure.or(self.refuses.then_some((Cause::Refused, false))) {
            None => self.write(batch.verb, target, goal),
            Some((cause, lands)) => {
                match target {
                    None if lands => self.late_creates.push(goal),
                    _ if lands => {
                        self.write(batch.verb, target, goal);
                    }
                    _ => {}
                }
                WriteResult::Failed(Failure { cause, message: "no".into() })
            }
        });
        match results.len() == batch.targets.len() {
            true => self.planner.finish(results, self.now),
            false => self.batch = Some((batch, results, goal)),
        }
        true
    }

    /// `Some` if the planner has nothing to start.
    fn ask(&mut self) -> Option<Option<Duration>> {
        match self.planner.next(self.now) {
            Step::Write(batch) => {
                assert!(self.batch.is_none() && self.goal.mode != ReplicaMode::Observe);
                assert!((1..=LARGEST_BATCH).contains(&batch.targets.len()));
                self.batches.push((batch.verb, batch.targets.len()));
                self.batch = Some((batch, Vec::new(), self.goal));
            }
            Step::Relist => self.relist(),
            Step::Busy(wake) | Step::Idle(wake) => return Some(wake),
        }
        None
    }

    /// Runs until only time could change anything, and gives that time.
    fn run(&mut self) -> Option<Duration> {
        loop {
            while self.serve(None) || self.deliver() {}
            if let Some(wake) = self.ask() {
                return wake;
            }
        }
    }

    fn settle(&mut self) {
        while let Some(wake) = self.run() {
            self.pass(wake - self.now);
        }
    }

    fn change_from_outside(&mut self, rng: &mut Rng) {
        let name = rng.choice(self.names());
        match (rng.u8(..7), name) {
            (0, _) => {
                self.add([Ownership::Free, Ownership::Foreign][rng.usize(..2)], rng.bool(), None);
            }
            (1, Some(name)) => {
                self.store(self.server[&name].clone(), true);
            }
            (2, Some(name)) => self.edit(&name, |member| {
                member.matches = false;
                member.template = None;
            }),
            (3, Some(name)) => self.edit(&name, |member| member.ownership = Ownership::Foreign),
            (_, Some(name)) => {
                let phase = [
                    MemberPhase::Unready,
                    MemberPhase::Ready,
                    MemberPhase::Succeeded,
                    MemberPhase::Failed,
                    MemberPhase::Terminating,
                ];
                self.edit(&name, |member| member.phase = member.phase.max(phase[rng.usize(..5)]));
            }
            _ => {}
        }
    }

    fn random_step(&mut self, rng: &mut Rng) {
        match rng.u8(..100) {
            0..25 => {
                self.ask();
            }
            25..50 => {
                self.serve(None);
            }
            50..75 => {
                self.deliver();
            }
            75..78 => {
                self.serve(Some([(Cause::Refused, false), (Cause::Unknown, rng.bool())][rng.usize(..2)]));
            }
            78..82 => {
                if let Some(event) = rng.choice(self.shown.clone()) {
                    self.send_event(event);
                }
            }
            82 => self.is_silent = true,
            83 => self.relist(),
            84 => self.restart(),
            85..90 => self.pass(UNANSWERED_WRITE_WAIT.mul_f64(rng.f64() * 2.0)),
            90 => self.change_goal(|goal| {
                goal.mode = if rng.u8(..4) == 0 { ReplicaMode::Observe } else { ReplicaMode::Keep }
            }),
            91 => self.change_goal(|goal| goal.record = if rng.u8(..4) > 0 { Some(rng.u64(..3)) } else { None }),
            92 => {
                let template = rng.u64(..2);
                let max_unavailable = if rng.bool() { Some(rng.usize(1..4)) } else { None };
                self.change_goal(|goal| {
                    goal.desired = Some(DesiredReplicas { template, max_unavailable, ..desired(rng.usize(..20)) })
                });
            }
            _ => self.change_from_outside(rng),
        }
    }
}

/// The world asserts at every write that it overshoots nothing and touches nobody else's object.
#[test]
fn whatever_the_watch_does_it_never_overshoots_touches_only_its_own_and_converges() {
    for seed in 0..500 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(desired(rng.usize(..20)));
        for _ in 0..600 {
            world.random_step(&mut rng);
        }
        world.change_goal(|goal| {
            goal.mode = ReplicaMode::Keep;
            goal.record = Some(9);
        });
        world.relist();
        world.settle();
        assert_eq!(world.active().count(), world.goal.desired.unwrap().replicas);
        assert_eq!(world.planner.counts().active, world.active().count());
        assert!(
            world.planner.members().all(|member| member.is_active() && member.ownership == Ownership::Ours(Some(9)))
        );

        let removal = [Removal::Delete, Removal::Orphan][rng.usize(..2)];
        let left = world.server.len() - if removal == Removal::Delete { world.active().count() } else { 0 };
        world.change_goal(|goal| goal.mode = ReplicaMode::Remove(removal));
        world.settle();
        assert_eq!((world.planner.members().count(), world.server.len()), (0, left));
    }
}

#[test]
fn batches_double_from_one_to_the_limit() {
    let mut world = World::new(desired(1000));
    assert_eq!(world.run(), None);
    let sizes: Vec<_> = world.batches.iter().map(|(_, size)| *size).collect();
    assert_eq!(sizes, [1, 2, 4, 8, 16, 32, 64, 128, 250, 250, 245]);
}

#[test]
fn a_refused_template_costs_one_request_a_try_until_the_failure_ends() {
    let mut world = World::new(desired(100));
    world.refuses = true;
    let wake = world.run().unwrap();
    world.pass(wake);
    assert_eq!(world.run(), Some(wake * 3));
    assert_eq!((&world.batches[..], world.planner.failure(Verb::Create)), (&[(Verb::Create, 1); 2][..], Some("no")));
    world.refuses = false;
    world.planner.retry();
    assert_eq!((world.run(), world.active().count(), world.planner.failure(Verb::Create)), (None, 100, None));
}

#[test]
fn scaling_down_takes_pending_then_unready_then_newest() {
    let mut world = World::new(desired(5));
    world.settle();
    let names = world.names();
    world.set_all(MemberPhase::Ready);
    world.edit(&names[0], |member| member.phase = MemberPhase::Unready);
    world.edit(&names[1], |member| member.phase = MemberPhase::Pending);
    world.edit(&names[2], |member| member.created = 1);
    world.change_goal(|goal| goal.desired = Some(desired(1)));
    world.settle();
    assert_eq!(world.deleted, [1, 0, 2, 4].map(|index| names[index].clone()));
}

#[test]
fn the_first_failures_are_replaced_at_once_and_later_ones_ever_more_slowly() {
    let mut world = World::new(desired(3));
    let mut fail_after = |seconds| {
        world.settle();
        world.pass(Duration::from_secs(seconds));
        world.set_all(MemberPhase::Failed);
        world.run().map(|wake| (wake - world.now).as_secs())
    };
    assert_eq!([0, 0, 0, 0, 600].map(&mut fail_after), [None, Some(1), Some(2), Some(4), None]);
}

#[test]
fn a_rolling_update_never_has_more_than_max_unavailable_down() {
    for (seed, most) in (0..40).zip([1, 2, 3, 20].into_iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(desired(8));
        world.settle();
        world.set_all(MemberPhase::Ready);
        world.run();
        world.change_goal(|goal| {
            goal.desired = Some(DesiredReplicas { template: 2, max_unavailable: Some(most), ..desired(8) })
        });
        for _ in 0..3000 {
            match (rng.u8(..40), rng.choice(world.names())) {
                (0, _) => world.restart(),
                (1..10, _) => {
                    world.ask();
                }
                (10..20, _) => {
                    world.serve(None);
                }
                (20..25, Some(name)) => world.edit(&name, |member| member.phase = MemberPhase::Ready),
                _ => {
                    world.deliver();
                }
            }
            assert!(
                world.active().filter(|member| member.phase == MemberPhase::Ready).count() + most >= 8,
                "seed {seed}"
            );
        }
        world.run();
        assert_eq!((world.planner.counts().updated, world.deleted.len()), (8, 8), "seed {seed}");
    }
}
