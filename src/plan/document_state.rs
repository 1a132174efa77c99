//! One document on one cluster: its objects in order, and how far each has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    held::Held,
    input::{Controls, Gate, RemovalReason},
    object_state::ObjectState,
    output::Phase,
    release_state::ReleaseState,
};
use crate::model::{
    self, ApiResources, AppliedVersion, Inventory, Kind, Live, Object, ObjectId, Wanted,
    marks::{ApplyRule, Stage, Wave},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RenderState {
    Rendering,
    Deferred,
    Current,
    Broken(String),
    /// The document has left git, or is no longer selected for this cluster.
    Absent(RemovalReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ApplyState {
    /// This version is to be applied once its turn comes.
    Due,
    /// A request is in flight, or about to be.
    Busy,
    /// The object's turn came, but it must wait for something that is under way.
    Waiting,
    /// The object's turn came, but towline will not apply it as things are.
    Refused,
    Failed,
    Unhealthy,
    Done,
}

#[derive(Debug)]
pub(super) struct WantedObject {
    pub id: ObjectId,
    pub object: Arc<Object>,
    pub stage: Stage,
    pub apply_state: ApplyState,
}

impl WantedObject {
    pub fn needs_approval_to_recreate(&self) -> bool {
        self.object.rules.apply == ApplyRule::Recreate
            && (self.id.kind.is_protected() || self.object.is_generated_secret())
    }
}

/// How a document's deletions stand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum RemovalState {
    #[default]
    Nothing,
    /// The deletions wait for applies that are not done, or for a pause to end.
    AfterApplies,
    Working,
    Waiting(String),
    /// Only old pods keep the deletions back, which does not keep the document from being Synced.
    AfterRollout(String),
    Blocked(String),
    Failed(String),
}

#[derive(Debug)]
pub(super) struct DocumentState {
    pub label: Arc<str>,
    pub render_state: RenderState,
    pub wanted: Option<Wanted>,
    /// In the order of applying.
    pub entries: Vec<WantedObject>,
    /// Finds the first entry in an `ApplyState` without a scan, which keeps a large document's cost linear.
    by_state: BTreeSet<(ApplyState, usize)>,
    pub api_versions: BTreeSet<(Kind, Box<str>)>,
    pub releases: BTreeMap<Arc<str>, ReleaseState>,
    pub controls: Controls,
    pub gate: Gate,
    pub inventory: Inventory,
    /// What a restart would find. It lists no kind that `inventory` has dropped, since that write may land at any time.
    pub stored: Inventory,
    /// The document's kinds are not all listed and stored yet.
    pub awaits_kinds: bool,
    /// Until then, a write that got no answer may still create an object, so no kind is dropped.
    pub unanswered_write_until: Option<Instant>,
    pub held: Option<Arc<Held>>,
    /// The deletions that wait for health. They are no hold, but may be in the way of what they wait for, so they can
    /// be approved too.
    pub waiting: Option<Arc<Held>>,
    /// The document has left git, and another that is waiting has yet to take some of its objects over.
    pub awaits_successor: bool,
    pub removal_state: RemovalState,
    /// The approval being carried out.
    pub approving: Option<String>,
    /// A hash of the ids of `entries`.
    pub ids_digest: String,
    /// What the inventory said was on the cluster when this process began, until it has been repaired or replaced.
    pub versions_to_recall: Vec<AppliedVersion>,
    pub recall_failure: Option<String>,
    /// A new version of an object is on its way.
    pub is_changing: bool,
    /// Set while the document's controller has yet to carry out the version that its placeholder stands for.
    pub controller_phase: Option<Phase>,
}

/// What others refer to comes first, so that a pod rarely starts before its configuration exists.
fn kind_order(kind: &Kind) -> u8 {
    match kind.name() {
        "ResourceQuota" | "LimitRange" | "PriorityClass" | "StorageClass" | "NetworkPolicy" => 0,
        "ServiceAccount" | "Secret" | "ConfigMap" | "PersistentVolume" | "ClusterRole" | "Role" => 1,
        "PersistentVolumeClaim" | "ClusterRoleBinding" | "RoleBinding" | "Service" => 2,
        "APIService" => 4,
        _ if kind.is_placeholder() => 5,
        _ => 3,
    }
}

/// Hooks may need the Namespaces and CRDs that come with them, so those precede the first hook unless they name a wave.
fn stage(object: &Object, first: Option<Wave>) -> Stage {
    let is_needed = object.kind.contains_objects() && object.rules.wave == Wave::default();
    Stage::of(
        &object.kind,
        first.filter(|first| is_needed && first.phase == model::Phase::Pre).unwrap_or(object.rules.wave),
    )
}

/// The entries of a render, all due, in the order of applying.
pub(super) fn ordered_entries(wanted: &Wanted, api_resources: &ApiResources) -> Vec<WantedObject> {
    let first = wanted.objects.iter().map(|object| object.rules.wave).min();
    let entry = |object: &Arc<Object>| WantedObject {
        id: object.id(api_resources, &wanted.default_namespace),
        object: object.clone(),
        stage: stage(object, first),
        apply_state: ApplyState::Due,
    };
    let mut entries: Vec<_> = wanted.objects.iter().map(entry).collect();
    entries.sort_by_cached_key(|entry| (entry.stage, kind_order(&entry.id.kind)));
    entries
}

impl DocumentState {
    pub fn new(label: Arc<str>, inventory: Inventory) -> Self {
        Self {
            label,
            render_state: RenderState::Rendering,
            wanted: None,
            entries: Vec::new(),
            by_state: BTreeSet::new(),
            api_versions: BTreeSet::new(),
            releases: BTreeMap::new(),
            controls: Controls::default(),
            gate: Gate::Open,
            ids_digest: String::new(),
            versions_to_recall: inventory.versions.clone(),
            recall_failure: None,
            is_changing: false,
            controller_phase: None,
            stored: inventory.clone(),
            inventory,
            awaits_kinds: true,
            unanswered_write_until: None,
            held: None,
            waiting: None,
            awaits_successor: false,
            removal_state: RemovalState::Nothing,
            approving: None,
        }
    }

    /// Makes `entries` anew from `wanted`, all due, and returns the old entries.
    pub fn rebuild_entries(&mut self, api_resources: &ApiResources) -> Vec<WantedObject> {
        let entries = self.wanted.as_ref().map(|wanted| ordered_entries(wanted, api_resources)).unwrap_or_default();
        let has_same_ids = entries.iter().map(|entry| &entry.id).eq(self.entries.iter().map(|entry| &entry.id));
        if !has_same_ids || self.ids_digest.is_empty() {
            let sum = entries.iter().fold(0, |sum: u64, entry| sum.wrapping_add(entry.id.key()));
            self.ids_digest = format!("{sum:016x}");
        }
        if self.inventory.settled != self.ids_digest {
            self.inventory.unsettle();
        }
        self.by_state = (0..entries.len()).map(|index| (ApplyState::Due, index)).collect();
        self.api_versions = entries.iter().map(|entry| (entry.id.kind.clone(), entry.object.version.clone())).collect();
        std::mem::replace(&mut self.entries, entries)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.api_versions.iter().map(|(kind, _)| kind)
    }

    /// How many objects the document has. A placeholder, which is always the last entry, counts as its members.
    pub fn weight(&self, objects: &BTreeMap<ObjectId, Box<ObjectState>>) -> usize {
        let placeholder = self.entries.last().filter(|entry| entry.id.kind.is_placeholder());
        placeholder.map_or(self.entries.len(), |entry| {
            self.entries.len() - 1 + objects[&entry.id].live.as_ref().map_or(0, Live::weight)
        })
    }

    /// The wanted Secrets that hold generated values, by `ObjectId::key`.
    pub fn generated_secrets(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(|entry| entry.object.is_generated_secret()).map(|entry| entry.id.key())
    }

    /// Whether the object has this document's present owner label.
    pub fn has_marked(&self, live: &Live) -> bool {
        live.owner.as_ref().is_some_and(|owner| owner.label == self.label)
    }

    pub fn unapplied(&self) -> impl Iterator<Item = &WantedObject> {
        self.by_state.range(..(ApplyState::Unhealthy, 0)).map(|(_, index)| &self.entries[*index])
    }

    /// Requests are in flight, or will be at once.
    pub fn is_working(&self) -> bool {
        self.next_due().is_some() || self.first_in(&[ApplyState::Busy]).is_some()
    }

    pub fn has_failures(&self) -> bool {
        self.first_in(&[ApplyState::Refused, ApplyState::Failed]).is_some()
    }

    /// The document's newest version has not had its turn, so the one before stays in force.
    pub fn awaits_apply(&self) -> bool {
        !matches!(self.render_state, RenderState::Absent(_))
            && !self.has_failures()
            && (self.is_frozen() || self.gate != Gate::Open || self.first_in(&[ApplyState::Due]).is_some())
    }

    pub fn set_apply_state(&mut self, index: usize, apply_state: ApplyState) {
        let old = std::mem::replace(&mut self.entries[index].apply_state, apply_state);
        if old != apply_state {
            self.by_state.remove(&(old, index));
            self.by_state.insert((apply_state, index));
        }
    }

    pub fn indices(&self, apply_state: ApplyState) -> impl Iterator<Item = usize> {
        self.by_state.range((apply_state, 0)..=(apply_state, usize::MAX)).map(|(_, index)| *index)
    }

    pub fn first_in(&self, apply_states: &[ApplyState]) -> Option<usize> {
        apply_states.iter().filter_map(|apply_state| self.indices(*apply_state).next()).min()
    }

    pub fn is_applied(&self) -> bool {
        self.by_state.first().is_none_or(|(apply_state, _)| *apply_state >= ApplyState::Unhealthy)
    }

    /// Nothing is known of what the document wants, so whatever it has is taken as wanted.
    pub fn is_frozen(&self) -> bool {
        self.wanted.is_none()
            && matches!(self.render_state, RenderState::Broken(_) | RenderState::Rendering | RenderState::Deferred)
    }

    pub fn accepts_new_versions(&self) -> bool {
        !self.controls.paused
            && !self.awaits_kinds
            && !matches!(self.render_state, RenderState::Rendering | RenderState::Deferred)
            && self.gate == Gate::Open
            && !self.awaits_releases()
    }

    /// The earlier entry that the one at `index` waits for: one not yet tried in a lower tier, or not healthy in a
    /// lower wave.
    pub fn awaited_entry(&self, index: usize) -> Option<usize> {
        use ApplyState::{Busy, Due, Failed, Refused, Unhealthy, Waiting};
        let stage = |index: usize| self.entries[index].stage;
        let untried = self.first_in(&[Due, Busy, Waiting]).filter(|first| stage(*first) < stage(index));
        untried.or_else(|| self.first_in(&[Refused, Failed, Unhealthy]).filter(|f| stage(*f).wave < stage(index).wave))
    }

    /// The entry whose turn it is.
    pub fn next_due(&self) -> Option<usize> {
        self.first_in(&[ApplyState::Due])
            .filter(|index| self.accepts_new_versions() && self.awaited_entry(*index).is_none())
    }
}
