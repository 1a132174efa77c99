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
    model::{Diagnostic, DocumentId, DocumentKind, HOME, RecordName, names::closest},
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
        let Found { mut children, faults, too_many, warnings, errors, confining, unrecognised, alerts } = found;
        let name = self.env.config.name.clone();
        let records = |ids: Vec<&DocumentId>| ids.into_iter().map(|id| id.record(&name)).collect();
        self.tree.upstreams =
            tree::upstreams(&children).into_iter().map(|(id, ids)| (id.record(&name), records(ids))).collect();
        self.tree.too_many = too_many;
        self.tree.warnings = warnings;
        self.tree.errors = errors;
        self.tree.alerts = alerts;
        let old_faults = std::mem::replace(&mut self.tree.faults, faults);
        if !self.tree.root.faults.is_empty() {
            self.tree.faults.entry(flux::root_id()).or_default().extend(self.tree.root.faults.iter().cloned());
        }
        let present: BTreeSet<_> = tops.iter().chain(children.keys()).cloned().collect();
        let is_present = |id: &DocumentId| present.contains(id);
        self.define_children(&mut children, &is_present, queue);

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
        let has_undecided = self.settle_absent(&is_present, &unknown, &unrecognised, queue);
        self.note_confining(&confining, queue);
        self.note_children_for_bootstrap(queue);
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

    /// Defines those whose definitions can be trusted. One that is withheld then counts as lacking its source.
    fn define_children(
        &mut self,
        children: &mut BTreeMap<DocumentId, Child>,
        is_present: IsPresent,
        queue: &mut WorkQueue,
    ) {
        let mut doubtful = Vec::new();
        for (id, child) in children.iter_mut().filter(|(_, child)| !child.lacks_source) {
            let entry = self.entries.get(&id.record(&self.env.config.name));
            let is_new_tenant = child.may_be_tenant && entry.is_none_or(|entry| entry.in_force().is_none());
            if is_new_tenant || !self.displaced(id, child).is_empty() {
                doubtful.push((id, child, is_new_tenant));
            } else {
                self.define_child(id, child, queue);
            }
        }
        let is_growing = self.unknown(is_present).is_growing;
        // A tenant must not run with towline's own rights only because the installation is rendered later.
        let may_yet_install = self
            .entries
            .values()
            .any(|it| self.may_install(it) && is_present(it.id()) && it.is_unfinished() && !it.has_ever_finished());
        for (id, child, is_new_tenant) in doubtful {
            let may_return = |former: &&DocumentEntry| {
                let absence = || tree::absence(&self.standings_above(former, is_present), None);
                is_growing || is_present(former.id()) || matches!(absence(), Absence::Frozen(_))
            };
            let former = self.displaced(id, child).into_iter().find(may_return).map(|former| former.id().clone());
            if let Some(former) = former {
                let message = format!("{id}: {former} defined it and cannot be rendered, so it is left as it is");
                child.read = Err(vec![Diagnostic::in_file(&*child.object.origin.path, message)]);
                child.lacks_source = true;
            } else if !(is_new_tenant && may_yet_install) {
                self.define_child(id, child, queue);
            }
        }
    }

    /// Whether the document is of those that usually render the other tool's settings.
    fn may_install(&self, entry: &DocumentEntry) -> bool {
        if self.env.config.spec.flux.is_some() {
            return flux::may_install(entry.id());
        }
        let is_in_namespace = |it: &Arc<Document>| Some(it.default_namespace()) == self.argocd_namespace();
        entry.in_force().is_some_and(|it| it.clusters().is_none() && is_in_namespace(it))
    }

    /// The documents that had a part in the child's last definition and have none in this, only because they have not
    /// been rendered, as after a restart. Without them it could go back to an older version, or gain rights.
    fn displaced(&self, id: &DocumentId, child: &Child) -> Vec<&DocumentEntry> {
        let lineage = |id: &DocumentId| self.entries.get(&id.record(&self.env.config.name)).map(DocumentEntry::lineage);
        let mut formers = Vec::from_iter(lineage(id).into_iter().flat_map(|it| it.parent.iter().chain(&it.defined_by)));
        if child.may_be_tenant {
            formers.extend(self.root_id().as_ref().and_then(lineage).into_iter().flat_map(|it| &it.defined_by));
        }
        let mut displaced = Vec::new();
        for former in formers.into_iter().filter_map(|record| self.entries.get(record)) {
            let has_part = *former.id() == child.parent || child.definers.contains(former.id());
            // One that is below the child cannot be rendered before it.
            let is_below = former.id() == id || self.ancestors(former).any(|(_, it)| it.id() == id);
            if !has_part && !is_below && self.is_unrendered(former) {
                displaced.push(former);
            }
        }
        displaced
    }

    /// Whether the document may have rendered something for an earlier process, and has not for this one.
    fn is_unrendered(&self, entry: &DocumentEntry) -> bool {
        entry.removal_reason().is_none() && !self.tree.yields.contains_key(entry.id()) && !entry.is_sound()
    }

    /// The root's record keeps which documents confine tenants, so that none is unconfined while one is broken.
    fn note_confining(&mut self, confining: &[DocumentId], queue: &mut WorkQueue) {
        let name = &self.env.config.name;
        let Some(record) = self.root_id().map(|id| id.record(name)) else { return };
        let Some(root) = self.entries.get(&record) else { return };
        let mut all: BTreeSet<_> = confining.iter().map(|id| id.record(name)).collect();
        let is_unrendered = |former: &&RecordName| self.entries.get(*former).is_some_and(|it| self.is_unrendered(it));
        all.extend(root.lineage.defined_by.iter().filter(is_unrendered).cloned());
        if let Some(root) = self.entries.get_mut(&record).filter(|root| !root.lineage.defined_by.iter().eq(&all)) {
            root.lineage.defined_by = all.into_iter().collect();
            queue.add(&record);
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
    pub(super) fn may_hide_children(&self, entry: &DocumentEntry) -> bool {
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
        let record = id.record(&self.env.config.name);
        let parent = child.parent.record(&self.env.config.name);
        let Some(entry) = self.entries.get_mut(&record) else { return };
        entry.asks_to_be_kept = child.keep_when_removed;
        let before = entry.lineage.clone();
        // A definition that is incomplete or withheld replaces none that is known.
        if !child.lacks_source || before.parent.is_none() {
            let others = child.definers.iter().filter(|definer| **definer != child.parent);
            let defined_by = others.map(|definer| definer.record(&self.env.config.name)).collect();
            // A definition that fails may do so for the loss of that very Secret.
            let known = if child.read.is_err() { before.cluster_secret.clone() } else { None };
            let cluster_secret = child.cluster_secret.clone().or(known);
            entry.lineage = Lineage { parent: Some(parent.clone()), defined_by, possible_parent: None, cluster_secret };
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

    /// Whether the child's last parent has an ordinary object that may be the child, with a slip in its group or kind.
    fn is_mistyped(&self, child: &DocumentEntry) -> bool {
        let id = child.id();
        let render = child.parent().and_then(|parent| self.entries.get(parent)?.last_render(HOME));
        let mut objects = render.into_iter().flat_map(|render| render.wanted.objects.iter());
        objects.any(|object| id.name == *object.name && closest(object.kind.name(), &[id.kind.name()]).is_some())
    }

    /// Decides on the children that no render defines. Whether any of them is not known to be removed.
    fn settle_absent(
        &mut self,
        is_present: IsPresent,
        unknown: &Unknown,
        unrecognised: &BTreeSet<DocumentId>,
        queue: &mut WorkQueue,
    ) -> bool {
        let is_unrecognised = |entry: &DocumentEntry| unrecognised.contains(entry.id()) || self.is_mistyped(entry);
        let mut absent = Vec::new();
        for (record, entry) in &self.entries {
            if !entry.is_child || is_present(entry.id()) || entry.removal_reason().is_some() {
                continue;
            }
            let suspected = entry.lineage.possible_parent.as_ref().and_then(|record| self.entries.get(record));
            let suspected = suspected.filter(|it| is_present(it.id()) && !self.is_sound(it)).map(DocumentEntry::id);
            let possible_parent = suspected.or(unknown.new_unreadable.as_ref());
            let absence = if !self.env.config.may_define(entry.id().kind) {
                Absence::Deselected
            } else if unknown.is_growing {
                Absence::Undecided
            } else if is_unrecognised(entry)
                || self.ancestors(entry).any(|(_, it)| !is_present(it.id()) && is_unrecognised(it))
            {
                Absence::Deselected
            } else {
                match tree::absence(&self.standings_above(entry, is_present), possible_parent) {
                    Absence::Removed if self.has_lost_cluster_secret(entry) => Absence::Deselected,
                    absence => absence,
                }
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
