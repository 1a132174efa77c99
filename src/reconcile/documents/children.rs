//! Keeping the children's entries in line with what their parents render.
//!
//! - A parent's intent stays `Rendering` until its new children have entries, so no deletion is decided between them.
//! - A child is not rendered while a document that defines it is, so a commit is never read with the spec of another.
//! - A child is removed only when every possible parent has been rendered, and its own ancestors without fault.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    entry::DocumentEntry,
    state::Documents,
    tree::{self, Absence, Child, Found, MOST_LEVELS, Standing, Yield},
};
use crate::{
    config::RepoConfig,
    document::{Document, DocumentStatus},
    import::flux,
    kinds::may_yield,
    model::{Diagnostic, DocumentId, DocumentKind, HOME, Object, RecordName, summarise},
    plan::{Intent, RemovalReason},
    reconcile::queue::WorkQueue,
};

/// How often the root may define itself anew for one commit.
const MOST_ROOT_ROUNDS: usize = 5;
/// Reading the tree costs its whole size, so while renders run it is done only this often, for each document.
const PACE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Children {
    /// What the entries were made from. It outlasts a parent's failure.
    yields: BTreeMap<DocumentId, Yield>,
    /// The documents whose finished render is not in `yields` yet.
    unread: BTreeSet<RecordName>,
    is_outdated: bool,
    /// A possible parent was unfinished when the tree was last read.
    is_growing: bool,
    /// Something was missing then, which the end of any render may explain.
    has_gaps: bool,
    not_before: Option<Instant>,
    upstreams: BTreeMap<RecordName, Vec<RecordName>>,
    /// By the document that they wait for, those whose render has not been started.
    waiting: BTreeMap<RecordName, BTreeSet<RecordName>>,
    faults: BTreeMap<DocumentId, Vec<Diagnostic>>,
    pub warnings: Vec<Diagnostic>,
    root: Root,
}

#[derive(Default)]
struct Root {
    /// How often it has been defined anew since the last commit.
    rounds: usize,
    faults: Vec<Diagnostic>,
}

fn flux_settings(config: &RepoConfig) -> Option<flux::Settings<'_>> {
    config.spec.flux.as_ref().map(|it| flux::Settings { path: &it.path, strict: it.strict })
}

fn are_same(a: &[Arc<Object>], b: &[Arc<Object>]) -> bool {
    a.iter().map(|it| (it.digest, &it.origin)).eq(b.iter().map(|it| (it.digest, &it.origin)))
}

