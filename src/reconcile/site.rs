//! One RepoConfig on one cluster: its planner, and the watches and requests that the planner asks for.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use super::{
    controllers::{Brief, Controllers},
    mailbox::{Mailbox, Message, Task},
    strays::{Survey, survey},
    watches::{WatchEvent, Watches},
};
use crate::{
    cluster::{self, Api, Connection, Scope},
    kinds::{ControllerEvent, RenderResult},
    metrics::Meter,
    model::{
        ApiResources, Change, ClusterName, Failure, HOME, Kind, ObjectId, Outcome, Probe, RecordName, Remove, Request,
        Resource, json::text,
    },
    plan::{Phase, Planner, Report, Setup},
};

pub(super) enum ClusterEvent {
    Observed(WatchEvent),
    Finished(ObjectId, Outcome),
    Discovered(Option<Arc<ApiResources>>),
    Probed(Probe, Result<bool, Failure>),
    Surveyed(Survey),
    /// A StorageClass's name, and whether it waits for a claim's first consumer.
    StorageClass(Change<(Box<str>, bool)>),
    ControllerEvent(RecordName, ControllerEvent),
}

pub(super) struct ClusterSync {
    pub planner: Planner,
    pub controllers: Controllers,
    pub connection: Connection,
    pub address: ClusterSender,
    repo_config: Arc<str>,
    watches: Watches,
    storage_watch: Option<Task>,
    late_binding: BTreeSet<Box<str>>,
}

/// Where a site's tasks send their news.
#[derive(Clone)]
pub(super) struct ClusterSender {
    pub cluster: ClusterName,
    pub serial: u64,
    pub mailbox: Mailbox,
    pub meter: Arc<Meter>,
}

impl ClusterSender {
    pub fn send(&self, news: ClusterEvent) {
        self.mailbox.send(Message::ClusterSync { cluster: self.cluster.clone(), serial: self.serial, news });
    }
}

impl ClusterSync {
    pub fn new(address: ClusterSender, connection: Connection, setup: Setup, now: Instant) -> Self {
        Self {
            watches: Watches::new(&connection, &setup.repo_config, {
                let address = address.clone();
                move |event| address.send(ClusterEvent::Observed(event))
            }),
            repo_config: setup.repo_config.as_str().into(),
            storage_watch: None,
            late_binding: BTreeSet::new(),
            planner: Planner::new(setup, connection.api_resources.clone(), now),
            connection,
            address,
            controllers: Controllers::default(),
        }
    }

    /// Gives the document that must be looked at again for a reason that the planner does not know.
    pub fn handle(&mut self, news: ClusterEvent, now: Instant) -> Option<RecordName> {
        match news {
            ClusterEvent::Observed(event) => self.watches.handle(event, &mut self.planner),
            ClusterEvent::Finished(id, outcome) => self.planner.finished(&id, outcome, now),
            ClusterEvent::Discovered(api_resources) => self.planner.discovered(api_resources, now),
            ClusterEvent::Probed(probe, exists) => self.planner.probed(&probe, exists, now),
            ClusterEvent::ControllerEvent(record, ControllerEvent::ControllerStatus(status)) => {
                self.controllers.handle(&record, status, &mut self.planner, now);
                return Some(record);
            }
            ClusterEvent::StorageClass(change) => self.see_storage_class(change),
            // These concern more than one cluster's site.
            ClusterEvent::ControllerEvent(..) | ClusterEvent::Surveyed(_) => {}
        }
        None
    }

    pub fn brief(&mut self, brief: Brief, now: Instant) {
        self.controllers.brief(brief, &self.connection.api, &self.address, &mut self.planner, now);
    }

    pub fn report(&self, record: &RecordName, now: Instant) -> Option<Report> {
        Some(self.controllers.amend(record, self.planner.report(record)?, now))
    }

    /// What the document's dependants go by.
    pub fn readiness(&self, record: &RecordName) -> Option<Phase> {
        match (self.planner.readiness(record)?, self.controllers.failure(record)) {
            (Phase::Applied(_), Some(failure)) => Some(Phase::Failed(failure.clone())),
            (phase, _) => Some(phase),
        }
    }

    pub fn recall(&mut self, record: &RecordName, render_results: Vec<Arc<RenderResult>>, failure: Option<String>) {
        let wanted: Vec<_> = render_results.iter().map(|render_result| render_result.wanted.clone()).collect();
        self.planner.recall(record, &wanted, failure);
        self.controllers.recall(record, render_results);
    }

