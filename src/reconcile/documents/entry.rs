//! One document: what the newest commit says of it, and its render for each cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{cluster_render::ClusterRender, recall::RecallState, remembered::Memory, tree::Absence};
use crate::{
    config::RepoConfig,
    document::{Document, DocumentStatus},
    kinds::{RenderCache, RenderResult, source_repo},
    model::{ClusterName, Destination, Diagnostic, DocumentId, HOME, RecordName, RepoUrl, Version, summarise},
    plan::{Intent, RemovalReason},
    record::Lineage,
    render::{Pinned, SourceId},
};

pub(in crate::reconcile) struct DocumentEntry {
    id: DocumentId,
    path: String,
    /// `None` until a commit has been read.
    status: Option<DocumentStatus>,
    /// The last valid version that this process saw, which runs on while a newer one is invalid.
    in_force: Option<Arc<Document>>,
    /// Whether a render, and no file, defines the document. The root of a Flux tree counts as one.
    pub(super) is_child: bool,
    /// As it was last known. That of a child whose record was lost is empty.
    pub(super) lineage: Lineage,
    /// Its newest definition keeps its objects when it is removed, even if that definition is invalid.
    pub(super) asks_to_be_kept: bool,
    /// Only the marks on some objects told of it, so what it last said is not known.
    pub(super) has_lost_record: bool,
    /// It was not there when all was last at rest, so it may be a removed document under a new name.
    pub(super) is_new: bool,
    /// For a child that no render defines, and that is not known to be removed.
    pub(super) absence: Option<Absence>,
    pub(super) cache: Arc<RenderCache>,
    /// Boxed, since a map sets aside room for eleven, and most documents go to one cluster.
    pub(super) renders: BTreeMap<ClusterName, Box<ClusterRender>>,
    /// Apart from `renders`, since a document that has left git has none after a restart.
    pub(super) recalls: BTreeMap<ClusterName, RecallState>,
    pub(super) pinned: BTreeMap<ClusterName, PinnedRender>,
    pub(super) memory: BTreeMap<ClusterName, Memory>,
}

/// An earlier version that a cluster runs in place of the newest.
pub(super) struct PinnedRender {
    pub version: Version,
    /// Tells the last try from one that was begun before the cluster's releases changed.
    pub attempt: u64,
    pub has_ended: bool,
    /// `None` until the first try has ended. A failure stays while it is tried again.
    pub result: Option<Result<Arc<RenderResult>, String>>,
    pub is_due: bool,
}

impl DocumentEntry {
    pub(super) fn new(id: DocumentId, path: String) -> Self {
        Self {
            is_child: id.kind.is_imported(),
            lineage: Lineage::default(),
            asks_to_be_kept: false,
            has_lost_record: false,
            is_new: true,
            absence: None,
            id,
            path,
            status: None,
            in_force: None,
            cache: Arc::default(),
            renders: BTreeMap::new(),
            recalls: BTreeMap::new(),
            pinned: BTreeMap::new(),
            memory: BTreeMap::new(),
        }
    }

    /// Takes in a new commit. `has_same_files` says whether that left alone the files of a cluster's render.
    pub(super) fn update(
        &mut self,
        path: String,
        status: DocumentStatus,
        has_same_files: impl Fn(&ClusterName) -> bool,
    ) {
        match &status {
            DocumentStatus::Valid(document) => {
                self.in_force = Some(document.clone());
                self.has_lost_record = false;
            }
            DocumentStatus::Invalid(_) => {}
            DocumentStatus::Deselected | DocumentStatus::Removed => self.in_force = None,
        }
        self.path = path;
        self.status = Some(status);
        self.note_commit(has_same_files);
    }

    pub(super) fn note_commit(&mut self, has_same_files: impl Fn(&ClusterName) -> bool) {
        for (cluster, render) in &mut self.renders {
            render.note_commit(self.in_force.as_deref(), has_same_files(cluster));
        }
    }

    pub(super) fn set_destinations(&mut self, destinations: Vec<Destination>, config: &RepoConfig) {
        for render in self.renders.values_mut() {
            render.deselect();
        }
        if let Some(document) = &self.in_force {
            for destination in destinations {
                let source_repo = source_repo(document, &destination, config);
                let render =
                    self.renders.entry(destination.name.clone()).or_insert_with(|| Box::new(ClusterRender::new()));
                render.select(destination, source_repo);
            }
        }
        // Its releases there may be uninstalled before it comes back.
        for render in self.renders.values_mut().filter(|render| render.destination().is_none()) {
            render.reread_releases();
        }
    }

