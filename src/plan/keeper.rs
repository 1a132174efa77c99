//! A keeper's state, and how news changes it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{
    Commit, Controls, Gate, Intent, Notice, Phase, Setup,
    flights::Flights,
    kinds::{Discovery, Watch},
    slot::Slot,
    strays::Survey,
    target::{State, Target},
};
use crate::model::{Catalog, Health, Kind, Ledger, Live, ObjectId, Owner, RecordName, Removal, Role, Wanted};

pub(crate) struct Keeper {
    pub(super) setup: Setup,
    pub(super) now: Instant,
    pub(super) catalog: Arc<Catalog>,
    pub(super) commit: Option<Commit>,
    pub(super) targets: BTreeMap<RecordName, Target>,
    /// The record behind each of our owner labels.
    pub(super) labels: HashMap<Arc<str>, RecordName>,
    /// The labels of other towlines that have taken objects from this process.
    pub(super) rivals: BTreeSet<Arc<str>>,
    /// Other RepoConfigs' records, and their kinds on this cluster.
    pub(super) others: BTreeMap<RecordName, BTreeSet<Kind>>,
    /// Boxed, since a tree's nodes are rarely full.
    pub(super) slots: BTreeMap<ObjectId, Box<Slot>>,
    /// The slots that a prune decision must look at, so that it does not cost as much as all of them.
    pub(super) loose: BTreeSet<ObjectId>,
    pub(super) watches: BTreeMap<Kind, Watch>,
    pub(super) watches_started: u64,
    pub(super) discovery: Discovery,
    pub(super) survey: Survey,
    pub(super) unknown_records: BTreeSet<RecordName>,
    /// The objects that git has with a mark to leave them alone, and the documents that have them.
    pub(super) skipped: BTreeMap<ObjectId, BTreeSet<RecordName>>,
    /// The wanted objects that have such a mark in the cluster.
    pub(super) suspended: BTreeSet<ObjectId>,
    /// The StorageClasses that bind a claim only once a pod uses it. `None` until they have been listed.
    pub(super) late_binding: Option<BTreeSet<Box<str>>>,
    pub(super) has_unbound_claims: bool,

    pub(super) repairs: BTreeSet<ObjectId>,
    pub(super) retries: BTreeSet<ObjectId>,
    /// What the last prune decision lets go now, with the UID that it saw.
    pub(super) removals: BTreeMap<ObjectId, (RecordName, Arc<str>, Removal)>,
    pub(super) timers: BTreeSet<(Instant, ObjectId)>,
    pub(super) documents_to_retry: BTreeSet<RecordName>,
    pub(super) flights: Flights,
    pub(super) removals_in_flight: usize,
    /// The document that was served last, so that they take turns.
    pub(super) turn: Option<RecordName>,

    /// Something changed that kinds or parked entries depend on.
    pub(super) stirred: bool,
    /// Something changed that the prune decision depends on.
    pub(super) sweep_due: bool,
    /// The last attempt at a prune decision lacked facts.
    pub(super) undecided: bool,
    /// The fact that it lacked was whether the sources are fresh.
    pub(super) awaits_sources: bool,
    /// What could not be read at the last prune decision.
    pub(super) blind_spot: Option<String>,
    /// Some removal waits for an apply or a rollout, so progress with those calls for a new decision.
    pub(super) has_waiting_removals: bool,
    /// A deleted object is gone, and may have been in the way of an apply.
    pub(super) has_made_room: bool,
    /// A Namespace or CRD may go, so other RepoConfigs' kinds are watched too.
    pub(super) surveying: bool,
    /// Whether any document may have releases, or a write in doubt. They spare each step a walk over all documents.
    pub(super) has_releases: bool,
    pub(super) has_doubts: bool,
    /// One of our CRDs was established or removed.
    has_new_kinds: bool,
    pub(super) touched: BTreeSet<RecordName>,
    pub(super) notices: Vec<(RecordName, Notice)>,
}

