//! All documents of the commit in force, and those that have left it and still have a record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    argocd_state::ArgoCdState,
    cluster_watches::{ClusterChange, ClusterWatches},
    earlier_definition::TreeQuestion,
    entry::DocumentEntry,
    links::Links,
    pinned::PinnedOutcome,
    reader::{ReadCommit, ReadResult},
    recall::{RecallState, Recalled},
    seed::Seed,
    tree_state::TreeState,
};
use crate::{
    cluster::Api,
    document::{Discovery, Document, DocumentStatus},
    kinds::RenderOutcome,
    model::{ClusterName, Destination, Diagnostic, HOME, Labels, RecordName, has_variables},
    plan::RemovalReason,
    reconcile::{choice::Choice, queue::WorkQueue, tasks::Tasks},
    record::Lineage,
    render::{Purpose, RenderEnv, SourceId},
};

pub(in crate::reconcile) type ClusterLabels = BTreeMap<ClusterName, Labels>;

pub(in crate::reconcile) enum DocumentEvent {
    Read(Box<ReadResult>),
    Rendered {
        record: RecordName,
        cluster: ClusterName,
        api: Option<Api>,
        generation: u64,
        outcome: Box<RenderOutcome>,
    },
    ClusterChanged(ClusterName, ClusterChange),
    Recalled(Recalled),
    Pinned(Box<PinnedOutcome>),
    TreeAsked(Box<TreeQuestion>),
}

pub(in crate::reconcile) struct Documents {
    pub(super) env: Arc<RenderEnv>,
    pub(super) choice: Choice,
    pub(super) cluster_watches: ClusterWatches,
    pub(super) tasks: Tasks<DocumentEvent>,
    pub(super) clusters: ClusterLabels,
    /// What the last render for the home cluster was given.
    pub(super) home: Option<Api>,
    /// `None` while a commit is being read.
    pub(super) discovery: Option<Discovery>,
    pub(super) seed: Arc<Seed>,
    pub(super) must_read: bool,
    pub(super) read_error: Option<String>,
    pub(super) commit: Option<ReadCommit>,
    pub(super) entries: BTreeMap<RecordName, DocumentEntry>,
    /// The commit's diagnostics, without those of children.
    pub(super) file_diagnostics: Vec<Diagnostic>,
    pub(super) tree: TreeState,
    pub(super) argocd: ArgoCdState,
    links: Links,
    /// How many renders are under way.
    pub(super) running: usize,
    /// The entries whose documents were removed from git.
    removed: BTreeSet<RecordName>,
    /// The documents that went to no cluster, or yielded no object, when all was last at rest.
    known_empty: BTreeSet<RecordName>,
    /// Those that do so now are among these.
    may_be_empty: BTreeSet<RecordName>,
    has_new_sources: bool,
}

impl Documents {
    pub fn new(env: Arc<RenderEnv>, tasks: Tasks<DocumentEvent>) -> Self {
        Self {
            env,
            choice: Choice::All,
            cluster_watches: ClusterWatches::new(
                tasks.map(|(cluster, change)| DocumentEvent::ClusterChanged(cluster, change)),
            ),
            tasks,
            clusters: ClusterLabels::new(),
            home: None,
            discovery: Some(Discovery::default()),
            seed: Arc::default(),
            must_read: false,
            read_error: None,
            commit: None,
            entries: BTreeMap::new(),
            file_diagnostics: Vec::new(),
            tree: TreeState::default(),
            argocd: ArgoCdState::default(),
            links: Links::default(),
            running: 0,
            removed: BTreeSet::new(),
            known_empty: BTreeSet::new(),
            may_be_empty: BTreeSet::new(),
            has_new_sources: false,
        }
    }

    pub fn env(&self) -> &Arc<RenderEnv> {
        &self.env
    }

    pub fn commit(&self) -> Option<&ReadCommit> {
        self.commit.as_ref()
    }

    pub fn get(&self, record: &RecordName) -> Option<&DocumentEntry> {
        self.entries.get(record)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RecordName, &DocumentEntry)> {
        self.entries.iter()
    }

    pub fn records(&self) -> impl Iterator<Item = &RecordName> {
        self.entries.keys()
    }

