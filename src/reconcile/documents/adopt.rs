//! Giving the children that were found their entries, and deciding on those that were not.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    entry::DocumentEntry,
    state::Documents,
    tree::{self, Absence, Child, Found, Standing},
};
use crate::{
    document::{Document, DocumentStatus},
    import::flux,
    model::{Diagnostic, DocumentId, DocumentKind, HOME},
    plan::RemovalReason,
    reconcile::queue::WorkQueue,
};

impl Documents {
    /// Whether that changed the entry.
    pub(super) fn define(&mut self, id: &DocumentId, path: &str, read: Result<Arc<Document>, Vec<Diagnostic>>) -> bool {
        let read =
            read.and_then(|it| self.env.config.forbids(&it, &self.clusters[HOME]).map_or(Ok(it), |why| Err(vec![why])));
        let record = id.record(&self.env.config.name);
        let entry = self.entries.entry(record.clone()).or_insert_with(|| DocumentEntry::new(id.clone(), path.into()));
        entry.is_child = true;
        if entry.absence.take().is_none() && entry.is_defined_as(&read) {
            return false;
        }
        entry.update(path.into(), read.map_or_else(DocumentStatus::Invalid, DocumentStatus::Valid), |_| true);
        self.select_clusters_of(&record);
        true
    }

    pub(super) fn adopt(
        &mut self,
        Found { children, mut faults, mut warnings }: Found,
        tops: &BTreeSet<DocumentId>,
        queue: &mut WorkQueue,
    ) {
        let name = self.env.config.name.clone();
        let records = |ids: Vec<&DocumentId>| ids.into_iter().map(|id| id.record(&name)).collect();
        self.tree.upstreams =
            tree::upstreams(&children).into_iter().map(|(id, ids)| (id.record(&name), records(ids))).collect();
        for (id, child) in children.iter().filter(|(_, child)| !child.lacks_source) {
            self.define_child(id, child, queue);
        }
        let is_present = |id: &DocumentId| tops.contains(id) || children.contains_key(id);
        let present = || self.entries.values().filter(|entry| is_present(entry.id()));
        let is_growing = present().any(|entry| self.may_be_parent(entry) && entry.is_unfinished());
        if !self.tree.root.faults.is_empty() {
            faults.entry(flux::root_id()).or_default().extend(self.tree.root.faults.iter().cloned());
        }
        // A chart seldom yields documents, so one that has not done so is not suspected of it.
        let may_hide = |entry: &&DocumentEntry| match entry.in_force() {
            _ if self.tree.yields.contains_key(entry.id()) => true,
            _ if entry.id().kind == DocumentKind::HelmRelease => false,
            Some(document) => document.yields_documents() || document.id.kind.is_imported(),
            None => true,
        };
        let is_sound = |entry: &DocumentEntry| entry.is_sound() && !faults.contains_key(entry.id());
        let unreadable = present().filter(may_hide).find(|entry| !is_sound(entry)).map(|entry| entry.id().to_string());
        let unreadable = unreadable.or(self.file_diagnostics.first().map(|it| it.path.clone()));
        let has_skipped = present().filter(may_hide).any(|entry| entry.skipped(HOME).is_some());

        let mut has_gaps = unreadable.is_some();
        for (id, child) in children.iter().filter(|(_, child)| child.lacks_source) {
            has_gaps = true;
            if has_skipped && !is_growing {
                let message = format!("skipped {id}, whose source a skipped document may define");
                warnings.push(Diagnostic::in_file(&*child.object.origin.path, message));
            } else if !is_growing {
                self.define_child(id, child, queue);
            }
        }
        if !is_growing {
            let valid = self.entries.values().filter(|entry| is_present(entry.id()) && entry.is_child);
            let valid: Vec<_> = valid
                .filter_map(|entry| Some((&**entry.in_force()?, children.get(entry.id()).map(|it| &it.parent))))
                .chain(
                    tops.iter()
                        .filter(|id| !id.kind.is_imported())
                        .filter_map(|id| Some((&**self.entries.get(&id.record(&name))?.in_force()?, None))),
                )
                .collect();
            for (id, fault) in tree::dependency_faults(&valid, |id| unreadable.is_some() || is_present(id)) {
                faults.entry(id).or_default().push(fault);
            }
        }
        for id in faults.keys().chain(self.tree.faults.keys()) {
            queue.add(&id.record(&name));
        }
        self.tree.faults = faults;
        self.tree.warnings = warnings;
        has_gaps |= self.settle_absent(&is_present, is_growing, unreadable.as_deref(), queue);
        if self.tree.is_growing && !is_growing {
            // Gates were closed for dependencies that might yet have come.
            queue.add_all();
        }
        self.tree.is_growing = is_growing;
        self.tree.has_gaps = has_gaps;
        let invalid = self.entries.values().filter(|entry| entry.is_child).flat_map(DocumentEntry::faults);
        let diagnostics = invalid.chain(self.tree.faults.values().flatten()).cloned().collect();
        self.set_tree_diagnostics(diagnostics);
        self.reindex();
    }

