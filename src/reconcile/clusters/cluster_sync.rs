//! One RepoConfig on one cluster: its planner, and the watches and requests that the planner asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    causes::Causes,
    controllers::{ControllerUpdate, Controllers},
    event::{ClusterEvent, ClusterOutput},
    requests::Executor,
    storage_classes,
    survey::Survey,
    watches::Watches,
};
use crate::{
    cluster::{Connection, follow_health},
    kinds::{ControllerEvent, RenderResult},
    metrics::RepoMetrics,
    model::{HoldReason, Inventory, ObjectId, Outcome, RecordName, Remove, Request, StageState},
    plan::{Gate, Phase, Planner, Report, Setup, rollout::Wait},
    reconcile::tasks::{TaskHandle, Tasks},
};

pub(in crate::reconcile) struct ClusterSync {
    planner: Planner,
    controllers: Controllers,
    connection: Connection,
    executor: Executor,
    tasks: Tasks<ClusterEvent>,
    watches: Watches,
    /// By the serial that the planner gave each.
    health_watches: BTreeMap<u64, TaskHandle>,
    causes: Causes,
    /// A dry run reports no health, so it needs no causes.
    is_dry_run: bool,
    storage_watch: Option<TaskHandle>,
    late_binding: BTreeSet<Box<str>>,
    /// The records that a survey found the marks of, and that the planner has just been given.
    unrecorded: Vec<RecordName>,
    was_surveying: bool,
    /// For each document that is shadowing or awaits promotion: the phase to report in place of the planner's, and whether it is busy.
    kept_back: BTreeMap<RecordName, (Phase, bool)>,
    /// The same for each that its rollout keeps back, which counts only after the other reasons.
    waits: BTreeMap<RecordName, Wait>,
}

