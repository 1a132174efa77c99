//! One cluster's controllers, made to look to its planner like a cluster that holds their placeholder objects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{controller_handle::ControllerHandle, event::ClusterEvent};
use crate::{
    cluster::Api,
    kinds::{self, ControllerContext, ControllerInput, ControllerStatus, RenderResult},
    model::{Cause, Change, DocumentId, Failure, Kind, Object, ObjectId, Outcome, Owner, RecordName, Removal},
    plan::{Intent, Phase, Planner, Report},
    reconcile::tasks::Tasks,
    record::Status,
    render::RenderEnv,
};

/// A field of a record's status. With it, a restart is not taken for a change.
pub(in crate::reconcile) const APPLIED_SPEC: &str = "appliedSpec";
/// Once a controller has failed for this long, `sync --wait` stops waiting for it.
const LASTING: Duration = Duration::from_secs(2);

/// How a document stands, as far as its controller must know.
pub(in crate::reconcile) struct ControllerUpdate<'a> {
    pub id: &'a DocumentId,
    pub owner: Owner,
    pub intent: &'a Intent,
    /// The render that `Intent::Wants` is of.
    pub render_result: Option<&'a Arc<RenderResult>>,
    pub predecessors: BTreeSet<RecordName>,
    pub is_paused: bool,
    pub record_uid: Option<String>,
    pub stored: &'a Status,
    pub env: &'a Arc<RenderEnv>,
}

/// The planner's watch of one placeholder kind.
struct PlaceholderWatch {
    serial: u64,
    is_listed: bool,
}

pub(in crate::reconcile) struct Controllers {
    api: Api,
    tasks: Tasks<ClusterEvent>,
    handles: BTreeMap<RecordName, ControllerHandle>,
    by_placeholder: HashMap<ObjectId, RecordName>,
    watches: BTreeMap<Kind, PlaceholderWatch>,
    /// Of the placeholders. It grows with each change, as an API server's does.
    resource_version: u64,
}

fn transient(message: impl Into<String>) -> Failure {
    Failure { cause: Cause::Transient, message: message.into() }
}

impl Controllers {
    pub(super) fn new(api: Api, tasks: Tasks<ClusterEvent>) -> Self {
        Self {
            api,
            tasks,
            handles: BTreeMap::new(),
            by_placeholder: HashMap::new(),
            watches: BTreeMap::new(),
            resource_version: 0,
        }
    }

    /// Starts, updates or ends the document's controller.
    pub(super) fn update(&mut self, update: ControllerUpdate, planner: &mut Planner, now: Instant) {
        let record = update.owner.record.clone();
        let wanted = match update.intent {
            Intent::Wants(_) => update.render_result.filter(|render_result| render_result.placeholder().is_some()),
            _ => None,
        };
        let kind = update.id.kind.placeholder();
        let is_recorded = planner.inventory(&record).is_some_and(|inventory| inventory.kinds.contains(&kind));
        if !self.handles.contains_key(&record) && (is_recorded || wanted.is_some()) {
            self.start(&update, is_recorded, planner);
        }
        let Some(handle) = self.handles.get_mut(&record) else { return };
        handle.is_paused = update.is_paused;
        // While the document is being rendered, or cannot be, the controller keeps the version that it has.
        if matches!(update.intent, Intent::Wants(_) | Intent::Departed(_)) {
            handle.newest = wanted.cloned();
            if wanted.is_none() {
                handle.active = None;
            }
        }
        if handle.removing.is_some() && (wanted.is_some() || update.is_paused) {
            handle.removing = None;
            planner.finished(&handle.placeholder, Outcome::Failed(transient("its removal was called off")), now);
        }
        handle.send_input_with(|input| {
            input.record_uid = update.record_uid;
            input.predecessors = update.predecessors;
        });
        handle.report_progress(planner);
        if !handle.exists && handle.newest.is_none() {
            self.forget(&record);
        }
    }

