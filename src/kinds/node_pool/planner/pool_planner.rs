//! The nodes that one pool has to do with: what to write to them, when, and the pool's status.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    DesiredAttributes, Node, Pool, PoolMode, SeenNode,
    annotation::{ANNOTATION, PoolAnnotation},
    decision::{Decision, NodeHistory, Placement},
};
use crate::model::{Backoff, Health, names::counted};

const MOST_IN_FLIGHT: usize = 16;
const RETRY: Backoff = Backoff::millis(250, 60_000);
/// So many conflicts in a row, or repairs with no `QUIET_PERIOD` between them, are a fight with another writer.
const FIGHT_THRESHOLD: u32 = 10;
const QUIET_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct PoolPlanner {
    pool: Pool,
    desired: Option<DesiredAttributes>,
    mode: PoolMode,
    entries: BTreeMap<String, NodeState>,
    /// By node: the version written to, and the Event that success raises.
    in_flight: BTreeMap<String, (String, Option<Warning>)>,
    warnings: Vec<Warning>,
}

struct NodeState {
    version: String,
    node: Box<Node>,
    history: NodeHistory,
    decision: Decision,
    backoff: WriteBackoff,
}

#[derive(Default)]
struct WriteBackoff {
    failures: u32,
    conflicts: u32,
    writes: u32,
    not_before: Option<Instant>,
    quiet_at: Option<Instant>,
    /// A version that the server has moved on from. The watch is about to bring a later one.
    outdated: Option<String>,
    failure: Option<String>,
}

/// A `NodePoolChanged` Event.
#[derive(Debug)]
pub(crate) struct Warning {
    pub node: String,
    pub uid: String,
    pub note: String,
}

#[derive(Debug)]
pub(crate) enum PatchResult {
    Written(Value),
    /// The node has changed or gone since it was seen.
    Outdated,
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct PoolStatus<'a> {
    pub members: Vec<&'a str>,
    pub ready: usize,
    /// The nodes that a removal would write to.
    pub marked: Vec<&'a str>,
    /// Why nodes that have the label are not members.
    pub withheld: Option<String>,
    pub is_busy: bool,
    pub failure: Option<String>,
    pub health: Health,
}

impl WriteBackoff {
    fn note(&mut self, result: &PatchResult, version: String, now: Instant) {
        let (failure, step) = match result {
            PatchResult::Written(_) => {
                let writes = if self.quiet_at.is_some_and(|quiet| now < quiet) { self.writes + 1 } else { 1 };
                *self = Self { writes, ..Self::default() };
                let message =
                    "another writer keeps undoing the pool's attributes; stop it, or take them out of the pool";
                let failure = if writes > FIGHT_THRESHOLD { Some(message.into()) } else { None };
                (failure, writes.saturating_sub(FIGHT_THRESHOLD))
            }
            PatchResult::Outdated => {
                self.conflicts += 1;
                self.outdated = Some(version);
                let message = "it keeps changing before it can be written";
                let failure = if self.conflicts > FIGHT_THRESHOLD { Some(message.into()) } else { None };
                (failure, self.conflicts.saturating_sub(FIGHT_THRESHOLD).clamp(1, 4))
            }
            PatchResult::Failed(message) => {
                self.failures += 1;
                (Some(message.clone()), self.failures)
            }
        };
        let at = now + if step == 0 { Duration::ZERO } else { RETRY.after(step) };
        self.failure = failure;
        self.not_before = Some(at);
        self.quiet_at = Some(at + QUIET_PERIOD);
    }

    fn wait(&self, version: &str) -> Option<Instant> {
        let has_caught_up = self.failure.is_none() && self.outdated.as_ref().is_some_and(|old| old != version);
        if has_caught_up { None } else { self.not_before }
    }
}

fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(a), Ok(b)) if a < b)
}

impl PoolPlanner {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool,
            desired: None,
            mode: PoolMode::Observe,
            entries: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    pub fn set_desired(&mut self, desired: Option<DesiredAttributes>, mode: PoolMode) {
        if desired == self.desired && mode == self.mode {
            return;
        }
        self.desired = desired;
        self.mode = mode;
        for entry in self.entries.values_mut() {
            entry.decision = self.pool.decide(self.desired.as_ref(), mode, &entry.node, &entry.history);
        }
        self.retry();
    }

    pub fn retry(&mut self) {
        for entry in self.entries.values_mut() {
            entry.backoff = WriteBackoff::default();
        }
    }

    /// A list is believed even if its versions are older: etcd may have been restored.
    pub fn list(&mut self, listed: Vec<SeenNode>) {
        let names: HashSet<_> = listed.iter().map(|seen| &seen.name).collect();
        self.entries.retain(|name, _| names.contains(name));
        for seen in listed {
            self.update_node(seen);
        }
    }

    /// Takes in a watch event. True if it may call for a write or a new status, which a heartbeat never does.
    pub fn see(&mut self, seen: SeenNode) -> bool {
        let is_stale = self.entries.get(&seen.name).is_some_and(|entry| is_older(&seen.version, &entry.version));
        !is_stale && self.update_node(seen)
    }

    pub fn forget(&mut self, seen: &SeenNode) -> bool {
        self.entries.remove(&seen.name).is_some()
    }

    fn update_node(&mut self, seen: SeenNode) -> bool {
        let SeenNode { name, version, node, concerns_pool } = seen;
        let old = self.entries.remove(&name);
        let was_known = old.is_some();
        let old = old.filter(|entry| entry.node.uid == node.uid);
        self.warnings.extend(old.as_ref().and_then(|old| self.departure_warning(&name, old, &node)));
        let (mut history, backoff) = match old {
            _ if !concerns_pool => return was_known,
            Some(entry) if entry.node == node => {
                let is_due = !entry.decision.edit.is_empty();
                self.entries.insert(name, NodeState { version, ..entry });
                return is_due;
            }
            Some(entry) => (entry.history, entry.backoff),
            None => Default::default(),
        };
        history.note(&self.pool, self.desired.as_ref(), &node);
        let decision = self.pool.decide(self.desired.as_ref(), self.mode, &node, &history);
        self.entries.insert(name, NodeState { version, node, history, decision, backoff });
        true
    }

