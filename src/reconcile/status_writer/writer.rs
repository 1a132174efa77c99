//! Deciding when a document's record is written and which Events that gives, and starting those writes.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    announcer::Announcer,
    conditions::says_empty,
    counts::ChangeCounts,
    document_status::{DocumentView, matters_to_restart},
    events::{self, EventQueue},
    progress::{Activity, DocumentProgress},
    records::{Records, Write},
};
use crate::{
    cluster::Api,
    metrics::RepoMetrics,
    model::{Change, ClusterName, DocumentId, RecordName, RolloutState},
    plan::{Notice, Phase},
    reconcile::{
        choice::Choice,
        clusters::Clusters,
        context::{Mode, ReconcilerContext},
        documents::Documents,
        pipeline::Pipeline,
        queue::WorkQueue,
        tasks::Tasks,
    },
    record::{Event, READY, Record, Status, Store, Subject},
};

/// Work that ends sooner than this costs one write of the record, not two.
pub(super) const BRIEF: Duration = Duration::from_secs(1);

pub(in crate::reconcile) enum StatusEvent {
    /// From the watch of all records, those of other RepoConfigs included.
    Observed(Box<Change<Record>>),
    /// The result is `Ok(None)` after a delete.
    Written(RecordName, Box<Result<Option<Record>, String>>),
    Published,
}

pub(in crate::reconcile) struct StatusWriter {
    pub(super) mode: Mode,
    pub(super) choice: Choice,
    metrics: Arc<RepoMetrics>,
    store: Store,
    tasks: Tasks<StatusEvent>,
    pub(super) records: Records,
    pub(super) restored: Vec<RecordName>,
    pub(super) events: EventQueue,
    pub(super) progress: BTreeMap<RecordName, DocumentProgress>,
    /// The documents that went during a `sync`, for its summary.
    gone: Vec<(RecordName, ChangeCounts)>,
    /// Since when the RepoConfig's own record has lagged behind the documents.
    pub(super) lagging_since: Option<Instant>,
    pub(super) was_at_rest: bool,
    /// Whether this process has logged how the RepoConfig stands.
    pub(super) is_logged: bool,
    /// Where `are_all_below` last found a document. Searching on from there spares it those that are done.
    last_active: RefCell<Option<RecordName>>,
    pub(super) announcer: Announcer,
}

