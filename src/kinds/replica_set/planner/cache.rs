//! The members of a ReplicaSet, as the watches have shown them.

use std::{collections::BTreeMap, sync::Arc};

use super::{Member, MemberPhase, Ownership};
use crate::model::{Change, MemberKind};

/// How well one kind is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum CacheState {
    #[default]
    Unlisted,
    Current,
    /// The cluster has no such kind, and so no members of it.
    Unserved,
    Lost(String),
}

#[derive(Debug)]
pub(super) struct CachedMember {
    pub member: Member,
    /// The version at which the member was first seen, which orders those created in the same second.
    pub first_version: u64,
    /// How often the server has refused a write to the member.
    pub refusals: u32,
}

#[derive(Debug, Default)]
struct KindCache {
    cache_state: CacheState,
    /// The newest version shown. Watches run in order, so every write up to it has been.
    newest: u64,
    /// The ReplicaSet's members, and the objects that it could adopt, by name.
    entries: BTreeMap<Arc<str>, CachedMember>,
}

#[derive(Debug, Default)]
pub(super) struct MemberCache([KindCache; MemberKind::ALL.len()]);

impl MemberCache {
    /// Gives the first version of the youngest member that this shows to have failed.
    pub fn handle(&mut self, kind: MemberKind, change: Change<Member>) -> Option<u64> {
        let cache = &mut self.0[kind as usize];
        match change {
            Change::Listed(members) => {
                let mut before = std::mem::take(&mut cache.entries);
                cache.cache_state = CacheState::Current;
                cache.newest = 0;
                return members.into_iter().filter_map(|member| cache.put(before.remove(&member.name), member)).max();
            }
            Change::Seen(member) | Change::Gone(member) if member.version < cache.newest => {}
            Change::Seen(member) => {
                let before = cache.entries.remove(&member.name);
                return cache.put(before, member);
            }
            Change::Gone(member) => {
                cache.newest = member.version;
                cache.entries.remove(&member.name);
            }
            Change::Resumed => cache.cache_state = CacheState::Current,
            Change::Interrupted => cache.cache_state = CacheState::Unlisted,
            Change::Lost(failure) => cache.cache_state = CacheState::Lost(failure.message),
        }
        None
    }

    pub fn mark_unserved(&mut self, kind: MemberKind) {
        self.0[kind as usize] = KindCache { cache_state: CacheState::Unserved, ..KindCache::default() };
    }

    pub fn mark_unlisted(&mut self) {
        for cache in &mut self.0 {
            cache.cache_state = CacheState::Unlisted;
        }
    }

    pub fn note_refusal(&mut self, member: &Member) {
        if let Some(entry) = self.0[member.kind as usize].entries.get_mut(&member.name) {
            entry.refusals = entry.refusals.saturating_add(1);
        }
    }

    pub fn cache_state(&self, kind: MemberKind) -> &CacheState {
        &self.0[kind as usize].cache_state
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|cache| matches!(cache.cache_state, CacheState::Current | CacheState::Unserved))
    }

    pub fn newest(&self, kind: MemberKind) -> u64 {
        self.0[kind as usize].newest
    }

    pub fn entries(&self) -> impl Iterator<Item = &CachedMember> {
        self.0.iter().flat_map(|cache| cache.entries.values())
    }

    /// Whether the member is still cached at just this version.
    pub fn still_has(&self, member: &Member) -> bool {
        let entry = self.0[member.kind as usize].entries.get(&member.name);
        entry.is_some_and(|entry| entry.member.version == member.version)
    }
}

impl KindCache {
    fn put(&mut self, before: Option<CachedMember>, member: Member) -> Option<u64> {
        self.newest = self.newest.max(member.version);
        if !(member.is_ours() || (member.ownership != Ownership::Foreign && member.matches)) {
            return None;
        }
        let before = before.filter(|entry| entry.member.uid == member.uid);
        let had_failed = before.as_ref().is_some_and(|entry| entry.member.phase == MemberPhase::Failed);
        let has_failed = member.is_ours() && member.phase == MemberPhase::Failed && !had_failed;
        let (first_version, refusals) = before.map_or((member.version, 0), |e| (e.first_version, e.refusals));
        self.entries.insert(member.name.clone(), CachedMember { member, first_version, refusals });
        has_failed.then_some(first_version)
    }
}