    fn define_child(&mut self, id: &DocumentId, child: &Child, queue: &mut WorkQueue) {
        let has_changed = self.define(id, &child.object.origin.path, child.read.clone());
        let (record, parent) = (id.record(&self.env.config.name), child.parent.record(&self.env.config.name));
        let Some(entry) = self.entries.get_mut(&record) else { return };
        let before = entry.parent.replace(parent.clone());
        if has_changed || before.as_ref() != Some(&parent) {
            for record in before.iter().chain([&record, &parent]) {
                queue.add(record);
            }
        }
    }

    /// Decides on the children that no render defines. Whether any of them is not known to be removed.
    fn settle_absent(
        &mut self,
        is_present: &dyn Fn(&DocumentId) -> bool,
        is_growing: bool,
        unreadable: Option<&str>,
        queue: &mut WorkQueue,
    ) -> bool {
        let standing = |entry: &DocumentEntry| match entry.removal_reason() {
            Some(RemovalReason::Deselected) => Standing::Deselected,
            _ if !is_present(entry.id()) => Standing::Missing,
            _ if entry.is_sound() && !self.tree.faults.contains_key(entry.id()) => Standing::Sound,
            _ => Standing::Broken,
        };
        let mut absent = Vec::new();
        for (record, entry) in &self.entries {
            if !entry.is_child || is_present(entry.id()) || entry.removal_reason().is_some() {
                continue;
            }
            let absence = if entry.id().kind.is_imported() && self.env.config.spec.flux.is_none() {
                Absence::Deselected
            } else if is_growing {
                Absence::Undecided
            } else {
                tree::absence(self.ancestors(entry).map(|(_, it)| (it.id(), standing(it))), unreadable)
            };
            absent.push((record.clone(), absence));
        }
        let has_gaps = absent.iter().any(|(_, it)| matches!(it, Absence::Undecided | Absence::Frozen(_)));
        for (record, absence) in absent {
            let Some(entry) = self.entries.get_mut(&record).filter(|it| it.absence.as_ref() != Some(&absence)) else {
                continue;
            };
            queue.add(&record);
            if let Some(parent) = entry.parent() {
                queue.add(parent);
            }
            let status = match absence {
                Absence::Removed => DocumentStatus::Removed,
                Absence::Deselected => DocumentStatus::Deselected,
                waiting => {
                    entry.absence = Some(waiting);
                    continue;
                }
            };
            entry.absence = None;
            entry.update(entry.path().into(), status, |_| false);
            self.select_clusters_of(&record);
        }
        let entries = &self.entries;
        let name = &self.env.config.name;
        self.tree.yields.retain(|id, _| entries.get(&id.record(name)).is_some_and(|it| it.removal_reason().is_none()));
        has_gaps
    }
}