    fn start(&mut self, update: &ControllerUpdate, exists: bool, planner: &mut Planner) {
        let record = &update.owner.record;
        let (sender, receiver) = watch::channel(ControllerInput::default());
        let name = record.clone();
        let events = self.tasks.map(move |event| ClusterEvent::Controller(name.clone(), event));
        let context = ControllerContext {
            api: self.api.clone(),
            id: update.id.clone(),
            record: record.clone(),
            env: update.env.clone(),
            stored: update.stored.details.clone(),
            input: receiver,
            send: Arc::new(move |event| events.send(event)),
        };
        let placeholder = update.id.placeholder();
        // The planner must not take the kind's list for complete until this controller has answered.
        if exists && let Some(watch) = self.watches.get_mut(&placeholder.kind) {
            watch.is_listed = false;
            planner.observe(&placeholder.kind, watch.serial, Change::Interrupted);
        }
        self.by_placeholder.insert(placeholder.clone(), record.clone());
        let task = self.tasks.start(kinds::run(context));
        let mut handle = ControllerHandle::new(placeholder, update.owner.clone(), sender, task);
        handle.exists = exists;
        handle.applied = update.stored.details.get(APPLIED_SPEC).and_then(|value| value.as_str()).map(String::from);
        self.handles.insert(record.clone(), handle);
    }

    pub(super) fn forget(&mut self, record: &RecordName) {
        if let Some(handle) = self.handles.remove(record) {
            self.by_placeholder.remove(&handle.placeholder);
        }
    }

    fn handle_of(&mut self, placeholder: &ObjectId) -> Option<&mut ControllerHandle> {
        self.handles.get_mut(self.by_placeholder.get(placeholder)?)
    }

    pub(super) fn recall(&mut self, record: &RecordName, render_results: Vec<Arc<RenderResult>>) {
        if let Some(handle) = self.handles.get_mut(record) {
            handle.recalled = render_results;
        }
    }

    /// Has the controller carry out the version that this placeholder is of.
    pub(super) fn apply(&mut self, id: &ObjectId, placeholder: &Object, planner: &mut Planner) -> Outcome {
        self.resource_version += 1;
        let resource_version = self.resource_version;
        let unrendered = Outcome::Failed(transient("it is not rendered"));
        let Some(handle) = self.handle_of(id) else { return unrendered };
        let mut versions = handle.newest.iter().chain(&handle.recalled);
        let meant = versions.find(|it| it.placeholder().is_some_and(|its| its.digest == placeholder.digest));
        let Some(render_result) = meant.cloned() else { return unrendered };
        handle.activate(render_result);
        handle.report_progress(planner);
        Outcome::Applied { live: handle.live(resource_version).into(), changed: Some(false), is_created: false }
    }

    /// `None` while the removal is under way.
    pub(super) fn remove(&mut self, placeholder: &ObjectId, removal: Removal) -> Option<Outcome> {
        let Some(handle) = self.handle_of(placeholder) else { return Some(Outcome::AlreadyGone) };
        handle.removing = Some(removal);
        handle.send_input();
        None
    }

    pub(super) fn handle(
        &mut self,
        record: &RecordName,
        status: ControllerStatus,
        planner: &mut Planner,
        now: Instant,
    ) {
        let Some(handle) = self.handles.get_mut(record) else { return };
        let list_error = status.members.as_ref().err().cloned();
        if status.failure.is_some() {
            handle.failing_since.get_or_insert(now);
        } else {
            handle.failing_since = None;
        }
        handle.status = Some(status);
        self.report_progress_with_successors(record, planner);

        let Some(handle) = self.handles.get_mut(record) else { return };
        let had_existed = handle.exists;
        if !handle.is_busy()
            && let Some(removal) = handle.removing.take()
        {
            let failure = handle.failure().or(list_error.as_ref()).cloned();
            handle.exists = failure.is_some();
            handle.send_input();
            let outcome = match (failure, removal) {
                (Some(message), _) => Outcome::Failed(Failure { cause: Cause::Refused, message }),
                (None, Removal::Delete) => Outcome::Deleted,
                (None, Removal::Orphan) => Outcome::Orphaned,
            };
            planner.finished(&handle.placeholder, outcome, now);
        }
        self.resource_version += 1;
        let kind = &handle.placeholder.kind;
        if had_existed && let Some(watch) = self.watches.get_mut(kind) {
            let object = (handle.placeholder.clone(), handle.live(self.resource_version));
            let change = match list_error {
                Some(message) => {
                    watch.is_listed = false;
                    Change::Lost(transient(message))
                }
                None if handle.exists => Change::Seen(object),
                None => Change::Gone(object),
            };
            planner.observe(kind, watch.serial, change);
        }
    }

