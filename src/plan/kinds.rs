//! Which kinds are watched, which are in each inventory, and when to read the list of API resources again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::Planner;
use crate::model::{
    ApiResources, Backoff, Cause, Change, Failure, HoldReason, Kind, Live, ObjectId, RecordName, Resource,
};

const REDISCOVERY: Backoff = Backoff::millis(50, 5_000);
/// A kind shows in the list of API resources a moment after its CRD is established, and after an API server starts.
pub(super) const DISCOVERY_ATTEMPTS: u32 = 5;

#[derive(Debug)]
pub(super) struct Watch {
    resource: Resource,
    serial: u64,
    has_all_objects: bool,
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
pub(super) enum CacheState {
    Synced,
    Pending,
    Unavailable(String),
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

    pub fn skip_backoff(&mut self) {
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

impl Planner {
    /// What must be watched. A new serial means that the watch must start afresh.
    pub fn watches(&self) -> impl Iterator<Item = (u64, &Resource)> {
        self.watches.values().map(|watch| (watch.serial, &watch.resource))
    }

    pub fn observe(&mut self, kind: &Kind, serial: u64, change: Change<(ObjectId, Live)>) {
        let Some(watch) = self.watches.get_mut(kind).filter(|watch| watch.serial == serial) else { return };
        let (state, list) = match change {
            Change::Seen((id, live)) => return self.observe_object(&id, live, true),
            Change::Gone((id, live)) => return self.observe_object(&id, live, false),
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
            self.reset_backoffs(|failure| failure.cause != Cause::Refused);
        }
        self.touched.extend(self.documents.keys().cloned());
        self.invalidate();
    }

    fn replace_all(&mut self, kind: &Kind, objects: Vec<(ObjectId, Live)>) {
        let mut listed: BTreeMap<_, _> = self.ids_of(kind).map(|id| (id.clone(), None)).collect();
        for (id, live) in objects {
            *listed.entry(id).or_default() = Some(live);
        }
        for (id, live) in listed {
            self.objects.entry(id.clone()).or_default().reset(live);
            self.refresh(&id);
        }
    }

    pub(super) fn ids_of(&self, kind: &Kind) -> impl Iterator<Item = &ObjectId> {
        self.objects
            .range(ObjectId::new(kind.clone(), "", "")..)
            .map(|(id, _)| id)
            .take_while(move |id| id.kind == *kind)
    }

    /// The answer to `Request::Discover`.
    pub fn discovered(&mut self, api_resources: Option<Arc<ApiResources>>, now: Instant) {
        if self.discovery.in_flight.take() == Some(true) {
            self.discovery.reads = self.discovery.reads.saturating_add(1);
            self.discovery.next_at = Some(now + REDISCOVERY.after(self.discovery.reads));
        }
        match api_resources {
            Some(api_resources) if api_resources != self.api_resources => self.replace_api_resources(api_resources),
            Some(_) => {}
            // A read that failed proves nothing gone.
            None => {
                let groups = self.discovery.missing.iter().map(|(kind, _)| kind.group().to_owned());
                Arc::make_mut(&mut self.api_resources).stale_groups.extend(groups);
            }
        }
        self.touched.extend(self.documents.keys().cloned());
        self.invalidate();
    }

    fn replace_api_resources(&mut self, api_resources: Arc<ApiResources>) {
        let old = std::mem::replace(&mut self.api_resources, api_resources);
        let scope = |api_resources: &ApiResources, kind| {
            api_resources.preferred(kind).is_none_or(|resource| resource.namespaced)
        };
        let moved = |kind| scope(&old, kind) != scope(&self.api_resources, kind);
        let records = self.documents.iter().filter(|(_, document)| document.kinds().any(moved));
        let records: Vec<_> = records.map(|(record, _)| record.clone()).collect();
        records.iter().for_each(|record| self.reindex(record));
    }

    pub(super) fn expect_new_kinds(&mut self) {
        self.discovery.restart();
        self.is_invalidated = true;
    }

    pub(super) fn has_listed(&self, kind: &Kind) -> bool {
        self.watches.get(kind).is_some_and(|watch| matches!(watch.state, WatchState::Current | WatchState::Interrupted))
    }

    pub(super) fn cache_state(&self, kind: &Kind) -> CacheState {
        let may_yet_be_served = self.discovery.reads < DISCOVERY_ATTEMPTS;
        match self.watches.get(kind).map(|watch| &watch.state) {
            Some(WatchState::Current) => CacheState::Synced,
            Some(WatchState::Lost(failure)) if may_yet_be_served && failure.cause == Cause::Missing => {
                CacheState::Pending
            }
            Some(WatchState::Lost(failure)) => {
                CacheState::Unavailable(format!("cannot watch {kind}: {}", failure.message))
            }
            Some(_) => CacheState::Pending,
            None if may_yet_be_served || self.api_resources.preferred(kind).is_some() => CacheState::Pending,
            None if self.api_resources.stale_groups.contains(kind.group()) => {
                CacheState::Unavailable(format!("the server for {kind} is not answering"))
            }
            // Its CRD is gone, and its objects with it.
            None => CacheState::Synced,
        }
    }

    /// The kinds that the prune decision must see.
    pub(super) fn recorded_kinds(&self) -> BTreeSet<&Kind> {
        let of_others = self.other_records.values().flatten().filter(|_| self.may_delete_namespace_or_crd);
        self.documents.values().flat_map(|document| &document.inventory.kinds).chain(of_others).collect()
    }

    pub(super) fn review_kinds(&mut self) {
        let mut needed: BTreeSet<_> = self.recorded_kinds().into_iter().map(|kind| (kind.clone(), None)).collect();
        let versions: BTreeSet<_> = self.documents.values().flat_map(|document| &document.api_versions).collect();
        needed.extend(versions.into_iter().map(|(kind, version)| (kind.clone(), Some(version.clone()))));
        self.review_watches(
            needed.iter().filter_map(|(kind, _)| self.api_resources.preferred(kind).cloned()).collect(),
        );
        needed.retain(|(kind, version)| {
            let served = match version {
                Some(version) => self.api_resources.resource(kind, version),
                None => self.api_resources.preferred(kind),
            };
            let state = self.watches.get(kind).map(|watch| &watch.state);
            served.is_none() || matches!(state, Some(WatchState::Lost(Failure { cause: Cause::Missing, .. })))
        });
        if !needed.is_subset(&self.discovery.missing) {
            self.discovery.restart();
        }
        self.discovery.missing = needed;
        let records: Vec<_> = self.documents.keys().cloned().collect();
        records.iter().for_each(|record| self.record_new_kinds(record));
    }

    fn review_watches(&mut self, resources: Vec<Resource>) {
        let mut old = std::mem::take(&mut self.watches);
        for resource in resources {
            let kept = old.remove(&resource.kind).filter(|watch| {
                watch.resource == resource && watch.has_all_objects == self.may_delete_namespace_or_crd
            });
            self.watches.entry(resource.kind.clone()).or_insert_with(|| {
                kept.unwrap_or_else(|| {
                    self.watches_started += 1;
                    Watch {
                        resource,
                        serial: self.watches_started,
                        has_all_objects: self.may_delete_namespace_or_crd,
                        state: WatchState::Starting,
                    }
                })
            });
        }
        for kind in old.into_keys() {
            for id in self.ids_of(&kind).cloned().collect::<Vec<_>>() {
                self.objects.entry(id).or_default().baseline = None;
            }
            self.replace_all(&kind, Vec::new());
        }
    }

    /// Adds a document's new kinds to its inventory, all in one write, once they are listed.
    fn record_new_kinds(&mut self, record: &RecordName) {
        let document = &self.documents[record];
        let new = || document.kinds().filter(|kind| !document.inventory.kinds.contains(kind));
        let starting = |kind| self.watches.get(kind).is_some_and(|watch| watch.state == WatchState::Starting);
        let listing = document.kinds().any(starting);
        let new_kinds: BTreeSet<_> = new().filter(|kind| !listing && self.has_listed(kind)).cloned().collect();
        let is_known = !listing
            && !document.is_frozen()
            && document.inventory.kinds.iter().all(|kind| matches!(self.cache_state(kind), CacheState::Synced));
        let is_new_here = is_known && *document.inventory.owner != *document.label;
        if is_new_here || !new_kinds.is_empty() {
            self.find_former_owners(record);
        }
        // What already bears our mark dates from a record that was deleted, and deleting a record deletes no workload.
        let mut strays = BTreeSet::new();
        if !new_kinds.is_empty() {
            for (id, state) in self.objects_to_check_for_prune() {
                if new_kinds.contains(&id.kind) && state.wanted_by.is_empty() && self.owner_of(state) == Some(record) {
                    strays.insert(id.key());
                }
            }
        }
        let Some(document) = self.documents.get_mut(record) else { return };
        if is_new_here {
            document.inventory.owner = document.label.to_string();
            self.touched.insert(record.clone());
        }
        if !new_kinds.is_empty() {
            document.inventory.kinds.extend(new_kinds);
            document.inventory.hold(HoldReason::Unrecorded, strays);
            self.touched.insert(record.clone());
        }
        let awaits_kinds = listing || document.stored.kinds != document.inventory.kinds;
        if std::mem::replace(&mut document.awaits_kinds, awaits_kinds) != awaits_kinds {
            self.touched.insert(record.clone());
        }
    }

    /// Someone deleted the record, and with it any pause that kept deletions back.
    pub fn record_deleted(&mut self, record: &RecordName) {
        let unwanted = self.objects.iter().filter(|(_, s)| s.wanted_by.is_empty() && self.owner_of(s) == Some(record));
        let unwanted: BTreeSet<_> = unwanted.map(|(id, _)| id.key()).collect();
        let Some(document) = self.documents.get_mut(record) else { return };
        if document.controls.paused {
            document.inventory.hold(HoldReason::Unrecorded, unwanted);
        }
        document.stored = Default::default();
        self.touched.insert(record.clone());
        self.invalidate();
    }
}
