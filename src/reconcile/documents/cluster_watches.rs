//! Watching what renders have read from their clusters: Secrets, ConfigMaps, and the list of APIs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    cluster::{self, Api, Scope},
    model::{Capabilities, Change, ClusterName, Kind, ObjectId, Resource, json::text},
    reconcile::tasks::{TaskHandle, Tasks},
    render::ClusterInputs,
};

/// An API shows a moment after its CRD, so the list is read soon after a change, and once more later.
const READS_AFTER: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(3)];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Watched {
    Object(ObjectId),
    Apis,
}

#[derive(Clone)]
pub(in crate::reconcile) enum ClusterChange {
    /// With its resourceVersion, or `None` if it is missing.
    Object(ObjectId, Option<String>),
    Apis(Arc<Capabilities>),
}

pub(super) struct ClusterWatches {
    tasks: Tasks<(ClusterName, ClusterChange)>,
    running: BTreeMap<(ClusterName, Watched), TaskHandle>,
}

pub(super) fn watched_by(inputs: &ClusterInputs) -> impl Iterator<Item = Watched> {
    inputs.objects.keys().cloned().map(Watched::Object).chain(inputs.capabilities.as_ref().map(|_| Watched::Apis))
}

impl ClusterChange {
    pub(super) fn outdates(&self, inputs: &ClusterInputs) -> bool {
        match self {
            Self::Object(id, version) => inputs.objects.get(id).is_some_and(|read| read != version),
            Self::Apis(new) => inputs.capabilities.as_ref().is_some_and(|read| read != new),
        }
    }
}

impl ClusterWatches {
    pub fn new(tasks: Tasks<(ClusterName, ClusterChange)>) -> Self {
        Self { tasks, running: BTreeMap::new() }
    }

    /// A new watch first reports how things stand, so no change since the render is missed.
    pub fn start(&mut self, cluster: &ClusterName, api: &Api, logins: Option<&Api>, inputs: &ClusterInputs) {
        for watched in watched_by(inputs) {
            self.running.entry((cluster.clone(), watched.clone())).or_insert_with(|| {
                let cluster = cluster.clone();
                let changes = self.tasks.map(move |change| (cluster.clone(), change));
                let send = move |change| changes.send(change);
                match watched {
                    Watched::Object(id) => self.tasks.start(watch_object(logins.unwrap_or(api).clone(), id, send)),
                    Watched::Apis => self.tasks.start(watch_apis(api.clone(), send)),
                }
            });
        }
    }

    pub fn retain(&mut self, is_needed: impl Fn(&(ClusterName, Watched)) -> bool) {
        self.running.retain(|key, _| is_needed(key));
    }

    pub fn has(&self, cluster: &ClusterName, id: &ObjectId) -> bool {
        self.running.contains_key(&(cluster.clone(), Watched::Object(id.clone())))
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }
}

/// Only metadata is sent.
fn scope(kind: Kind, namespace: &str) -> Scope {
    let plural = format!("{}s", kind.name().to_lowercase());
    let resource =
        Resource { kind, version: "v1".into(), plural, namespaced: !namespace.is_empty(), has_status: false };
    Scope { resource, namespace: namespace.into(), labels: String::new() }
}

async fn watch_object(api: Api, id: ObjectId, send: impl Fn(ClusterChange)) {
    let read = |object: Value| text(&object["metadata"]["resourceVersion"]).to_owned();
    let report = |change| match change {
        Change::Listed(mut versions) => send(ClusterChange::Object(id.clone(), Vec::pop(&mut versions))),
        Change::Seen(version) => send(ClusterChange::Object(id.clone(), Some(version))),
        Change::Gone(_) => send(ClusterChange::Object(id.clone(), None)),
        Change::Lost(failure) => tracing::warn!("a change of {id} would go unseen: {}", failure.message),
        Change::Interrupted | Change::Resumed => {}
    };
    cluster::follow_named(api, scope(id.kind.clone(), &id.namespace), Some(&id.name), read, report).await;
}

/// An upgrade of the cluster cuts the watches, so its new version is seen too. If they are refused, each failure
/// causes a read.
async fn watch_apis(api: Api, send: impl Fn(ClusterChange)) {
    let changed = Notify::new();
    let follow = |kind: Kind| cluster::follow(api.clone(), scope(kind, ""), drop, |_| changed.notify_one());
    let read = async {
        loop {
            changed.notified().await;
            for wait in READS_AFTER {
                tokio::time::sleep(wait).await;
                if let Ok(capabilities) = Box::pin(cluster::capabilities(&api)).await {
                    send(ClusterChange::Apis(capabilities.into()));
                }
            }
        }
    };
    tokio::join!(follow(Kind::CRD.into()), follow(Kind::new("apiregistration.k8s.io", "APIService")), read);
}
