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
    tree::{self, Absence, MOST_LEVELS, Yield},
    tree_state::{Definers, TreeState},
};
use crate::{
    config::{Location, RepoConfig},
    document::{Document, tidy},
    import::{Translation, Yielded, argocd, flux},
    kinds::{RenderResult, may_yield},
    model::{Alert, Diagnostic, DocumentId, DocumentKind, Object, RecordName, summarise},
    plan::Intent,
    reconcile::queue::WorkQueue,
    source::Snapshot,
};

/// How often the root may define itself anew for one commit.
const MOST_ROOT_ROUNDS: usize = 5;
/// Reading the tree costs its whole size, so while renders run it is done only this often, for each document.
const PACE: Duration = Duration::from_millis(1);

pub(super) fn flux_settings(config: &RepoConfig) -> Option<flux::Settings<'_>> {
    config.spec.flux.as_ref().map(|it| flux::Settings { path: &it.path, strict: it.strict })
}

fn are_same(a: &[Arc<Object>], b: &[Arc<Object>]) -> bool {
    a.iter().map(|it| (it.digest, &it.origin)).eq(b.iter().map(|it| (it.digest, &it.origin)))
}

/// Whether `child` has rights that a definition by this version of `parent` could not give it.
fn has_more_rights(child: &Document, parent: &Document) -> bool {
    let Some(account) = parent.service_account() else { return false };
    if DocumentKind::OF_FLUX.contains(&child.id.kind) {
        let is_confined = child.service_account().is_some() && child.id.namespace == parent.id.namespace;
        return !is_confined && !flux::is_in_system(&parent.id);
    }
    let has_own_clusters = child.clusters().is_some() && parent.for_each().is_none();
    child.id.kind == DocumentKind::ManifestSync && (child.service_account() != Some(account) || has_own_clusters)
}

