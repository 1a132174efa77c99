//! What stands between the members that there are and the goal.

use std::cmp::Reverse;

use super::{
    DesiredReplicas, Goal, Member, MemberPhase, Ownership, ReplicaMode, Verb,
    cache::{CachedMember, MemberCache},
};
use crate::model::Removal;

/// Of the members that count towards `replicas`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub active: usize,
    pub ready: usize,
    pub updated: usize,
}

impl Counts {
    pub(super) fn of(cache: &MemberCache, shape: Option<DesiredReplicas>) -> Self {
        let members = cache.entries().map(|entry| &entry.member);
        members.filter(|member| member.is_ours() && member.is_active()).fold(Self::default(), |sum, member| Self {
            active: sum.active + 1,
            ready: sum.ready + usize::from(member.stage == MemberPhase::Ready),
            updated: sum.updated + usize::from(shape.is_some_and(|shape| is_updated(member, shape))),
        })
    }
}

fn is_updated(member: &Member, shape: DesiredReplicas) -> bool {
    member.template == Some(shape.template)
}

/// Every write that is called for.
#[derive(Default)]
pub(super) struct Due<'a> {
    release: Vec<&'a CachedMember>,
    adopt: Vec<&'a CachedMember>,
    create: usize,
    delete: Vec<&'a CachedMember>,
}

impl<'a> Due<'a> {
    pub fn of(cache: &'a MemberCache, goal: Goal) -> Self {
        let living = cache.entries().filter(|entry| entry.member.stage != MemberPhase::Terminating);
        match (goal.mode, goal.shape) {
            (ReplicaMode::Keep, Some(shape)) => Self::to_keep(living, shape, goal.record),
            (ReplicaMode::Remove(removal), _) => {
                let is_doomed = |member: &Member| removal == Removal::Delete && member.matches && !member.keep;
                let ours = living.filter(|entry| entry.member.is_ours());
                let (delete, release) = ours.partition(|entry| is_doomed(&entry.member));
                Self { release, delete, ..Self::default() }
            }
            _ => Self::default(),
        }
    }

    fn to_keep(living: impl Iterator<Item = &'a CachedMember>, shape: DesiredReplicas, record: Option<u64>) -> Self {
        let (mut due, mut active, mut joining) = (Self::default(), Vec::new(), 0);
        let mut inheritable = Vec::new();
        for entry @ CachedMember { member, .. } in living {
            match member.ownership {
                Ownership::Ours(_) if !member.matches => due.release.push(entry),
                Ownership::Ours(_) if !member.is_active() => due.delete.push(entry),
                Ownership::Ours(tied) => {
                    due.adopt.extend((tied.is_none() || tied != record).then_some(entry));
                    active.push(entry);
                }
                // One that has finished would be adopted only to be deleted.
                Ownership::Free if member.kind == shape.kind && member.is_active() => {
                    due.adopt.push(entry);
                    joining += 1;
                }
                Ownership::Inheritable if member.kind == shape.kind && member.is_active() => inheritable.push(entry),
                Ownership::Free | Ownership::Inheritable | Ownership::Foreign => {}
            }
        }
        // Only as many as are missing: the rest go with their own document, under its holds.
        let missing = shape.replicas.saturating_sub(active.len() + joining);
        inheritable.sort_by_key(|entry| (Reverse(entry.member.stage), entry.member.created));
        inheritable.truncate(missing);
        due.create = missing - inheritable.len();
        due.adopt.extend(inheritable);
        due.delete.extend(leavers(active, shape));
        due
    }

    pub fn count(&self, verb: Verb) -> usize {
        if verb == Verb::Create { self.create } else { self.entries(verb).len() }
    }

    /// Those that were refused come last, so that one that cannot be written holds up no other.
    pub fn first(&self, verb: Verb, most: usize) -> Vec<Option<Member>> {
        if verb == Verb::Create {
            return vec![None; self.create.min(most)];
        }
        let mut entries = self.entries(verb).to_vec();
        entries.sort_by_key(|entry| entry.refusals);
        entries.iter().take(most).map(|entry| Some(entry.member.clone())).collect()
    }

    fn entries(&self, verb: Verb) -> &[&'a CachedMember] {
        match verb {
            Verb::Release => &self.release,
            Verb::Adopt => &self.adopt,
            Verb::Create => &[],
            Verb::Delete => &self.delete,
        }
    }
}

/// The surplus; or, at full strength, the next step of a rolling update.
fn leavers(mut active: Vec<&CachedMember>, shape: DesiredReplicas) -> Vec<&CachedMember> {
    let order = |entry: &&CachedMember| (entry.member.stage, Reverse((entry.member.created, entry.first_version)));
    match (active.len().checked_sub(shape.replicas), shape.max_unavailable) {
        (Some(surplus @ 1..), _) => {
            active.sort_by_key(order);
            active.truncate(surplus);
        }
        (Some(0), Some(most)) => {
            let is_ready = |entry: &&CachedMember| entry.member.stage == MemberPhase::Ready;
            let spare = most.saturating_sub(active.iter().filter(|entry| !is_ready(entry)).count());
            active.retain(|entry| !is_updated(&entry.member, shape));
            active.sort_by_key(order);
            active.truncate(active.partition_point(|entry| !is_ready(entry)).saturating_add(spare));
        }
        _ => active.clear(),
    }
    active
}