    pub fn records_from(&self, first: &RecordName) -> impl Iterator<Item = &RecordName> + use<'_> {
        self.entries.range(first.clone()..).map(|(record, _)| record)
    }

    /// Whether every document's newest inputs have been rendered for each of its clusters, well or not.
    pub fn are_rendered(&self) -> bool {
        self.is_tree_read() && !self.entries.values().any(DocumentEntry::is_unfinished)
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn removed(&self) -> impl Iterator<Item = (&RecordName, &DocumentEntry)> {
        self.removed.iter().map(|record| (record, &self.entries[record]))
    }

    /// Whether a document was removed while another came to be empty, as after a rename with a typo.
    pub fn has_empty_successor(&self) -> bool {
        let is_newly_empty = |record: &RecordName| {
            self.entries.get(record).is_some_and(DocumentEntry::is_empty) && !self.known_empty.contains(record)
        };
        debug_assert!(
            self.entries.iter().take(32).all(|(record, it)| !it.is_empty() || self.may_be_empty.contains(record)),
            "an empty document is overlooked"
        );
        !self.removed.is_empty() && self.may_be_empty.iter().any(is_newly_empty)
    }

    /// Call it after a change to the document's clusters or renders.
    fn note_if_empty(&mut self, record: &RecordName) {
        if self.entries.get(record).is_some_and(DocumentEntry::is_empty) {
            self.may_be_empty.insert(record.clone());
        } else {
            self.may_be_empty.remove(record);
        }
    }

    /// Call it at rest, when the deletions that an empty document holds are in the inventories.
    pub fn note_rest(&mut self) {
        for entry in self.entries.values_mut() {
            entry.is_new = false;
        }
        let empty = self.entries.iter().filter(|(_, entry)| entry.is_empty());
        self.known_empty = empty.map(|(record, _)| record.clone()).collect();
    }

    /// For a record that an earlier process left.
    pub fn add_recorded(&mut self, record: &RecordName, path: &str, lineage: &Lineage, was_empty: bool) {
        let Some(id) = record.document() else { return };
        let mut entry = DocumentEntry::new(id, path.into());
        entry.is_child |= lineage.parent.is_some();
        entry.lineage = lineage.clone();
        entry.is_new = false;
        self.entries.insert(record.clone(), entry);
        if was_empty {
            self.known_empty.insert(record.clone());
        }
    }

    /// For a record that only the marks on some objects name, or that a restore has brought back.
    pub fn add_unrecorded(&mut self, record: &RecordName) {
        let Some(id) = record.document() else { return };
        if self.entries.contains_key(record) {
            return;
        }
        let mut entry = DocumentEntry::new(id, String::new());
        entry.has_lost_record = true;
        if entry.is_child || (self.commit.is_some() && self.has_tree()) {
            entry.is_child = true;
            self.note_unknown_child();
        } else if self.commit.is_some() {
            // The commit in force would have listed the document.
            entry.update(String::new(), DocumentStatus::Removed, |_| false);
            self.removed.insert(record.clone());
        }
        self.entries.insert(record.clone(), entry);
    }

    /// The document has left git, and nothing of it remains.
    pub fn forget(&mut self, record: &RecordName, queue: &mut WorkQueue) {
        if let Some(parent) = self.entries.remove(record).and_then(|entry| entry.lineage.parent) {
            self.links.forget_child(&parent, record);
            queue.add(&parent);
        }
        self.removed.remove(record);
    }

    pub fn set_clusters(&mut self, clusters: ClusterLabels, queue: &mut WorkQueue) {
        for (name, labels) in &clusters {
            if self.clusters.get(name) == Some(labels) {
                continue;
            }
            // The home cluster's labels decide which documents the RepoConfig may have at all.
            if &**name == HOME && self.commit.is_some() {
                self.must_read = true;
            }
            for render in self.entries.values_mut().filter_map(|entry| entry.renders.get_mut(name)) {
                render.invalidate();
            }
        }
        self.clusters = clusters;
        if self.commit.is_some() {
            self.select_clusters();
        }
        queue.add_all();
    }

    /// After a change to the documents or the clusters.
    pub(super) fn select_clusters(&mut self) {
        for entry in self.entries.values_mut() {
            let destinations = entry.in_force().map(|document| destinations(&self.env, &self.clusters, document));
            entry.set_destinations(destinations.unwrap_or_default(), &self.env.config);
        }
        let empty = self.entries.iter().filter(|(_, entry)| entry.is_empty());
        self.may_be_empty = empty.map(|(record, _)| record.clone()).collect();
        self.has_new_sources = true;
    }

    pub(super) fn select_clusters_of(&mut self, record: &RecordName) {
        let Some(entry) = self.entries.get_mut(record) else { return };
        let destinations = entry.in_force().map(|document| destinations(&self.env, &self.clusters, document));
        entry.set_destinations(destinations.unwrap_or_default(), &self.env.config);
        self.note_if_empty(record);
        self.has_new_sources = true;
    }

    pub(super) fn set_tree_diagnostics(&mut self, diagnostics: Vec<Diagnostic>) {
        if let Some(commit) = &mut self.commit {
            commit.diagnostics = self.file_diagnostics.iter().cloned().chain(diagnostics).collect();
        }
    }

    pub(super) fn reindex(&mut self) {
        self.links = Links::of(&self.entries);
        self.removed.clear();
        for (record, entry) in &self.entries {
            if entry.removal_reason() == Some(RemovalReason::Removed) {
                self.removed.insert(record.clone());
            }
        }
    }

    /// All that the documents read beside the RepoConfig's own repository, if that may have changed.
    pub fn take_new_sources(&mut self) -> Option<BTreeSet<SourceId>> {
        if !std::mem::take(&mut self.has_new_sources) {
            return None;
        }
        let is_skipped = |id: &SourceId| self.env.assumed.is_offline && id.needs_network();
        Some(self.entries.values().flat_map(DocumentEntry::sources).filter(|id| !is_skipped(id)).collect())
    }

    /// Gives the versions that were recalled, for their planner.
    pub fn handle(&mut self, event: DocumentEvent, queue: &mut WorkQueue, now: Instant) -> Option<Recalled> {
        match event {
            DocumentEvent::Read(result) => {
                self.finish_reading(*result);
                queue.add_all();
                None
            }
            DocumentEvent::Rendered { record, cluster, api, generation, outcome } => {
                self.running -= 1;
                if let Some(api) = &api {
                    let logins = self.login_api(&record);
                    self.cluster_watches.start(&cluster, api, logins.as_ref(), &outcome.cluster_inputs);
                }
                if &*cluster == HOME {
                    self.home = api;
                }
                self.entries.get_mut(&record)?.remember(&cluster, &outcome);
                let render = self.entries.get_mut(&record)?.renders.get_mut(&cluster)?;
                self.has_new_sources |= render.finish(generation, *outcome, now);
                // `validate` reports the first failure. Slow ones would otherwise keep restarting each other.
                if self.env.purpose == Purpose::Inspect {
                    render.cancel_retry();
                }
                self.note_if_empty(&record);
                self.review_inherited(&record, queue);
                self.note_render_for_children(&record);
                self.note_render_for_bootstrap(&record, queue);
                queue.add(&record);
                None
            }
            DocumentEvent::ClusterChanged(cluster, change) => {
                self.note_cluster_change(&cluster, &change, queue);
                None
            }
            DocumentEvent::TreeAsked(question) => {
                self.answer(*question);
                None
            }
            DocumentEvent::Pinned(outcome) => {
                self.finish_pinned(*outcome, queue);
                None
            }
            DocumentEvent::Recalled(recalled) => {
                let recalls = &mut self.entries.get_mut(&recalled.record)?.recalls;
                if recalled.failure.is_some() {
                    recalls.insert(recalled.cluster.clone(), RecallState::Failed);
                } else {
                    recalls.remove(&recalled.cluster);
                }
                queue.add(&recalled.record);
                Some(recalled)
            }
        }
    }

    pub(super) fn note_cluster_change(&mut self, cluster: &ClusterName, change: &ClusterChange, queue: &mut WorkQueue) {
        if let ClusterChange::Apis(new) = change
            && self.env.capabilities.get(cluster).is_none_or(|known| known.as_ref() != Ok(new))
        {
            self.env.capabilities.forget(cluster);
        }
        for (record, entry) in &mut self.entries {
            if entry.renders.get_mut(cluster).is_some_and(|render| render.note_cluster_change(change)) {
                queue.add(record);
            }
        }
    }
}

/// `validate` also checks a document that no configured cluster matches, unless its spec depends on the cluster.
fn destinations(env: &RenderEnv, clusters: &ClusterLabels, document: &Document) -> Vec<Destination> {
    let mut destinations = Vec::new();
    for (name, labels) in clusters {
        if env.config.sends(document, name, labels) {
            destinations.push(Destination { name: name.clone(), labels: Some(labels.clone()) });
        }
    }
    if destinations.is_empty()
        && env.purpose == Purpose::Inspect
        && !has_variables(&document.item.value["spec"].to_string())
    {
        destinations.push(Destination::any());
    }
    destinations
}
