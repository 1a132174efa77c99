//! What going from one commit's objects to another's would do on a cluster that has exactly the first.
//!
//! Nothing of the cluster is known but its kinds, so neither drift nor anyone else's change is in the result.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    held::why_held,
    prune_case::PruneCase,
    prune_rules::{Candidate, NamespacesAndKinds, PruneContext, Verdict, decide},
};
use crate::model::{
    Action, ApiResources, DocumentKind, HoldReason, Object, ObjectId, PruneMode, RecordName, Removal, Wanted,
    marks::PruneRule,
};

/// One document on one cluster.
pub(crate) struct Proposed<'a> {
    pub record: &'a RecordName,
    /// `None` if it does not go to the cluster.
    pub before: Option<&'a Wanted>,
    pub after: Option<&'a Wanted>,
    pub is_still_in_git: bool,
    /// Its objects outlast it.
    pub keeps: bool,
}

pub(crate) struct Surroundings<'a> {
    pub api_resources: &'a ApiResources,
    pub mode: PruneMode,
    pub has_no_documents: bool,
    /// Some document has come to yield nothing, or to go to no cluster.
    pub has_newly_empty_document: bool,
}

pub(crate) struct ProposedChange {
    pub record: RecordName,
    pub id: ObjectId,
    pub action: Action,
    pub note: Option<String>,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub changes: Vec<ProposedChange>,
    /// The objects that two documents would come to want.
    pub clashes: Vec<String>,
}

/// Each object with the documents that want it, in order.
type Wanting<'a> = BTreeMap<ObjectId, Vec<(&'a Proposed<'a>, &'a Arc<Object>)>>;

fn index<'a>(all: &'a [Proposed], side: fn(&Proposed<'a>) -> Option<&'a Wanted>, kinds: &ApiResources) -> Wanting<'a> {
    let mut wanting = Wanting::new();
    for (document, wanted) in all.iter().filter_map(|document| Some((document, side(document)?))) {
        for object in wanted.objects.iter() {
            wanting.entry(object.id(kinds, &wanted.default_namespace)).or_default().push((document, object));
        }
    }
    wanting
}

fn has_clash(wanting: &[(&Proposed, &Arc<Object>)]) -> bool {
    let (_, first) = wanting[0];
    let is_shared = |object: &Object| first.shared_digest.is_some() && object.shared_digest == first.shared_digest;
    wanting[1..].iter().any(|(_, object)| !is_shared(object) && object.rules.hook.is_none())
}

/// A ReplicaSet counts as its members.
fn weight(object: &Object) -> usize {
    let is_set = object.kind == DocumentKind::ReplicaSet.placeholder();
    if is_set { object.value()["spec"]["replicas"].as_u64().unwrap_or(1) as usize } else { 1 }
}

pub(crate) fn compare(documents: &[Proposed], surroundings: &Surroundings) -> Outcome {
    let mut outcome = Outcome::default();
    let is_same = |it: &Proposed| it.before.zip(it.after).is_some_and(|(before, after)| before.same_as(after));
    if documents.iter().all(is_same) {
        return outcome;
    }
    let before = index(documents, |it| it.before, surroundings.api_resources);
    let after = index(documents, |it| it.after, surroundings.api_resources);
    for (id, wanting) in &after {
        let old = before.get(id);
        if has_clash(wanting) && old.is_none_or(|old| !has_clash(old)) {
            let places: Vec<_> = wanting.iter().map(|(_, object)| object.origin.to_string()).collect();
            outcome.clashes.push(format!("{id} is defined at {}; remove one", places.join(" and at ")));
        }
        let old = old.map(|old| old[0]);
        let stays = |(document, _): &&(&Proposed, _)| old.is_some_and(|(owner, _)| owner.record == document.record);
        let (document, object) = *wanting.iter().find(stays).unwrap_or(&wanting[0]);
        let moved_from = old.map(|(owner, _)| owner.record).filter(|owner| *owner != document.record);
        if moved_from.is_some() || old.is_none_or(|(_, old)| old.digest != object.digest) {
            outcome.changes.push(ProposedChange {
                record: document.record.clone(),
                id: id.clone(),
                action: if old.is_some() { Action::Change } else { Action::Create },
                note: moved_from.map(|owner| format!("it moves here from {owner}")),
                before: old.map(|(_, old)| old.clone()),
                after: Some(object.clone()),
            });
        }
    }
    outcome.changes.extend(removals(&before, &after, surroundings));
    outcome
}

fn removals(before: &Wanting, after: &Wanting, surroundings: &Surroundings) -> Vec<ProposedChange> {
    let leaving: Vec<_> =
        before.iter().filter(|(id, _)| !after.contains_key(id)).map(|(id, all)| (id, all[0])).collect();
    let candidates: Vec<_> =
        leaving.iter().map(|(id, (document, object))| candidate(id, document, object, surroundings)).collect();
    let staying: NamespacesAndKinds = after.keys().collect();
    let context = PruneContext {
        mode: surroundings.mode,
        unreadable: false,
        total: before.values().map(|wanting| weight(wanting[0].1)).sum(),
        staying: &staying,
        api_resources: surroundings.api_resources,
    };
    let decisions = decide(&candidates, &context);
    let mut changes = Vec::new();
    for (((id, (document, _)), candidate), decision) in leaving.into_iter().zip(candidates).zip(decisions) {
        let record = document.record.clone();
        let case = PruneCase {
            record,
            candidate,
            decision,
            wait: None,
            uid: Arc::default(),
            wave: Default::default(),
            members: None,
        };
        let (action, note) = match case.decision.verdict {
            Verdict::Remove(Removal::Delete) => (Action::Delete, None),
            Verdict::Remove(Removal::Orphan) | Verdict::Defer => (Action::Orphan, None),
            Verdict::Hold(_) => (Action::Hold, Some(why_held(&case, None))),
        };
        changes.push(ProposedChange { record: case.record, id: id.clone(), action, note, before: None, after: None });
    }
    changes
}

/// As `Planner::candidate` would find it.
fn candidate(id: &ObjectId, document: &Proposed, object: &Object, surroundings: &Surroundings) -> Candidate {
    let is_skipped = |wanted: &Wanted| {
        wanted.skipped.iter().any(|it| it.id(surroundings.api_resources, &wanted.default_namespace) == *id)
    };
    let rule = match document.after {
        _ if document.keeps => PruneRule::Never,
        Some(after) if is_skipped(after) => PruneRule::Never,
        Some(_) => object.rules.prune,
        None => object.rules.prune_with_document,
    };
    let hold_reason = match document.after {
        None if document.is_still_in_git => Some(HoldReason::Deselected),
        Some(after) if after.objects.is_empty() => Some(HoldReason::Emptied),
        _ if surroundings.has_no_documents => Some(HoldReason::Emptied),
        None if surroundings.has_newly_empty_document => Some(HoldReason::EmptySuccessor),
        _ => None,
    };
    Candidate {
        id: id.clone(),
        weight: weight(object),
        rule,
        holds_data: id.kind.is_protected() || object.is_generated_secret(),
        is_blocked: false,
        may_be_renamed: false,
        hold_reason,
        provisional: false,
        approved: None,
        replacing: false,
    }
}
