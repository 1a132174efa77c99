//! Whether imported documents may write, and the switch.

use std::{collections::BTreeSet, time::Instant};

use super::{
    controllers::{ControllerChange, Controllers, Presence},
    suspensions::{self, Suspended, Suspensions},
};
use crate::{
    cluster::Api,
    model::{ClusterName, RecordName},
    plan::{Gate, Phase},
    reconcile::{
        clusters::Clusters,
        context::{Mode, ReconcilerContext},
        counts::{Counted, Counts},
        documents::{DocumentEntry, Documents},
        pipeline::Pipeline,
        queue::WorkQueue,
        status_writer::Records,
        tasks::{TaskHandle, Tasks},
    },
    record::Store,
};

pub(in crate::reconcile) enum ShadowEvent {
    Controller(ControllerChange),
    /// With the serial of the read.
    Suspended(u64, Result<Suspended, String>),
    PauseFailed(RecordName),
    Counted(Box<Counted>),
}

/// The read of what is suspended. It begins when the controllers are seen to be gone.
struct SuspendedRead {
    result: Option<Result<(), String>>,
    _task: TaskHandle,
}

pub(in crate::reconcile) struct Shadow {
    repo_config: String,
    /// Only Flux's objects can be suspended in the cluster.
    has_suspensions: bool,
    home: Api,
    store: Store,
    tasks: Tasks<ShadowEvent>,
    /// `None` if nothing is ever shadowed.
    controllers: Option<Controllers>,
    /// Imported documents write only while this is `Absent`.
    presence: Presence,
    /// Whether the old tool may have written since the documents were rendered.
    has_shadowed: bool,
    read: Option<SuspendedRead>,
    reads_started: u64,
    suspensions: Suspensions,
    counts: Counts,
    /// The documents that have had no good render since the switch. An older one may be behind the old tool's.
    outdated: BTreeSet<(RecordName, ClusterName)>,
}

fn is_imported(record: &RecordName) -> bool {
    record.document().is_some_and(|id| id.kind.is_imported())
}

impl Shadow {
    pub fn new(context: &ReconcilerContext, home: &Api, store: &Store, tasks: Tasks<ShadowEvent>) -> Self {
        let mut controllers = None;
        if context.mode != Mode::Preview {
            controllers = Controllers::watch(&context.config, home, &tasks.map(ShadowEvent::Controller));
        }
        Self {
            repo_config: context.config.name.clone(),
            has_suspensions: context.config.spec.flux.is_some(),
            home: home.clone(),
            store: store.clone(),
            presence: if controllers.is_some() { Presence::Pending } else { Presence::Absent },
            controllers,
            has_shadowed: false,
            read: None,
            reads_started: 0,
            suspensions: Suspensions::default(),
            counts: Counts::new(tasks.map(|counted| ShadowEvent::Counted(Box::new(counted)))),
            outdated: BTreeSet::new(),
            tasks,
        }
    }

    /// Whether the document is shadowing, or may be.
    pub fn covers(&self, record: &RecordName) -> bool {
        self.presence != Presence::Absent && is_imported(record)
    }

    /// Whether the other tool is known to run the document, or may. A process that has just started does not know yet.
    pub fn has_seen_controller(&self, record: &RecordName) -> bool {
        matches!(self.presence, Presence::Present(_)) && is_imported(record)
    }

    /// Whether the document must write nothing. `is_current` if its planner is told what the newest commit wants.
    pub fn keeps_back(
        &mut self,
        record: &RecordName,
        document: &DocumentEntry,
        cluster: &ClusterName,
        is_current: bool,
        records: &Records,
    ) -> bool {
        if self.controllers.is_none() {
            return false;
        }
        self.suspensions.note_sources(record, document);
        let key = (record.clone(), cluster.clone());
        if is_current {
            self.outdated.remove(&key);
        }
        self.covers(record) || self.outdated.contains(&key) || self.suspensions.is_new(record, records)
    }

    /// What the switch says to the children of `ancestor`, whose definitions may be older or newer than the cluster's.
    pub fn gate_below(&self, ancestor: &RecordName, is_left_out: bool, records: &Records) -> Gate {
        if self.suspensions.is_new(ancestor, records) {
            if is_left_out {
                return Gate::Stuck(format!("it waits for {ancestor}, which defines it and is suspended"));
            }
            return Gate::Applying;
        }
        let mut from_ancestor = self.outdated.range((ancestor.clone(), ClusterName::from(""))..);
        if from_ancestor.next().is_some_and(|(record, _)| record == ancestor) {
            return Gate::Waiting(format!(
                "it waits for {ancestor}, which defines it, to be rendered after the switch"
            ));
        }
        Gate::Open
    }

    /// Whether every record that is to be paused has been.
    pub fn is_idle(&self) -> bool {
        self.suspensions.is_idle()
    }

    pub fn next_round(&mut self, documents: &Documents, queue: &mut WorkQueue) {
        self.counts.next_round(documents, queue);
    }

