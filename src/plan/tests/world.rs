//! A planner between a repository and a cluster, with every step taken at a random time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    cluster::{Cluster, Stored},
    git::{Git, KINDS, Shape, any_id, any_record},
};
use crate::{
    model::{
        ApiResources, Cause, Change, Digest, Failure, Inventory, Kind, ObjectId, Outcome, PruneMode, RecordName,
        Removal, Remove, Request, Resource,
    },
    plan::{Approval, Commit, Controls, Gate, Intent, Phase, Planner, Setup, review_pace::ReviewPace},
};

pub(super) struct World {
    rng: Rng,
    now: Instant,
    git: Git,
    pub cluster: Cluster,
    planner: Planner,
    /// What a restart finds.
    records: BTreeMap<RecordName, Inventory>,
    /// Inventories on their way to their records.
    writes: BTreeMap<RecordName, Inventory>,
    controls: BTreeMap<RecordName, Controls>,
    rendering: BTreeSet<RecordName>,
    requests: Vec<Request>,
    /// What someone has approved deleting.
    approved: BTreeSet<ObjectId>,
    /// The documents whose rollout has not given this cluster its turn.
    waiting: BTreeSet<RecordName>,
    /// Each manifest that was sent while its document had its turn.
    released: BTreeSet<Digest>,
    /// Each document as it was at some earlier time, for a rollback.
    earlier: Git,
}

fn api_resources() -> Arc<ApiResources> {
    let resource = |kind: &str| Resource {
        kind: kind.into(),
        version: "v1".into(),
        plural: kind.into(),
        namespaced: true,
        has_status: false,
    };
    ApiResources { kinds: KINDS.map(|kind| (Kind::from(kind), vec![resource(kind)])).into(), ..ApiResources::default() }
        .into()
}

