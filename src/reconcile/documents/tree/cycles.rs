//! What the documents of a tree wait for, and the waits that could never end.

use std::collections::{BTreeMap, BTreeSet};

use super::Child;
use crate::{
    document::Document,
    model::{Diagnostic, DocumentId},
};

/// For each child, the documents that must be rendered before it: its parent, and those that define its source. A
/// source may be defined by the child itself or below it, and is then not waited for.
pub(in crate::reconcile::documents) fn upstreams(
    children: &BTreeMap<DocumentId, Child>,
) -> BTreeMap<&DocumentId, Vec<&DocumentId>> {
    let mut all: BTreeMap<_, _> = children.iter().map(|(id, child)| (id, vec![&child.parent])).collect();
    for (id, child) in children {
        for definer in child.definers.iter().filter(|definer| **definer != child.parent) {
            if !reaches(&all, definer, id) {
                all.entry(id).or_default().push(definer);
            }
        }
    }
    all
}

fn reaches(edges: &BTreeMap<&DocumentId, Vec<&DocumentId>>, from: &DocumentId, to: &DocumentId) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![from];
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(edges.get(id).into_iter().flatten());
        }
    }
    seen.contains(to)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    Start(&'a DocumentId),
    Ready(&'a DocumentId),
}

/// The children that would wait for ever. `documents` are all the valid ones, each with its parent. `exists` says
/// whether a document is, or may be, in the tree.
pub(in crate::reconcile::documents) fn dependency_faults(
    documents: &[(&Document, Option<&DocumentId>)],
    exists: impl Fn(&DocumentId) -> bool,
) -> Vec<(DocumentId, Diagnostic)> {
    let by_id: BTreeMap<_, _> = documents.iter().map(|(document, _)| (&document.id, *document)).collect();
    let mut faults = Vec::new();
    let mut waits = BTreeMap::<Step, Vec<Step>>::new();
    for (document, parent) in documents {
        let id = &document.id;
        if let Some(missing) = document.depends_on.iter().chain(&document.awaits).find(|other| !exists(other)) {
            let message =
                format!("it waits for {missing}, which nothing defines; add that, or remove it from the list");
            faults.push((id.clone(), document.diagnostic("dependsOn", message)));
        }
        let start = waits.entry(Step::Start(id)).or_default();
        start.extend(document.depends_on.iter().map(Step::Ready).chain(parent.map(Step::Start)));
        waits
            .entry(Step::Ready(id))
            .or_default()
            .extend(document.awaits.iter().map(Step::Ready).chain([Step::Start(id)]));
        if let Some(parent) = parent.filter(|parent| by_id.get(parent).is_some_and(|it| it.awaits_children)) {
            waits.entry(Step::Ready(parent)).or_default().push(Step::Ready(id));
        }
    }
    for mut cycle in cycles(&waits) {
        cycle.dedup();
        // A long cycle is named in each member's message, which must not grow with it.
        let mut names: Vec<_> = cycle.iter().take(10).map(|id| id.to_string()).collect();
        names.push(if cycle.len() > 10 { "…".into() } else { cycle[0].to_string() });
        names.dedup();
        let message = format!("these wait for each other in a cycle: {}; remove one link", names.join(" -> "));
        for document in BTreeSet::from_iter(cycle).into_iter().filter_map(|id| by_id.get(id)) {
            if !document.depends_on.is_empty() || !document.awaits.is_empty() {
                faults.push((document.id.clone(), document.diagnostic("dependsOn", message.clone())));
            }
        }
    }
    faults
}

/// Cycles that share no step, found depth first.
fn cycles<'a>(waits: &BTreeMap<Step<'a>, Vec<Step<'a>>>) -> Vec<Vec<&'a DocumentId>> {
    let mut cycles = Vec::new();
    let mut seen = BTreeSet::new();
    for first in waits.keys() {
        if !seen.insert(*first) {
            continue;
        }
        // Each step of the path, with how many of its waits have been followed.
        let mut path = vec![(*first, 0)];
        let mut places = BTreeMap::from([(*first, 0)]);
        while let Some((step, followed)) = path.last_mut() {
            let Some(next) = waits.get(step).and_then(|all| all.get(*followed)) else {
                places.remove(step);
                path.pop();
                continue;
            };
            *followed += 1;
            if let Some(&place) = places.get(next) {
                let mut cycle = Vec::new();
                for (step @ (Step::Start(id) | Step::Ready(id)), _) in path.drain(place..) {
                    places.remove(&step);
                    cycle.push(id);
                }
                cycles.push(cycle);
            } else if seen.insert(*next) {
                places.insert(*next, path.len());
                path.push((*next, 0));
            }
        }
    }
    cycles
}
