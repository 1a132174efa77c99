//! A planner's state, and simple questions about it. The files that import it add its behaviour.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{
    discovery::Discovery,
    document_state::{DocumentState, RenderState},
    input::{Commit, Gate, Setup},
    object_state::ObjectState,
    output::Notice,
    request_limiter::RequestLimiter,
    review_pace::ReviewPace,
    survey_state::Survey,
    touched::Touched,
    watch_state::Watch,
};
use crate::model::{ApiResources, Inventory, Kind, ObjectId, Owner, RecordName, Removal, Request};

pub(crate) struct Planner {
    pub(super) setup: Setup,
    pub(super) now: Instant,
    pub(super) api_resources: Arc<ApiResources>,
    pub(super) commit: Option<Commit>,
    /// Boxed, like `objects`.
    pub(super) documents: BTreeMap<RecordName, Box<DocumentState>>,
    /// The record behind each of our owner labels.
    pub(super) records_by_label: HashMap<Arc<str>, RecordName>,
    /// The labels of other towlines that have taken objects from this process.
    pub(super) other_towlines: BTreeSet<Arc<str>>,
    /// Other RepoConfigs' records, and their kinds on this cluster.
    pub(super) other_records: BTreeMap<RecordName, BTreeSet<Kind>>,
    /// Boxed, since a tree's nodes are rarely full.
    pub(super) objects: BTreeMap<ObjectId, Box<ObjectState>>,
    /// The prune candidates, and all else that `needs_prune_check`. It spares a prune decision a walk over all objects.
    pub(super) ids_to_check_for_prune: BTreeSet<ObjectId>,
    pub(super) watches: BTreeMap<Kind, Watch>,
    pub(super) watches_started: u64,
    pub(super) discovery: Discovery,
    pub(super) survey: Survey,
    pub(super) incomplete_surveys: u32,
    /// The releases that were entered as strays. One that turns out to be another tool's is not entered again.
    pub(super) sought_releases: BTreeSet<Arc<str>>,
    pub(super) unknown_records: BTreeSet<RecordName>,
    /// The objects that git has with a mark to leave them alone, and the documents that have them.
    pub(super) skipped: BTreeMap<ObjectId, BTreeSet<RecordName>>,
    /// The wanted objects that have a mark in the cluster to leave them alone.
    pub(super) suspended: BTreeSet<ObjectId>,
    /// The objects whose drift has been reported, and stays.
    pub(super) drifted: BTreeSet<ObjectId>,
    /// The StorageClasses that bind a claim only once a pod uses it. `None` until they have been listed.
    pub(super) late_binding: Option<BTreeSet<Box<str>>>,
    pub(super) has_unbound_pvcs: bool,

    pub(super) repairs: BTreeSet<ObjectId>,
    pub(super) retries: BTreeSet<ObjectId>,
    /// What the last prune decision lets go now, with the UID that it saw.
    pub(super) removals: BTreeMap<ObjectId, (RecordName, Arc<str>, Removal)>,
    pub(super) timers: BTreeSet<(Instant, ObjectId)>,
    pub(super) documents_to_retry: BTreeSet<RecordName>,
    /// The documents with a release or a run of hooks that is yet to begin, to be stored or to be uninstalled.
    pub(super) documents_with_helm_work: BTreeSet<RecordName>,
    pub(super) documents_with_health_watches: BTreeSet<RecordName>,
    pub(super) stale_renders: BTreeSet<RecordName>,
    /// What the last prune decision asks of releases' Secrets.
    pub(super) uninstall_requests: Vec<Request>,
    pub(super) is_dry_run: bool,
    pub(super) limiter: RequestLimiter,
    pub(super) removals_in_flight: usize,
    /// The document that was served last, so that documents take turns.
    pub(super) last_served: Option<RecordName>,

    /// Something changed that the watched kinds or waiting entries depend on.
    pub(super) is_invalidated: bool,
    /// A document has gone since the last `next`. Until then the decision stands, so that others can go with it.
    pub(super) has_forgotten: bool,
    /// Something changed that the prune decision depends on.
    pub(super) prune_due: bool,
    /// A prune decision is due once no request is in flight.
    pub(super) has_applies_to_review: bool,
    /// The last attempt at a prune decision lacked facts.
    pub(super) is_prune_undecided: bool,
    /// The last attempt at a prune decision did not know whether the sources are fresh.
    pub(super) awaits_sources: bool,
    /// What could not be read at the last prune decision.
    pub(super) unreadable_reason: Option<String>,
    /// Some removal waits for an apply or a rollout, so progress with those calls for a new decision.
    pub(super) has_waiting_removals: bool,
    /// A deleted object is gone, and may have been in the way of an apply.
    pub(super) has_completed_deletion: bool,
    /// A Namespace or CRD may go, so other RepoConfigs' kinds are watched too.
    pub(super) may_delete_namespace_or_crd: bool,
    /// Whether any document may have releases, or an unanswered write. These spare a walk over all documents.
    pub(super) has_releases: bool,
    pub(super) has_unanswered_writes: bool,
    /// The latest `Inventory::last_write` that any document began with.
    pub(super) last_recorded_write: i64,
    /// An earlier process wrote to some object after the records were stored.
    pub(super) has_doubted_records: bool,
    /// One of our CRDs was established or removed.
    pub(super) has_new_kinds: bool,
    pub(super) touched: Touched,
    pub(super) pace: ReviewPace,
    /// The documents whose render is under way.
    pub(super) rendering: BTreeSet<RecordName>,
    /// The objects that were first wanted, or are no longer known, since `take_interests`.
    pub(super) interests: Vec<(ObjectId, bool)>,
    pub(super) notices: Vec<(RecordName, Notice)>,
}