impl Keeper {
    pub fn new(setup: Setup, catalog: Arc<Catalog>, now: Instant) -> Self {
        Self {
            survey: if setup.must_survey { Survey::Due } else { Survey::Over { is_complete: true } },
            setup,
            now,
            catalog,
            commit: None,
            targets: BTreeMap::new(),
            labels: HashMap::new(),
            rivals: BTreeSet::new(),
            others: BTreeMap::new(),
            slots: BTreeMap::new(),
            loose: BTreeSet::new(),
            watches: BTreeMap::new(),
            watches_started: 0,
            discovery: Discovery::default(),
            unknown_records: BTreeSet::new(),
            skipped: BTreeMap::new(),
            suspended: BTreeSet::new(),
            late_binding: None,
            has_unbound_claims: false,
            repairs: BTreeSet::new(),
            retries: BTreeSet::new(),
            removals: BTreeMap::new(),
            timers: BTreeSet::new(),
            documents_to_retry: BTreeSet::new(),
            flights: Flights::default(),
            removals_in_flight: 0,
            turn: None,
            stirred: true,
            sweep_due: true,
            undecided: true,
            awaits_sources: false,
            blind_spot: None,
            has_waiting_removals: false,
            has_made_room: false,
            surveying: false,
            has_releases: false,
            has_doubts: false,
            has_new_kinds: false,
            touched: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    /// Voids the prune decision, so that no delete starts on old facts.
    pub(super) fn stir(&mut self) {
        self.stirred = true;
        self.sweep_due = true;
        self.removals.clear();
    }

    /// Every document must get its intent for this commit before the next call of `next`.
    pub fn set_commit(&mut self, commit: Commit) {
        if self.commit.as_ref() != Some(&commit) {
            self.commit = Some(commit);
            self.stir();
        }
    }

    pub fn knows(&self, record: &RecordName) -> bool {
        self.targets.contains_key(record)
    }

    /// Starts keeping a document, from its stored ledger if it has one.
    pub fn add(&mut self, record: &RecordName, stored: Option<Ledger>) {
        let label = record.owner_label(&self.setup.home_uid);
        let ledger = stored.unwrap_or_else(|| Ledger { source: self.setup.source.clone(), ..Ledger::default() });
        for label in ledger.former_owners.iter().chain([&label]) {
            self.labels.insert(label.clone(), record.clone());
        }
        self.targets.insert(record.clone(), Target::new(label, ledger));
        self.touched.insert(record.clone());
        self.stir();
    }

    /// Only for a document whose report says that it is gone.
    pub fn forget(&mut self, record: &RecordName) {
        if let Some(target) = self.targets.remove(record) {
            for label in target.ledger.former_owners.iter().chain([&target.label]) {
                self.labels.remove(label);
            }
            self.stir();
        }
    }

    pub fn set_intent(&mut self, record: &RecordName, intent: Intent) {
        let Some(target) = self.targets.get_mut(record) else { return };
        let (state, wanted) = match intent {
            Intent::Rendering => (State::Rendering, target.wanted.clone()),
            Intent::Deferred => (State::Deferred, target.wanted.clone()),
            Intent::Broken(message) => (State::Broken(message), target.wanted.clone()),
            Intent::Wants(wanted) => (State::Current, Some(wanted)),
            Intent::Departed(departure) => (State::Departed(departure), None),
        };
        let same = match (&target.wanted, &wanted) {
            (Some(old), Some(new)) => Wanted::same_as(old, new),
            (old, new) => old.is_none() && new.is_none(),
        };
        if same && target.state == state {
            return;
        }
        if matches!(state, State::Departed(_)) {
            target.ledger.settled.clear();
        }
        target.state = state;
        target.wanted = wanted;
        if !same {
            self.restake(record);
        }
        self.touched.insert(record.clone());
        self.stir();
    }

    /// Replaces a document's claims with those of what it wants now.
    pub(super) fn restake(&mut self, record: &RecordName) {
        let Some(target) = self.targets.get_mut(record) else { return };
        let old = target.lay_out(&self.catalog);
        target.admitting = true;
        target.track_releases();
        let generated: Vec<_> = target.generated_secrets().collect();
        target.ledger.generated.extend(generated);
        self.skipped.retain(|_, records| {
            records.remove(record);
            !records.is_empty()
        });
        if let Some(wanted) = &target.wanted {
            for object in wanted.skipped.iter() {
                self.skipped
                    .entry(object.id(&self.catalog, &wanted.default_namespace))
                    .or_default()
                    .insert(record.clone());
            }
        }
        self.has_releases |= !target.releases.is_empty();
        for entry in &old {
            if let Some(slot) = self.slots.get_mut(&entry.id) {
                slot.claims.retain(|(claimant, _)| claimant != record);
            }
        }
        for (place, entry) in target.entries.iter().enumerate() {
            let slot = self.slots.entry(entry.id.clone()).or_default();
            slot.claims.reserve_exact(1);
            slot.claims.push((record.clone(), place));
            slot.approved = None;
            if slot.has_applied(record, &entry.object)
                && let Some(baseline) = &mut slot.baseline
            {
                // Lets go of the older render's copy.
                baseline.object = entry.object.clone();
            }
        }
        self.inherit_job_runs(record);
        self.refresh_document(record);
        for entry in &old {
            self.refresh(&entry.id);
        }
        if let Some(target) = self.targets.get_mut(record).filter(|target| target.is_applied()) {
            target.finish_version();
        }
    }

    /// A Job that has run does not run again just because it moved to another document.
    fn inherit_job_runs(&mut self, record: &RecordName) {
        let jobs = self.targets[record].entries.iter().filter(|entry| entry.object.role == Role::ExpiringJob);
        let run = |key: String| Some((self.targets.values().find_map(|t| t.ledger.jobs.get(&key))?.clone(), key));
        let runs: Vec<_> = jobs.filter_map(|entry| run(entry.id.to_string())).collect();
        let Some(target) = self.targets.get_mut(record) else { return };
        for (run, key) in runs {
            target.ledger.jobs.entry(key).or_insert(run);
        }
    }

    pub fn set_controls(&mut self, record: &RecordName, controls: Controls) {
        let Some(target) = self.targets.get_mut(record).filter(|target| target.controls != controls) else { return };
        let was_paused = std::mem::replace(&mut target.controls, controls).paused;
        if was_paused != target.controls.paused {
            self.refresh_document(record);
        }
        self.touched.insert(record.clone());
        self.stir();
    }

    pub fn is_gated(&self, record: &RecordName) -> bool {
        self.targets.get(record).is_some_and(|target| target.gate != Gate::Open)
    }

    pub fn set_gate(&mut self, record: &RecordName, gate: Gate) {
        if let Some(target) = self.targets.get_mut(record).filter(|target| target.gate != gate) {
            target.gate = gate;
            self.touched.insert(record.clone());
            self.sweep_due = true;
        }
    }

    /// Another RepoConfig's record, with its kinds on this cluster, or `None` once it is deleted.
    pub fn set_other(&mut self, record: &RecordName, kinds: Option<BTreeSet<Kind>>) {
        if self.others.get(record) != kinds.as_ref() {
            match kinds {
                Some(kinds) => self.others.insert(record.clone(), kinds),
                None => self.others.remove(record),
            };
            self.stir();
        }
    }

    /// The record now holds this ledger.
    pub fn stored(&mut self, record: &RecordName, mut ledger: Ledger) {
        let Some(target) = self.targets.get_mut(record) else { return };
        ledger.kinds.retain(|kind| target.ledger.kinds.contains(kind));
        if target.stored != ledger {
            target.stored = ledger;
            self.stirred = true;
            self.sweep_due |= self.removals.is_empty();
        }
    }

    pub(super) fn see(&mut self, id: &ObjectId, live: Live, exists: bool) {
        let slot = self.slots.entry(id.clone()).or_default();
        // The watch repeats what the answer to each write has told.
        if exists && slot.knows(&live) {
            return;
        }
        let facts = |slot: &Slot| {
            slot.live.as_ref().map(|l| (l.uid.clone(), l.owner.clone(), l.prune, l.prune_with_document, l.terminating))
        };
        let (before, was_ready) = (facts(slot), slot.live.as_ref().is_some_and(|live| live.health == Health::Ready));
        let final_health = (!exists).then(|| live.health.clone());
        let weight = slot.weight();
        slot.see(live, exists);
        self.has_made_room |=
            !exists && slot.claims.is_empty() && before.as_ref().is_some_and(|facts| facts.1.is_some());
        self.sweep_due |= slot.weight() != weight;
        if slot.claims.is_empty() && facts(slot) != before {
            // While a decision is being carried out, its end brings the next one.
            self.removals.remove(id);
            self.sweep_due |= self.removals.is_empty() && self.removals_in_flight == 0;
        }
        if id.kind.as_str() == Kind::CRD && slot.live.as_ref().is_some_and(|l| l.health == Health::Ready) != was_ready {
            self.has_new_kinds = true;
            self.expect_new_kinds();
        }
        if let Some(health) = final_health {
            self.note_job_end(id, &health);
        }
        self.refresh(id);
    }

    /// Whether the cluster's StorageClasses must be watched.
    pub fn needs_storage_classes(&self) -> bool {
        self.has_unbound_claims
    }

    /// The StorageClasses whose `volumeBindingMode` is `WaitForFirstConsumer`.
    pub fn set_late_binding(&mut self, classes: BTreeSet<Box<str>>) {
        self.late_binding = Some(classes);
        for id in self.ids_of(&Kind::CLAIM.into()).cloned().collect::<Vec<_>>() {
            self.refresh(&id);
        }
    }

    /// When to call `next` if nothing happens first.
    pub fn wake_at(&self) -> Option<Instant> {
        let doubts = self.targets.values().take_while(|_| self.has_doubts).filter_map(|target| target.doubt_until);
        let probes = self
            .targets
            .values()
            .take_while(|_| self.has_releases)
            .filter(|target| !target.admitting)
            .filter_map(|target| Some(target.probe_failure()?.1));
        let others = [self.timers.first().map(|(at, _)| *at), self.discovery.wake_at(), self.flights.wake_at(self.now)];
        doubts.chain(probes).chain(others.into_iter().flatten()).min()
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// Whether deletions have been decided on the newest facts.
    pub fn has_decided(&self) -> bool {
        !self.undecided && !self.sweep_due
    }

    /// Whether every source must be fetched again before deletions can be decided.
    pub fn awaits_sources(&self) -> bool {
        self.awaits_sources
    }

    /// The documents whose report or ledger may have changed since the last call.
    pub fn take_touched(&mut self) -> BTreeSet<RecordName> {
        std::mem::take(&mut self.touched)
    }

    pub fn take_has_new_kinds(&mut self) -> bool {
        std::mem::take(&mut self.has_new_kinds)
    }

    pub fn add_notice(&mut self, record: &RecordName, notice: Notice) {
        self.notices.push((record.clone(), notice));
        self.touched.insert(record.clone());
    }

    /// How a document's steward stands with its new version. `None` once it has carried that out.
    pub fn set_steward_phase(&mut self, record: &RecordName, phase: Option<Phase>) {
        if let Some(target) = self.targets.get_mut(record).filter(|target| target.steward_phase != phase) {
            target.steward_phase = phase;
            self.sweep_due = true;
        }
    }

    pub fn take_notices(&mut self) -> Vec<(RecordName, Notice)> {
        std::mem::take(&mut self.notices)
    }

    pub fn ledger(&self, record: &RecordName) -> Option<&Ledger> {
        self.targets.get(record).map(|target| &target.ledger)
    }

    pub fn owner(&self, record: &RecordName) -> Option<Owner> {
        self.targets.get(record).map(|target| Owner { label: target.label.clone(), record: record.clone() })
    }

    /// Unless exactly one document wants it, nothing is wrong with it, and no other has written or is writing it.
    pub(super) fn is_loose(&self, slot: &Slot) -> bool {
        let [(record, _)] = slot.claims.as_slice() else { return true };
        let owner = slot.live.as_ref().and_then(|live| live.owner.as_ref());
        slot.trouble.is_some()
            || slot.baseline.as_ref().is_some_and(|baseline| baseline.record != *record)
            || slot.flight.as_ref().is_some_and(|flight| flight.record != *record)
            || owner.is_some_and(|owner| owner.label != self.targets[record].label)
    }

    pub(super) fn loose_slots(&self) -> impl Iterator<Item = (&ObjectId, &Slot)> {
        #[cfg(test)]
        assert!(self.slots.iter().filter(|(_, slot)| self.is_loose(slot)).map(|(id, _)| id).eq(&self.loose));
        self.loose.iter().filter_map(|id| Some((id, &**self.slots.get(id)?)))
    }

    /// Which of this RepoConfig's documents wrote the object.
    pub(super) fn owner_of(&self, slot: &Slot) -> Option<&RecordName> {
        self.labels.get(&slot.live.as_ref()?.owner.as_ref()?.label)
    }
}
