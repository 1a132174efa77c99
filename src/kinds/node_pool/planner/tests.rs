//! Drives two pools through random histories, on a server whose watch lags and whose writes fail.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{annotation::ANNOTATION, *};
use crate::model::{Health, Labels, Removal, json::as_map};

const LABEL: &str = "pool";
const NODES: [&str; 3] = ["n1", "n2", "n3"];
const POOLS: [&str; 2] = ["a", "b"];

fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    for (key, value) in fields {
        match value {
            Value::Null => {
                as_map(target).remove(key);
            }
            _ => merge(as_map(target).entry(key).or_insert(json!({})), value),
        }
    }
}

fn pool(name: &str) -> Pool {
    Pool { name: name.into(), record: format!("r.nodepool.{name}").as_str().into() }
}

fn some(rng: &mut Rng, keys: [&str; 2]) -> Labels {
    keys.into_iter()
        .filter_map(|key| Some((key.into(), rng.choice([None, None, Some("1"), Some("2")])??.into())))
        .collect()
}

/// Pools and nodes draw on the same keys, so that they collide.
fn attributes(rng: &mut Rng) -> Attributes {
    let taints = some(rng, ["x:NoSchedule", "x:NoExecute"]);
    Attributes { labels: some(rng, ["x", "y"]), annotations: some(rng, ["x", "y"]), taints }
}

fn desired(attributes: &Attributes) -> Option<DesiredAttributes> {
    Some(DesiredAttributes { node_label: LABEL.into(), attributes: Some(attributes.clone()) })
}

fn attributes_of(object: &Value) -> Attributes {
    let mut node = Node::read(object);
    node.labels.remove(LABEL);
    Attributes { taints: node.taint_values(), labels: node.labels, annotations: node.annotations }
}

struct SimulatedPool {
    planner: PoolPlanner,
    wanted: Attributes,
    events: VecDeque<Value>,
    sent: Vec<(String, Value)>,
}

