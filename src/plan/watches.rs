//! Which kinds are watched, and taking in what the watches and API discovery tell.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    discovery::DISCOVERY_ATTEMPTS,
    document_state::DocumentState,
    object_state::ObjectState,
    planner::Planner,
    watch_state::{CacheState, Watch, WatchState},
};
use crate::model::{ApiResources, Cause, Change, Failure, Health, Kind, Live, ObjectId, Resource};

impl Planner {
    /// What must be watched. A new serial means that the watch must start afresh.
    pub fn watches(&self) -> impl Iterator<Item = (u64, &Resource)> {
        self.watches.values().map(|watch| (watch.serial, &watch.resource))
    }

    /// Changes whenever `watches` does: a new watch has a new serial, and without one they can only become fewer.
    pub fn watches_version(&self) -> (u64, usize) {
        (self.watches_started, self.watches.len())
    }

    pub fn observe(&mut self, kind: &Kind, serial: u64, change: Change<(ObjectId, Live)>) {
        let Some(watch) = self.watches.get_mut(kind).filter(|watch| watch.serial == serial) else { return };
        let (state, list) = match change {
            Change::Seen((id, live)) => return self.observe_object(&id, live, true),
            Change::Gone((id, live)) => return self.observe_object(&id, live, false),
            Change::Listed(objects) => (WatchState::Current, Some(objects)),
            Change::Resumed => (WatchState::Current, None),
            Change::Interrupted if watch.state == WatchState::Current => (WatchState::Interrupted, None),
            Change::Interrupted => return,
            Change::Lost(failure) => (WatchState::Lost(failure), None),
        };
        let was = std::mem::replace(&mut watch.state, state);
        if let Some(objects) = list {
            if was != WatchState::Starting {
                self.repeat_survey();
            }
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
        self.discovery.finish(now);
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
        for record in &records {
            self.reindex(record);
        }
        let limited = self.documents.iter().filter(|(_, document)| document.policy.allow.is_some());
        for record in limited.map(|(record, _)| record.clone()).collect::<Vec<_>>() {
            self.review_breach(&record);
        }
    }

    pub(super) fn expect_new_kinds(&mut self) {
        self.discovery.restart();
        self.is_invalidated = true;
    }

    pub(super) fn has_listed(&self, kind: &Kind) -> bool {
        self.watches.get(kind).is_some_and(|watch| matches!(watch.state, WatchState::Current | WatchState::Interrupted))
    }

    /// Whether `review_kinds` would start no watch and no discovery for the document.
    pub(super) fn has_all_watches(&self, document: &DocumentState) -> bool {
        let is_served = |(kind, version): &(Kind, Box<str>)| self.api_resources.resource(kind, version).is_some();
        document.policy.health_checks.is_empty()
            && document.policy.health_exprs.is_empty()
            && document.api_versions.iter().all(is_served)
            && document.kinds().chain(&document.inventory.kinds).all(|kind| self.has_listed(kind))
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
        let mut kinds: BTreeSet<_> = self.documents.values().flat_map(|document| &document.inventory.kinds).collect();
        if self.may_delete_namespace_or_crd {
            kinds.extend(self.other_records.values().flatten());
        }
        kinds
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
        needed.extend(self.review_health_watches().into_iter().map(|kind| (kind, None)));
        if !needed.is_subset(&self.discovery.missing) {
            self.discovery.restart();
        }
        self.discovery.missing = needed;
        let records: Vec<_> = self.documents.keys().cloned().collect();
        for record in &records {
            self.record_new_kinds(record);
        }
        self.touched.may_be_due.extend(records);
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

    pub(super) fn observe_object(&mut self, id: &ObjectId, live: Live, exists: bool) {
        let state = self.objects.entry(id.clone()).or_default();
        // The watch repeats what the answer to each write has told.
        if exists && state.knows(&live) {
            return;
        }
        let facts = |state: &ObjectState| {
            state.live.as_ref().map(|l| (l.uid.clone(), l.owner.clone(), l.prune, l.prune_with_document, l.terminating))
        };
        let before = facts(state);
        let was_ready = state.live.as_ref().is_some_and(|live| live.health == Health::Ready);
        let final_health = (!exists).then(|| live.health.clone());
        let weight = state.weight();
        let is_known_to_go = !exists && state.live.as_ref().is_some_and(|known| known.uid == live.uid);
        let gone = is_known_to_go.then(|| live.clone());
        state.see(live, exists);
        self.has_completed_deletion |=
            !exists && state.wanted_by.is_empty() && before.as_ref().is_some_and(|facts| facts.1.is_some());
        self.prune_due |= state.weight() != weight;
        if state.wanted_by.is_empty() && facts(state) != before {
            // While a decision is being carried out, its end brings the next one.
            self.removals.remove(id);
            self.prune_due |= self.removals.is_empty() && self.removals_in_flight == 0;
        }
        if id.kind.as_str() == Kind::CRD && state.live.as_ref().is_some_and(|l| l.health == Health::Ready) != was_ready
        {
            self.has_new_kinds = true;
            self.expect_new_kinds();
        }
        if let Some(health) = final_health {
            self.note_job_end(id, &health);
            self.note_hook_results(id, gone.as_ref());
        }
        self.refresh(id);
    }

    /// Whether the cluster's StorageClasses must be watched.
    pub fn needs_storage_classes(&self) -> bool {
        self.has_unbound_pvcs
    }

    /// The StorageClasses whose `volumeBindingMode` is `WaitForFirstConsumer`.
    pub fn set_late_binding(&mut self, classes: BTreeSet<Box<str>>) {
        self.late_binding = Some(classes);
        for id in self.ids_of(&Kind::CLAIM.into()).cloned().collect::<Vec<_>>() {
            self.refresh(&id);
        }
    }
}
