//! One RepoConfig on one cluster: its keeper, and the watches and requests that the keeper asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    mailbox::{Mailbox, Message, Task},
    stewards::{Brief, Stewards},
    strays::{Survey, survey},
};
use crate::{
    applier::Rendition,
    cluster::{self, Api, Connection, Scope},
    metrics::Meter,
    model::{
        Catalog, Change, ClusterName, Failure, HOME, Kind, Live, ObjectId, Outcome, Probe, RecordName, Remove, Request,
        Resource, json::text, marks::OWNER_LABEL,
    },
    plan::{Keeper, Phase, Report, Setup},
    steward::Word,
};

pub(super) enum News {
    Observed {
        kind: Kind,
        watch: u64,
        change: Change<(ObjectId, Live)>,
    },
    Finished(ObjectId, Outcome),
    Discovered(Option<Arc<Catalog>>),
    Probed(Probe, Result<bool, Failure>),
    Surveyed(Survey),
    /// A StorageClass's name, and whether it waits for a claim's first consumer.
    StorageClass(Change<(Box<str>, bool)>),
    Word(RecordName, Word),
}

pub(super) struct Site {
    pub keeper: Keeper,
    pub stewards: Stewards,
    pub connection: Connection,
    pub address: Address,
    repo_config: Arc<str>,
    watches: BTreeMap<u64, Task>,
    storage_watch: Option<Task>,
    late_binding: BTreeSet<Box<str>>,
}

/// Where a site's tasks send their news.
#[derive(Clone)]
pub(super) struct Address {
    pub cluster: ClusterName,
    pub serial: u64,
    pub mailbox: Mailbox,
    pub meter: Arc<Meter>,
}

impl Address {
    pub fn send(&self, news: News) {
        self.mailbox.send(Message::Site { cluster: self.cluster.clone(), serial: self.serial, news });
    }
}

impl Site {
    pub fn new(address: Address, connection: Connection, setup: Setup, now: Instant) -> Self {
        Self {
            repo_config: setup.repo_config.as_str().into(),
            storage_watch: None,
            late_binding: BTreeSet::new(),
            keeper: Keeper::new(setup, connection.catalog.clone(), now),
            connection,
            address,
            stewards: Stewards::default(),
            watches: BTreeMap::new(),
        }
    }

    /// Gives the document that must be looked at again for a reason that the keeper does not know.
    pub fn hear(&mut self, news: News, now: Instant) -> Option<RecordName> {
        match news {
            News::Observed { kind, watch, change } => self.keeper.observe(&kind, watch, change),
            News::Finished(id, outcome) => self.keeper.finished(&id, outcome, now),
            News::Discovered(catalog) => self.keeper.discovered(catalog, now),
            News::Probed(probe, exists) => self.keeper.probed(&probe, exists, now),
            News::Word(record, Word::Bulletin(bulletin)) => {
                self.stewards.hear(&record, bulletin, &mut self.keeper, now);
                return Some(record);
            }
            News::StorageClass(change) => self.see_storage_class(change),
            // These concern more than one cluster's site.
            News::Word(..) | News::Surveyed(_) => {}
        }
        None
    }

    pub fn brief(&mut self, brief: Brief, now: Instant) {
        self.stewards.brief(brief, &self.connection.api, &self.address, &mut self.keeper, now);
    }

    pub fn report(&self, record: &RecordName, now: Instant) -> Option<Report> {
        Some(self.stewards.amend(record, self.keeper.report(record)?, now))
    }

    /// What the document's dependants go by.
    pub fn readiness(&self, record: &RecordName) -> Option<Phase> {
        match (self.keeper.readiness(record)?, self.stewards.failure(record)) {
            (Phase::Applied(_), Some(failure)) => Some(Phase::Failed(failure.clone())),
            (phase, _) => Some(phase),
        }
    }

    pub fn recall(&mut self, record: &RecordName, renditions: Vec<Arc<Rendition>>, failure: Option<String>) {
        let wanted: Vec<_> = renditions.iter().map(|rendition| rendition.wanted.clone()).collect();
        self.keeper.recall(record, &wanted, failure);
        self.stewards.recall(record, renditions);
    }