struct World {
    rng: Rng,
    now: Instant,
    version: u64,
    nodes: BTreeMap<&'static str, Value>,
    /// What each node would have if there were no pools.
    own: BTreeMap<&'static str, Attributes>,
    pools: [SimulatedPool; 2],
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let side = |name| SimulatedPool {
            planner: PoolPlanner::new(pool(name)),
            wanted: attributes(&mut rng),
            events: VecDeque::new(),
            sent: Vec::new(),
        };
        let pools = POOLS.map(side);
        let nodes = BTreeMap::new();
        let own = BTreeMap::new();
        let mut world = Self { rng, now: Instant::now(), version: 0, nodes, own, pools };
        for name in NODES {
            let own = attributes(&mut world.rng);
            let taint = |(id, value): (&String, &String)| json!({"key": "x", "value": value, "effect": id[2..]});
            let metadata = json!({"name": name, "uid": name, "labels": own.labels, "annotations": own.annotations});
            let taints: Vec<_> = own.taints.iter().map(taint).collect();
            world.change(name, &json!({"metadata": metadata, "spec": {"taints": taints}}));
            world.own.insert(name, own);
        }
        for side in 0..2 {
            world.restart(side, PoolMode::Keep);
        }
        world
    }

    fn change(&mut self, name: &str, patch: &Value) -> Value {
        let node = self.nodes.entry(NODES.into_iter().find(|known| *known == name).unwrap()).or_default();
        merge(node, patch);
        self.version += 1;
        node["metadata"]["resourceVersion"] = self.version.to_string().into();
        for side in &mut self.pools {
            side.events.push_back(node.clone());
        }
        node.clone()
    }

    fn label(&mut self, name: &str, pool: Option<&str>) {
        self.change(name, &json!({"metadata": {"labels": {LABEL: pool}}}));
    }

    /// A removal gets no document, as when it has left git.
    fn restart(&mut self, index: usize, mode: PoolMode) {
        let side = &mut self.pools[index];
        let pool = pool(POOLS[index]);
        side.planner = PoolPlanner::new(pool.clone());
        side.events = VecDeque::new();
        side.sent = Vec::new();
        let desired = if mode == PoolMode::Keep { desired(&side.wanted) } else { None };
        side.planner.set_desired(desired, mode);
        side.planner.list(self.nodes.values().map(|node| SeenNode::read(&pool, node)).collect());
    }

    fn deliver(&mut self, index: usize) -> bool {
        let side = &mut self.pools[index];
        side.events.pop_front().map(|node| side.planner.see(SeenNode::read(&pool(POOLS[index]), &node))).is_some()
    }

    fn serve(&mut self, index: usize, loses_answer: bool) -> bool {
        let side = &mut self.pools[index];
        side.sent.extend(side.planner.writes(self.now));
        let Some((name, patch)) = side.sent.pop() else { return false };
        let node = &self.nodes[&*name];
        let result = match node["metadata"]["resourceVersion"] == patch["metadata"]["resourceVersion"] {
            true => {
                assert!(
                    Node::read(node).annotation.is_none_or(|annotation| annotation.record == pool(POOLS[index]).record),
                    "wrote another's node"
                );
                PatchResult::Written(self.change(&name, &patch))
            }
            false => PatchResult::Outdated,
        };
        let result = if loses_answer { PatchResult::Failed("no answer".into()) } else { result };
        self.pools[index].planner.finish_write(&name, result, self.now);
        true
    }

    fn random_step(&mut self) {
        let name = NODES[self.rng.usize(..3)];
        let side = self.rng.usize(..2);
        let value = self.rng.u8(..).to_string();
        self.now += Duration::from_millis(self.rng.u64(..500));
        match self.rng.u8(..20) {
            0 | 1 => self.label(name, Some(POOLS[side])),
            2 => self.label(name, None),
            3 => {
                let key = format!("other-{}", self.version);
                let mut taints = Node::read(&self.nodes[name]).taints;
                taints.push(json!({"key": key, "value": value, "effect": "NoExecute", "timeAdded": "then"}));
                self.change(name, &json!({"metadata": {"labels": {"other": value}}, "spec": {"taints": taints}}));
                let own = self.own.get_mut(name).unwrap();
                own.taints.insert(taint_id(&key, "NoExecute"), value.clone());
                own.labels.insert("other".into(), value);
            }
            4 => {
                let side = &mut self.pools[side];
                side.wanted = attributes(&mut self.rng);
                side.planner.set_desired(desired(&side.wanted), PoolMode::Keep);
            }
            5 => self.restart(side, PoolMode::Keep),
            6 if Node::read(&self.nodes[name])
                .annotation
                .is_some_and(|annotation| annotation.labels.contains_key("x")) =>
            {
                self.change(name, &json!({"metadata": {"labels": {"x": "by-hand"}}}));
            }
            6 | 7 => {
                self.serve(side, true);
            }
            8..12 => {
                self.serve(side, false);
            }
            12 => {
                let side = &mut self.pools[side];
                side.sent.extend(side.planner.writes(self.now));
            }
            _ => {
                self.deliver(side);
            }
        }
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.now += Duration::from_secs(100);
            if !(0..2).any(|side| self.deliver(side) || self.serve(side, false)) {
                return;
            }
        }
        panic!("it never comes to rest");
    }

    fn members(&self, side: usize) -> Vec<&str> {
        self.pools[side].planner.status().members
    }

    fn after(seed: u64, steps: usize) -> Self {
        let mut world = Self::new(seed);
        for _ in 0..steps {
            world.random_step();
        }
        world.settle();
        world
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        max_shrink_iters: 0,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_node_has_its_own_attributes_and_those_of_one_pool_and_a_restart_plans_nothing(seed: u64) {
        let mut world = World::after(seed, 150);
        for name in NODES {
let node = Node::read(&world.nodes[name]);
let mut expected = world.own[name].clone();
            let pools: Vec<_> = (0..2).filter(|side| world.members(*side).contains(&name)).collect();
            prop_assert_eq!(pools.len(), usize::from(node.labels.contains_key(LABEL)));
            for wanted in pools.into_iter().map(|side| world.pools[side].wanted.clone()) {
                expected.labels.extend(wanted.labels);
                expected.annotations.extend(wanted.annotations);
                expected.taints.extend(wanted.taints);
            }
            prop_assert_eq!(attributes_of(&world.nodes[name]), expected);
            prop_assert!(node.taints.iter().all(|taint| taint["key"] == "x" || taint["timeAdded"] == "then"));
        }
        for side in 0..2 {
            world.restart(side, PoolMode::Keep);
            prop_assert!(!world.serve(side, false));
            prop_assert_eq!(world.pools[side].planner.status().health, Health::Ready);
        }
    }

    #[test]
    fn removal_restores_every_node_from_its_annotation_alone(seed: u64) {
        let mut world = World::new(seed);
        for _ in 0..150 {
            world.random_step();
        }
        for side in 0..2 {
            world.restart(side, PoolMode::Remove(Removal::Delete));
        }
        world.settle();
        for (name, node) in &world.nodes {
            prop_assert_eq!(&attributes_of(node), &world.own[name]);
            prop_assert!(node["metadata"]["annotations"][ANNOTATION].is_null());
        }
    }

    #[test]
    fn orphaning_drops_only_the_annotation(seed: u64) {
        let mut world = World::after(seed, 60);
        let before = world.nodes.clone();
        for side in 0..2 {
            world.restart(side, PoolMode::Remove(Removal::Orphan));
        }
        world.settle();
        for (name, node) in &world.nodes {
            prop_assert_eq!(Node::read(node), Node { annotation: None, ..Node::read(&before[name]) });
        }
    }
}