impl Documents {
    /// The parent first, each with its record.
    pub fn ancestors<'a>(
        &'a self,
        entry: &'a DocumentEntry,
    ) -> impl Iterator<Item = (&'a RecordName, &'a DocumentEntry)> {
        let parent_of = |entry: &'a DocumentEntry| self.entries.get_key_value(entry.parent()?);
        // Records that were edited by hand may name each other.
        std::iter::successors(parent_of(entry), move |(_, entry)| parent_of(entry)).take(MOST_LEVELS)
    }

    /// Whether a render that is due or under way may yet add, change or remove children.
    pub fn is_tree_growing(&self) -> bool {
        self.children.is_growing || !self.children.unread.is_empty()
    }

    /// Whether the document may be about to be defined anew, or to turn out removed.
    pub fn may_be_redefined(&self, entry: &DocumentEntry) -> bool {
        entry.absence == Some(Absence::Undecided) || self.ancestors(entry).any(|(record, _)| self.is_unsettled(record))
    }

    /// What is left out of the tree, or has no effect.
    pub fn tree_warnings(&self) -> &[Diagnostic] {
        &self.children.warnings
    }

    fn is_unsettled(&self, record: &RecordName) -> bool {
        self.children.unread.contains(record) || self.entries.get(record).is_some_and(DocumentEntry::is_unfinished)
    }

    fn is_root(&self, id: &DocumentId) -> bool {
        self.env.config.spec.flux.is_some() && *id == flux::root_id()
    }

    /// After the documents in a commit's files have their entries.
    pub(super) fn note_commit_for_children(&mut self) {
        self.children.is_outdated = true;
        self.children.root.rounds = 0;
        let config = self.env.config.clone();
        let Some(settings) = flux_settings(&config) else { return };
        let id = flux::root_id();
        if self.entries.get(&id.record(&config.name)).is_none_or(|root| root.in_force().is_none()) {
            self.children.root.rounds = 1;
            self.define(&id, settings.path, tree::root_document(&[], &settings));
        }
    }

    /// After a render has ended, well or not.
    pub(super) fn note_render_for_children(&mut self, record: &RecordName) {
        self.children.is_outdated |= self.children.has_gaps || self.children.is_growing;
        let Some(entry) = self.entries.get(record).filter(|entry| !entry.is_unfinished()) else { return };
        let known = self.children.yields.get(entry.id());
        let has_changed = entry.sound_render().is_some_and(|new| match known {
            Some(known) => known.document.digest != new.document.digest || !are_same(&known.objects, &new.yielded),
            None => !new.yielded.is_empty(),
        });
        if has_changed || self.is_root(entry.id()) {
            self.children.unread.insert(record.clone());
        }
    }

    pub(super) fn note_unknown_child(&mut self) {
        self.children.is_outdated = true;
    }

    /// Whether the document's render must wait for that of a document that defines it. It is then queued again.
    pub(super) fn waits_for_upstream(&mut self, record: &RecordName) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = vec![record];
        while let Some(next) = pending.pop() {
            if next != record && self.is_unsettled(next) {
                let next = next.clone();
                self.children.waiting.entry(next).or_default().insert(record.clone());
                return true;
            }
            pending.extend(self.children.upstreams.get(next).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        false
    }

    /// What the document wants, given what its render wants.
    pub(super) fn intent_in_tree(&self, record: &RecordName, rendered: Intent) -> Intent {
        let faults = self.entries.get(record).and_then(|entry| self.children.faults.get(entry.id()));
        match (rendered, faults) {
            _ if self.children.unread.contains(record) => Intent::Rendering,
            (Intent::Wants(_), Some(faults)) => Intent::Broken(summarise(faults)),
            (rendered, _) => rendered,
        }
    }

    /// Call it before `render`.
    pub fn update_children(&mut self, queue: &mut WorkQueue, now: Instant) {
        if self.commit().is_some() && (self.children.is_outdated || !self.children.unread.is_empty()) {
            match self.children.not_before.filter(|at| self.running > 0 && *at > now) {
                Some(at) => queue.wake_by(at),
                None => self.read_tree(queue, now),
            }
        }
        for (upstream, records) in std::mem::take(&mut self.children.waiting) {
            if self.is_unsettled(&upstream) {
                self.children.waiting.insert(upstream, records);
            } else {
                for record in &records {
                    queue.add(record);
                }
            }
        }
    }

    pub(super) fn is_tree_read(&self) -> bool {
        !self.children.is_outdated && !self.is_tree_growing()
    }

    fn read_tree(&mut self, queue: &mut WorkQueue, now: Instant) {
        let config = self.env.config.clone();
        let settings = flux_settings(&config);
        self.children.is_outdated = false;
        for record in std::mem::take(&mut self.children.unread) {
            queue.add(&record);
            self.accept_render(&record, settings.as_ref());
        }
        if !self.has_tree() {
            self.children = Children::default();
            return;
        }
        self.children.not_before = Some(now + PACE * self.entries.len().max(50) as u32);
        let mut tops = BTreeSet::new();
        let mut parents = BTreeMap::new();
        for entry in self.entries.values().filter(|entry| entry.removal_reason().is_none()) {
            if !entry.is_child || self.is_root(entry.id()) {
                tops.insert(entry.id().clone());
            } else if let Some(parent) = entry.parent().and_then(RecordName::document) {
                parents.insert(entry.id().clone(), parent);
            }
        }
        let known = |id: &DocumentId| self.entries.get(&id.record(&config.name))?.in_force().cloned();
        let found = tree::find_children(&tops, &self.children.yields, parents, settings.as_ref(), &known);
        self.adopt(found, &tops, queue);
    }

    pub(super) fn has_tree(&self) -> bool {
        let is_in_tree = |entry: &DocumentEntry| entry.is_child || self.may_be_parent(entry);
        self.entries.values().any(is_in_tree)
    }

    fn may_be_parent(&self, entry: &DocumentEntry) -> bool {
        self.children.yields.contains_key(entry.id())
            || entry.in_force().is_some_and(|it| may_yield(it, &self.env.config))
    }

    fn accept_render(&mut self, record: &RecordName, settings: Option<&flux::Settings>) {
        let Some(entry) = self.entries.get(record).filter(|entry| !entry.is_unfinished()) else { return };
        let (id, render) = (entry.id().clone(), entry.sound_render().cloned());
        if let Some(settings) = settings.filter(|_| self.is_root(&id))
            && !self.settle_root(entry.in_force().cloned(), render.as_ref().map(|it| &*it.yielded), settings)
        {
            return;
        }
        match render {
            Some(render) if render.yielded.is_empty() => self.children.yields.remove(&id),
            Some(render) => self
                .children
                .yields
                .insert(id, Yield { document: render.document.clone(), objects: render.yielded.clone() }),
            None => None,
        };
    }

    /// Whether the root was rendered as it defines itself. `yielded` is `None` if its render failed.
    fn settle_root(
        &mut self,
        rendered: Option<Arc<Document>>,
        yielded: Option<&[Arc<Object>]>,
        settings: &flux::Settings,
    ) -> bool {
        let root = &mut self.children.root;
        root.faults.clear();
        // A definition from an earlier commit may be what fails, and only a render can bring its successor.
        if yielded.is_none() && root.rounds > 0 {
            return false;
        }
        let defined = match tree::root_document(yielded.unwrap_or_default(), settings) {
            Ok(defined) if rendered.is_some_and(|rendered| rendered.digest == defined.digest) => return true,
            Ok(defined) => defined,
            Err(diagnostics) => {
                root.faults = diagnostics;
                return false;
            }
        };
        if root.rounds > MOST_ROOT_ROUNDS {
            let message = "each build defines it in another way; keep its patches and variables from changing itself";
            root.faults = vec![defined.item.diagnostic(&[], message)];
            return false;
        }
        root.rounds += 1;
        self.define(&flux::root_id(), settings.path, Ok(defined));
        false
    }

    /// Whether that changed the entry.
    fn define(&mut self, id: &DocumentId, path: &str, read: Result<Arc<Document>, Vec<Diagnostic>>) -> bool {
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

    fn adopt(
        &mut self,
        Found { children, mut faults, mut warnings }: Found,
        tops: &BTreeSet<DocumentId>,
        queue: &mut WorkQueue,
    ) {
        let name = self.env.config.name.clone();
        let records = |ids: Vec<&DocumentId>| ids.into_iter().map(|id| id.record(&name)).collect();
        self.children.upstreams =
            tree::upstreams(&children).into_iter().map(|(id, ids)| (id.record(&name), records(ids))).collect();
        for (id, child) in children.iter().filter(|(_, child)| !child.lacks_source) {
            self.define_child(id, child, queue);
        }
        let is_present = |id: &DocumentId| tops.contains(id) || children.contains_key(id);
        let present = || self.entries.values().filter(|entry| is_present(entry.id()));
        let is_growing = present().any(|entry| self.may_be_parent(entry) && entry.is_unfinished());
        if !self.children.root.faults.is_empty() {
            faults.entry(flux::root_id()).or_default().extend(self.children.root.faults.iter().cloned());
        }
        // A chart seldom yields documents, so one that has not done so is not suspected of it.
        let may_hide = |entry: &&DocumentEntry| match entry.in_force() {
            _ if self.children.yields.contains_key(entry.id()) => true,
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
        for id in faults.keys().chain(self.children.faults.keys()) {
            queue.add(&id.record(&name));
        }
        self.children.faults = faults;
        self.children.warnings = warnings;
        has_gaps |= self.settle_absent(&is_present, is_growing, unreadable.as_deref(), queue);
        if self.children.is_growing && !is_growing {
            // Gates were closed for dependencies that might yet have come.
            queue.add_all();
        }
        self.children.is_growing = is_growing;
        self.children.has_gaps = has_gaps;
        let invalid = self.entries.values().filter(|entry| entry.is_child).flat_map(DocumentEntry::faults);
        let diagnostics = invalid.chain(self.children.faults.values().flatten()).cloned().collect();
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
            _ if entry.is_sound() && !self.children.faults.contains_key(entry.id()) => Standing::Sound,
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
        self.children
            .yields
            .retain(|id, _| entries.get(&id.record(name)).is_some_and(|it| it.removal_reason().is_none()));
        has_gaps
    }
}