pub(super) fn planner(now: Instant, is_paced: bool) -> Planner {
    let setup = Setup {
        repo_config: "test".into(),
        name_origin: crate::plan::NameOrigin::Settled,
        home_uid: "home".into(),
        source: "git".into(),
        prune: PruneMode::Guarded,
        account: None,
        must_survey: true,
        is_home: true,
        is_new_home: false,
    };
    let mut planner = Planner::new(setup, api_resources(), now);
    if is_paced {
        planner.pace = ReviewPace::for_any_number(now);
    }
    planner
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (git, cluster, records, writes, controls, rendering, requests, approved) = Default::default();
        let rng = Rng::with_seed(seed);
        let now = Instant::now();
        let mut world = Self {
            rng,
            now,
            planner: planner(now, seed.is_multiple_of(2)),
            git,
            cluster,
            records,
            writes,
            controls,
            rendering,
            requests,
            approved,
            waiting: BTreeSet::new(),
            released: BTreeSet::new(),
            earlier: Git::default(),
        };
        world.read_commit();
        world
    }

    pub fn act(&mut self) {
        match self.rng.u8(..100) {
            0..10 => {
                for _ in 0..self.rng.u8(1..4) {
                    self.git.edit(&mut self.rng);
                }
                self.read_commit();
            }
            10 => self.restart(),
            11 => {
                self.restart();
                self.lose_a_record();
            }
            12..18 => self.tamper(),
            18..20 => self.interrupt_watch(),
            20..22 => self.approve(),
            22 => {
                let record = any_record(&mut self.rng);
                self.control(&record, |controls| controls.paused = !controls.paused);
            }
            23..27 => self.now += Duration::from_millis(self.rng.u64(..60_000)),
            27..31 => self.settle(),
            31..34 => self.switch_turn(),
            34 => self.roll_back(),
            _ => {
                for _ in 0..self.rng.u8(1..12) {
                    self.progress(true);
                }
            }
        }
        self.plan();
    }

    fn read_commit(&mut self) {
        self.planner.set_commit(Commit { has_no_documents: self.git.documents.is_empty(), ..Commit::default() });
        let known = self.planner.documents.keys().chain(self.records.keys());
        self.rendering = known.chain(self.git.documents.keys()).cloned().collect();
        for record in &self.rendering {
            if !self.planner.knows(record) {
                self.planner.add(record, self.records.get(record).cloned());
                self.planner.set_controls(record, self.controls.get(record).cloned().unwrap_or_default());
            }
            self.planner.set_intent(record, Intent::Rendering);
        }
    }

    /// What was in flight lands or is lost.
    pub fn restart(&mut self) {
        for request in std::mem::take(&mut self.requests) {
            self.rng.bool().then(|| self.execute(&request));
        }
        for (record, inventory) in std::mem::take(&mut self.writes) {
            if self.rng.bool() {
                self.records.insert(record, inventory);
            }
        }
        self.cluster.watches.clear();
        self.planner = planner(self.now, self.rng.bool());
        self.read_commit();
    }

    /// While no process runs.
    fn lose_a_record(&mut self) {
        let record = any_record(&mut self.rng);
        if self.rng.u8(..3) == 0 && self.records.remove(&record).is_some() {
            self.controls.remove(&record);
            self.restart();
        }
    }

    fn tamper(&mut self) {
        let id = any_id(&mut self.rng);
        let changed = match self.cluster.objects.get(&id).cloned() {
            Some(old) => self.rng.bool().then_some(Stored { content: None, ..old }),
            None => Some(Stored { is_copy: self.rng.bool(), ..self.cluster.fresh() }),
        };
        self.cluster.put(&id, changed);
    }

    fn interrupt_watch(&mut self) {
        let Some((serial, (kind, queue))) = self.rng.choice(self.cluster.watches.iter_mut()) else { return };
        let lost = Change::Lost(Failure { cause: Cause::Transient, message: "lost".into() });
        *queue = None;
        self.planner.observe(kind, *serial, if self.rng.bool() { lost } else { Change::Interrupted });
    }

    fn control(&mut self, record: &RecordName, change: impl FnOnce(&mut Controls)) {
        let controls = self.controls.entry(record.clone()).or_default();
        change(controls);
        self.planner.set_controls(record, controls.clone());
    }

    fn switch_turn(&mut self) {
        let record = any_record(&mut self.rng);
        if !self.waiting.remove(&record) {
            self.waiting.insert(record.clone());
        }
        self.control(&record, |controls| controls.is_staged = true);
    }

    /// To the planner it is a commit, so every rule on deletions must hold for it.
    fn roll_back(&mut self) {
        let record = any_record(&mut self.rng);
        let is_sound = self.git.documents.get(&record).is_some_and(|document| document.shape == Shape::Sound);
        let earlier = std::mem::replace(&mut self.earlier, self.git.clone()).documents.remove(&record);
        if let Some(mut earlier) = earlier.filter(|earlier| is_sound && earlier.shape == Shape::Sound) {
            earlier.objects.retain(|id, _| self.git.holder(id).is_none_or(|(holder, _)| *holder == record));
            self.git.documents.insert(record.clone(), earlier);
            self.read_commit();
            self.control(&record, |controls| controls.is_pinned = true);
        }
    }

    fn approve(&mut self) {
        for record in self.planner.documents.keys().cloned().collect::<Vec<_>>() {
            let Some(held) = self.planner.report(&record).and_then(|report| report.held) else { continue };
            assert_eq!(held.count, held.objects.len());
            self.approved.extend(held.objects.iter().map(|object| object.id.clone()));
            let approval =
                Approval { id: self.rng.u64(..).to_string(), digest: held.digest.clone(), removal: Removal::Delete };
            self.control(&record, |controls| controls.approval = Some(approval));
        }
    }

    fn execute(&mut self, request: &Request) -> Option<(ObjectId, Outcome)> {
        match request {
            Request::Apply(apply) => Some((apply.id.clone(), self.cluster.apply(apply))),
            Request::Remove(remove) => Some((remove.id.clone(), self.cluster.remove(remove))),
            Request::Discover | Request::Create(_) | Request::Probe(_) | Request::Release(_) | Request::Survey(_) => {
                None
            }
        }
    }

    /// Lets one thing that is under way come to its end.
    fn progress(&mut self, may_fail: bool) {
        match self.rng.u8(..6) {
            0 => {
                let Some(record) = self.rng.choice(&self.rendering).cloned() else { return };
                self.rendering.remove(&record);
                self.planner.set_intent(&record, self.git.intent(&record));
            }
            1 => {
                let Some(record) = self.rng.choice(self.writes.keys()).cloned() else { return };
                let inventory = self.writes.remove(&record).unwrap();
                self.records.insert(record.clone(), inventory.clone());
                self.planner.stored(&record, inventory);
            }
            2 | 3 => {
                let Some(&serial) = self.rng.choice(self.cluster.watches.keys()) else { return };
                if let Some((kind, change)) = self.cluster.next_event(serial) {
                    self.planner.observe(&kind, serial, change);
                }
            }
            _ if self.requests.is_empty() => return,
            _ => self.answer(may_fail),
        }
        self.plan();
    }

    fn answer(&mut self, may_fail: bool) {
        let request = self.requests.swap_remove(self.rng.usize(..self.requests.len()));
        let id = match &request {
            Request::Apply(apply) => apply.id.clone(),
            Request::Remove(remove) => remove.id.clone(),
            Request::Create(_) | Request::Probe(_) | Request::Release(_) => {
                unreachable!("these documents have no hooks or charts")
            }
            Request::Survey(resources) => {
                let surveyed =
                    self.cluster.objects.iter().filter(|(id, _)| resources.iter().any(|r| r.kind == id.kind));
                let found = surveyed.filter_map(|(id, stored)| Some((id.clone(), stored.owner.clone()?)));
                return self.planner.surveyed(found.collect(), true);
            }
            Request::Discover => return self.planner.discovered(Some(api_resources()), self.now),
        };
        let cause = [Cause::Refused, Cause::Transient, Cause::Unknown].get(self.rng.usize(..25)).copied();
        let cause = if may_fail { cause } else { None };
        let lands = cause.is_none_or(|cause| cause == Cause::Unknown && self.rng.bool());
        let outcome = lands.then(|| self.execute(&request)).flatten().map(|(_, outcome)| outcome);
        let failure = cause.map(|cause| Outcome::Failed(Failure { cause, message: "injected".into() }));
        self.planner.finished(&id, failure.or(outcome).unwrap(), self.now);
    }

    /// Does what the reconciler does in a step.
    fn plan(&mut self) {
        for (record, _) in self.controls.iter().filter(|(_, controls)| controls.is_staged) {
            let waits = self.waiting.contains(record);
            self.planner.set_turn(record, if waits { Gate::Waiting("its stage".into()) } else { Gate::Open });
        }
        for request in self.planner.next(self.now) {
            match &request {
                Request::Apply(apply) => {
                    if self.is_waiting(&apply.owner.record) {
                        assert!(self.released.contains(&apply.object.digest), "{} is ahead of its stage", apply.id);
                    }
                    self.released.insert(apply.object.digest);
                    let inventories = [self.records.get(&apply.owner.record), self.writes.get(&apply.owner.record)];
                    let is_recorded = inventories[0].is_some()
                        && inventories.iter().flatten().all(|l| l.kinds.contains(&apply.id.kind));
                    assert!(is_recorded, "{} is written before its kind is recorded", apply.id);
                    assert!(!self.is_paused(&apply.owner.record), "{} is written during a pause", apply.id);
                }
                Request::Remove(remove) => self.check_removal(remove),
                Request::Discover
                | Request::Create(_)
                | Request::Probe(_)
                | Request::Release(_)
                | Request::Survey(_) => {}
            }
            self.requests.push(request);
        }
        for record in self.planner.take_unknown_records() {
            self.planner.add(&record, None);
            self.planner.set_controls(&record, self.controls.get(&record).cloned().unwrap_or_default());
            self.rendering.insert(record);
        }
        let wanted: BTreeMap<_, _> =
            self.planner.watches().map(|(serial, resource)| (serial, resource.kind.clone())).collect();
        self.cluster.watches.retain(|serial, _| wanted.contains_key(serial));
        for (serial, kind) in wanted {
            self.cluster.watches.entry(serial).or_insert((kind, None));
        }
        for record in self.planner.documents.keys().cloned().collect::<Vec<_>>() {
            let inventory = self.planner.inventory(&record).unwrap().clone();
            if self.writes.contains_key(&record) {
                continue;
            }
            let report = self.planner.report(&record).unwrap();
            if let Phase::Failed(why) = &report.phase {
                let is_outage = why.lines().all(|line| line.contains("cannot watch"));
                assert!(report.may_recover || !is_outage, "a lost watch would fail a rollout: {why}");
            }
            if report.phase == Phase::Gone {
                self.planner.forget(&record);
                self.records.remove(&record);
                self.controls.remove(&record);
            } else if self.records.get(&record) == Some(&inventory) {
                self.planner.stored(&record, inventory);
            } else {
                self.writes.insert(record, inventory);
            }
        }
    }

    fn is_waiting(&self, record: &RecordName) -> bool {
        self.waiting.contains(record) && self.controls.get(record).is_some_and(|controls| controls.is_staged)
    }

    fn is_paused(&self, record: &RecordName) -> bool {
        self.controls.get(record).is_some_and(|controls| controls.paused)
    }

    fn check_removal(&self, Remove { id, uid, resource_version, .. }: &Remove) {
        let holder = self.git.holder(id).map(|(_, document)| document.shape);
        assert_ne!(holder, Some(Shape::Sound), "{id} is wanted");
        assert!(self.rendering.is_empty(), "{id} is deleted before every document has rendered");
        let is_current =
            |stored: &&Stored| stored.uid.to_string() == **uid && stored.version.to_string() == **resource_version;
        let Some(stored) = self.cluster.objects.get(id).filter(is_current) else { return };
        let owner = &stored.owner.as_ref().expect("only what towline wrote is deleted").record;
        assert!(!self.is_paused(owner), "{id} is deleted during a pause");
        let is_any_broken = self.git.documents.values().any(|document| document.shape == Shape::Broken);
        let is_deselected = self.git.documents.get(owner).is_some_and(|document| document.shape == Shape::Deselected);
        let is_taken_over = self.controls.get(owner).is_some_and(|controls| controls.is_pinned)
            && self.planner.inventory(owner).is_some_and(|inventory| inventory.taken_over.contains(&id.key()))
            || self.planner.inventory(owner).is_some_and(|inventory| inventory.exposed.contains(&id.key()));
        if is_any_broken || is_deselected || id.kind.is_protected() || self.is_waiting(owner) || is_taken_over {
            assert!(self.approved.contains(id), "{id} needs an approval");
        }
    }

    /// Runs without faults until nothing is under way.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            self.now = self.planner.pace.put_off_until.unwrap_or(self.now);
            self.plan();
            self.plan();
            let is_told =
                self.cluster.watches.values().all(|(_, queue)| queue.as_ref().is_some_and(|queue| queue.is_empty()));
            let is_idle = self.requests.is_empty() && self.writes.is_empty() && self.rendering.is_empty();
            if is_told && is_idle && self.planner.pace.put_off_until.is_none() {
                return;
            }
            for _ in 0..8 {
                self.progress(false);
            }
        }
        panic!("the planner never comes to rest");
    }

    /// Everything is fixed, resumed and approved, and time passes.
    pub fn heal(&mut self) {
        for document in self.git.documents.values_mut() {
            document.shape = Shape::Sound;
        }
        self.waiting.clear();
        for record in self.controls.keys().cloned().collect::<Vec<_>>() {
            self.control(&record, |controls| controls.paused = false);
        }
        self.read_commit();
        for _ in 0..4 {
            self.settle();
            self.approve();
            self.now += Duration::from_secs(600);
        }
        self.settle();
    }

    pub fn assert_cluster_equals_git(&self) {
        let wanted = self
            .git
            .documents
            .iter()
            .flat_map(|(record, d)| d.objects.iter().map(move |(id, o)| (id, (record, Some(o.digest)))));
        let ours = self
            .cluster
            .objects
            .iter()
            .filter_map(|(id, stored)| Some((id, (&stored.owner.as_ref()?.record, stored.content))));
        assert_eq!(ours.collect::<BTreeMap<_, _>>(), wanted.collect());
        assert_eq!(self.records.keys().collect::<Vec<_>>(), self.git.documents.keys().collect::<Vec<_>>());
        for (record, document) in &self.git.documents {
            assert_eq!(self.records[record].kinds, document.objects.keys().map(|id| id.kind.clone()).collect());
            assert_eq!(self.records[record].holds, []);
        }
    }

    pub fn assert_at_rest(&mut self) {
        assert!(self.planner.next(self.now + Duration::from_secs(3600)).is_empty());
        assert_eq!(self.planner.wake_at(), None);
        for record in self.git.documents.keys() {
            let report = self.planner.report(record).unwrap();
            assert_eq!(
                (report.phase, report.busy, report.held),
                (Phase::Applied(crate::model::Health::Ready), false, None)
            );
        }
    }
}