impl StatusWriter {
    /// `records` are the RepoConfig's own, as an earlier process left them.
    pub fn new(
        context: &ReconcilerContext,
        home: &Api,
        store: Store,
        records: Vec<Record>,
        tasks: Tasks<StatusEvent>,
    ) -> Self {
        let mut adopted = Records::new(RecordName::of_repo_config(&context.config.name), context.metrics.lead());
        for record in records {
            adopted.adopt(record);
        }
        Self {
            announcer: Announcer::new(context, &adopted, home),
            mode: context.mode,
            choice: context.choice.clone(),
            metrics: context.metrics.clone(),
            store,
            tasks,
            records: adopted,
            restored: Vec::new(),
            events: EventQueue::default(),
            progress: BTreeMap::new(),
            gone: Vec::new(),
            lagging_since: None,
            was_at_rest: false,
            is_logged: false,
            last_active: RefCell::default(),
        }
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Gives each record's document an entry, whether or not git still has it.
    pub fn add_recorded_documents(&self, documents: &mut Documents) {
        let lacks_holds = self.records.status(self.records.own()).empty_successor;
        for (record, status) in self.records.documents() {
            documents.add_recorded(record, &status.path, &status.lineage, says_empty(status) && !lacks_holds);
        }
    }

    pub fn activity(&self, record: &RecordName) -> Activity {
        if !self.choice.has(record) {
            return Activity::Settled;
        }
        self.progress.get(record).map_or(Activity::Busy, |progress| progress.activity)
    }

    /// Whether no document has this activity, or a greater one.
    pub fn are_all_below(&self, activity: Activity, documents: &Documents) -> bool {
        let mut last_found = self.last_active.borrow_mut();
        let from_there = last_found.iter().flat_map(|record| documents.records_from(record));
        let found = from_there.chain(documents.records()).find(|record| self.activity(record) >= activity).cloned();
        *last_found = found;
        last_found.is_none()
    }

    /// Whether nothing more will be applied or deleted until something else happens.
    pub fn is_at_rest(&self, pipeline: &Pipeline, clusters: &Clusters) -> bool {
        !pipeline.is_reading() && self.are_all_below(Activity::Busy, pipeline.documents()) && clusters.have_decided()
    }

    pub fn has_queued_events(&self) -> bool {
        self.events.has_queued()
    }

    /// Whether every record is written, and every Event published.
    pub fn is_idle(&self) -> bool {
        self.records.are_all_written() && self.events.is_idle()
    }

    /// For a summary: each document's status and changes. One that is gone has no status.
    pub fn summarise(&self, documents: &Documents) -> Vec<(RecordName, Option<Status>, ChangeCounts)> {
        let mut all = Vec::new();
        for (record, document) in documents.chosen() {
            let changes = self.progress.get(record).map(|progress| progress.changes(document.id()));
            all.push((record.clone(), Some(self.records.status(record).clone()), changes.unwrap_or_default()));
        }
        for (record, changes) in &self.gone {
            all.push((record.clone(), None, changes.clone()));
        }
        all
    }

    /// `is_stopping` if only the writes that are already due are left to do.
    pub fn wake_at(&self, is_stopping: bool) -> Option<Instant> {
        let own_record = if is_stopping { None } else { self.lagging_since.map(|since| since + BRIEF) };
        own_record.into_iter().chain(self.records.wake_at()).chain(self.announcer.wake_at()).min()
    }

    pub fn handle(&mut self, event: StatusEvent, clusters: &mut Clusters, queue: &mut WorkQueue, now: Instant) {
        match event {
            StatusEvent::Observed(change) => match *change {
                Change::Listed(records) => self.observe_list(records, clusters, queue),
                Change::Seen(record) => self.observe(record, true, clusters, queue),
                Change::Gone(record) => self.observe(record, false, clusters, queue),
                Change::Interrupted | Change::Resumed | Change::Lost(_) => {}
            },
            StatusEvent::Written(name, result) => {
                self.change_record(&name, clusters, queue, |records| records.finish(&name, *result, now));
            }
            StatusEvent::Published => self.events.finish(),
        }
    }

    /// `true` once for each `towline refresh`.
    pub fn take_refresh(&mut self) -> bool {
        let own = self.records.own().clone();
        let asked = &self.records.spec(&own).refresh;
        if asked.is_empty() || *asked == self.records.status(&own).refreshed {
            return false;
        }
        let status = Status { refreshed: asked.clone(), ..self.records.status(&own).clone() };
        self.records.set(&own, Some(status));
        true
    }

    /// Whether a `towline retry` of this document is yet to be acted on.
    pub fn is_retry_asked(&self, record: &RecordName) -> bool {
        let asked = &self.records.spec(record).retry;
        let retried = self.progress.get(record).and_then(|progress| progress.retried.as_ref());
        !asked.is_empty() && asked != retried.unwrap_or(&self.records.status(record).retried)
    }

    pub fn note_retried(&mut self, record: &RecordName) {
        self.progress.entry(record.clone()).or_default().retried = Some(self.records.spec(record).retry.clone());
    }

    /// The document's controller has changed something.
    pub fn note_write(&mut self, record: &RecordName) {
        if let Some(progress) = self.progress.get_mut(record) {
            progress.has_written = true;
        }
    }

    /// With no subject, the Event is about the record.
    pub fn add_event(&mut self, record: &RecordName, subject: Option<Subject>, event: Event) {
        if self.choice.has(record) {
            self.events.add(record, subject, event);
        }
    }

    pub fn add_notice(&mut self, cluster: &ClusterName, record: &RecordName, notice: &Notice) {
        if !self.choice.has(record) {
            return;
        }
        let progress = self.progress.entry(record.clone()).or_default();
        progress.recent.add(notice);
        progress.total.add(notice);
        if matches!(notice, Notice::Repaired { .. }) {
            progress.has_written = true;
            self.metrics.drift_repairs.inc();
        }
        if let Some(event) = events::of_notice(cluster, notice) {
            self.announcer.note_event(record, &event);
            self.events.add(record, None, event);
        }
    }

    /// Brings a document's record in line with its reports. Unless it `was_queued`, only planners have news of it.
    /// Gives `false` if the document has left git and nothing of it remains.
    pub fn update_document(
        &mut self,
        record: &RecordName,
        was_queued: bool,
        (pipeline, rollout): (&Pipeline, Option<&RolloutState>),
        clusters: &mut Clusters,
        queue: &mut WorkQueue,
        now: Instant,
    ) -> bool {
        let Some(document) = pipeline.documents().get(record) else { return true };
        let progress = self.progress.entry(record.clone()).or_default();
        if !was_queued && let Err(at) = progress.admit_report(clusters.count(), now) {
            queue.add_at(record, at);
            return true;
        }
        let view = DocumentView { record, document, pipeline, clusters, records: &self.records, rollout };
        let mut reports = view.reports(now);
        let has_changes = !progress.recent.is_empty();
        // Most often, all that has happened is that a rollout has come one object further.
        let is_as_before = progress.reports == reports && progress.had_changes == has_changes;
        let is_rolling_on = !was_queued && progress.activity == Activity::Busy && is_as_before;
        if is_rolling_on
            && rollout == self.records.status(record).rollout.as_ref()
            && !view.has_new_inventory()
            && !view.is_write_awaited()
        {
            self.confirm_inventories(record, clusters);
            return true;
        }

        let mut status = view.with_inventories(progress);
        for (cluster, _) in reports.extract_if(.., |_, report| report.phase == Phase::Gone) {
            status.inventory.remove(&cluster);
            if let Some(sync) = clusters.get_mut(&cluster) {
                sync.forget(record);
            }
        }
        // A removed parent's record says how its children's objects go, so it outlasts them.
        let links = pipeline.documents().links();
        if document.removal_reason().is_some() && reports.is_empty() && links.children(record).next().is_none() {
            self.remove_document(record, document.id());
            return false;
        }
        let is_unread = !document.is_read() && reports.is_empty();
        progress.activity = reports.values().map(|report| Activity::of(report)).max().unwrap_or(Activity::Settled);
        progress.reports = reports;
        progress.had_changes = has_changes;
        let is_busy = progress.activity == Activity::Busy;
        if !is_busy {
            progress.busy_since = None;
        } else if progress.busy_since.is_none() {
            progress.busy_since = Some(now);
            queue.add_at(record, now + BRIEF);
        }
        for (_, sync) in clusters.iter() {
            if let Some(at) = sync.controllers().failure_lasts_at(record).filter(|at| *at > now) {
                queue.add_at(record, at);
            }
        }

        let view = DocumentView { record, document, pipeline, clusters, records: &self.records, rollout };
        let old = self.records.status(record);
        let is_overdue = progress.busy_since.is_some_and(|since| since + BRIEF <= now);
        if !is_unread && (!is_busy || is_overdue || view.is_write_awaited() || matters_to_restart(old, &status)) {
            view.describe(progress, is_overdue, &mut status);
            view.update_history(progress.activity, &mut status);
            for event in events::of_document(record, progress, old, &status) {
                self.announcer.note_event(record, &event);
                self.events.add(record, None, event);
            }
            if old.is(READY) != status.is(READY) {
                for awaiting in links.awaiting(record) {
                    queue.add_report(awaiting);
                }
            }
            self.announcer.note_status(record, Some(&mut status));
            self.records.set(record, Some(status));
        }
        self.confirm_inventories(record, clusters);
        true
    }

    /// Tells the planners what is stored. They create nothing of a kind that the stored inventory lacks.
    fn confirm_inventories(&self, record: &RecordName, clusters: &mut Clusters) {
        let stored = self.records.settled(record);
        for (cluster, sync) in clusters.iter_mut() {
            sync.planner_mut().note_reported(record);
            if let Some(stored) = stored {
                sync.planner_mut().stored(record, stored.inventory.get(cluster).cloned().unwrap_or_default());
            }
        }
    }

    fn remove_document(&mut self, record: &RecordName, id: &DocumentId) {
        let DocumentProgress { recent, total, .. } = self.progress.remove(record).unwrap_or_default();
        let changes = if recent.is_empty() { String::new() } else { format!(": {}", recent.in_full()) };
        let event = Event::normal("Removed", format!("{id} is gone{changes}"));
        self.announcer.note_event(record, &event);
        self.announcer.note_status(record, None);
        self.events.add(self.records.own(), None, event);
        self.records.set(record, None);
        if !self.mode.is_daemon() {
            self.gone.push((record.clone(), total));
        }
    }

    pub fn follow_alerts(&mut self, pipeline: &Pipeline, queue: &mut WorkQueue) {
        self.announcer.follow_alerts(pipeline, queue);
    }

    pub fn announce(&mut self, pipeline: &Pipeline, clusters: &Clusters) {
        let is_at_rest = self.announcer.is_active() && self.is_at_rest(pipeline, clusters);
        self.announcer.advance(pipeline, &self.records, self.mode, is_at_rest);
    }

    pub fn finish_announcing(
        &mut self,
        pipeline: &Pipeline,
        clusters: &Clusters,
        is_stopping: bool,
    ) -> impl Future<Output = ()> + use<> {
        let is_at_rest = self.is_at_rest(pipeline, clusters);
        std::mem::take(&mut self.announcer).finish((pipeline, &self.records), self.mode, is_at_rest, is_stopping)
    }

    /// Starts the writes that are due. A process that is about to end paces none of them.
    pub fn flush(&mut self, is_stopping: bool, now: Instant) {
        for due in self.records.start_writes(self.mode.is_daemon() && !is_stopping, now) {
            self.tasks.spawn(write(self.store.clone(), due));
        }
        while let Some((subject, event)) = self.events.start_next(&self.records) {
            let store = self.store.clone();
            self.tasks.spawn(async move {
                if let Err(error) = store.publish(&subject, &event).await {
                    tracing::debug!("cannot publish an Event: {error}");
                }
                StatusEvent::Published
            });
        }
    }
}

async fn write(store: Store, Write { name, uid, status }: Write) -> StatusEvent {
    let result = match status {
        // What was sent counts as stored, so that a server that alters it causes no endless writing.
        Some(status) => store.write(&name, &status).await.map(|record| Some(Record { status, ..record })),
        None => store.delete(&name, &uid).await.map(|()| None),
    };
    StatusEvent::Written(name, Box::new(result.map_err(|error| error.to_string())))
}
