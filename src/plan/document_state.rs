//! One document on one cluster: its objects in order, and how far each has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{Controls, Gate, Held, RemovalReason, object_state::ObjectState, release::ReleaseState};
use crate::model::{
    ApiResources, AppliedVersion, Inventory, Kind, Live, Object, ObjectId, Phase, Wanted,
    marks::{ApplyRule, Stage, Wave},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RenderState {
    Rendering,
    Deferred,
    Current,
    Broken(String),
    Departed(RemovalReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ApplyState {
    /// This version is to be applied once its turn comes.
    Due,
    /// A request is in flight, or about to be.
    Busy,
    /// Its turn came, but it must wait for something that is under way.
    Parked,
    /// Its turn came, but towline will not apply it as things are.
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
pub(super) enum Removing {
    #[default]
    Nothing,
    /// They follow applies that are not done, or a pause.
    Behind,
    Working,
    Waiting(String),
    /// Only old pods keep them back, which does not keep the document from being Synced.
    AfterRollout(String),
    Blocked(String),
    Failed(String),
}

#[derive(Debug)]
pub(super) struct DocumentState {
    pub label: Arc<str>,
    pub state: RenderState,
    pub wanted: Option<Wanted>,
    /// In the order of applying.
    pub entries: Vec<WantedObject>,
    /// Finds the first entry of a standing without a scan, which keeps a large document's cost linear.
    index: BTreeSet<(ApplyState, usize)>,
    pub versions: BTreeSet<(Kind, Box<str>)>,
    pub releases: BTreeMap<Arc<str>, ReleaseState>,
    pub controls: Controls,
    pub gate: Gate,
    pub inventory: Inventory,
    /// What a restart would find. It lists no kind that `inventory` has dropped, since that write may land at any time.
    pub stored: Inventory,
    /// Its kinds are not all listed and stored yet.
    pub admitting: bool,
    /// Until then, a write that got no answer may still create an object, so no kind is dropped.
    pub doubt_until: Option<Instant>,
    pub held: Option<Arc<Held>>,
    /// The deletions that wait for health. They are no hold, but may be in the way of what they wait for, so they can
    /// be approved too.
    pub waiting: Option<Arc<Held>>,
    /// It has left git, and a document that is waiting has yet to take some of its objects over.
    pub awaits_successor: bool,
    pub removing: Removing,
    /// The approval being carried out.
    pub approving: Option<String>,
    /// Of the ids of `entries`.
    pub ids_digest: String,
    /// What the inventory said was on the cluster when this process began, until it has been repaired or replaced.
    pub versions_to_recall: Vec<AppliedVersion>,
    pub recall_failure: Option<String>,
    /// A new version of an object is on its way.
    pub is_changing: bool,
    /// While its controller has yet to carry out the version that its placeholder stands for.
    pub controller_phase: Option<super::Phase>,
}

/// What others refer to comes first, so that a pod rarely starts before its configuration exists.
fn rank(kind: &Kind) -> u8 {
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
    Stage::of(&object.kind, first.filter(|first| is_needed && first.phase == Phase::Pre).unwrap_or(object.rules.wave))
}

/// The entries of a render, all due, in the order of applying.
pub(super) fn lay_out(wanted: &Wanted, api_resources: &ApiResources) -> Vec<WantedObject> {
    let first = wanted.objects.iter().map(|object| object.rules.wave).min();
    let entry = |object: &Arc<Object>| WantedObject {
        id: object.id(api_resources, &wanted.default_namespace),
        object: object.clone(),
        stage: stage(object, first),
        apply_state: ApplyState::Due,
    };
    let mut entries: Vec<_> = wanted.objects.iter().map(entry).collect();
    entries.sort_by_cached_key(|entry| (entry.stage, rank(&entry.id.kind)));
    entries
}

impl DocumentState {
    pub fn new(label: Arc<str>, inventory: Inventory) -> Self {
        Self {
            label,
            state: RenderState::Rendering,
            wanted: None,
            entries: Vec::new(),
            index: BTreeSet::new(),
            versions: BTreeSet::new(),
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
            admitting: true,
            doubt_until: None,
            held: None,
            waiting: None,
            awaits_successor: false,
            removing: Removing::Nothing,
            approving: None,
        }
    }

    /// Lays out `wanted` with every entry due, and returns the entries that it replaces.
    pub fn lay_out(&mut self, api_resources: &ApiResources) -> Vec<WantedObject> {
        let entries = self.wanted.as_ref().map(|wanted| lay_out(wanted, api_resources)).unwrap_or_default();
        let has_same_ids = entries.iter().map(|entry| &entry.id).eq(self.entries.iter().map(|entry| &entry.id));
        if !has_same_ids || self.ids_digest.is_empty() {
            let sum = entries.iter().fold(0, |sum: u64, entry| sum.wrapping_add(entry.id.key()));
            self.ids_digest = format!("{sum:016x}");
        }
        if self.inventory.settled != self.ids_digest {
            self.inventory.unsettle();
        }
        self.index = (0..entries.len()).map(|place| (ApplyState::Due, place)).collect();
        self.versions = entries.iter().map(|entry| (entry.id.kind.clone(), entry.object.version.clone())).collect();
        std::mem::replace(&mut self.entries, entries)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.versions.iter().map(|(kind, _)| kind)
    }

    /// How many objects it has. A placeholder comes last.
    pub fn weight(&self, objects: &BTreeMap<ObjectId, Box<ObjectState>>) -> usize {
        let placeholder = self.entries.last().filter(|entry| entry.id.kind.is_placeholder());
        placeholder.map_or(self.entries.len(), |entry| {
            self.entries.len() - 1 + objects[&entry.id].live.as_ref().map_or(0, Live::weight)
        })
    }

    /// By `ObjectId::key`.
    pub fn generated_secrets(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(|entry| entry.object.is_generated_secret()).map(|entry| entry.id.key())
    }

    /// Whether the object has this document's present owner label.
    pub fn has_marked(&self, live: &Live) -> bool {
        live.owner.as_ref().is_some_and(|owner| owner.label == self.label)
    }

    pub fn unapplied(&self) -> impl Iterator<Item = &WantedObject> {
        self.index.range(..(ApplyState::Unhealthy, 0)).map(|(_, place)| &self.entries[*place])
    }

    /// Requests are in flight, or will be at once.
    pub fn is_working(&self) -> bool {
        self.next_due().is_some() || self.first(&[ApplyState::Busy]).is_some()
    }

    pub fn has_failures(&self) -> bool {
        self.first(&[ApplyState::Refused, ApplyState::Failed]).is_some()
    }

    /// Its newest version has not had its turn, so the one before stays in force.
    pub fn awaits_turn(&self) -> bool {
        !matches!(self.state, RenderState::Departed(_))
            && !self.has_failures()
            && (self.is_frozen() || self.gate != Gate::Open || self.first(&[ApplyState::Due]).is_some())
    }

    pub fn set(&mut self, place: usize, apply_state: ApplyState) {
        let old = std::mem::replace(&mut self.entries[place].apply_state, apply_state);
        if old != apply_state {
            self.index.remove(&(old, place));
            self.index.insert((apply_state, place));
        }
    }

    pub fn places(&self, apply_state: ApplyState) -> impl Iterator<Item = usize> {
        self.index.range((apply_state, 0)..=(apply_state, usize::MAX)).map(|(_, place)| *place)
    }

    pub fn first(&self, apply_states: &[ApplyState]) -> Option<usize> {
        apply_states.iter().filter_map(|apply_state| self.places(*apply_state).next()).min()
    }

    pub fn is_applied(&self) -> bool {
        self.index.first().is_none_or(|(apply_state, _)| *apply_state >= ApplyState::Unhealthy)
    }

    /// Nothing is known of what it wants, so whatever it has is taken as wanted.
    pub fn is_frozen(&self) -> bool {
        self.wanted.is_none()
            && matches!(self.state, RenderState::Broken(_) | RenderState::Rendering | RenderState::Deferred)
    }

    pub fn accepts_new_versions(&self) -> bool {
        !self.controls.paused
            && !self.admitting
            && !matches!(self.state, RenderState::Rendering | RenderState::Deferred)
            && self.gate == Gate::Open
            && !self.awaits_releases()
    }

    /// The earlier entry that `place` waits for: one not yet tried in a lower tier, or not healthy in a lower wave.
    pub fn blocker(&self, place: usize) -> Option<usize> {
        use ApplyState::{Busy, Due, Failed, Parked, Refused, Unhealthy};
        let stage = |place: usize| self.entries[place].stage;
        let untried = self.first(&[Due, Busy, Parked]).filter(|first| stage(*first) < stage(place));
        untried.or_else(|| self.first(&[Refused, Failed, Unhealthy]).filter(|f| stage(*f).wave < stage(place).wave))
    }

    /// The entry whose turn it is.
    pub fn next_due(&self) -> Option<usize> {
        self.first(&[ApplyState::Due]).filter(|place| self.accepts_new_versions() && self.blocker(*place).is_none())
    }
}
