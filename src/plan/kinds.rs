//! Which kinds are watched, which are in each ledger, and when to read the catalog again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::Keeper;
use crate::model::{Backoff, Catalog, Cause, Change, Failure, HoldReason, Kind, Live, ObjectId, RecordName, Resource};

const REDISCOVERY: Backoff = Backoff::millis(50, 5_000);
/// A kind shows in the catalog a moment after its CRD is established, and after an API server starts.
pub(super) const PATIENT_READS: u32 = 5;

#[derive(Debug)]
pub(super) struct Watch {
    resource: Resource,
    serial: u64,
    pub state: WatchState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WatchState {
    Starting,
    Current,
    Interrupted,
    Lost(Failure),
}

/// Whether the objects of a kind are known.
pub(super) enum Sight {
    Clear,
    Soon,
    Blind(String),
}

#[derive(Debug, Default)]
pub(super) struct Discovery {
    /// Kinds, some with a version, that are needed but not served.
    missing: BTreeSet<(Kind, Option<Box<str>>)>,
    /// Reads that began since something went missing.
    pub reads: u32,
    next_at: Option<Instant>,
    /// Whether the read in flight counts towards `reads`.
    in_flight: Option<bool>,
}

impl Discovery {
    fn restart(&mut self) {
        (self.reads, self.next_at, self.in_flight) = (0, None, self.in_flight.map(|_| false));
    }

    pub fn hurry(&mut self) {
        self.next_at = None;
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.next_at.filter(|_| !self.missing.is_empty() && self.in_flight.is_none())
    }

    pub fn start(&mut self, now: Instant) -> bool {
        let due = !self.missing.is_empty() && self.in_flight.is_none() && self.next_at.is_none_or(|at| at <= now);
        if due {
            self.in_flight = Some(true);
        }
        due
    }
}

impl Keeper {
    /// What must be watched. A new serial means that the watch must start afresh.
    pub fn watches(&self) -> impl Iterator<Item = (u64, &Resource)> {
        self.watches.values().map(|watch| (watch.serial, &watch.resource))
    }

    pub fn observe(&mut self, kind: &Kind, serial: u64, change: Change<(ObjectId, Live)>) {
        let Some(watch) = self.watches.get_mut(kind).filter(|watch| watch.serial == serial) else { return };
        let (state, list) = match change {
            Change::Seen((id, live)) => return self.see(&id, live, true),
            Change::Gone((id, live)) => return self.see(&id, live, false),
            Change::Listed(objects) => (WatchState::Current, Some(objects)),
            Change::Interrupted if watch.state == WatchState::Current => (WatchState::Interrupted, None),
            Change::Interrupted => return,
            Change::Lost(failure) => (WatchState::Lost(failure), None),
        };
        let was = std::mem::replace(&mut watch.state, state);
        if let Some(objects) = list {
            self.replace_all(kind, objects);
        }
        if matches!(was, WatchState::Lost(_)) && self.has_listed(kind) {
            self.hurry(|failure| failure.cause != Cause::Refused);
        }
        self.touched.extend(self.targets.keys().cloned());
        self.stir();
    }

    fn replace_all(&mut self, kind: &Kind, objects: Vec<(ObjectId, Live)>) {
        let mut listed: BTreeMap<_, _> = self.ids_of(kind).map(|id| (id.clone(), None)).collect();
        for (id, live) in objects {
            *listed.entry(id).or_default() = Some(live);
        }
        for (id, live) in listed {
            self.slots.entry(id.clone()).or_default().reset(live);
            self.refresh(&id);
        }
    }

    pub(super) fn ids_of(&self, kind: &Kind) -> impl Iterator<Item = &ObjectId> {
        self.slots.range(ObjectId::new(kind.clone(), "", "")..).map(|(id, _)| id).take_while(move |id| id.kind == *kind)
    }

    /// The answer to `Request::Discover`.
    pub fn discovered(&mut self, catalog: Option<Arc<Catalog>>, now: Instant) {
        if self.discovery.in_flight.take() == Some(true) {
            self.discovery.reads = self.discovery.reads.saturating_add(1);
            self.discovery.next_at = Some(now + REDISCOVERY.after(self.discovery.reads));
        }
        match catalog {
            Some(catalog) if catalog != self.catalog => self.replace_catalog(catalog),
            Some(_) => {}
            // A read that failed proves nothing gone.
            None => {
                let groups = self.discovery.missing.iter().map(|(kind, _)| kind.group().to_owned());
                Arc::make_mut(&mut self.catalog).stale_groups.extend(groups);
            }
        }
        self.touched.extend(self.targets.keys().cloned());
        self.stir();
    }

    fn replace_catalog(&mut self, catalog: Arc<Catalog>) {
        let old = std::mem::replace(&mut self.catalog, catalog);
        let scope = |catalog: &Catalog, kind| catalog.preferred(kind).is_none_or(|resource| resource.namespaced);
        let moved = |kind| scope(&old, kind) != scope(&self.catalog, kind);
        let records = self.targets.iter().filter(|(_, target)| target.kinds().any(moved));
        let records: Vec<_> = records.map(|(record, _)| record.clone()).collect();
        records.iter().for_each(|record| self.restake(record));
    }

    pub(super) fn expect_new_kinds(&mut self) {
        self.discovery.restart();
        self.stirred = true;
    }

    pub(super) fn has_listed(&self, kind: &Kind) -> bool {
        self.watches.get(kind).is_some_and(|watch| matches!(watch.state, WatchState::Current | WatchState::Interrupted))
    }