    fn see_storage_class(&mut self, change: Change<(Box<str>, bool)>) {
        match change {
            Change::Listed(all) => {
                self.late_binding = all.into_iter().filter(|(_, is_late)| *is_late).map(|(name, _)| name).collect();
            }
            Change::Seen((name, true)) => drop(self.late_binding.insert(name)),
            Change::Seen((name, false)) | Change::Gone((name, _)) => drop(self.late_binding.remove(&name)),
            Change::Interrupted => return,
            Change::Lost(failure) => tracing::debug!("cannot tell how claims are bound: {}", failure.message),
        }
        self.keeper.set_late_binding(self.late_binding.clone());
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
        let tell = move |change| address.send(News::StorageClass(change));
        self.address.mailbox.start(cluster::follow(api, scope, read, tell))
    }

    pub fn forget(&mut self, record: &RecordName) {
        self.keeper.forget(record);
        self.stewards.dismiss(record);
    }

    pub fn retry_now(&mut self) {
        self.keeper.retry_now();
        self.stewards.retry_now();
    }

    pub fn advance(&mut self, now: Instant) {
        loop {
            let mut has_news = false;
            for request in self.keeper.next(now) {
                let Some((id, outcome)) = self.start(request) else { continue };
                self.keeper.finished(&id, outcome, now);
                has_news = true;
            }
            if !self.stewards.list(&mut self.keeper) && !has_news {
                break;
            }
        }
        self.review_watches();
        if self.keeper.needs_storage_classes() && self.storage_watch.is_none() {
            self.storage_watch = Some(self.watch_storage_classes());
        }
    }

    /// Like `advance`, but it only reads.
    pub fn rehearse(&mut self, now: Instant) {
        loop {
            self.keeper.rehearse(now).into_iter().for_each(|read| drop(self.start(read)));
            if !self.stewards.list(&mut self.keeper) {
                return self.review_watches();
            }
        }
    }

    fn review_watches(&mut self) {
        let mut old = std::mem::take(&mut self.watches);
        let watch = |(serial, resource)| (serial, old.remove(&serial).unwrap_or_else(|| self.watch(serial, resource)));
        self.watches = self.keeper.watches().filter(|(_, resource)| !resource.kind.is_stand_in()).map(watch).collect();
    }

    /// Gives the outcome of a request that ends at once.
    fn start(&mut self, request: Request) -> Option<(ObjectId, Outcome)> {
        match request {
            Request::Apply(apply) if apply.id.kind.is_stand_in() => {
                Some((apply.id.clone(), self.stewards.apply(&apply.id, &apply.object, &mut self.keeper)))
            }
            Request::Remove(Remove { id, removal, .. }) if id.kind.is_stand_in() => {
                self.stewards.remove(&id, removal).map(|outcome| (id, outcome))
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

    /// Every RepoConfig's objects are watched, so that none is taken from another by mistake.
    fn watch(&self, watch: u64, resource: &Resource) -> Task {
        let scope = Scope { resource: resource.clone(), namespace: String::new(), labels: OWNER_LABEL.into() };
        let (api, address, kind) = (self.connection.api.clone(), self.address.clone(), resource.kind.clone());
        self.address.mailbox.start(async move {
            let tell = |change| address.send(News::Observed { kind: kind.clone(), watch, change });
            cluster::follow(api, scope, |object| Live::read(&kind, &object), tell).await;
        })
    }
}

async fn timed(meter: &Meter, request: impl Future<Output = News>) -> News {
    let (started, news) = (Instant::now(), request.await);
    if let News::Finished(_, outcome) = &news {
        meter.applies.note(started.elapsed(), matches!(outcome, Outcome::Failed(_)));
    }
    news
}

async fn execute(api: &Api, request: Request, repo_config: &str, is_home: bool) -> News {
    match request {
        Request::Apply(apply) => News::Finished(apply.id.clone(), cluster::apply(api, &apply).await),
        Request::Remove(remove) => News::Finished(remove.id.clone(), cluster::remove(api, &remove).await),
        Request::Probe(probe) => {
            let exists = cluster::probe(api, &probe).await;
            News::Probed(probe, exists)
        }
        Request::Survey(resources) => News::Surveyed(Box::pin(survey(api, resources, repo_config, is_home)).await),
        Request::Discover => News::Discovered(cluster::discover(api).await.ok().map(Arc::new)),
    }
}
