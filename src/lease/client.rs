//! The requests about one Lease.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Replica,
    rules::{FETCH_REQUESTED, HANDOVER_REQUESTED, LEASE_DURATION, Lease, REPLICA},
};
use crate::{
    cluster::{Api, ApiError, Query, Scope, follow_named},
    model::{Change, Kind, Resource, lock},
    sys::task,
};

/// A renewal that hangs must leave time for another.
const DEADLINE: Duration = Duration::from_secs(4);

pub(super) struct LeaseClient {
    api: Api,
    pub namespace: String,
    name: String,
    /// `None` in a command, which hands nothing over.
    replica: Option<Arc<Replica>>,
    /// The holder changed, or a standby asks for something. The signal only saves waiting for the next read.
    pub changed: Arc<Notify>,
    _watch: AbortOnDropHandle<()>,
}

fn resource() -> Resource {
    let kind = Kind::new("coordination.k8s.io", "Lease");
    Resource { kind, version: "v1".into(), plural: "leases".into(), namespaced: true, has_status: true }
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// The change to a Lease's spec that gives it to `holder`, or renews it.
fn held_by(seen: Option<&Lease>, holder: &str) -> Value {
    let mut spec =
        json!({"holderIdentity": holder, "leaseDurationSeconds": LEASE_DURATION.as_secs(), "renewTime": now()});
    if seen.is_none_or(|seen| seen.holder != holder) {
        spec["acquireTime"] = now().into();
        spec["leaseTransitions"] = seen.map_or(0, |seen| (seen.transitions + 1).min(i32::MAX as u64)).into();
    }
    spec
}

async fn watch(api: Api, namespace: String, name: String, changed: Arc<Notify>) {
    let last = Mutex::new(None);
    let report = |change: Change<Lease>| {
        let current = match change {
            Change::Listed(leases) => {
                leases.into_iter().next().map(|lease| (lease.holder, lease.fetch_request, lease.handover_request))
            }
            Change::Seen(lease) => Some((lease.holder, lease.fetch_request, lease.handover_request)),
            Change::Gone(_) => None,
            Change::Interrupted | Change::Resumed | Change::Lost(_) => return,
        };
        let mut last = lock(&last);
        if *last != current {
            *last = current;
            changed.notify_one();
        }
    };
    let scope = Scope { resource: resource(), namespace, labels: String::new() };
    follow_named(api, scope, Some(&name), |object| Lease::read(&object), report).await;
}

impl std::fmt::Display for LeaseClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the Lease {}/{}", self.namespace, self.name)
    }
}

impl LeaseClient {
    pub fn new(api: &Api, namespace: String, repo_config: &str, replica: Option<Arc<Replica>>) -> Self {
        let api = api.urgent(DEADLINE);
        let name = format!("towline-{repo_config}");
        let changed = Arc::new(Notify::new());
        let watching = task::spawn(watch(api.clone(), namespace.clone(), name.clone(), changed.clone()));
        Self { api, namespace, name, replica, changed, _watch: AbortOnDropHandle::new(watching) }
    }

    fn path(&self) -> String {
        format!("{}/{}", resource().collection(&self.namespace), self.name)
    }

    pub async fn read(&self) -> Result<Option<Lease>, ApiError> {
        Ok(self.api.find(&self.path()).await?.as_ref().map(Lease::read))
    }

    /// The server answers with a conflict unless the Lease is still as `seen`.
    pub async fn acquire_or_renew(&self, seen: Option<&Lease>, me: &str) -> Result<Lease, ApiError> {
        let mut annotations = json!({});
        if let Some(replica) = &self.replica {
            annotations[REPLICA] = format!("{} {me}", replica.mark(&self.api.namespace())).into();
        }
        let spec = held_by(seen, me);
        if seen.is_some_and(|seen| seen.holder != me) {
            annotations[HANDOVER_REQUESTED] = Value::Null;
        }
        let held = match seen {
            Some(seen) => self.change(seen, spec, annotations).await,
            None => {
                let metadata = json!({"name": self.name, "annotations": annotations});
                let body = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
                self.api.create(&resource().collection(&self.namespace), &body, Query::WRITE).await
            }
        };
        held.map(|object| Lease::read(&object))
    }

    /// Only `successor` can then take it at once. With none, anyone can.
    pub async fn release(&self, me: &str, successor: Option<&str>) -> Result<(), ApiError> {
        loop {
            let Some(seen) = self.read().await?.filter(|lease| lease.holder == me) else { return Ok(()) };
            let spec = successor.map_or(json!({"holderIdentity": null}), |successor| held_by(Some(&seen), successor));
            match self.change(&seen, spec, json!({HANDOVER_REQUESTED: null})).await {
                Err(error) if error.code == 409 => {}
                released => return released.map(drop),
            }
        }
    }

    pub async fn request_fetch(&self) -> Result<(), ApiError> {
        self.api
            .merge(&self.path(), &json!({"metadata": {"annotations": {FETCH_REQUESTED: now()}}}), Query::WRITE)
            .await
            .map(drop)
    }

    pub async fn request_handover(&self, seen: &Lease, me: &str) -> Result<(), ApiError> {
        self.change(seen, json!({}), json!({HANDOVER_REQUESTED: me})).await.map(drop)
    }

    async fn change(&self, seen: &Lease, spec: Value, annotations: Value) -> Result<Value, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": seen.version, "annotations": annotations}, "spec": spec});
        self.api.merge(&self.path(), &patch, Query::WRITE).await
    }
}
