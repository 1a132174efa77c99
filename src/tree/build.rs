//! From the objects that were found, and the record's verdict on them, to the tree.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Node, NodeState, Tree, item::Item, search::Found};
use crate::{
    model::{HOME, Health, ObjectId, cause::reason_only, names::clipped},
    record::{Record, UNHEALTHY},
};

const MOST_ROOTS: usize = 500;
const MOST_CHILDREN: usize = 50;
const MOST_DESCENDANTS: usize = 3000;
/// In bytes.
const LONGEST_MESSAGE: usize = 400;

struct Builder<'a> {
    found: &'a Found,
    /// By the owner's UID.
    owned: BTreeMap<&'a str, Vec<&'a Item>>,
    /// An object is shown once, even if it has two owners, or they form a ring, or it is served under two kinds.
    placed: BTreeSet<&'a str>,
}

pub(super) fn build(found: &Found, record: &Record, cluster: &str) -> Tree {
    let mut builder = Builder { found, owned: BTreeMap::new(), placed: BTreeSet::new() };
    let mut roots = Vec::new();
    for item in found.items.values() {
        if !found.roots.contains(&item.id) {
            for owner in &item.owners {
                builder.owned.entry(owner).or_default().push(item);
            }
        } else if item.uid.is_empty() || builder.placed.insert(&item.uid) {
            roots.push(item);
        }
    }
    let mut objects = Vec::new();
    for item in roots {
        let mut node = builder.node(item, false);
        if let Some(reason) = hold_on(item, record, cluster) {
            node.state = NodeState::Held;
            node.message = reason;
        } else if node.state == NodeState::Ready
            && let Some((state, message)) = verdict_on(&item.id, record, cluster)
        {
            node.state = state;
            node.message = message;
        }
        objects.push(node);
    }
    let ready_pods = arrange(&mut objects);
    let more = objects.len().saturating_sub(MOST_ROOTS);
    objects.truncate(MOST_ROOTS);
    let mut room = MOST_DESCENDANTS;
    for node in &mut objects {
        trim(node, &mut room);
    }
    Tree { objects, more, gaps: Vec::new(), ready_pods }
}

impl<'a> Builder<'a> {
    /// `is_secret` if an ancestor holds a decrypted value, or may have held one when it made the object.
    fn node(&mut self, item: &'a Item, is_secret: bool) -> Node {
        let is_secret = is_secret || item.was_decrypted;
        let mut children = Vec::new();
        for child in self.owned.remove(&*item.uid).unwrap_or_default() {
            if self.placed.insert(&child.uid) {
                // A Deployment's old ReplicaSet has a copy of the annotation that tells, and an old Pod has none.
                let is_old = item.revision.is_some() && child.revision.is_some() && item.revision != child.revision;
                children.push(self.node(child, is_secret || is_old));
            }
        }
        let ready_pods = arrange(&mut children);
        let (state, message) = match &item.health {
            Health::Ready => (NodeState::Ready, ""),
            Health::Progressing(why) => (NodeState::Progressing, &**why),
            Health::Failed(why) => (NodeState::Failing, &**why),
        };
        let shown = |cause: &String| if is_secret { reason_only(cause) } else { Some(cause.clone()) };
        let own = item.cause.as_ref().and_then(shown);
        let inherited = || children.iter().map(|child| &child.cause).find(|cause| !cause.is_empty()).cloned();
        let from_event = || shown(&self.found.warnings.get(&item.uid)?.1);
        let cause = if state == NodeState::Ready { None } else { own.or_else(inherited).or_else(from_event) };
        let message = if is_secret && item.quotes_status { "its status says why" } else { message };
        Node {
            kind: item.id.kind.clone(),
            namespace: item.id.namespace.to_string(),
            name: item.id.name.to_string(),
            state,
            message: clipped(message, LONGEST_MESSAGE),
            cause: cause.unwrap_or_default(),
            containers: item.containers.clone(),
            children,
            more: 0,
            ready_pods,
        }
    }
}

/// Puts the worst first, and gives the number of ready Pods.
fn arrange(nodes: &mut [Node]) -> usize {
    // The sort is stable, and the nodes come in the order of their ids.
    nodes.sort_by_cached_key(|node| {
        Reverse((node.state, node.worst(), !node.cause.is_empty(), !node.children.is_empty()))
    });
    nodes.iter().filter(|node| node.is_ready_pod()).count()
}

fn trim(node: &mut Node, room: &mut usize) {
    let kept = node.children.len().min(MOST_CHILDREN).min(*room);
    node.more = node.children.len() - kept;
    node.children.truncate(kept);
    *room -= kept;
    for child in &mut node.children {
        trim(child, room);
    }
}

/// Why the object is not deleted, if it is held.
fn hold_on(item: &Item, record: &Record, cluster: &str) -> Option<String> {
    let held = record.status.held.as_ref()?;
    let name = if cluster == HOME { item.id.to_string() } else { format!("{} on {cluster}", item.id) };
    if let Some((group, _)) = held.by_reason().into_iter().find(|(_, names)| names.contains(&name)) {
        return Some(format!("not deleted, since {}", group.reason));
    }
    // The record names only the first held objects. A member is held as a part of its document.
    let key = if item.marks.is_some() { item.id.key() } else { record.name.document()?.placeholder().key() };
    if held.count <= held.objects.len() {
        return None;
    }
    let inventory = record.status.inventory.get(cluster)?;
    let is_held = inventory.hold_on(key).is_some() || inventory.held_when_settled.contains(&key);
    is_held.then(|| "its deletion is held".into())
}

/// What the record says of an object that it finds unhealthy. A document may have health rules of its own.
fn verdict_on(id: &ObjectId, record: &Record, cluster: &str) -> Option<(NodeState, String)> {
    let status = record.status.clusters.iter().find(|status| *status.name == *cluster && !status.ready)?;
    let name = id.to_string();
    for (reason, message) in [(&status.reason, &status.message), (&status.health, &status.health_message)] {
        let first = message.lines().next().unwrap_or_default();
        if let Some(why) = first.strip_prefix(&name).and_then(|rest| rest.strip_prefix(": ")) {
            let state = if reason == UNHEALTHY { NodeState::Failing } else { NodeState::Progressing };
            return Some((state, clipped(why, LONGEST_MESSAGE)));
        }
    }
    status.unhealthy.contains(&name).then(|| (NodeState::Progressing, "the record lists it as not Ready".into()))
}