impl ClusterSync {
    pub(super) fn new(
        connection: Connection,
        is_home: bool,
        setup: Setup,
        metrics: Arc<RepoMetrics>,
        tasks: Tasks<ClusterEvent>,
        now: Instant,
    ) -> Self {
        let observed = tasks.map(ClusterEvent::Observed);
        let repo_config = setup.repo_config.as_str().into();
        Self {
            watches: Watches::new(&connection, &setup.repo_config, move |event| observed.send(event)),
            executor: Executor { api: connection.api.clone(), repo_config, is_home, metrics },
            controllers: Controllers::new(connection.api.clone(), tasks.clone()),
            health_watches: BTreeMap::new(),
            causes: Causes::new(connection.api.clone(), tasks.map(ClusterEvent::Cause)),
            is_dry_run: false,
            storage_watch: None,
            late_binding: BTreeSet::new(),
            unrecorded: Vec::new(),
            kept_back: BTreeMap::new(),
            waits: BTreeMap::new(),
            was_surveying: setup.must_survey,
            planner: Planner::new(setup, connection.api_resources.clone(), now),
            connection,
            tasks,
        }
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    pub fn planner_mut(&mut self) -> &mut Planner {
        &mut self.planner
    }

    pub fn controllers(&self) -> &Controllers {
        &self.controllers
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn handle(&mut self, event: ClusterEvent, now: Instant) -> Option<ClusterOutput> {
        match event {
            ClusterEvent::Observed(event) => self.watches.handle(event, &mut self.planner),
            ClusterEvent::Finished(id, outcome) => self.planner.finished(&id, outcome, now),
            ClusterEvent::Discovered(api_resources) => self.planner.discovered(api_resources, now),
            ClusterEvent::Probed(probe, exists) => self.planner.probed(&probe, exists, now),
            ClusterEvent::Release(request, outcome) => self.planner.release_finished(&request, outcome, now),
            ClusterEvent::Created(create, outcome) => self.planner.created(&create, outcome, now),
            ClusterEvent::Health(record, serial, change) => self.planner.observe_health(&record, serial, change),
            ClusterEvent::Cause(event) => self.causes.handle(event, &mut self.planner),
            ClusterEvent::Surveyed(survey) => self.finish_survey(survey),
            ClusterEvent::StorageClass(change) => {
                if storage_classes::update(&mut self.late_binding, change) {
                    self.planner.set_late_binding(self.late_binding.clone());
                }
            }
            ClusterEvent::Controller(record, event) => return Some(self.handle_controller(record, event, now)),
        }
        None
    }

    fn handle_controller(&mut self, record: RecordName, event: ControllerEvent, now: Instant) -> ClusterOutput {
        match event {
            ControllerEvent::ControllerStatus(status) => {
                self.controllers.handle(&record, status, &mut self.planner, now);
                ClusterOutput::ControllerChanged(record)
            }
            ControllerEvent::Event(subject, event) => ClusterOutput::Event(record, subject, event),
            ControllerEvent::Wrote => ClusterOutput::Wrote(record),
            ControllerEvent::Merged(repository) => ClusterOutput::Merged(repository),
        }
    }

    fn finish_survey(&mut self, Survey { objects, controlled, is_complete }: Survey) {
        for record in controlled {
            let Some(id) = record.document() else { continue };
            let placeholder = id.placeholder();
            let mut inventory = Inventory { kinds: [placeholder.kind.clone()].into(), ..Inventory::default() };
            inventory.hold(HoldReason::Unrecorded, [placeholder.key()].into());
            self.add_unrecorded(record, Some(inventory));
        }
        self.planner.surveyed(objects, is_complete);
    }

    fn add_unrecorded(&mut self, record: RecordName, inventory: Option<Inventory>) {
        if record.document().is_none() || self.planner.knows(&record) {
            return;
        }
        self.planner.add(&record, inventory);
        self.planner.stored(&record, Inventory::default());
        self.unrecorded.push(record);
    }

    /// The records that objects here name, and that were not known. Each needs a document entry.
    pub(super) fn take_unrecorded(&mut self) -> Vec<RecordName> {
        for record in self.planner.take_unknown_records() {
            self.add_unrecorded(record, None);
        }
        std::mem::take(&mut self.unrecorded)
    }

    /// The documents whose reports may have changed.
    pub(super) fn take_touched(&mut self) -> BTreeSet<RecordName> {
        let touched = self.planner.take_touched();
        if !self.is_dry_run {
            for record in &touched {
                self.causes.update(record, &mut self.planner);
            }
        }
        touched
    }

    /// Whether one of the document's workloads has just failed, and its cause is about to be known.
    pub fn awaits_cause(&self, record: &RecordName) -> bool {
        self.causes.is_awaited(record)
    }

    /// `true` once, when the planner's survey has ended.
    pub(super) fn take_has_ended_survey(&mut self) -> bool {
        let was_surveying = std::mem::replace(&mut self.was_surveying, self.planner.is_surveying());
        was_surveying && !self.was_surveying
    }

    pub fn update_controller(&mut self, update: ControllerUpdate, now: Instant) {
        self.controllers.update(update, &mut self.planner, now);
    }

    pub fn set_kept_back(&mut self, record: &RecordName, phase: Phase, is_busy: bool) {
        self.kept_back.insert(record.clone(), (phase, is_busy));
    }

    pub fn clear_kept_back(&mut self, record: &RecordName) {
        self.kept_back.remove(record);
    }

    /// `wait` is what to report meanwhile.
    pub fn set_turn(&mut self, record: &RecordName, turn: Gate, wait: Option<Wait>) {
        self.planner.set_turn(record, turn);
        self.set_wait(record, wait);
    }

    pub fn set_wait(&mut self, record: &RecordName, wait: Option<Wait>) {
        if self.waits.get(record) == wait.as_ref() {
            return;
        }
        self.planner.touch(record);
        match wait {
            Some(wait) => self.waits.insert(record.clone(), wait),
            None => self.waits.remove(record),
        };
    }

    pub fn report(&self, record: &RecordName, now: Instant) -> Option<Report> {
        let mut report = self.report_apart_from_turn(record, now)?;
        if self.planner.awaits_turn(record) {
            // No approval is taken before its turn, so none is asked for.
            report.held = None;
            report.waiting = None;
        } else if !self.planner.has_turn(record) && matches!(report.phase, Phase::Applied(_)) {
            // What is applied may be the version that it is about to leave.
            report.phase = Phase::Working;
            report.busy = true;
        }
        if self.kept_back.contains_key(record) {
            return Some(report);
        }
        let Some(wait) = self.waits.get(record) else { return Some(report) };
        if matches!(report.phase, Phase::Invalid(_) | Phase::Unreachable(_) | Phase::Paused | Phase::Gone) {
            return Some(report);
        }
        // An earlier version has waves and hooks too, which a `sync` must see through.
        let is_pinned = self.planner.has_turn(record) && wait.state != StageState::Halted;
        let may_recover = is_pinned && matches!(report.phase, Phase::Waiting(_));
        Some(Report { phase: Phase::Staged(wait.clone()), is_outdated: true, may_recover, ..report })
    }

    pub fn report_apart_from_turn(&self, record: &RecordName, now: Instant) -> Option<Report> {
        let mut report = self.controllers.amend(record, self.planner.report(record)?, now);
        report.busy |= self.awaits_cause(record);
        if let Some((phase, is_busy)) = self.kept_back.get(record)
            && !matches!(report.phase, Phase::Invalid(_) | Phase::Unreachable(_) | Phase::Gone)
        {
            report = Report { phase: phase.clone(), busy: report.busy || *is_busy, is_outdated: false, ..report };
        }
        Some(report)
    }

    /// What the document's dependants go by.
    pub fn readiness(&self, record: &RecordName) -> Option<Phase> {
        if let Some((phase, is_busy)) = self.kept_back.get(record) {
            return Some(if *is_busy { Phase::Working } else { phase.clone() });
        }
        if let Some(wait) = self.waits.get(record) {
            return Some(Phase::Staged(wait.clone()));
        }
        match (self.planner.readiness(record)?, self.controllers.failure(record)) {
            (Phase::Applied(_), _) if !self.planner.has_turn(record) => Some(Phase::Working),
            (Phase::Applied(_), Some(failure)) => Some(Phase::Failed(failure.clone())),
            (phase, _) => Some(phase),
        }
    }

    /// `false` if the renders are unfit for repairs.
    pub fn recall(
        &mut self,
        record: &RecordName,
        render_results: Vec<Arc<RenderResult>>,
        failure: Option<String>,
    ) -> bool {
        let wanted: Vec<_> = render_results.iter().map(|render_result| render_result.wanted.clone()).collect();
        if let Some(why) = self.planner.why_unfit_for_repairs(record, &wanted) {
            self.planner.recall(record, &[], Some(why.into()));
            return false;
        }
        self.planner.recall(record, &wanted, failure);
        self.controllers.recall(record, render_results);
        true
    }

    pub fn forget(&mut self, record: &RecordName) {
        self.planner.forget(record);
        self.kept_back.remove(record);
        self.waits.remove(record);
        self.causes.forget(record);
        self.controllers.forget(record);
    }

    pub(super) fn retry_all(&mut self) {
        self.planner.retry_now();
        self.controllers.retry_now();
    }

    pub(super) fn retry(&mut self, record: &RecordName) {
        self.planner.retry_document(record);
        self.controllers.retry_now();
    }

    /// Has every controller end its writes, and tells whether nothing is being written any more.
    pub(super) fn stop(&mut self) -> bool {
        self.controllers.stop() && self.planner.in_flight() == 0
    }

    /// Starts every request that the planner asks for.
    pub(super) fn advance(&mut self, now: Instant) {
        self.watches.update(&mut self.planner);
        loop {
            let mut has_finished_any = false;
            for request in self.planner.next(now) {
                if let Some((id, outcome)) = self.start(request) {
                    self.planner.finished(&id, outcome, now);
                    has_finished_any = true;
                }
            }
            let has_listed = self.controllers.list(&mut self.planner);
            if !has_listed && !has_finished_any {
                break;
            }
        }
        self.watches.update(&mut self.planner);
        self.update_health_watches();
        if self.planner.needs_storage_classes() && self.storage_watch.is_none() {
            let classes = self.tasks.map(ClusterEvent::StorageClass);
            let watch = storage_classes::watch(self.connection.api.clone(), move |change| classes.send(change));
            self.storage_watch = Some(self.tasks.start(watch));
        }
    }

    fn update_health_watches(&mut self) {
        let wanted: BTreeMap<_, _> = self.planner.health_watches().collect();
        self.health_watches.retain(|serial, _| wanted.contains_key(serial));
        for (serial, watch) in wanted {
            self.health_watches.entry(serial).or_insert_with(|| {
                let record = watch.record.clone();
                let changes = self.tasks.map(move |change| ClusterEvent::Health(record.clone(), serial, change));
                let api = self.connection.api.clone();
                self.tasks.start(follow_health(api, watch.clone(), move |change| changes.send(change)))
            });
        }
    }

    /// Like `advance`, but it only reads.
    pub(super) fn dry_run(&mut self, now: Instant) {
        self.is_dry_run = true;
        self.watches.update(&mut self.planner);
        loop {
            for read in self.planner.dry_run(now) {
                self.start(read);
            }
            if !self.controllers.list(&mut self.planner) {
                break;
            }
        }
        self.watches.update(&mut self.planner);
    }

    /// Gives the outcome of a request that ends at once.
    fn start(&mut self, request: Request) -> Option<(ObjectId, Outcome)> {
        match request {
            Request::Apply(apply) if apply.id.kind.is_placeholder() => {
                Some((apply.id.clone(), self.controllers.apply(&apply.id, &apply.object, &mut self.planner)))
            }
            Request::Remove(Remove { id, removal, .. }) if id.kind.is_placeholder() => {
                self.controllers.remove(&id, removal).map(|outcome| (id, outcome))
            }
            request => {
                let mut executor = self.executor.clone();
                executor.api = executor.api.acting_as(self.planner.service_account_for(&request));
                self.tasks.spawn(executor.run(request));
                None
            }
        }
    }
}
