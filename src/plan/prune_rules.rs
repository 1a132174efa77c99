//! The rules that decide whether an object that left git is deleted, orphaned or held.

use std::collections::BTreeMap;

use crate::model::{ApiResources, DocumentKind, HoldReason, Kind, ObjectId, PruneMode, Removal, marks::PruneRule};

/// One change may delete this many objects, however few there are.
const ALWAYS_DELETABLE: usize = 20;

/// An object that no document wants, or that must be deleted to be created anew.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub id: ObjectId,
    /// How many objects go with it.
    pub weight: usize,
    pub rule: PruneRule,
    /// Deleting it loses what git cannot bring back.
    pub holds_data: bool,
    /// What may replace it has failed.
    pub is_blocked: bool,
    /// It is a placeholder whose members another document may be about to take over.
    pub may_be_renamed: bool,
    /// A hold that is already on its record, or a reason for one that its document gives.
    pub hold_reason: Option<HoldReason>,
    /// It is held as part of a change that may not be recorded in full yet.
    pub provisional: bool,
    pub approved: Option<Removal>,
    /// It is still wanted, so only the protection of data applies.
    pub replacing: bool,
}

#[derive(Debug)]
pub(super) struct PruneContext<'a> {
    pub mode: PruneMode,
    /// Some document or kind cannot be read, so what is wanted is not fully known.
    pub unreadable: bool,
    /// The RepoConfig's objects on this cluster before the change.
    pub total: usize,
    /// The objects that stay: wanted, frozen, paused or someone else's.
    pub staying: &'a NamespacesAndKinds<'a>,
    pub api_resources: &'a ApiResources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Remove(Removal),
    Hold(HoldReason),
    /// It will be orphaned, unless it turns out to have moved.
    Defer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Decision {
    pub verdict: Verdict,
    /// What to keep on the record, so that the hold outlives its cause.
    pub stored_hold: Option<HoldReason>,
    pub contents: Option<Contents>,
}

/// One of the objects that keep a Namespace or CRD from being deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Contents {
    Staying(ObjectId),
    Held(ObjectId),
}

/// The Namespaces and kinds that some objects are in, each with the first such object.
#[derive(Debug, Default)]
pub(super) struct NamespacesAndKinds<'a> {
    namespaces: BTreeMap<&'a str, &'a ObjectId>,
    kinds: BTreeMap<&'a Kind, &'a ObjectId>,
}

impl<'a> FromIterator<&'a ObjectId> for NamespacesAndKinds<'a> {
    fn from_iter<T: IntoIterator<Item = &'a ObjectId>>(ids: T) -> Self {
        let mut usage = Self::default();
        for id in ids {
            usage.namespaces.entry(&id.namespace).or_insert(id);
            usage.kinds.entry(&id.kind).or_insert(id);
        }
        usage
    }
}

impl<'a> NamespacesAndKinds<'a> {
    /// One of the objects that deleting `id` would take with it.
    pub fn inside(&self, id: &ObjectId, api_resources: &ApiResources) -> Option<&'a ObjectId> {
        let defines = |kind: &Kind| {
            api_resources.preferred(kind).is_some_and(|r| id.name.split_once('.') == Some((&r.plural, kind.group())))
        };
        match id.kind.as_str() {
            Kind::NAMESPACE => self.namespaces.get(&*id.name).copied(),
            Kind::CRD => self.kinds.values().copied().find(|inner| defines(&inner.kind)),
            _ => None,
        }
    }
}

impl Candidate {
    /// Its members have gone, or have moved to its new name, so there is nothing to lose.
    pub fn is_empty_replica_set(&self) -> bool {
        self.weight == 0 && self.id.kind == DocumentKind::ReplicaSet.placeholder()
    }

    fn is_kept(&self, mode: PruneMode) -> bool {
        !self.replacing && (self.rule == PruneRule::Never || mode == PruneMode::Never)
    }

    fn hold_reason(&self, mode: PruneMode) -> Option<HoldReason> {
        use HoldReason::{Exposed, LeftByHelm, OtherHome, Protected, Reappeared, TakenOver, Unrecorded};
        let always = |reason: &HoldReason| {
            matches!(reason, Protected | Unrecorded | Reappeared | OtherHome | LeftByHelm | TakenOver | Exposed)
        };
        self.hold_reason.filter(|reason| mode != PruneMode::Unguarded || always(reason))
    }
}

/// One decision for each candidate, in order.
pub(super) fn decide(candidates: &[Candidate], context: &PruneContext) -> Vec<Decision> {
    let mass = is_mass_deletion(candidates, context);
    let mut decisions: Vec<_> = candidates.iter().map(|candidate| decide_one(candidate, mass, context)).collect();
    let with = |wanted: fn(Verdict) -> bool| -> NamespacesAndKinds {
        let chosen = candidates.iter().zip(&decisions).filter(|(_, decision)| wanted(decision.verdict));
        chosen.map(|(candidate, _)| &candidate.id).collect()
    };
    let held = with(|verdict| matches!(verdict, Verdict::Hold(_)));
    let kept = with(|verdict| matches!(verdict, Verdict::Remove(Removal::Orphan) | Verdict::Defer));
    for (candidate, decision) in candidates.iter().zip(&mut decisions) {
        if decision.verdict != Verdict::Remove(Removal::Delete) {
            continue;
        }
        if candidate.approved.is_none() && kept.inside(&candidate.id, context.api_resources).is_some() {
            decision.verdict = Verdict::Hold(HoldReason::Protected);
            // It must last: once orphaned, the contents are out of sight.
            decision.stored_hold = Some(HoldReason::Protected);
        } else if let Some(inner) = held.inside(&candidate.id, context.api_resources) {
            decision.verdict = Verdict::Hold(HoldReason::InUse);
            decision.stored_hold = Some(HoldReason::Protected);
            decision.contents = Some(Contents::Held(inner.clone()));
        }
    }
    decisions
}