    /// A pool that only reports writes no annotation, so it warns when it sees a node leave.
    fn departure_warning(&self, name: &str, old: &NodeState, new: &Node) -> Option<Warning> {
        let desired = self.desired.as_ref().filter(|desired| desired.attributes.is_none())?;
        let label = new.labels.get(&desired.node_label);
        let has_left = old.decision.placement == Placement::Member && label != Some(&self.pool.name);
        has_left.then(|| Warning {
            node: name.into(),
            uid: new.uid.clone(),
            note: self.pool.departure_message(desired, label),
        })
    }

    fn pending(&self) -> impl Iterator<Item = (&String, &NodeState)> {
        self.entries.iter().filter(|(_, entry)| self.mode != PoolMode::Observe && !entry.decision.edit.is_empty())
    }

    fn unsent(&self) -> impl Iterator<Item = (&String, &NodeState)> {
        let has_room = self.in_flight.len() < MOST_IN_FLIGHT;
        self.pending().take_while(move |_| has_room).filter(|(name, _)| !self.in_flight.contains_key(*name))
    }

    /// Merge patches to send now, by node. Report the result of each to `finish_write`.
    pub fn writes(&mut self, now: Instant) -> Vec<(String, Value)> {
        let due = self.unsent().filter(|(_, entry)| entry.backoff.wait(&entry.version).is_none_or(|at| at <= now));
        let mut writes = Vec::new();
        let mut sent = Vec::new();
        for (name, entry) in due.take(MOST_IN_FLIGHT - self.in_flight.len()) {
            let warning = entry.decision.warning.clone().map(|note| Warning {
                node: name.clone(),
                uid: entry.node.uid.clone(),
                note,
            });
            writes.push((name.clone(), entry.decision.edit.patch(&entry.node, &entry.version)));
            sent.push((name.clone(), (entry.version.clone(), warning)));
        }
        self.in_flight.extend(sent);
        writes
    }

    /// When `writes` has more to give, if nothing else happens.
    pub fn wake_at(&self) -> Option<Instant> {
        self.unsent().filter_map(|(_, entry)| entry.backoff.wait(&entry.version)).min()
    }

    pub fn finish_write(&mut self, name: &str, result: PatchResult, now: Instant) {
        let Some((version, warning)) = self.in_flight.remove(name) else { return };
        if matches!(result, PatchResult::Written(_)) {
            self.warnings.extend(warning);
        }
        let Some(entry) = self.entries.get_mut(name) else { return };
        entry.backoff.note(&result, version, now);
        if let PatchResult::Written(object) = result {
            // A released node is kept until the watch has caught up, so that older events are known to be older.
            self.see(SeenNode::whole(&object));
        }
    }

    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings)
    }

    fn names(&self, holds: impl Fn(&NodeState) -> bool) -> Vec<&str> {
        self.entries.iter().filter(|(_, entry)| holds(entry)).map(|(name, _)| name.as_str()).collect()
    }

    pub fn status(&self) -> PoolStatus<'_> {
        let is_member =
            |entry: &NodeState| matches!(entry.decision.placement, Placement::Member | Placement::Contested);
        let is_busy = !self.in_flight.is_empty() || self.pending().any(|(_, entry)| entry.backoff.failure.is_none());
        let failures = self.pending().filter_map(|(name, entry)| Some((name, entry.backoff.failure.clone()?)));
        let stays =
            |annotation: &PoolAnnotation| format!("it stays in pool {} until its label is removed", annotation.name);
        PoolStatus {
            members: self.names(is_member),
            ready: self.entries.values().filter(|entry| is_member(entry) && entry.node.is_ready).count(),
            marked: self.names(|entry| entry.node.annotation_of(&self.pool).is_some()),
            withheld: first_of(self.claims(Placement::Withheld).map(|(name, annotation)| (name, stays(annotation)))),
            is_busy,
            failure: first_of(failures),
            health: self.health(is_busy),
        }
    }

    fn claims(&self, placement: Placement) -> impl Iterator<Item = (&String, &PoolAnnotation)> {
        let placed = self.entries.iter().filter(move |(_, entry)| entry.decision.placement == placement);
        placed.filter_map(|(name, entry)| Some((name, entry.node.annotation.as_ref()?)))
    }

    fn health(&self, is_busy: bool) -> Health {
        let contested = self.claims(Placement::Contested).map(|(name, annotation)| {
            (
                name,
                format!(
                    "it belongs to {}; if that pool is gone, remove the annotation {ANNOTATION}",
                    annotation.record
                ),
            )
        });
        let behind = self.entries.values().filter(|entry| entry.decision.edit.changes_attributes()).count();
        match first_of(contested) {
            Some(message) => Health::Failed(message.into()),
            None if behind == 0 => Health::Ready,
            // With a count, every write to a node would cost one to the record.
            None if is_busy => Health::Progressing("nodes are being updated".into()),
            None => Health::Progressing(format!("the attributes differ on {}", counted(behind, "node")).into()),
        }
    }
}

fn first_of<'a>(mut problems: impl Iterator<Item = (&'a String, String)>) -> Option<String> {
    let (name, message) = problems.next()?;
    Some(match problems.count() {
        0 => format!("Node/{name}: {message}"),
        more => format!("Node/{name} (and {more} more): {message}"),
    })
}
