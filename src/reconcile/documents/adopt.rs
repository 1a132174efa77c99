//! Giving the children that were found their entries, and deciding on those that were not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    entry::DocumentEntry,
    state::Documents,
    tree::{self, Absence, Child, Found, MOST_LEVELS, Standing},
};
use crate::{
    document::{Document, DocumentStatus},
    import::flux,
    kinds::may_yield,
    model::{Diagnostic, DocumentId, DocumentKind, HOME, RecordName},
    plan::RemovalReason,
    reconcile::queue::WorkQueue,
    record::Lineage,
};

/// Whether a file or a render defines the document.
type IsPresent<'a> = &'a dyn Fn(&DocumentId) -> bool;

/// Why the tree may have documents that were not found.
#[derive(Default)]
struct Unknown {
    /// A possible parent has yet to be rendered.
    is_growing: bool,
    /// One cannot be, or a file cannot be read.
    has_unreadable: bool,
    /// One of those that is new.
    new_unreadable: Option<DocumentId>,
    /// One needs the network, and the command is offline.
    has_skipped: bool,
}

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

    pub(super) fn adopt(&mut self, found: Found, tops: &BTreeSet<DocumentId>, queue: &mut WorkQueue) {
        let Found { mut children, faults, warnings } = found;
        for (id, child) in &mut children {
            self.withhold_if_displaced(id, child);
        }
        let name = self.env.config.name.clone();
        let records = |ids: Vec<&DocumentId>| ids.into_iter().map(|id| id.record(&name)).collect();
        self.tree.upstreams =
            tree::upstreams(&children).into_iter().map(|(id, ids)| (id.record(&name), records(ids))).collect();
        self.tree.warnings = warnings;
        let old_faults = std::mem::replace(&mut self.tree.faults, faults);
        if !self.tree.root.faults.is_empty() {
            self.tree.faults.entry(flux::root_id()).or_default().extend(self.tree.root.faults.iter().cloned());
        }
        for (id, child) in children.iter().filter(|(_, child)| !child.lacks_source) {
            self.define_child(id, child, queue);
        }

        let is_present = |id: &DocumentId| tops.contains(id) || children.contains_key(id);
        let unknown = self.unknown(&is_present);
        if !unknown.is_growing {
            for (id, child) in children.iter().filter(|(_, child)| child.lacks_source) {
                if unknown.has_skipped {
                    let message = format!("skipped {id}, whose source a skipped document may define");
                    self.tree.warnings.push(Diagnostic::in_file(&*child.object.origin.path, message));
                } else {
                    self.define_child(id, child, queue);
                }
            }
            self.check_dependencies(&children, &is_present, &unknown);
        }
        let has_undecided = self.settle_absent(&is_present, &unknown, queue);
        self.tree.has_gaps =
            has_undecided || unknown.has_unreadable || children.values().any(|child| child.lacks_source);

        for id in old_faults.keys().chain(self.tree.faults.keys()) {
            queue.add(&id.record(&name));
        }
        if self.tree.is_growing && !unknown.is_growing {
            // Gates were closed for dependencies that might yet have come.
            queue.add_all();
        }
        self.tree.is_growing = unknown.is_growing;
        let invalid = self.entries.values().filter(|entry| entry.is_child).flat_map(DocumentEntry::faults);
        let diagnostics = invalid.chain(self.tree.faults.values().flatten()).cloned().collect();
        self.set_tree_diagnostics(diagnostics);
        self.reindex();
    }

    /// Two documents may define one child or source. While the one that counted has not been rendered, as after a
    /// restart, the other's definition must not take its place: that could be an older version.
    fn withhold_if_displaced(&self, id: &DocumentId, child: &mut Child) {
        let Some(entry) = self.entries.get(&id.record(&self.env.config.name)) else { return };
        for former in entry.parent().into_iter().chain(&entry.lineage.defined_by).filter_map(|it| self.entries.get(it))
        {
            let is_unrendered = former.removal_reason().is_none()
                && !self.tree.yields.contains_key(former.id())
                && !former.is_sound()
                && former.absence.is_none();
            if is_unrendered && *former.id() != child.parent && !child.definers.contains(former.id()) {
                let message =
                    format!("{id}: {} defined it and cannot be rendered, so it is left as it is", former.id());
                child.read = Err(vec![Diagnostic::in_file(entry.path(), message)]);
                child.lacks_source = true;
            }
        }
    }

    fn unknown(&self, is_present: IsPresent) -> Unknown {
        let mut unknown = Unknown::default();
        for entry in self.entries.values().filter(|entry| is_present(entry.id())) {
            unknown.is_growing |= self.may_be_parent(entry) && entry.is_unfinished();
            if self.may_hide_children(entry) && !self.is_sound(entry) {
                unknown.has_unreadable = true;
                if entry.is_new {
                    unknown.new_unreadable = Some(entry.id().clone());
                }
                unknown.has_skipped |= entry.skipped(HOME).is_some();
            }
        }
        unknown.has_unreadable |= !self.file_diagnostics.is_empty();
        unknown
    }

    /// A chart seldom yields documents, so one that has not done so is not suspected of it.
    fn may_hide_children(&self, entry: &DocumentEntry) -> bool {
        if self.tree.yields.contains_key(entry.id()) {
            return true;
        }
        entry.id().kind != DocumentKind::HelmRelease
            && entry.in_force().is_none_or(|document| document.yields_documents() || document.id.kind.is_imported())
    }

    fn is_sound(&self, entry: &DocumentEntry) -> bool {
        entry.is_sound() && !self.tree.faults.contains_key(entry.id())
    }

    fn check_dependencies(&mut self, children: &BTreeMap<DocumentId, Child>, is_present: IsPresent, unknown: &Unknown) {
        let mut valid = Vec::new();
        for entry in self.entries.values().filter(|entry| is_present(entry.id())) {
            let parent = children.get(entry.id()).map(|child| &child.parent);
            valid.extend(entry.in_force().map(|document| (&**document, parent)));
        }
        for (id, fault) in tree::dependency_faults(&valid, |id| unknown.has_unreadable || is_present(id)) {
            self.tree.faults.entry(id).or_default().push(fault);
        }
    }

    fn define_child(&mut self, id: &DocumentId, child: &Child, queue: &mut WorkQueue) {
        let has_changed = self.define(id, &child.object.origin.path, child.read.clone());
        let (record, parent) = (id.record(&self.env.config.name), child.parent.record(&self.env.config.name));
        let Some(entry) = self.entries.get_mut(&record) else { return };
        entry.asks_to_be_kept = child.keep_when_removed;
        let before = entry.lineage.clone();
        // A definition that is incomplete or withheld replaces none that is known.
        if !child.lacks_source || before.parent.is_none() {
            let others = child.definers.iter().filter(|definer| **definer != child.parent);
            let defined_by = others.map(|definer| definer.record(&self.env.config.name)).collect();
            entry.lineage = Lineage { parent: Some(parent.clone()), defined_by, possible_parent: None };
        }
        if has_changed || before != entry.lineage {
            for record in before.parent.iter().chain([&record, &parent]) {
                queue.add(record);
            }
        }
    }

    fn standings_above(&self, entry: &DocumentEntry, is_present: IsPresent) -> Vec<(DocumentId, Standing)> {
        let line = std::iter::successors(entry.parent(), |record| self.entries.get(*record)?.parent());
        let mut standings = Vec::new();
        for record in line.take(MOST_LEVELS) {
            let standing = match self.entries.get(record) {
                None => Standing::Doubtful,
                Some(it) if it.removal_reason() == Some(RemovalReason::Deselected) => Standing::Doubtful,
                Some(it) if !is_present(it.id()) && it.has_lost_record => Standing::Doubtful,
                Some(it) if !is_present(it.id()) => Standing::Missing,
                Some(it) if !self.is_sound(it) => Standing::Broken,
                Some(it) if it.in_force().is_some_and(|it| may_yield(it, &self.env.config)) => Standing::Sound,
                Some(_) => Standing::Doubtful,
            };
            standings.extend(RecordName::document(record).map(|id| (id, standing)));
        }
        standings
    }

    /// Decides on the children that no render defines. Whether any of them is not known to be removed.
    fn settle_absent(&mut self, is_present: IsPresent, unknown: &Unknown, queue: &mut WorkQueue) -> bool {
        let mut absent = Vec::new();
        for (record, entry) in &self.entries {
            if !entry.is_child || is_present(entry.id()) || entry.removal_reason().is_some() {
                continue;
            }
            let suspected = entry.lineage.possible_parent.as_ref().and_then(|record| self.entries.get(record));
            let suspected = suspected.filter(|it| is_present(it.id()) && !self.is_sound(it)).map(DocumentEntry::id);
            let possible_parent = suspected.or(unknown.new_unreadable.as_ref());
            let absence = if entry.id().kind.is_imported() && self.env.config.spec.flux.is_none() {
                Absence::Deselected
            } else if unknown.is_growing {
                Absence::Undecided
            } else {
                tree::absence(&self.standings_above(entry, is_present), possible_parent)
            };
            absent.push((record.clone(), absence, possible_parent.map(|id| id.record(record.repo_config()))));
        }
        let has_gaps = absent.iter().any(|(_, it, _)| matches!(it, Absence::Undecided | Absence::Frozen(_)));
        for (record, absence, possible_parent) in absent {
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
                    if waiting != Absence::Undecided {
                        entry.lineage.possible_parent = possible_parent;
                    }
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
