//! Compares a ReplicaSet's members with its goal, and lists the writes that would close the gap.

use std::cmp::Reverse;

use super::{
    DesiredReplicas, Goal, Member, MemberPhase, Ownership, ReplicaMode, Verb,
    cache::{CachedMember, MemberCache},
};
use crate::model::Removal;

/// The numbers of members that count towards `replicas`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub active: usize,
    pub ready: usize,
    pub updated: usize,
}

impl Counts {
    pub(super) fn of(cache: &MemberCache, desired: Option<DesiredReplicas>) -> Self {
        let mut counts = Self::default();
        for CachedMember { member, .. } in cache.entries() {
            if member.is_ours() && member.is_active() {
                counts.active += 1;
                counts.ready += usize::from(member.phase == MemberPhase::Ready);
                counts.updated += usize::from(desired.is_some_and(|desired| is_updated(member, desired)));
            }
        }
        counts
    }
}

fn is_updated(member: &Member, desired: DesiredReplicas) -> bool {
    member.template == Some(desired.template)
}

/// Every write that is called for.
#[derive(Default)]
pub(super) struct NeededWrites<'a> {
    release: Vec<&'a CachedMember>,
    adopt: Vec<&'a CachedMember>,
    create: usize,
    delete: Vec<&'a CachedMember>,
}

impl<'a> NeededWrites<'a> {
    pub fn of(cache: &'a MemberCache, goal: Goal) -> Self {
        let living = cache.entries().filter(|entry| entry.member.phase != MemberPhase::Terminating);
        match (goal.mode, goal.desired) {
            (ReplicaMode::Keep, Some(desired)) => Self::to_keep(living, desired, goal.record),
            (ReplicaMode::Remove(removal), _) => {
                let should_delete = |member: &Member| removal == Removal::Delete && member.matches && !member.keep;
                let ours = living.filter(|entry| entry.member.is_ours());
                let (delete, release) = ours.partition(|entry| should_delete(&entry.member));
                Self { release, delete, ..Self::default() }
            }
            _ => Self::default(),
        }
    }

    fn to_keep(living: impl Iterator<Item = &'a CachedMember>, desired: DesiredReplicas, record: Option<u64>) -> Self {
        let mut needed = Self::default();
        let mut active = Vec::new();
        let mut joining = 0;
        let mut inheritable = Vec::new();
        for entry @ CachedMember { member, .. } in living {
            match member.ownership {
                Ownership::Ours(_) if !member.matches => needed.release.push(entry),
                Ownership::Ours(_) if !member.is_active() => needed.delete.push(entry),
                Ownership::Ours(owner_uid) => {
                    if owner_uid.is_none() || owner_uid != record {
                        needed.adopt.push(entry);
                    }
                    active.push(entry);
                }
                // A Pod that has finished would be adopted only to be deleted.
                Ownership::Free if member.kind == desired.kind && member.is_active() => {
                    needed.adopt.push(entry);
                    joining += 1;
                }
                Ownership::Inheritable if member.kind == desired.kind && member.is_active() => inheritable.push(entry),
                Ownership::Free | Ownership::Inheritable | Ownership::Foreign => {}
            }
        }
        // Inherit only as many members as are missing. The rest go with their own document, under its holds.
        let missing = desired.replicas.saturating_sub(active.len() + joining);
        inheritable.sort_by_key(|entry| (Reverse(entry.member.phase), entry.member.created));
        inheritable.truncate(missing);
        needed.create = missing - inheritable.len();
        needed.adopt.extend(inheritable);
        needed.delete.extend(members_to_delete(active, desired));
        needed
    }

    pub fn count(&self, verb: Verb) -> usize {
        if verb == Verb::Create { self.create } else { self.entries(verb).len() }
    }

    /// Members whose writes were refused come last, so that one that cannot be written holds up no other.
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

/// The active members to delete: the surplus or, if there are exactly enough, the next step of a rolling update.
fn members_to_delete(mut active: Vec<&CachedMember>, desired: DesiredReplicas) -> Vec<&CachedMember> {
    let order = |entry: &&CachedMember| (entry.member.phase, Reverse((entry.member.created, entry.first_version)));
    match (active.len().checked_sub(desired.replicas), desired.max_unavailable) {
        (Some(surplus @ 1..), _) => {
            active.sort_by_key(order);
            active.truncate(surplus);
        }
        (Some(0), Some(most)) => {
            let is_ready = |entry: &&CachedMember| entry.member.phase == MemberPhase::Ready;
            let spare = most.saturating_sub(active.iter().filter(|entry| !is_ready(entry)).count());
            active.retain(|entry| !is_updated(&entry.member, desired));
            active.sort_by_key(order);
            active.truncate(active.partition_point(|entry| !is_ready(entry)).saturating_add(spare));
        }
        _ => active.clear(),
    }
    active
}