    fn report_progress_with_successors(&mut self, record: &RecordName, planner: &mut Planner) {
        let concerned = self.handles.iter().filter(|(name, handle)| *name == record || handle.succeeds(record));
        let concerned: Vec<_> = concerned.map(|(name, _)| name.clone()).collect();
        for name in concerned {
            let members = |name: &RecordName| {
                let members = self.handles.get(name).and_then(|handle| handle.status.as_ref()?.members.as_ref().ok());
                members.map_or(&[][..], |members| &members.first)
            };
            let predecessors = self.handles[&name].predecessors();
            let shares_members = predecessors.iter().flat_map(members).any(|member| members(&name).contains(member));
            if let Some(handle) = self.handles.get_mut(&name) {
                handle.shares_members = shares_members;
                handle.report_progress(planner);
            }
        }
    }

    /// Lists each kind that the planner watches, once all its members are known. `true` if it listed any.
    pub(super) fn list(&mut self, planner: &mut Planner) -> bool {
        let old = std::mem::take(&mut self.watches);
        for (serial, resource) in planner.watches().filter(|(_, resource)| resource.kind.is_placeholder()) {
            let is_listed = old.get(&resource.kind).is_some_and(|watch| watch.serial == serial && watch.is_listed);
            self.watches.insert(resource.kind.clone(), PlaceholderWatch { serial, is_listed });
        }
        let mut has_listed = false;
        for (kind, watch) in self.watches.iter_mut().filter(|(_, watch)| !watch.is_listed) {
            let existing = || self.handles.values().filter(|handle| handle.exists && handle.placeholder.kind == *kind);
            if existing().all(|handle| handle.status.as_ref().is_some_and(|status| status.members.is_ok())) {
                let objects = existing().map(|handle| (handle.placeholder.clone(), handle.live(self.resource_version)));
                planner.observe(kind, watch.serial, Change::Listed(objects.collect()));
                watch.is_listed = true;
                has_listed = true;
            }
        }
        has_listed
    }

    pub fn have_answered(&self) -> bool {
        self.handles.values().all(|handle| handle.answer().is_some())
    }

    /// The newest version, what its controller says of it, and whether it has yet to be applied.
    pub fn activity(&self, record: &RecordName) -> Option<(Arc<RenderResult>, ControllerStatus, bool)> {
        let handle = self.handles.get(record)?;
        Some((handle.newest.clone()?, handle.status.clone()?, !handle.has_applied_newest()))
    }

    /// A destination repository has no watch, so it is looked at as often as the source is.
    pub(super) fn next_round(&self) {
        for handle in self.handles.values() {
            if handle.newest.as_ref().is_some_and(|newest| newest.document.hydrates()) {
                handle.next_round();
            }
        }
    }

    pub(super) fn retry_now(&self) {
        for handle in self.handles.values() {
            handle.send_input_with(|input| input.retries += 1);
        }
    }

    /// Has each controller end its writes, and tells whether they all have.
    pub(super) fn stop(&mut self) -> bool {
        for handle in self.handles.values_mut() {
            handle.is_paused = true;
            handle.removing = None;
            handle.send_input();
        }
        !self.handles.values().any(ControllerHandle::is_busy)
    }

    pub fn failure(&self, record: &RecordName) -> Option<&String> {
        self.handles.get(record)?.failure()
    }

    /// When a controller's failure will count as lasting.
    pub fn failure_lasts_at(&self, record: &RecordName) -> Option<Instant> {
        Some(self.handles.get(record)?.failing_since? + LASTING)
    }

    /// Adds to the planner's report what only the controller knows.
    pub(super) fn amend(&self, record: &RecordName, mut report: Report, now: Instant) -> Report {
        let Some(handle) = self.handles.get(record) else { return report };
        if !matches!(report.phase, Phase::Applied(_) | Phase::Paused) {
            return report;
        }
        report.busy |= handle.is_busy();
        report.is_outdated |= handle.is_behind();
        if report.phase == Phase::Paused {
            return report;
        }
        if let Some(failure) = handle.failure() {
            report.phase = Phase::Failed(failure.clone());
            report.may_recover = self.failure_lasts_at(record).is_some_and(|at| now < at);
        } else if handle.is_busy() {
            report.phase = Phase::Working;
        }
        report
    }

    /// Adds the controller's own fields and conditions to a record's status.
    pub fn describe(&self, record: &RecordName, status: &mut Status) {
        let Some(handle) = self.handles.get(record) else { return };
        let Some(own) = &handle.status else { return };
        status.details = own.details.clone();
        if let Some(applied) = &handle.applied {
            status.details.insert(APPLIED_SPEC.into(), applied.clone().into());
        }
        status.set_further(&own.conditions);
    }
}