    pub(super) fn sight(&self, kind: &Kind) -> Sight {
        let patient = self.discovery.reads < PATIENT_READS;
        match self.watches.get(kind).map(|watch| &watch.state) {
            Some(WatchState::Current) => Sight::Clear,
            Some(WatchState::Lost(failure)) if patient && failure.cause == Cause::Missing => Sight::Soon,
            Some(WatchState::Lost(failure)) => Sight::Blind(format!("cannot watch {kind}: {}", failure.message)),
            Some(_) => Sight::Soon,
            None if patient || self.catalog.preferred(kind).is_some() => Sight::Soon,
            None if self.catalog.stale_groups.contains(kind.group()) => {
                Sight::Blind(format!("the server for {kind} is not answering"))
            }
            // Its CRD is gone, and its objects with it.
            None => Sight::Clear,
        }
    }

    /// The kinds that the prune decision must see.
    pub(super) fn recorded_kinds(&self) -> BTreeSet<&Kind> {
        let surveyed = self.others.values().flatten().filter(|_| self.surveying);
        self.targets.values().flat_map(|target| &target.ledger.kinds).chain(surveyed).collect()
    }

    pub(super) fn review_kinds(&mut self) {
        let mut needed: BTreeSet<_> = self.recorded_kinds().into_iter().map(|kind| (kind.clone(), None)).collect();
        let versions: BTreeSet<_> = self.targets.values().flat_map(|target| &target.versions).collect();
        needed.extend(versions.into_iter().map(|(kind, version)| (kind.clone(), Some(version.clone()))));
        self.review_watches(needed.iter().filter_map(|(kind, _)| self.catalog.preferred(kind).cloned()).collect());
        needed.retain(|(kind, version)| {
            let served = match version {
                Some(version) => self.catalog.resource(kind, version),
                None => self.catalog.preferred(kind),
            };
            let state = self.watches.get(kind).map(|watch| &watch.state);
            served.is_none() || matches!(state, Some(WatchState::Lost(Failure { cause: Cause::Missing, .. })))
        });
        if !needed.is_subset(&self.discovery.missing) {
            self.discovery.restart();
        }
        self.discovery.missing = needed;
        let records: Vec<_> = self.targets.keys().cloned().collect();
        records.iter().for_each(|record| self.admit(record));
    }

    fn review_watches(&mut self, resources: Vec<Resource>) {
        let mut old = std::mem::take(&mut self.watches);
        for resource in resources {
            let kept = old.remove(&resource.kind).filter(|watch| watch.resource == resource);
            self.watches.entry(resource.kind.clone()).or_insert_with(|| {
                kept.unwrap_or_else(|| {
                    self.watches_started += 1;
                    Watch { resource, serial: self.watches_started, state: WatchState::Starting }
                })
            });
        }
        for kind in old.into_keys() {
            for id in self.ids_of(&kind).cloned().collect::<Vec<_>>() {
                self.slots.entry(id).or_default().baseline = None;
            }
            self.replace_all(&kind, Vec::new());
        }
    }

    /// Adds a document's new kinds to its ledger, all in one write, once they are listed.
    fn admit(&mut self, record: &RecordName) {
        let target = &self.targets[record];
        let new = || target.kinds().filter(|kind| !target.ledger.kinds.contains(kind));
        let starting = |kind| self.watches.get(kind).is_some_and(|watch| watch.state == WatchState::Starting);
        let listing = target.kinds().any(starting);
        let admitted: BTreeSet<_> = new().filter(|kind| !listing && self.has_listed(kind)).cloned().collect();
        let is_known = !listing
            && !target.is_frozen()
            && target.ledger.kinds.iter().all(|kind| matches!(self.sight(kind), Sight::Clear));
        let is_new_here = is_known && *target.ledger.owner != *target.label;
        if is_new_here || !admitted.is_empty() {
            self.find_former_owners(record);
        }
        // What already bears our mark dates from a record that was deleted, and deleting a record deletes no workload.
        let mut strays = BTreeSet::new();
        if !admitted.is_empty() {
            for (id, slot) in self.loose_slots() {
                if admitted.contains(&id.kind) && slot.claims.is_empty() && self.owner_of(slot) == Some(record) {
                    strays.insert(id.key());
                }
            }
        }
        let Some(target) = self.targets.get_mut(record) else { return };
        if is_new_here {
            target.ledger.owner = target.label.to_string();
            self.touched.insert(record.clone());
        }
        if !admitted.is_empty() {
            target.ledger.kinds.extend(admitted);
            target.ledger.hold(HoldReason::Unrecorded, strays);
            self.touched.insert(record.clone());
        }
        let admitting = listing || target.stored.kinds != target.ledger.kinds;
        if std::mem::replace(&mut target.admitting, admitting) != admitting {
            self.touched.insert(record.clone());
        }
    }

    /// Someone deleted the record, and with it any pause that kept deletions back.
    pub fn record_deleted(&mut self, record: &RecordName) {
        let unwanted = self.slots.iter().filter(|(_, s)| s.claims.is_empty() && self.owner_of(s) == Some(record));
        let unwanted: BTreeSet<_> = unwanted.map(|(id, _)| id.key()).collect();
        let Some(target) = self.targets.get_mut(record) else { return };
        if target.controls.paused {
            target.ledger.hold(HoldReason::Unrecorded, unwanted);
        }
        target.stored = Default::default();
        self.touched.insert(record.clone());
        self.stir();
    }
}