    fn see_storage_class(&mut self, change: Change<(Box<str>, bool)>) {
        match change {
            Change::Listed(all) => {
                self.late_binding = all.into_iter().filter(|(_, is_late)| *is_late).map(|(name, _)| name).collect();
            }
            Change::Seen((name, true)) => drop(self.late_binding.insert(name)),
            Change::Seen((name, false)) | Change::Gone((name, _)) => drop(self.late_binding.remove(&name)),
            Change::Interrupted | Change::Resumed => return,
            Change::Lost(failure) => tracing::debug!("cannot tell how claims are bound: {}", failure.message),
        }
        self.planner.set_late_binding(self.late_binding.clone());
    }

    fn watch_storage_classes(&self) -> Task {
        let resource = Resource {
            kind: Kind::new("storage.k8s.io", "StorageClass"),
            version: "v1".into(),
            plural: "storageclasses".into(),
            namespaced: false,
            // The metadata is not enough.
            has_status: true,
        };
        let scope = Scope { resource, namespace: String::new(), labels: String::new() };
        let (api, address) = (self.connection.api.clone(), self.address.clone());
        let read = |class: serde_json::Value| {
            (text(&class["metadata"]["name"]).into(), class["volumeBindingMode"] == "WaitForFirstConsumer")
        };
        let tell = move |change| address.send(ClusterEvent::StorageClass(change));
        self.address.mailbox.start(cluster::follow(api, scope, read, tell))
    }

    pub fn forget(&mut self, record: &RecordName) {
        self.planner.forget(record);
        self.controllers.dismiss(record);
    }

    pub fn retry_now(&mut self) {
        self.planner.retry_now();
        self.controllers.retry_now();
    }

    pub fn advance(&mut self, now: Instant) {
        self.watches.update(&mut self.planner);
        loop {
            let mut has_news = false;
            for request in self.planner.next(now) {
                let Some((id, outcome)) = self.start(request) else { continue };
                self.planner.finished(&id, outcome, now);
                has_news = true;
            }
            if !self.controllers.list(&mut self.planner) && !has_news {
                break;
            }
        }
        self.watches.update(&mut self.planner);
        if self.planner.needs_storage_classes() && self.storage_watch.is_none() {
            self.storage_watch = Some(self.watch_storage_classes());
        }
    }

    /// Like `advance`, but it only reads.
    pub fn dry_run(&mut self, now: Instant) {
        self.watches.update(&mut self.planner);
        loop {
            self.planner.dry_run(now).into_iter().for_each(|read| drop(self.start(read)));
            if !self.controllers.list(&mut self.planner) {
                return self.watches.update(&mut self.planner);
            }
        }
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
                let (api, address) = (self.connection.api.clone(), self.address.clone());
                let repo_config = self.repo_config.clone();
                let work = async move {
                    // The box keeps each wrapper from holding, and copying, the whole of a large future.
                    let news = Box::pin(execute(&api, request, &repo_config, &*address.cluster == HOME));
                    address.send(timed(&address.meter, news).await);
                };
                self.address.mailbox.start(work).detach();
                None
            }
        }
    }
}

async fn timed(meter: &Meter, request: impl Future<Output = ClusterEvent>) -> ClusterEvent {
    let (started, news) = (Instant::now(), request.await);
    if let ClusterEvent::Finished(_, outcome) = &news {
        meter.applies.note(started.elapsed(), matches!(outcome, Outcome::Failed(_)));
    }
    news
}

async fn execute(api: &Api, request: Request, repo_config: &str, is_home: bool) -> ClusterEvent {
    match request {
        Request::Apply(apply) => ClusterEvent::Finished(apply.id.clone(), cluster::apply(api, &apply).await),
        Request::Remove(remove) => ClusterEvent::Finished(remove.id.clone(), cluster::remove(api, &remove).await),
        Request::Probe(probe) => {
            let exists = cluster::probe(api, &probe).await;
            ClusterEvent::Probed(probe, exists)
        }
        Request::Survey(resources) => {
            ClusterEvent::Surveyed(Box::pin(survey(api, resources, repo_config, is_home)).await)
        }
        Request::Discover => ClusterEvent::Discovered(cluster::discover(api).await.ok().map(Arc::new)),
    }
}
