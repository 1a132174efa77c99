//! What the watches have shown.

use std::{collections::BTreeMap, sync::Arc};

use super::{Member, Stage, Tie};
use crate::model::{Change, MemberKind};

/// How well one kind is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sight {
    #[default]
    Unlisted,
    Current,
    /// The cluster has no such kind, and so no members of it.
    Unserved,
    Lost(String),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub member: Member,
    /// The version at which it was first seen, which orders those created in the same second.
    pub first_version: u64,
    /// How often the server has refused a write to it.
    pub refusals: u32,
}

#[derive(Debug, Default)]
struct Shelf {
    sight: Sight,
    /// The newest version shown. Watches run in order, so every write up to it has been.
    newest: u64,
    /// Ours, and those that could be; by name.
    entries: BTreeMap<Arc<str>, Entry>,
}

#[derive(Debug, Default)]
pub(super) struct Roster([Shelf; MemberKind::ALL.len()]);

impl Roster {
    /// Gives the first version of the youngest member that this shows to have failed.
    pub fn hear(&mut self, kind: MemberKind, change: Change<Member>) -> Option<u64> {
        let shelf = &mut self.0[kind as usize];
        match change {
            Change::Listed(members) => {
                let mut before = std::mem::take(&mut shelf.entries);
                (shelf.sight, shelf.newest) = (Sight::Current, 0);
                return members.into_iter().filter_map(|member| shelf.put(before.remove(&member.name), member)).max();
            }
            Change::Seen(member) | Change::Gone(member) if member.version < shelf.newest => {}
            Change::Seen(member) => {
                let before = shelf.entries.remove(&member.name);
                return shelf.put(before, member);
            }
            Change::Gone(member) => {
                shelf.newest = member.version;
                shelf.entries.remove(&member.name);
            }
            Change::Interrupted => shelf.sight = Sight::Unlisted,
            Change::Lost(failure) => shelf.sight = Sight::Lost(failure.message),
        }
        None
    }

    pub fn mark_unserved(&mut self, kind: MemberKind) {
        self.0[kind as usize] = Shelf { sight: Sight::Unserved, ..Shelf::default() };
    }

    pub fn mark_unlisted(&mut self) {
        self.0.iter_mut().for_each(|shelf| shelf.sight = Sight::Unlisted);
    }

    pub fn note_refusal(&mut self, member: &Member) {
        if let Some(entry) = self.0[member.kind as usize].entries.get_mut(&member.name) {
            entry.refusals = entry.refusals.saturating_add(1);
        }
    }

    pub fn sight(&self, kind: MemberKind) -> &Sight {
        &self.0[kind as usize].sight
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|shelf| matches!(shelf.sight, Sight::Current | Sight::Unserved))
    }

    pub fn newest(&self, kind: MemberKind) -> u64 {
        self.0[kind as usize].newest
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|shelf| shelf.entries.values())
    }

    /// Whether it is still shown at just this version.
    pub fn still_has(&self, member: &Member) -> bool {
        let entry = self.0[member.kind as usize].entries.get(&member.name);
        entry.is_some_and(|entry| entry.member.version == member.version)
    }
}

impl Shelf {
    fn put(&mut self, before: Option<Entry>, member: Member) -> Option<u64> {
        self.newest = self.newest.max(member.version);
        if !(member.is_ours() || (member.tie != Tie::Foreign && member.matches)) {
            return None;
        }
        let before = before.filter(|entry| entry.member.uid == member.uid);
        let had_failed = before.as_ref().is_some_and(|entry| entry.member.stage == Stage::Failed);
        let has_failed = member.is_ours() && member.stage == Stage::Failed && !had_failed;
        let (first_version, refusals) = before.map_or((member.version, 0), |e| (e.first_version, e.refusals));
        self.entries.insert(member.name.clone(), Entry { member, first_version, refusals });
        has_failed.then_some(first_version)
    }
}
