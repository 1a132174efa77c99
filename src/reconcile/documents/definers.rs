//! What a child's version notes of the documents that define it, so that its definition can be had again.

use std::{collections::BTreeSet, sync::Arc};

use super::{entry::DocumentEntry, state::Documents};
use crate::{
    document::Document,
    kinds::RenderResult,
    model::{Definer, Digest, HOME, RecordName},
    reconcile::queue::WorkQueue,
};

/// As `RenderRequest::inherited`. `renders` are of the child's parent, and of the others that it was made from.
pub(super) fn inherited<'a>(child: &Document, renders: impl Iterator<Item = &'a Arc<RenderResult>>) -> Option<Digest> {
    (!child.secrets.is_empty()).then(|| Digest::of(renders.filter_map(|it| it.hidden).collect::<BTreeSet<_>>()))
}

fn direct_definers(entry: &DocumentEntry) -> impl Iterator<Item = &RecordName> {
    entry.parent().into_iter().chain(&entry.lineage.defined_by)
}

impl Documents {
    pub(super) fn definers(&self, record: &RecordName) -> Vec<Definer> {
        let mut records = BTreeSet::new();
        let mut pending = vec![record];
        while let Some(next) = pending.pop() {
            let above = self.entries.get(next).into_iter().flat_map(direct_definers);
            pending.extend(above.filter(|it| *it != record && records.insert(*it)));
        }
        records.into_iter().filter_map(|record| self.definer(record)).collect()
    }

    fn definer(&self, record: &RecordName) -> Option<Definer> {
        let entry = self.entries.get(record)?;
        let version = &entry.last_render(HOME)?.wanted.version;
        // It renders the same in the newest commit, and the child then needs only that one.
        let (commit, path) = match self.commit() {
            Some(newest) if entry.is_sound() => (newest.snapshot.revision(), entry.path()),
            _ => (&*version.commit, &*version.path),
        };
        Some(Definer {
            record: record.clone(),
            id: version.id.clone(),
            commit: commit.into(),
            path: if entry.is_child { String::new() } else { path.into() },
            sources: version.sources.clone(),
        })
    }

    pub(super) fn inherited_by(&self, entry: &DocumentEntry) -> Option<Digest> {
        entry.parent()?;
        let others = direct_definers(entry).filter_map(|it| self.entries.get(it)).filter(|it| it.id() != entry.id());
        inherited(entry.in_force()?, others.filter_map(|it| it.last_render(HOME)))
    }

    /// After a render has ended. A child with a secret value must get the id that a new process would give it.
    pub(super) fn review_inherited(&mut self, record: &RecordName, queue: &mut WorkQueue) {
        let render = self.entries.get(record).and_then(|entry| entry.last_render(HOME));
        if render.is_none_or(|render| render.yielded.is_empty()) {
            return;
        }
        let mut heirs = Vec::new();
        for name in self.links().heirs(record) {
            let inherited = self.entries.get(name).and_then(|entry| self.inherited_by(entry));
            heirs.extend(inherited.map(|inherited| (name.clone(), inherited)));
        }
        for (name, inherited) in heirs {
            for render in self.entries.get_mut(&name).into_iter().flat_map(|entry| entry.renders.values_mut()) {
                if render.is_running() || render.last().is_some_and(|last| last.inherited != Some(inherited)) {
                    render.invalidate();
                    queue.add(&name);
                }
            }
        }
    }
}