fn is_mass_deletion(candidates: &[Candidate], context: &PruneContext) -> bool {
    let mode = context.mode;
    let at_risk = |c: &&Candidate| !c.replacing && !c.may_be_renamed && !c.is_kept(mode) && c.approved.is_none();
    let count: usize = candidates
        .iter()
        .filter(at_risk)
        .filter(|c| c.hold_reason(mode).is_none() || c.provisional)
        .map(|c| c.weight)
        .sum();
    mode == PruneMode::Guarded && !context.unreadable && count > ALWAYS_DELETABLE && count * 2 > context.total
}

fn decide_one(candidate: &Candidate, mass: bool, context: &PruneContext) -> Decision {
    let PruneContext { mode, unreadable, staying, api_resources, .. } = *context;
    let staying = staying.inside(&candidate.id, api_resources);
    let in_use = staying.is_some();
    let mut stored_hold = None;
    if !candidate.replacing && !candidate.is_kept(mode) {
        let fresh = candidate.approved.is_none();
        stored_hold = candidate.hold_reason(mode);
        stored_hold = stored_hold.or((mass && fresh).then_some(HoldReason::MassDeletion));
        stored_hold = stored_hold.or((in_use && !unreadable).then_some(HoldReason::Protected));
    }
    let verdict = match (candidate.approved, stored_hold) {
        _ if candidate.is_kept(mode) && unreadable => Verdict::Defer,
        _ if candidate.is_kept(mode) => Verdict::Remove(Removal::Orphan),
        (Some(Removal::Orphan), _) if !candidate.replacing => Verdict::Remove(Removal::Orphan),
        _ if in_use => Verdict::Hold(HoldReason::InUse),
        (Some(Removal::Delete), _) => Verdict::Remove(Removal::Delete),
        (_, Some(reason)) => Verdict::Hold(reason),
        _ if unreadable && !candidate.replacing => Verdict::Hold(HoldReason::Unreadable),
        _ if candidate.rule == PruneRule::Confirm => Verdict::Hold(HoldReason::Confirm),
        _ if candidate.rule == PruneRule::Unknown => Verdict::Hold(HoldReason::UnknownMark),
        _ if candidate.holds_data && candidate.rule != PruneRule::Allow => Verdict::Hold(HoldReason::Protected),
        _ if candidate.is_blocked => Verdict::Hold(HoldReason::Blocked),
        _ => Verdict::Remove(Removal::Delete),
    };
    let mut contents = None;
    if verdict == Verdict::Hold(HoldReason::InUse) {
        contents = staying.cloned().map(Contents::Staying);
    }
    Decision { verdict, stored_hold, contents }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELETE: Verdict = Verdict::Remove(Removal::Delete);

    fn candidate(kind: &str, namespace: &str, name: &str) -> Candidate {
        let id = ObjectId::new(kind.into(), namespace, name);
        Candidate {
            holds_data: id.kind.is_protected(),
            is_blocked: false,
            may_be_renamed: false,
            id,
            weight: 1,
            rule: PruneRule::Guarded,
            hold_reason: None,
            provisional: false,
            approved: None,
            replacing: false,
        }
    }

    fn verdicts(candidates: &[Candidate], total: usize, staying: &[ObjectId]) -> Vec<Verdict> {
        let staying = &staying.iter().collect();
        let api_resources = &ApiResources::default();
        let context = PruneContext { mode: PruneMode::Guarded, unreadable: false, total, staying, api_resources };
        decide(candidates, &context).iter().map(|decision| decision.verdict).collect()
    }

    #[test]
    fn a_mass_deletion_is_more_than_twenty_and_more_than_half() {
        let held = Verdict::Hold(HoldReason::MassDeletion);
        for (count, total, expected) in [(20, 20, DELETE), (21, 42, DELETE), (21, 41, held), (500, 1000, DELETE)] {
            let candidates: Vec<_> = (0..count).map(|n| candidate("ConfigMap", "a", &n.to_string())).collect();
            assert_eq!(verdicts(&candidates, total, &[]), vec![expected; count], "{count} of {total}");
        }
    }

    #[test]
    fn nothing_lifts_the_hold_on_a_namespace_in_use() {
        let namespace =
            Candidate { rule: PruneRule::Allow, approved: Some(Removal::Delete), ..candidate("Namespace", "", "a") };
        let wanted = candidate("ConfigMap", "a", "x").id;
        assert_eq!(verdicts(std::slice::from_ref(&namespace), 9, &[wanted]), [Verdict::Hold(HoldReason::InUse)]);
        assert_eq!(verdicts(&[namespace], 9, &[]), [DELETE]);
    }

    #[test]
    fn a_namespace_does_not_take_held_or_kept_objects_with_it() {
        let namespace = Candidate { rule: PruneRule::Allow, ..candidate("Namespace", "", "a") };
        let claim = candidate("PersistentVolumeClaim", "a", "data");
        let kept = Candidate { rule: PruneRule::Never, ..candidate("ConfigMap", "a", "x") };
        assert_eq!(verdicts(&[namespace.clone(), claim], 9, &[])[0], Verdict::Hold(HoldReason::InUse));
        assert_eq!(verdicts(&[namespace, kept], 9, &[])[0], Verdict::Hold(HoldReason::Protected));
    }
}