impl Documents {
    /// Whether the document is invalid and must not run on, since its last valid version may have rights that it has
    /// lost: an Application's through its project, and a child's through its parent's account. It is still rendered,
    /// since the correction may come through it.
    pub fn is_stopped(&self, entry: &DocumentEntry) -> bool {
        if entry.faults().is_empty() {
            return false;
        }
        let Some(in_force) = entry.in_force() else { return false };
        let parent = self.ancestors(entry).next().and_then(|(_, parent)| parent.in_force());
        in_force.id.kind == DocumentKind::Application || parent.is_some_and(|parent| has_more_rights(in_force, parent))
    }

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
        self.tree.is_growing || !self.tree.unread.is_empty()
    }

    /// Whether a planner has been told that a possible parent is being rendered.
    pub fn is_parent_rendering(&self) -> bool {
        !self.tree.rendering.is_empty()
    }

    /// A document that cannot be rendered or waits to be, and so may have children that are not known.
    pub fn broken_parent(&self) -> Option<&RecordName> {
        self.tree.broken.first()
    }

    /// `intent` is that for the home cluster, and `None` if the document does not go there.
    pub(super) fn note_intent_of_parent(&mut self, record: &RecordName, intent: Option<&Intent>) {
        self.tree.rendering.remove(record);
        self.tree.broken.remove(record);
        let Some(entry) = self.entries.get(record).filter(|entry| self.may_be_parent(entry)) else { return };
        if matches!(intent, Some(Intent::Rendering)) {
            self.tree.rendering.insert(record.clone());
        } else if matches!(intent, Some(Intent::Broken(_) | Intent::Deferred)) && self.may_hide_children(entry) {
            self.tree.broken.insert(record.clone());
        }
    }

    /// Whether the document may be about to be defined anew, or to turn out removed.
    pub fn may_be_redefined(&self, entry: &DocumentEntry) -> bool {
        entry.absence == Some(Absence::Undecided) || self.ancestors(entry).any(|(record, _)| self.is_unsettled(record))
    }

    /// The fault, if the tree is over the limit on the number of documents.
    pub fn too_many(&self) -> Option<&Diagnostic> {
        self.tree.too_many.as_ref()
    }

    /// What is left out of the tree, or has no effect.
    pub fn tree_warnings(&self) -> &[Diagnostic] {
        &self.tree.warnings
    }

    /// Faults in the other tool's settings. They belong to no document, and hide none.
    pub fn setting_errors(&self) -> &[Diagnostic] {
        &self.tree.errors
    }

    /// The receivers that the tree defines.
    pub fn alerts(&self) -> &Arc<[Alert]> {
        &self.tree.alerts
    }

    fn is_unsettled(&self, record: &RecordName) -> bool {
        self.tree.unread.contains(record) || self.entries.get(record).is_some_and(DocumentEntry::is_unfinished)
    }

    /// The top of another tool's tree. No file and no other document defines it.
    pub(super) fn root_id(&self) -> Option<DocumentId> {
        let spec = &self.env.config.spec;
        spec.flux.as_ref().map(|_| flux::root_id()).or_else(|| spec.argocd.as_ref().map(|_| argocd::root_id()))
    }

    fn is_root(&self, id: &DocumentId) -> bool {
        self.root_id().as_ref() == Some(id)
    }

    pub(super) fn translate(&self, yielded: &[Yielded]) -> Translation {
        match flux_settings(&self.env.config) {
            Some(settings) => flux::translate(yielded, &settings),
            None => self.translate_argocd(yielded),
        }
    }

    /// After the documents in a commit's files have their entries.
    pub(super) fn note_commit_for_children(&mut self, snapshot: &Snapshot) {
        self.tree.is_outdated = true;
        self.tree.root.rounds = 0;
        let config = self.env.config.clone();
        if let Some(spec) = &config.spec.argocd {
            let is_chart = matches!(snapshot.find(&tidy(&format!("{}/Chart.yaml", spec.path))), Ok(Some(_)));
            let root = argocd::root::spec(&spec.path, is_chart);
            let read = tree::default_root(argocd::root_id(), root, &spec.path, Vec::new());
            self.define(&argocd::root_id(), &spec.path, read);
        }
        let Some(settings) = flux_settings(&config) else { return };
        let id = flux::root_id();
        if self.entries.get(&id.record(&config.name)).is_none_or(|root| root.in_force().is_none()) {
            self.tree.root.rounds = 1;
            self.define(&id, settings.path, tree::root_document(&[], &settings));
        }
    }

    /// After a render has ended, well or not.
    pub(super) fn note_render_for_children(&mut self, record: &RecordName) {
        self.tree.is_outdated |= self.tree.has_gaps || self.tree.is_growing;
        let Some(entry) = self.entries.get(record).filter(|entry| !entry.is_unfinished()) else { return };
        let known = self.tree.yields.get(entry.id());
        let has_changed = entry.sound_render().is_some_and(|new| match known {
            Some(known) => known.document.digest != new.document.digest || !are_same(&known.objects, &new.yielded),
            None => !new.yielded.is_empty(),
        });
        if has_changed || self.is_root(entry.id()) {
            self.tree.unread.insert(record.clone());
        }
    }

    pub(super) fn note_unknown_child(&mut self) {
        self.tree.is_outdated = true;
    }

    /// Whether the document's render must wait for that of a document that defines it. It is then queued again.
    pub(super) fn waits_for_upstream(&mut self, record: &RecordName) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = vec![record];
        while let Some(next) = pending.pop() {
            if next != record && self.is_unsettled(next) {
                let next = next.clone();
                self.tree.waiting.entry(next).or_default().insert(record.clone());
                return true;
            }
            pending.extend(self.tree.upstreams.get(next).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        false
    }

    /// What the document wants, given what its render wants.
    pub(super) fn intent_in_tree(&mut self, record: &RecordName, rendered: Intent) -> Intent {
        let id = self.entries.get(record).map(DocumentEntry::id);
        let is_bootstrap = id.is_some_and(|id| id.kind == DocumentKind::Bootstrap);
        let faults = id.and_then(|id| self.tree.faults.get(id));
        match (rendered, faults) {
            _ if self.tree.unread.contains(record) => Intent::Rendering,
            (Intent::Wants(_), Some(faults)) => Intent::Broken(summarise(faults)),
            (Intent::Wants(wanted), _) if is_bootstrap => Intent::Wants(self.without_taken(wanted)),
            (rendered, _) => rendered,
        }
    }

    /// Call it before `render`.
    pub fn update_children(&mut self, queue: &mut WorkQueue, now: Instant) {
        let is_due = self.tree.is_outdated || !self.tree.unread.is_empty();
        if self.commit().is_some() && is_due && !self.awaits_argocd_facts() {
            match self.tree.not_before.filter(|at| self.running > 0 && *at > now) {
                Some(at) => queue.wake_by(at),
                None => self.read_tree(queue, now),
            }
        }
        for (upstream, records) in std::mem::take(&mut self.tree.waiting) {
            if self.is_unsettled(&upstream) {
                self.tree.waiting.insert(upstream, records);
            } else {
                for record in &records {
                    queue.add(record);
                }
            }
        }
    }

    pub fn is_tree_read(&self) -> bool {
        !self.tree.is_outdated && !self.is_tree_growing()
    }

    fn read_tree(&mut self, queue: &mut WorkQueue, now: Instant) {
        let config = self.env.config.clone();
        let settings = flux_settings(&config);
        self.tree.is_outdated = false;
        for record in std::mem::take(&mut self.tree.unread) {
            queue.add(&record);
            self.accept_render(&record, settings.as_ref());
        }
        if !self.has_tree() {
            self.tree = TreeState::default();
            return;
        }
        self.tree.not_before = Some(now + PACE * self.entries.len().max(50) as u32);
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
        let is_folder = matches!(config.location, Location::Folder(_));
        let definers = Definers {
            tops: tops.iter().map(|id| (id.clone(), known(id).map(|document| document.digest))).collect(),
            yielding: self.tree.yields.keys().cloned().collect(),
            clusters: self.clusters.keys().cloned().collect(),
            revision: if is_folder { self.commit().map(|commit| commit.snapshot.revision().into()) } else { None },
        };
        let found = match &self.tree.last_found {
            Some((last, found)) if *last == definers => found.clone(),
            _ => {
                let found = tree::find_children(&tops, &self.tree.yields, parents, &|it| self.translate(it), &known);
                self.tree.last_found = Some((definers, found.clone()));
                found
            }
        };
        self.adopt(found, &tops, queue);
    }

    pub(super) fn has_tree(&self) -> bool {
        let is_in_tree = |entry: &DocumentEntry| entry.is_child || self.may_be_parent(entry);
        self.entries.values().any(is_in_tree)
    }

    pub(super) fn may_be_parent(&self, entry: &DocumentEntry) -> bool {
        self.tree.yields.contains_key(entry.id()) || entry.in_force().is_some_and(|it| may_yield(it, &self.env.config))
    }

    fn accept_render(&mut self, record: &RecordName, settings: Option<&flux::Settings>) {
        let Some(entry) = self.entries.get(record).filter(|entry| !entry.is_unfinished()) else { return };
        let id = entry.id().clone();
        let render = entry.sound_render().cloned();
        if let Some(settings) = settings
            && self.is_root(&id)
            && !self.settle_root(entry.in_force().cloned(), render.as_ref().map(|it| &*it.yielded), settings)
        {
            return;
        }
        let is_same = |(known, new): (&Yield, &Arc<RenderResult>)| {
            known.document.digest == new.document.digest && are_same(&known.objects, &new.yielded)
        };
        if render.is_some() && !self.tree.yields.get(&id).zip(render.as_ref()).is_some_and(is_same) {
            self.tree.last_found = None;
        }
        match render {
            Some(render) if render.yielded.is_empty() => self.tree.yields.remove(&id),
            Some(render) => self
                .tree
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
        let root = &mut self.tree.root;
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
}