/// `n1` is in pool `a`, which sets the label `site`.
fn joined() -> World {
    let mut world = World::new(1);
    world.pools[0].wanted.labels.insert("site".into(), "milan".into());
    world.restart(0, PoolMode::Keep);
    world.label("n1", Some("a"));
    world.settle();
    world
}

#[test]
fn a_label_that_is_removed_and_set_faster_than_the_release_is_no_hop() {
    let mut world = joined();
    world.label("n1", None);
    world.label("n1", Some("b"));
    world.settle();
    assert_eq!((world.members(0), world.members(1)), (vec![], vec!["n1"]));
}

#[test]
fn a_wiped_annotation_does_not_make_the_pools_attributes_the_nodes_own() {
    let mut world = joined();
    world.change("n1", &json!({"metadata": {"annotations": {ANNOTATION: "garbage"}}}));
    world.settle();
    world.label("n1", None);
    world.settle();
    assert_eq!(attributes_of(&world.nodes["n1"]), world.own["n1"]);
}

#[test]
fn a_privileged_label_is_never_set_on_the_word_of_the_annotation() {
    let mut world = joined();
    let key = "node-restriction.kubernetes.io/trust";
    let annotation = json!({"record": "r.nodepool.a", "labels": {key: "high"}}).to_string();
    world.change("n1", &json!({"metadata": {"labels": {key: "low"}, "annotations": {ANNOTATION: annotation}}}));
    world.settle();
    assert_eq!(world.nodes["n1"]["metadata"]["labels"][key], Value::Null);
}

#[test]
fn a_writer_that_keeps_undoing_an_attribute_is_reported_and_answered_ever_more_slowly() {
    let mut world = joined();
    let mut undo = |_: &u32| {
        world.change("n1", &json!({"metadata": {"labels": {"site": null}}}));
        while world.deliver(0) {}
        world.serve(0, false)
    };
    assert_eq!((0..100).filter(&mut undo).count(), 11);
    let status = world.pools[0].planner.status();
    assert!(!status.is_busy && status.failure.unwrap().contains("keeps undoing"));
    world.settle();
    assert_eq!(world.pools[0].planner.status().failure, None);
}
