//! The requests about one Lease.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::rules::{FETCH_REQUESTED, LEASE_DURATION, Lease};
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
    /// The holder changed, or a standby asks for a fetch. The signal only saves waiting for the next read.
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

async fn watch(api: Api, namespace: String, name: String, changed: Arc<Notify>) {
    let last = Mutex::new(None);
    let report = |change: Change<Lease>| {
        let current = match change {
            Change::Listed(leases) => leases.into_iter().next().map(|lease| (lease.holder, lease.fetch_request)),
            Change::Seen(lease) => Some((lease.holder, lease.fetch_request)),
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
    pub fn new(api: &Api, namespace: String, repo_config: &str) -> Self {
        let api = api.urgent(DEADLINE);
        let name = format!("towline-{repo_config}");
        let changed = Arc::new(Notify::new());
        let watching = task::spawn(watch(api.clone(), namespace.clone(), name.clone(), changed.clone()));
        Self { api, namespace, name, changed, _watch: AbortOnDropHandle::new(watching) }
    }

    fn path(&self) -> String {
        format!("{}/{}", resource().collection(&self.namespace), self.name)
    }

    pub async fn read(&self) -> Result<Option<Lease>, ApiError> {
        Ok(self.api.find(&self.path()).await?.as_ref().map(Lease::read))
    }

    /// The server answers with a conflict unless the Lease is still as `seen`.
    pub async fn acquire_or_renew(&self, seen: Option<&Lease>, me: &str) -> Result<Lease, ApiError> {
        let mut spec =
            json!({"holderIdentity": me, "leaseDurationSeconds": LEASE_DURATION.as_secs(), "renewTime": now()});
        if seen.is_none_or(|seen| seen.holder != me) {
            spec["acquireTime"] = now().into();
            spec["leaseTransitions"] = seen.map_or(0, |seen| (seen.transitions + 1).min(i32::MAX as u64)).into();
        }
        let held = match seen {
            Some(seen) => self.change(seen, spec).await,
            None => {
                let metadata = json!({"name": self.name});
                let body = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
                self.api.create(&resource().collection(&self.namespace), &body, Query::WRITE).await
            }
        };
        held.map(|object| Lease::read(&object))
    }

    pub async fn release(&self, me: &str) -> Result<(), ApiError> {
        loop {
            let Some(seen) = self.read().await?.filter(|lease| lease.holder == me) else { return Ok(()) };
            match self.change(&seen, json!({"holderIdentity": null})).await {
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

    async fn change(&self, seen: &Lease, spec: Value) -> Result<Value, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": seen.version}, "spec": spec});
        self.api.merge(&self.path(), &patch, Query::WRITE).await
    }
}