    pub fn handle(&mut self, event: ShadowEvent, documents: &mut Documents, queue: &mut WorkQueue) {
        match event {
            ShadowEvent::Controller(change) => {
                if let Some(controllers) = &mut self.controllers {
                    controllers.handle(change);
                }
            }
            ShadowEvent::Suspended(serial, result) => {
                if serial == self.reads_started
                    && let Some(read) = &mut self.read
                {
                    read.result = Some(result.map(|suspended| self.suspensions = Suspensions::new(suspended)));
                }
            }
            ShadowEvent::PauseFailed(record) => {
                self.suspensions.note_failure(&record);
                queue.add(&record);
            }
            ShadowEvent::Counted(counted) => self.counts.finish(*counted, documents, queue),
        }
    }

    /// Begins or ends the shadowing. Call it before the planners are told of any document.
    pub fn advance(&mut self, pipeline: &mut Pipeline, clusters: &mut Clusters, queue: &mut WorkQueue, now: Instant) {
        let Some(controllers) = &self.controllers else { return };
        let mut presence = controllers.presence();
        match presence {
            Presence::Present(_) => self.read = None,
            Presence::Pending => {}
            Presence::Absent => presence = self.prepare_switch(pipeline, queue, now),
        }
        if presence == self.presence {
            return;
        }
        match &presence {
            Presence::Pending => {}
            Presence::Present(reason) => {
                tracing::info!("shadowing; {reason}");
                self.has_shadowed = true;
            }
            Presence::Absent => self.switch(pipeline.documents_mut(), clusters),
        }
        self.presence = presence;
        queue.add_all();
    }

    /// The controllers are gone. That counts once it is known what is suspended, and what git has now.
    fn prepare_switch(&mut self, pipeline: &mut Pipeline, queue: &mut WorkQueue, now: Instant) -> Presence {
        let Some(read) = &self.read else {
            self.reads_started += 1;
            let serial = self.reads_started;
            let sender = self.tasks.clone();
            let report = move |result| sender.send(ShadowEvent::Suspended(serial, result));
            let task = if self.has_suspensions {
                self.tasks.start(suspensions::read(self.home.clone(), self.repo_config.clone(), report))
            } else {
                self.tasks.start(async move { report(Ok(Suspended::default())) })
            };
            self.read = Some(SuspendedRead { result: None, _task: task });
            if self.has_shadowed {
                // The old tool may have applied a commit that has not been fetched here.
                pipeline.await_all_sources(queue, now);
            }
            return Presence::Pending;
        };
        match (&read.result, pipeline.source_error()) {
            (None, _) => Presence::Pending,
            (Some(Err(why)), _) => Presence::Present(why.clone()),
            _ if !self.has_shadowed => Presence::Absent,
            (_, Some(error)) => Presence::Present(format!("the switch waits for the newest commit: {error}")),
            _ if pipeline.is_reading() => Presence::Pending,
            _ => Presence::Absent,
        }
    }

    fn switch(&mut self, documents: &mut Documents, clusters: &mut Clusters) {
        self.counts.clear();
        for (_, sync) in clusters.iter_mut() {
            for record in documents.records().filter(|record| is_imported(record)) {
                sync.clear_kept_back(record);
            }
        }
        if !std::mem::take(&mut self.has_shadowed) {
            return;
        }
        tracing::info!("no longer shadowing");
        for (record, document) in documents.iter().filter(|(record, _)| is_imported(record)) {
            self.outdated.extend(document.targets().map(|cluster| (record.clone(), cluster.clone())));
        }
        for (record, cluster) in &self.outdated {
            documents.reread_cluster(record, cluster);
        }
    }

    /// Brings the reports of the `changed` documents up to date, and starts the counts and pauses that are due.
    pub fn update(
        &mut self,
        changed: &BTreeSet<RecordName>,
        pipeline: &Pipeline,
        clusters: &mut Clusters,
        records: &Records,
    ) {
        if self.controllers.is_none() {
            return;
        }
        for record in changed.iter().filter(|record| is_imported(record) && !pipeline.documents().is_left_out(record)) {
            let Some(document) = pipeline.documents().get(record) else { continue };
            if self.presence == Presence::Absent {
                let failures = self.tasks.map(ShadowEvent::PauseFailed);
                self.suspensions.take_over(record, document, records, &self.store, &failures);
                continue;
            }
            for (cluster, sync) in clusters.iter_mut().filter(|(_, sync)| sync.planner().knows(record)) {
                match &self.presence {
                    Presence::Present(reason) => {
                        sync.planner_mut().forget_versions(record);
                        let (count, is_current) = self.counts.review(record, cluster, sync);
                        let phase = match count {
                            Some(count) if document.is_manual() && !count.is_zero() => Phase::Shadowing(format!(
                                "it would change 0 objects by itself; once promoted, {}",
                                count.describe(reason)
                            )),
                            Some(count) => Phase::Shadowing(count.describe(reason)),
                            None => Phase::Waiting("nothing is written; it is being compared with the cluster".into()),
                        };
                        sync.set_kept_back(record, phase, !is_current);
                    }
                    _ => sync.set_kept_back(record, Phase::Working, true),
                }
            }
        }
        self.counts.start_due(pipeline, clusters);
    }
}
