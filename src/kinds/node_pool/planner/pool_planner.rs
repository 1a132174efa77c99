//! The nodes that one pool has to do with: what to write to them, when, and how they stand.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    DesiredAttributes, Node, Pool, PoolMode, SeenNode,
    memo::{ANNOTATION, PoolAnnotation},
    verdict::{Past, Placement, Verdict},
};
use crate::model::{Backoff, Health, names::counted};

const MOST_IN_FLIGHT: usize = 16;
const RETRY: Backoff = Backoff::millis(250, 60_000);
/// So many conflicts in a row, or repairs with no `CALM` between them, are a fight with another writer.
const FIGHT: u32 = 10;
const CALM: Duration = Duration::from_secs(10);

pub(crate) struct PoolPlanner {
    pool: Pool,
    wish: Option<DesiredAttributes>,
    mode: PoolMode,
    entries: BTreeMap<String, NodeState>,
    /// By node: the version written to, and the Event that success raises.
    in_flight: BTreeMap<String, (String, Option<Warning>)>,
    warnings: Vec<Warning>,
}

struct NodeState {
    version: String,
    node: Box<Node>,
    past: Past,
    verdict: Verdict,
    pace: Pace,
}

#[derive(Default)]
struct Pace {
    failures: u32,
    conflicts: u32,
    writes: u32,
    not_before: Option<Instant>,
    calm_at: Option<Instant>,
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
pub(crate) enum Answer {
    Written(Value),
    /// The node has changed or gone since it was seen.
    Outdated,
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct PoolStatus<'a> {
    pub members: Vec<&'a str>,
    pub ready: usize,
    /// Those that a removal would write to.
    pub marked: Vec<&'a str>,
    /// Why nodes that have the label are not members.
    pub withheld: Option<String>,
    pub is_busy: bool,
    pub failure: Option<String>,
    pub health: Health,
}

impl Pace {
    fn note(&mut self, answer: &Answer, version: String, now: Instant) {
        let (failure, step) = match answer {
            Answer::Written(_) => {
                let writes = if self.calm_at.is_some_and(|calm| now < calm) { self.writes + 1 } else { 1 };
                *self = Self { writes, ..Self::default() };
                let message =
                    "another writer keeps undoing the pool's attributes; stop it, or take them out of the pool";
                ((writes > FIGHT).then(|| message.into()), writes.saturating_sub(FIGHT))
            }
            Answer::Outdated => {
                self.conflicts += 1;
                self.outdated = Some(version);
                let message = "it keeps changing before it can be written";
                ((self.conflicts > FIGHT).then(|| message.into()), self.conflicts.saturating_sub(FIGHT).clamp(1, 4))
            }
            Answer::Failed(message) => {
                self.failures += 1;
                (Some(message.clone()), self.failures)
            }
        };
        let at = now + if step == 0 { Duration::ZERO } else { RETRY.after(step) };
        (self.failure, self.not_before, self.calm_at) = (failure, Some(at), Some(at + CALM));
    }

    fn wait(&self, version: &str) -> Option<Instant> {
        let has_caught_up = self.failure.is_none() && self.outdated.as_ref().is_some_and(|old| old != version);
        self.not_before.filter(|_| !has_caught_up)
    }
}

fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(a), Ok(b)) if a < b)
}

impl PoolPlanner {
    pub fn new(pool: Pool) -> Self {
        let (entries, in_flight, warnings) = Default::default();
        Self { pool, wish: None, mode: PoolMode::Observe, entries, in_flight, warnings }
    }

    pub fn direct(&mut self, wish: Option<DesiredAttributes>, mode: PoolMode) {
        if (&wish, mode) == (&self.wish, self.mode) {
            return;
        }
        (self.wish, self.mode) = (wish, mode);
        for entry in self.entries.values_mut() {
            entry.verdict = self.pool.judge(self.wish.as_ref(), mode, &entry.node, &entry.past);
        }
        self.retry();
    }

