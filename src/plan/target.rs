//! One document on one cluster: its objects in order, and how far each has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{Controls, Departure, Gate, Held, release::Tracked, slot::Slot};
use crate::model::{
    AppliedVersion, Catalog, Kind, Ledger, Live, Object, ObjectId, Phase, Wanted,
    marks::{ApplyRule, Stage, Wave},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Rendering,
    Deferred,
    Current,
    Broken(String),
    Departed(Departure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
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
pub(super) struct Entry {
    pub id: ObjectId,
    pub object: Arc<Object>,
    pub stage: Stage,
    pub standing: Standing,
}

impl Entry {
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
pub(super) struct Target {
    pub label: Arc<str>,
    pub state: State,
    pub wanted: Option<Wanted>,
    /// In the order of applying.
    pub entries: Vec<Entry>,
    /// Finds the first entry of a standing without a scan, which keeps a large document's cost linear.
    index: BTreeSet<(Standing, usize)>,
    pub versions: BTreeSet<(Kind, Box<str>)>,
    pub releases: BTreeMap<Arc<str>, Tracked>,
    pub controls: Controls,
    pub gate: Gate,
    pub ledger: Ledger,
    /// What a restart would find. It lists no kind that `ledger` has dropped, since that write may land at any time.
    pub stored: Ledger,
    /// Its kinds are not all listed and stored yet.
    pub admitting: bool,
    /// Until then, a write that got no answer may still create an object, so no kind is dropped.
    pub doubt_until: Option<Instant>,
    pub held: Option<Arc<Held>>,
    pub removing: Removing,
    /// The approval being carried out.
    pub approving: Option<String>,
    /// Of the ids of `entries`.
    pub ids_digest: String,
    /// What the ledger said was on the cluster when this process began, until it has been repaired or replaced.
    pub versions_to_recall: Vec<AppliedVersion>,
    pub recall_failure: Option<String>,
    /// A new version of an object is on its way.
    pub is_changing: bool,
    /// While its steward has yet to carry out the version that its stand-in stands for.
    pub steward_phase: Option<super::Phase>,
}

/// What others refer to comes first, so that a pod rarely starts before its configuration exists.
fn rank(kind: &Kind) -> u8 {
    match kind.name() {
        "ResourceQuota" | "LimitRange" | "PriorityClass" | "StorageClass" | "NetworkPolicy" => 0,
        "ServiceAccount" | "Secret" | "ConfigMap" | "PersistentVolume" | "ClusterRole" | "Role" => 1,
        "PersistentVolumeClaim" | "ClusterRoleBinding" | "RoleBinding" | "Service" => 2,
        "APIService" => 4,
        _ if kind.is_stand_in() => 5,
        _ => 3,
    }
}

/// Hooks may need the Namespaces and CRDs that come with them, so those precede the first hook unless they name a wave.
fn stage(object: &Object, first: Option<Wave>) -> Stage {
    let is_needed = object.kind.contains_objects() && object.rules.wave == Wave::default();
    Stage::of(&object.kind, first.filter(|first| is_needed && first.phase == Phase::Pre).unwrap_or(object.rules.wave))
}

/// The entries of a render, all due, in the order of applying.
pub(super) fn lay_out(wanted: &Wanted, catalog: &Catalog) -> Vec<Entry> {
    let first = wanted.objects.iter().map(|object| object.rules.wave).min();
    let entry = |object: &Arc<Object>| Entry {
        id: object.id(catalog, &wanted.default_namespace),
        object: object.clone(),
        stage: stage(object, first),
        standing: Standing::Due,
    };
    let mut entries: Vec<_> = wanted.objects.iter().map(entry).collect();
    entries.sort_by_cached_key(|entry| (entry.stage, rank(&entry.id.kind)));
    entries
}

impl Target {
    pub fn new(label: Arc<str>, ledger: Ledger) -> Self {
        Self {
            label,
            state: State::Rendering,
            wanted: None,
            entries: Vec::new(),
            index: BTreeSet::new(),
            versions: BTreeSet::new(),
            releases: BTreeMap::new(),
            controls: Controls::default(),
            gate: Gate::Open,
            ids_digest: String::new(),
            versions_to_recall: ledger.versions.clone(),
            recall_failure: None,
            is_changing: false,
            steward_phase: None,
            stored: ledger.clone(),
            ledger,
            admitting: true,
            doubt_until: None,
            held: None,
            removing: Removing::Nothing,
            approving: None,
        }
    }

    /// Lays out `wanted` with every entry due, and returns the entries that it replaces.
    pub fn lay_out(&mut self, catalog: &Catalog) -> Vec<Entry> {
        let entries = self.wanted.as_ref().map(|wanted| lay_out(wanted, catalog)).unwrap_or_default();
        let has_same_ids = entries.iter().map(|entry| &entry.id).eq(self.entries.iter().map(|entry| &entry.id));
        if !has_same_ids || self.ids_digest.is_empty() {
            let sum = entries.iter().fold(0, |sum: u64, entry| sum.wrapping_add(entry.id.key()));
            self.ids_digest = format!("{sum:016x}");
        }
        if self.ledger.settled != self.ids_digest {
            self.ledger.settled.clear();
        }
        self.index = (0..entries.len()).map(|place| (Standing::Due, place)).collect();
        self.versions = entries.iter().map(|entry| (entry.id.kind.clone(), entry.object.version.clone())).collect();
        std::mem::replace(&mut self.entries, entries)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.versions.iter().map(|(kind, _)| kind)
    }

    /// How many objects it has. A stand-in comes last.
    pub fn weight(&self, slots: &BTreeMap<ObjectId, Box<Slot>>) -> usize {
        let stand_in = self.entries.last().filter(|entry| entry.id.kind.is_stand_in());
        stand_in.map_or(self.entries.len(), |entry| {
            self.entries.len() - 1 + slots[&entry.id].live.as_ref().map_or(0, Live::weight)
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

    pub fn unapplied(&self) -> impl Iterator<Item = &Entry> {
        self.index.range(..(Standing::Unhealthy, 0)).map(|(_, place)| &self.entries[*place])
    }

    /// Requests are in flight, or will be at once.
    pub fn is_working(&self) -> bool {
        self.next_due().is_some() || self.first(&[Standing::Busy]).is_some()
    }

    pub fn has_failures(&self) -> bool {
        self.first(&[Standing::Refused, Standing::Failed]).is_some()
    }

    /// Its newest version has not had its turn, so the one before stays in force.
    pub fn awaits_turn(&self) -> bool {
        !matches!(self.state, State::Departed(_))
            && !self.has_failures()
            && (self.is_frozen() || self.gate != Gate::Open || self.first(&[Standing::Due]).is_some())
    }

    pub fn set(&mut self, place: usize, standing: Standing) {
        let old = std::mem::replace(&mut self.entries[place].standing, standing);
        if old != standing {
            self.index.remove(&(old, place));
            self.index.insert((standing, place));
        }
    }

    pub fn places(&self, standing: Standing) -> impl Iterator<Item = usize> {
        self.index.range((standing, 0)..=(standing, usize::MAX)).map(|(_, place)| *place)
    }

    pub fn first(&self, standings: &[Standing]) -> Option<usize> {
        standings.iter().filter_map(|standing| self.places(*standing).next()).min()
    }

    pub fn is_applied(&self) -> bool {
        self.index.first().is_none_or(|(standing, _)| *standing >= Standing::Unhealthy)
    }

    /// Nothing is known of what it wants, so whatever it has is taken as wanted.
    pub fn is_frozen(&self) -> bool {
        self.wanted.is_none() && matches!(self.state, State::Broken(_) | State::Rendering | State::Deferred)
    }

    pub fn accepts_new_versions(&self) -> bool {
        !self.controls.paused
            && !self.admitting
            && !matches!(self.state, State::Rendering | State::Deferred)
            && self.gate == Gate::Open
            && !self.awaits_releases()
    }

    /// The earlier entry that `place` waits for: one not yet tried in a lower tier, or not healthy in a lower wave.
    pub fn blocker(&self, place: usize) -> Option<usize> {
        use Standing::{Busy, Due, Failed, Parked, Refused, Unhealthy};
        let stage = |place: usize| self.entries[place].stage;
        let untried = self.first(&[Due, Busy, Parked]).filter(|first| stage(*first) < stage(place));
        untried.or_else(|| self.first(&[Refused, Failed, Unhealthy]).filter(|f| stage(*f).wave < stage(place).wave))
    }

    /// The entry whose turn it is.
    pub fn next_due(&self) -> Option<usize> {
        self.first(&[Standing::Due]).filter(|place| self.accepts_new_versions() && self.blocker(*place).is_none())
    }
}