impl Planner {
    pub fn new(setup: Setup, api_resources: Arc<ApiResources>, now: Instant) -> Self {
        Self {
            survey: if setup.must_survey { Survey::Due } else { Survey::Complete },
            incomplete_surveys: 0,
            sought_releases: BTreeSet::new(),
            setup,
            now,
            api_resources,
            commit: None,
            documents: BTreeMap::new(),
            records_by_label: HashMap::new(),
            other_towlines: BTreeSet::new(),
            other_records: BTreeMap::new(),
            objects: BTreeMap::new(),
            ids_to_check_for_prune: BTreeSet::new(),
            watches: BTreeMap::new(),
            watches_started: 0,
            discovery: Discovery::default(),
            unknown_records: BTreeSet::new(),
            skipped: BTreeMap::new(),
            suspended: BTreeSet::new(),
            drifted: BTreeSet::new(),
            late_binding: None,
            has_unbound_pvcs: false,
            repairs: BTreeSet::new(),
            retries: BTreeSet::new(),
            removals: BTreeMap::new(),
            timers: BTreeSet::new(),
            documents_to_retry: BTreeSet::new(),
            documents_with_helm_work: BTreeSet::new(),
            documents_with_health_watches: BTreeSet::new(),
            stale_renders: BTreeSet::new(),
            uninstall_requests: Vec::new(),
            is_dry_run: false,
            limiter: RequestLimiter::default(),
            removals_in_flight: 0,
            last_served: None,
            is_invalidated: true,
            has_forgotten: false,
            prune_due: true,
            has_applies_to_review: false,
            is_prune_undecided: true,
            awaits_sources: false,
            unreadable_reason: None,
            has_waiting_removals: false,
            has_completed_deletion: false,
            may_delete_namespace_or_crd: false,
            has_releases: false,
            has_unanswered_writes: false,
            last_recorded_write: 0,
            has_doubted_records: false,
            has_new_kinds: false,
            touched: Touched::default(),
            pace: ReviewPace::new(now),
            rendering: BTreeSet::new(),
            interests: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Voids the prune decision, so that no delete starts on old facts.
    pub(super) fn invalidate(&mut self) {
        self.is_invalidated = true;
        self.prune_due = true;
        self.removals.clear();
    }

    pub fn api_resources(&self) -> &Arc<ApiResources> {
        &self.api_resources
    }

    pub fn knows(&self, record: &RecordName) -> bool {
        self.documents.contains_key(record)
    }

    pub fn is_gated(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.dependency_gate != Gate::Open)
    }

    /// When to call `next` if nothing happens first.
    pub fn wake_at(&self) -> Option<Instant> {
        let mut times =
            vec![self.timers.first().map(|(at, _)| *at), self.discovery.wake_at(), self.limiter.wake_at(self.now)];
        times.extend([self.pace.put_off_until, self.survey.wake_at()]);
        if self.has_unanswered_writes {
            times.extend(self.documents.values().map(|document| document.unanswered_write_until));
        }
        if self.has_releases {
            for document in self.documents.values().filter(|document| !document.awaits_kinds) {
                times.push(document.probe_failure().map(|(_, at)| at));
            }
        }
        for document in self.documents_with_helm_work.iter().filter_map(|record| self.documents.get(record)) {
            let retries = document.release_requests().filter_map(|request| request.retry_at());
            times.push(retries.filter(|at| *at > self.now).min());
        }
        times.into_iter().flatten().min()
    }

    pub fn in_flight(&self) -> usize {
        let documents = self.documents_with_helm_work.iter().filter_map(|record| self.documents.get(record));
        let requests = documents
            .flat_map(|document| document.helm.values().map(|it| &it.request).chain([&document.prerequisites.request]));
        self.limiter.len() + requests.filter(|request| request.is_in_flight).count()
    }

    /// Limits what `next` starts, apart from repairs, to so many beyond the applies and removals in flight.
    pub fn allow_more(&mut self, count: usize) {
        self.limiter.allow_more(count);
    }

    /// The applies and removals in flight that are not slow.
    pub fn prompt_requests(&self, now: Instant) -> usize {
        self.limiter.count_prompt(now)
    }

    /// Whether `next` may have an apply or a removal to start.
    pub fn may_have_work(&self) -> bool {
        !self.touched.may_be_due.is_empty() || !self.retries.is_empty() || !self.removals.is_empty()
    }

    /// Whether deletions have been decided on the newest facts.
    pub fn has_decided(&self) -> bool {
        !self.is_prune_undecided && !self.prune_due && self.pace.put_off_until.is_none()
    }

    /// A report may depend on a review that is yet to come, so the document is touched again after that.
    pub fn note_reported(&mut self, record: &RecordName) {
        let Some(document) = self.documents.get(record) else { return };
        let awaits_decision = matches!(document.render_state, RenderState::Absent(_)) && !self.has_decided();
        if self.pace.put_off_until.is_some() || awaits_decision {
            self.pace.reported.insert(record.clone());
        }
    }

    /// Whether every source must be fetched again before deletions can be decided.
    pub fn awaits_sources(&self) -> bool {
        self.awaits_sources
    }

    /// The documents whose report or inventory may have changed since the last call.
    pub fn take_touched(&mut self) -> BTreeSet<RecordName> {
        std::mem::take(&mut self.touched.unreported)
    }

    pub fn touch(&mut self, record: &RecordName) {
        if self.knows(record) {
            self.touched.insert(record.clone());
        }
    }

    pub fn take_has_new_kinds(&mut self) -> bool {
        std::mem::take(&mut self.has_new_kinds)
    }

    pub fn add_notice(&mut self, record: &RecordName, notice: Notice) {
        self.notices.push((record.clone(), notice));
        self.touched.insert(record.clone());
    }

    /// Of other RepoConfigs' objects the planner needs only those that it wants too. Each id comes with whether it is
    /// now among those. What is known of the new ones must be observed before the next call of `next`.
    pub fn take_interests(&mut self) -> Vec<(ObjectId, bool)> {
        std::mem::take(&mut self.interests)
    }

    /// While a Namespace or CRD may be deleted, the planner needs every RepoConfig's objects. The watches get new
    /// serials then.
    pub fn needs_all_objects(&self) -> bool {
        self.may_delete_namespace_or_crd
    }

    pub fn take_notices(&mut self) -> Vec<(RecordName, Notice)> {
        std::mem::take(&mut self.notices)
    }

    pub fn inventory(&self, record: &RecordName) -> Option<&Inventory> {
        self.documents.get(record).map(|document| &document.inventory)
    }

    pub fn service_account(&self, record: &RecordName) -> Option<&str> {
        self.documents.get(record)?.controls.service_account.as_deref()
    }

    /// The account of the document that a request of the last `next` is for.
    pub fn service_account_for(&self, request: &Request) -> Option<&str> {
        self.service_account(match request {
            Request::Apply(apply) => &apply.owner.record,
            Request::Remove(remove) => &self.objects.get(&remove.id)?.in_flight.as_ref()?.record,
            Request::Create(create) => &create.record,
            Request::Probe(probe) => &probe.record,
            Request::Release(release) => &release.owner.record,
            Request::Discover | Request::Survey(_) => return None,
        })
    }

    pub fn owner(&self, record: &RecordName) -> Option<Owner> {
        self.documents.get(record).map(|document| Owner { label: document.label.clone(), record: record.clone() })
    }

    /// Whether a prune decision must look at the object. It need not if exactly one document wants the object, nothing
    /// has failed, and no other document has written or is writing it.
    pub(super) fn needs_prune_check(&self, state: &ObjectState) -> bool {
        let [(record, _)] = state.wanted_by.as_slice() else { return true };
        let owner = state.live.as_ref().and_then(|live| live.owner.as_ref());
        state.retry_state.is_some()
            || state.baseline.as_ref().is_some_and(|baseline| baseline.record != *record)
            || state.in_flight.as_ref().is_some_and(|request| request.record != *record)
            || owner.is_some_and(|owner| owner.label != self.documents[record].label)
    }

    pub(super) fn objects_to_check_for_prune(&self) -> impl Iterator<Item = (&ObjectId, &ObjectState)> {
        #[cfg(test)]
        assert!(
            self.objects
                .iter()
                .filter(|(_, state)| self.needs_prune_check(state))
                .map(|(id, _)| id)
                .eq(&self.ids_to_check_for_prune)
        );
        self.ids_to_check_for_prune.iter().filter_map(|id| Some((id, &**self.objects.get(id)?)))
    }

    /// Which of this RepoConfig's documents wrote the object.
    pub(super) fn owner_of(&self, state: &ObjectState) -> Option<&RecordName> {
        self.records_by_label.get(&state.live.as_ref()?.owner.as_ref()?.label)
    }
}