    pub fn retry(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.pace = Pace::default());
    }

    /// A list is believed even if its versions are older: etcd may have been restored.
    pub fn list(&mut self, sights: Vec<SeenNode>) {
        let names: HashSet<_> = sights.iter().map(|sight| &sight.name).collect();
        self.entries.retain(|name, _| names.contains(name));
        sights.into_iter().for_each(|sight| _ = self.take_in(sight));
    }

    /// Whether anything may follow from it. Nothing does from a heartbeat.
    pub fn see(&mut self, sight: SeenNode) -> bool {
        let is_stale = self.entries.get(&sight.name).is_some_and(|entry| is_older(&sight.version, &entry.version));
        !is_stale && self.take_in(sight)
    }

    pub fn forget(&mut self, sight: &SeenNode) -> bool {
        self.entries.remove(&sight.name).is_some()
    }

    fn take_in(&mut self, sight: SeenNode) -> bool {
        let SeenNode { name, version, node, concerns_pool } = sight;
        let old = self.entries.remove(&name);
        let was_known = old.is_some();
        let old = old.filter(|entry| entry.node.uid == node.uid);
        self.warnings.extend(old.as_ref().and_then(|old| self.unwritten_removal_reason(&name, old, &node)));
        let (mut past, pace) = match old {
            _ if !concerns_pool => return was_known,
            Some(entry) if entry.node == node => {
                let is_due = !entry.verdict.edit.is_empty();
                self.entries.insert(name, NodeState { version, ..entry });
                return is_due;
            }
            Some(entry) => (entry.past, entry.pace),
            None => Default::default(),
        };
        past.note(&self.pool, self.wish.as_ref(), &node);
        let verdict = self.pool.judge(self.wish.as_ref(), self.mode, &node, &past);
        self.entries.insert(name, NodeState { version, node, past, verdict, pace });
        true
    }

    /// A pool that only reports has no memo to go by, so it tells of what it sees happen.
    fn unwritten_removal_reason(&self, name: &str, old: &NodeState, new: &Node) -> Option<Warning> {
        let wish = self.wish.as_ref().filter(|wish| wish.attributes.is_none())?;
        let label = new.labels.get(&wish.node_label);
        let has_left = old.verdict.place == Placement::Member && label != Some(&self.pool.name);
        has_left.then(|| Warning {
            node: name.into(),
            uid: new.uid.clone(),
            note: self.pool.removal_reason(wish, label),
        })
    }

    fn pending(&self) -> impl Iterator<Item = (&String, &NodeState)> {
        self.entries.iter().filter(|(_, entry)| self.mode != PoolMode::Observe && !entry.verdict.edit.is_empty())
    }

    fn unsent(&self) -> impl Iterator<Item = (&String, &NodeState)> {
        let has_room = self.in_flight.len() < MOST_IN_FLIGHT;
        self.pending().take_while(move |_| has_room).filter(|(name, _)| !self.in_flight.contains_key(*name))
    }

    /// Merge patches to send now, by node. Each must be `answered`.
    pub fn writes(&mut self, now: Instant) -> Vec<(String, Value)> {
        let due = self.unsent().filter(|(_, entry)| entry.pace.wait(&entry.version).is_none_or(|at| at <= now));
        let write = |(name, entry): (&String, &NodeState)| {
            let warn = |note| Warning { node: name.clone(), uid: entry.node.uid.clone(), note };
            let flight = (entry.version.clone(), entry.verdict.warning.clone().map(warn));
            ((name.clone(), entry.verdict.edit.patch(&entry.node, &entry.version)), (name.clone(), flight))
        };
        let (writes, flights): (_, Vec<_>) = due.take(MOST_IN_FLIGHT - self.in_flight.len()).map(write).unzip();
        self.in_flight.extend(flights);
        writes
    }

    /// When `writes` has more to give, if nothing else happens.
    pub fn wake_at(&self) -> Option<Instant> {
        self.unsent().filter_map(|(_, entry)| entry.pace.wait(&entry.version)).min()
    }

    pub fn answered(&mut self, name: &str, answer: Answer, now: Instant) {
        let Some((version, warning)) = self.in_flight.remove(name) else { return };
        self.warnings.extend(warning.filter(|_| matches!(answer, Answer::Written(_))));
        let Some(entry) = self.entries.get_mut(name) else { return };
        entry.pace.note(&answer, version, now);
        if let Answer::Written(object) = answer {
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

    pub fn standing(&self) -> PoolStatus<'_> {
        let is_member = |entry: &NodeState| matches!(entry.verdict.place, Placement::Member | Placement::Contested);
        let is_busy = !self.in_flight.is_empty() || self.pending().any(|(_, entry)| entry.pace.failure.is_none());
        let failures = self.pending().filter_map(|(name, entry)| Some((name, entry.pace.failure.clone()?)));
        let stays = |memo: &PoolAnnotation| format!("it stays in pool {} until its label is removed", memo.name);
        PoolStatus {
            members: self.names(is_member),
            ready: self.entries.values().filter(|entry| is_member(entry) && entry.node.is_ready).count(),
            marked: self.names(|entry| entry.node.memo_of(&self.pool).is_some()),
            withheld: first_of(self.claims(Placement::Withheld).map(|(name, memo)| (name, stays(memo)))),
            is_busy,
            failure: first_of(failures),
            health: self.health(is_busy),
        }
    }

    fn claims(&self, place: Placement) -> impl Iterator<Item = (&String, &PoolAnnotation)> {
        let placed = self.entries.iter().filter(move |(_, entry)| entry.verdict.place == place);
        placed.filter_map(|(name, entry)| Some((name, entry.node.memo.as_ref()?)))
    }

    fn health(&self, is_busy: bool) -> Health {
        let contested = self.claims(Placement::Contested).map(|(name, memo)| {
            (name, format!("it belongs to {}; if that pool is gone, remove the annotation {ANNOTATION}", memo.record))
        });
        let behind = self.entries.values().filter(|entry| entry.verdict.edit.changes_attributes()).count();
        match first_of(contested) {
            Some(message) => Health::Failed(message.into()),
            None if behind == 0 => Health::Ready,
            // With a count, every write to a node would cost one to the record.
            None if is_busy => Health::Progressing("nodes are being updated".into()),
            None => Health::Progressing(format!("the attributes differ on {}", counted(behind, "node")).into()),
        }
    }
}

fn first_of<'a>(mut troubles: impl Iterator<Item = (&'a String, String)>) -> Option<String> {
    let (name, message) = troubles.next()?;
    Some(match troubles.count() {
        0 => format!("Node/{name}: {message}"),
        more => format!("Node/{name} (and {more} more): {message}"),
    })
}