    /// Makes due whatever depends on more than git. `true` if anything does.
    pub(super) fn next_round(&mut self, now: Instant) -> bool {
        // A failure to pin is tried again too, since the image may have been pushed.
        let pins_images = self.pins_images();
        let mut is_due = self.allow_recall_retry();
        for render in self.renders.values_mut() {
            let is_volatile = render.last().is_some_and(|last| last.inputs().are_volatile());
            if pins_images || (is_volatile && render.again_at().is_none()) {
                render.repeat_at(now);
            }
            is_due |= pins_images || is_volatile;
        }
        is_due
    }

    /// Whether a recall had failed.
    pub(super) fn allow_recall_retry(&mut self) -> bool {
        let count = self.recalls.len();
        for pinned in self.pinned.values_mut() {
            pinned.is_due = pinned.has_ended && matches!(pinned.result, Some(Err(_)));
        }
        self.recalls.retain(|_, state| *state != RecallState::Failed);
        self.recalls.len() < count || self.pinned.values().any(|pinned| pinned.is_due)
    }

    pub fn id(&self) -> &DocumentId {
        &self.id
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn parent(&self) -> Option<&RecordName> {
        self.lineage.parent.as_ref()
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub fn asks_to_be_kept(&self) -> bool {
        self.asks_to_be_kept
    }

    pub(super) fn is_defined_as(&self, read: &Result<Arc<Document>, Vec<Diagnostic>>) -> bool {
        match (&self.status, read) {
            (Some(DocumentStatus::Valid(old)), Ok(new)) => {
                old.digest == new.digest && old.item.origin() == new.item.origin()
            }
            (Some(DocumentStatus::Invalid(old)), Err(new)) => old == new,
            _ => false,
        }
    }

    /// Whether a render of it is due or under way.
    pub(super) fn is_unfinished(&self) -> bool {
        self.absence.is_none() && self.selected_renders().any(|(_, render)| !render.is_finished())
    }

    /// Whether any render of it has ended in this process, well or not.
    pub(super) fn has_ever_finished(&self) -> bool {
        self.last_render(HOME).is_some() || self.has_never_rendered(HOME)
    }

    /// The home cluster's render of the newest inputs, if it succeeded.
    pub(super) fn sound_render(&self) -> Option<&Arc<RenderResult>> {
        self.renders.get(HOME)?.sound()
    }

    /// The same, for any cluster.
    pub fn sound_render_for(&self, cluster: &str) -> Option<&Arc<RenderResult>> {
        self.renders.get(cluster)?.sound()
    }

    pub fn is_rendering(&self, cluster: &str) -> bool {
        self.renders
            .get(cluster)
            .is_some_and(|render| render.is_running() || !render.is_finished() && !self.pins_images())
    }

    pub fn pinned_render(&self, cluster: &str) -> Option<&Arc<RenderResult>> {
        self.pinned.get(cluster)?.result.as_ref()?.as_ref().ok()
    }

    pub(super) fn is_sound(&self) -> bool {
        matches!(self.status, Some(DocumentStatus::Valid(_)))
            && self.selected_renders().all(|(_, render)| render.sound().is_some())
    }

    /// What the render for that cluster needs from the network, if it was skipped for that.
    pub fn skipped(&self, cluster: &str) -> Option<&str> {
        self.renders.get(cluster)?.skipped()
    }

    pub(super) fn faults(&self) -> &[Diagnostic] {
        match &self.status {
            Some(DocumentStatus::Invalid(diagnostics)) => diagnostics,
            _ => &[],
        }
    }

    /// For a child that no render defines, and that is not known to be removed.
    pub(super) fn intent_of_absence(&self) -> Option<Intent> {
        Some(match self.absence.as_ref()? {
            Absence::Frozen(why) => Intent::Broken(why.clone()),
            _ => Intent::Rendering,
        })
    }

    pub fn in_force(&self) -> Option<&Arc<Document>> {
        self.in_force.as_ref()
    }

    /// `false` while only its record is known.
    pub fn is_read(&self) -> bool {
        self.status.is_some() || matches!(self.absence, Some(Absence::Frozen(_)))
    }

    pub fn depends_on(&self) -> &[DocumentId] {
        self.in_force.as_ref().map_or(&[], |document| &document.depends_on)
    }

    /// By `spec.paused`.
    pub fn is_paused(&self) -> bool {
        self.in_force.as_ref().is_some_and(|document| document.paused)
    }

    pub fn is_manual(&self) -> bool {
        self.in_force.as_ref().and_then(|document| document.manifest_sync()).is_some_and(|spec| spec.manual)
    }

    pub fn hydrates(&self) -> bool {
        self.in_force.as_ref().is_some_and(|document| document.hydrates())
    }

    pub fn has_lost_record(&self) -> bool {
        self.has_lost_record
    }

    pub fn pins_images(&self) -> bool {
        self.in_force.as_ref().is_some_and(|document| document.pins_images())
    }

    pub(super) fn selected_renders(&self) -> impl Iterator<Item = (&ClusterName, &ClusterRender)> {
        self.renders.iter().map(|(name, render)| (name, &**render)).filter(|(_, render)| render.destination().is_some())
    }

    /// The clusters that the document goes to.
    pub fn targets(&self) -> impl Iterator<Item = &ClusterName> {
        self.selected_renders().map(|(name, _)| name)
    }

    pub fn goes_to(&self, cluster: &str) -> bool {
        self.renders.get(cluster).is_some_and(|render| render.destination().is_some())
    }

    /// Its `sourceRepo` for each cluster.
    pub fn source_repos(&self) -> impl Iterator<Item = &RepoUrl> {
        self.selected_renders().filter_map(|(_, render)| render.source_repo())
    }

    /// The revision of the source that was last rendered, unless that is the commit which holds the document.
    pub fn rendered_source(&self) -> Option<&str> {
        let last = self.selected_renders().find_map(|(_, render)| render.last())?;
        Some(last.wanted.version.source_commit.as_str()).filter(|revision| !revision.is_empty())
    }

    /// All that the document reads beside the RepoConfig's own repository.
    pub(super) fn sources(&self) -> impl Iterator<Item = SourceId> {
        self.selected_renders().flat_map(|(_, render)| render.sources())
    }

    /// The last render for the cluster that succeeded.
    pub fn last_render(&self, cluster: &str) -> Option<&Arc<RenderResult>> {
        self.renders.get(cluster)?.last()
    }

    pub fn has_never_rendered(&self, cluster: &str) -> bool {
        self.renders.get(cluster).is_some_and(|render| render.has_never_succeeded())
    }

    pub fn may_lack_cluster_objects(&self, cluster: &str) -> bool {
        self.renders.get(cluster).is_some_and(|render| render.may_lack_cluster_objects())
    }

    /// Whether the document goes to the cluster, and has no result for it that is good and up to date.
    pub fn needs_render(&self, cluster: &str, now: Instant) -> bool {
        self.goes_to(cluster) && (self.renders[cluster].is_due(now) || self.renders[cluster].current().is_none())
    }

    /// Each with the document's `sourceRepo` for it.
    pub fn destinations(&self) -> impl Iterator<Item = (&Destination, Option<&RepoUrl>)> {
        self.renders.values().filter_map(|render| Some((render.destination()?, render.source_repo())))
    }

    /// `None` until the render for that cluster is finished.
    pub fn result(&self, cluster: &str) -> Option<Result<Arc<RenderResult>, Vec<Diagnostic>>> {
        self.renders.get(cluster)?.result(self.in_force.as_ref()?)
    }

    /// Whether the document is in force, and goes to no cluster or yields no object for one.
    pub(super) fn is_empty(&self) -> bool {
        let yields_nothing = |render: &ClusterRender| render.last().is_some_and(|last| last.is_empty());
        self.in_force.is_some()
            && (self.targets().next().is_none() || self.selected_renders().any(|(_, render)| yields_nothing(render)))
    }

    /// The pinned images of all its clusters. `None` until some render has succeeded.
    pub fn pinned(&self) -> Option<BTreeSet<&Pinned>> {
        let mut pinned = None;
        for (_, render) in self.selected_renders() {
            if let Some(last) = render.last() {
                pinned.get_or_insert_with(BTreeSet::new).extend(last.pinned());
            }
        }
        pinned
    }

    pub fn removal_reason(&self) -> Option<RemovalReason> {
        match self.status {
            Some(DocumentStatus::Removed) => Some(RemovalReason::Removed),
            Some(DocumentStatus::Deselected) => Some(RemovalReason::Deselected),
            _ => None,
        }
    }

    /// Why the newest commit's version is invalid.
    pub fn diagnostics(&self) -> Option<String> {
        match (&self.absence, &self.status) {
            (Some(Absence::Frozen(why)), _) => Some(why.clone()),
            (_, Some(DocumentStatus::Invalid(diagnostics))) => Some(summarise(diagnostics)),
            _ => None,
        }
    }

    /// For a cluster that the document does not go to. `source_error` is why no commit has been read, if so.
    pub fn absent_intent(&self, source_error: Option<&String>) -> Intent {
        if let Some(reason) = self.removal_reason() {
            return Intent::Departed(reason);
        }
        if let Some(intent) = self.intent_of_absence() {
            return intent;
        }
        if self.in_force.is_some() {
            return Intent::Departed(RemovalReason::Deselected);
        }
        match self.diagnostics().or_else(|| source_error.cloned()) {
            Some(message) => Intent::Broken(message),
            None => Intent::Rendering,
        }
    }
}
