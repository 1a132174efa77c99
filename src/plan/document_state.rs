//! One document on one cluster: its objects in order, and how far each has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    entries::{ApplyState, WantedObject, all_entries},
    health_watch_state::HealthWatchState,
    held::Held,
    helm_state::{Prerequisites, Uninstall, WantedRelease},
    input::{Controls, Gate, Intent, RemovalReason},
    install_check::ReleaseState,
    object_state::ObjectState,
    output::Phase,
};
use crate::model::{ApiResources, AppliedVersion, Inventory, Kind, Live, Object, ObjectId, Policy, Wanted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum RenderState {
    Rendering,
    Deferred,
    Current,
    Broken(String),
    /// The document has left git, or is no longer selected for this cluster.
    Absent(RemovalReason),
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
    /// That of `wanted`.
    pub policy: Arc<Policy>,
    pub health_watches: Vec<HealthWatchState>,
    /// Why its unhealthy workloads are so.
    pub causes: BTreeMap<ObjectId, String>,
    pub prerequisites: Prerequisites,
    /// A hash of the last render's objects.
    pub content: Option<u64>,
    /// An earlier process applied the wanted version in full.
    pub is_version_inherited: bool,
    /// In the order of applying.
    pub entries: Vec<WantedObject>,
    /// Finds the first entry in an `ApplyState` without a scan, which keeps a large document's cost linear.
    by_state: BTreeSet<(ApplyState, usize)>,
    pub api_versions: BTreeSet<(Kind, Box<str>)>,
    pub releases: BTreeMap<Arc<str>, ReleaseState>,
    /// Both by `Release::id`.
    pub helm: BTreeMap<Arc<str>, WantedRelease>,
    pub uninstalls: BTreeMap<Arc<str>, Uninstall>,
    /// The run that each group of its hooks is in, as in `Inventory::hooks`.
    pub hook_runs: BTreeMap<Arc<str>, Arc<str>>,
    /// The run of the hooks that belong to no release, and a hash of all that was rendered for it.
    loose_run: (Arc<str>, u64),
    /// How many entries are further steps for an object that has an entry already.
    further_steps: usize,
    pub controls: Controls,
    /// `dependency_gate`, unless the document awaits promotion or its turn, or has a `breach`.
    pub gate: Gate,
    pub dependency_gate: Gate,
    pub awaits_promotion: bool,
    pub turn: Gate,
    /// Why a document that has left git must let another go first.
    pub removal_wait: Option<String>,
    /// What git says, while `wanted` is an earlier version.
    pub newest: Option<Box<Intent>>,
    /// Why `Policy::allow` refuses the wanted version.
    pub breach: Option<String>,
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
    /// The latest `Live::written_at` that is known of its objects.
    pub last_write: i64,
    /// Records of earlier releases have no such time.
    pub has_inherited_last_write: bool,
    /// An earlier process wrote to its objects after the record was stored, so `versions_to_recall` may be out of date.
    pub is_ahead_of_record: bool,
    /// The inventory's fingerprint is an earlier process's, and has not been compared yet.
    pub may_restore: bool,
    /// What is applied has changed since the fingerprint was taken.
    pub needs_fingerprint: bool,
    /// A new version of an object is on its way.
    pub is_changing: bool,
    /// Set while the document's controller has yet to carry out the version that its placeholder stands for.
    pub controller_phase: Option<Phase>,
}

impl DocumentState {
    pub fn new(label: Arc<str>, inventory: Inventory) -> Self {
        Self {
            label,
            render_state: RenderState::Rendering,
            wanted: None,
            policy: Arc::default(),
            health_watches: Vec::new(),
            causes: BTreeMap::new(),
            prerequisites: Prerequisites::default(),
            content: None,
            is_version_inherited: false,
            entries: Vec::new(),
            by_state: BTreeSet::new(),
            api_versions: BTreeSet::new(),
            releases: BTreeMap::new(),
            helm: BTreeMap::new(),
            uninstalls: BTreeMap::new(),
            hook_runs: BTreeMap::new(),
            loose_run: Default::default(),
            further_steps: 0,
            controls: Controls::default(),
            gate: Gate::Open,
            dependency_gate: Gate::Open,
            awaits_promotion: false,
            turn: Gate::Open,
            removal_wait: None,
            newest: None,
            breach: None,
            ids_digest: String::new(),
            versions_to_recall: inventory.versions.clone(),
            recall_failure: None,
            last_write: inventory.last_write,
            has_inherited_last_write: inventory.last_write != 0,
            is_ahead_of_record: false,
            may_restore: !inventory.fingerprint.is_empty(),
            needs_fingerprint: false,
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
    pub fn rebuild_entries(&mut self, api_resources: &ApiResources, inherited_run: Option<&str>) -> Vec<WantedObject> {
        self.update_loose_run(inherited_run);
        let teardowns: Vec<_> = self.uninstalls.values().filter_map(|uninstall| uninstall.teardown.as_ref()).collect();
        let entries = all_entries(self.wanted.as_ref(), &self.loose_run.0, &teardowns, api_resources);
        let steps = || entries.iter().filter_map(|entry| entry.step.as_deref());
        self.hook_runs = steps().map(|step| (step.group.clone(), step.run.clone())).collect();
        self.further_steps = steps().filter(|step| !step.keeps_marks).count();
        let has_same_ids = entries.iter().map(|entry| &entry.id).eq(self.entries.iter().map(|entry| &entry.id));
        if !has_same_ids || self.ids_digest.is_empty() {
            let objects = entries.iter().filter(|entry| entry.step.as_ref().is_none_or(|step| step.keeps_marks));
            let sum = objects.fold(0, |sum: u64, entry| sum.wrapping_add(entry.id.key()));
            self.ids_digest = format!("{sum:016x}");
        }
        if self.inventory.settled != self.ids_digest {
            self.inventory.unsettle();
        }
        self.by_state = (0..entries.len()).map(|index| (ApplyState::Due, index)).collect();
        self.api_versions = entries.iter().map(|entry| (entry.id.kind.clone(), entry.object.version.clone())).collect();
        // A leftover's kind must be in the inventory before it gets marks.
        let leftovers = self.helm.values().flat_map(|wanted| &wanted.release.leftovers);
        let served = leftovers.filter_map(|object| api_resources.preferred(&object.kind));
        self.api_versions.extend(served.map(|resource| (resource.kind.clone(), resource.version.as_str().into())));
        std::mem::replace(&mut self.entries, entries)
    }

    /// A record holds no hash of a secret value, so a change of one is seen only by a process that had the old value.
    fn update_loose_run(&mut self, inherited: Option<&str>) {
        let Some(wanted) = &self.wanted else { return };
        let all = wanted.objects.iter().fold(0, |sum: u64, object| sum.wrapping_add(object.digest.short()));
        let digest = &wanted.version.digest;
        let (run, all_before) = &self.loose_run;
        // The count tells a revert from the earlier run of that version, whose hooks may still be there.
        let after = |run: &str| {
            let count: u64 = run.split_once('-').and_then(|(_, count)| count.parse().ok()).unwrap_or(0);
            Arc::from(format!("{digest}-{}", count.wrapping_add(1)))
        };
        let run = if !run.starts_with(digest) {
            match self.inventory.hooks.get("").map(|recorded| recorded.run.as_str()).or(inherited) {
                Some(recorded) if recorded.starts_with(digest) => recorded.into(),
                Some(recorded) => after(recorded),
                None => digest.as_str().into(),
            }
        } else if all == *all_before {
            run.clone()
        } else {
            after(run)
        };
        self.loose_run = (run, all);
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.api_versions.iter().map(|(kind, _)| kind)
    }

    /// How many objects the document has. A placeholder, which is always the last entry, counts as its members.
    pub fn weight(&self, objects: &BTreeMap<ObjectId, Box<ObjectState>>) -> usize {
        let placeholder = self.entries.last().filter(|entry| entry.id.kind.is_placeholder());
        let count = self.entries.len() - self.further_steps;
        placeholder.map_or(count, |entry| count - 1 + objects[&entry.id].live.as_ref().map_or(0, Live::weight))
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
        let is_creating = self.prerequisite_request().is_some_and(|request| request.reported_failure().is_none());
        self.next_due().is_some() || self.first_in(&[ApplyState::Busy]).is_some() || self.is_storing() || is_creating
    }

    pub fn has_failures(&self) -> bool {
        self.first_in(&[ApplyState::Refused, ApplyState::Failed]).is_some()
    }

    /// The document's newest version has not had its turn, so the one before stays in force.
    pub fn awaits_apply(&self) -> bool {
        (!matches!(self.render_state, RenderState::Absent(_)) || self.turn != Gate::Open)
            && !self.has_failures()
            && (self.is_frozen() || self.gate != Gate::Open || self.first_in(&[ApplyState::Due]).is_some())
    }

    /// The entry is then due, as after `rebuild_entries`.
    pub fn replace_object(&mut self, index: usize, object: Arc<Object>) {
        self.entries[index].object = object;
        self.set_apply_state(index, ApplyState::Due);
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

    /// The objects whose turn came, and that were not applied.
    pub fn blocked_ids(&self) -> impl Iterator<Item = &ObjectId> {
        let indices = self.indices(ApplyState::Waiting).chain(self.indices(ApplyState::Refused));
        indices.map(|index| &self.entries[index].id)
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

    /// Whether the wanted version is not the one in force, even if it has nothing to apply.
    pub fn is_kept_back(&self) -> bool {
        self.awaits_promotion || self.turn != Gate::Open
    }

    pub fn accepts_new_versions(&self) -> bool {
        !self.controls.paused
            && !self.awaits_kinds
            && !matches!(self.render_state, RenderState::Rendering | RenderState::Deferred)
            && self.gate == Gate::Open
            && !self.awaits_releases()
            && !self.awaits_helm()
            && !self.prerequisites.is_due
    }

    /// The earlier entry that the one at `index` waits for: one not yet tried in a lower tier, or not healthy in a
    /// lower wave.
    pub fn awaited_entry(&self, index: usize) -> Option<usize> {
        use ApplyState::{Busy, Due, Failed, Refused, Unhealthy, Waiting};
        let entry = &self.entries[index];
        let is_earlier = |other: &usize| self.entries[*other].rank() < entry.rank();
        let untried =
            self.first_in(&[Due, Busy, Waiting]).filter(|first| self.entries[*first].position() < entry.position());
        let failed = self.first_in(&[Refused, Failed]).filter(is_earlier);
        let mut unhealthy = self.indices(Unhealthy).take_while(is_earlier);
        let unhealthy = match &entry.step {
            Some(step) if !step.waits_for_health => unhealthy.find(|other| self.entries[*other].step.is_some()),
            _ => unhealthy.next(),
        };
        untried.or(failed).or(unhealthy)
    }

    /// The entry whose turn it is.
    pub fn next_due(&self) -> Option<usize> {
        self.first_in(&[ApplyState::Due])
            .filter(|index| self.accepts_new_versions() && self.awaited_entry(*index).is_none())
    }
}
