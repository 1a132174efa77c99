//! Reading Argo CD's namespace, again whenever something in it changes.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    cluster::{self, Api, ApiError, Scope},
    import::argocd::clusters::SECRET_TYPE_LABEL,
    model::{
        Change, Kind, Resource,
        json::{items, secret_value},
    },
};

const RETRY: Duration = Duration::from_secs(2);
/// The keys of a repository Secret that a translation may see. Of the others it learns only that they are there.
const PUBLIC_KEYS: [&str; 6] = ["url", "type", "name", "project", "enableOCI", "insecure"];

#[derive(Default)]
pub(in crate::reconcile) struct Reading {
    /// As `argocd::Settings::live`.
    pub objects: Vec<Value>,
    /// With their credentials.
    pub cluster_secrets: Vec<Value>,
}

/// Reads once for each new value of `asked`, which its watches raise too, and reports that value with the result.
pub(super) async fn follow(
    api: Api,
    namespace: String,
    asked: Arc<watch::Sender<u64>>,
    report: impl Fn(u64, Result<Reading, String>),
) {
    let watch = |kind: Kind, version: &str, labels: &str, name: Option<&'static str>| {
        let plural = format!("{}s", kind.name().to_lowercase());
        let resource = Resource { kind, version: version.into(), plural, namespaced: true, has_status: false };
        let scope = Scope { resource, namespace: namespace.clone(), labels: labels.into() };
        cluster::follow_named(api.clone(), scope, name, drop, |change| {
            if matches!(change, Change::Listed(_) | Change::Seen(()) | Change::Gone(())) {
                asked.send_modify(|serial| *serial += 1);
            }
        })
    };
    let read_when_asked = async {
        let mut serials = asked.subscribe();
        loop {
            let serial = *serials.borrow_and_update();
            let result = Box::pin(read(&api, &namespace)).await;
            let wait = if result.is_ok() { Duration::MAX } else { RETRY };
            report(serial, result.map_err(|error| format!("cannot read Argo CD's settings in {namespace}: {error}")));
            tokio::time::timeout(wait, serials.changed()).await.ok();
        }
    };
    // AppProjects are read each round instead, since a watch would keep asking for a CRD that is gone.
    tokio::join!(
        Box::pin(watch(Kind::SECRET.into(), "v1", SECRET_TYPE_LABEL, None)),
        Box::pin(watch(Kind::CONFIG_MAP.into(), "v1", "", Some("argocd-cm"))),
        read_when_asked,
    );
}

async fn read(api: &Api, namespace: &str) -> Result<Reading, ApiError> {
    let secrets = format!("/api/v1/namespaces/{namespace}/secrets?labelSelector={SECRET_TYPE_LABEL}");
    let settings = format!("/api/v1/namespaces/{namespace}/configmaps/argocd-cm");
    let projects = format!("/apis/argoproj.io/v1alpha1/namespaces/{namespace}/appprojects");
    let (secrets, settings, projects) = tokio::try_join!(api.get(&secrets), api.find(&settings), api.find(&projects))?;
    let mut reading = Reading::default();
    if let Some(settings) = settings {
        reading.objects.push(part_of(&settings, "v1", "ConfigMap", "data", settings["data"].clone()));
    }
    for project in items(&projects.unwrap_or_default()["items"]) {
        reading.objects.push(part_of(project, "argoproj.io/v1alpha1", "AppProject", "spec", project["spec"].clone()));
    }
    for secret in items(&secrets["items"]) {
        if secret["metadata"]["labels"][SECRET_TYPE_LABEL] == "cluster" {
            reading
                .cluster_secrets
                .push(json!({"kind": "Secret", "metadata": secret["metadata"], "data": secret["data"]}));
            continue;
        }
        let mut shown = json!({});
        for key in secret["data"].as_object().into_iter().flat_map(|data| data.keys()) {
            let value = secret_value(secret, key);
            let is_public = PUBLIC_KEYS.contains(&key.as_str()) || value.is_empty();
            shown[key] = if is_public { value.into() } else { "***".into() };
        }
        reading.objects.push(part_of(secret, "v1", "Secret", "stringData", shown));
    }
    Ok(reading)
}

/// Without what changes at every write, so that two readings can be compared.
fn part_of(object: &Value, api_version: &str, kind: &str, field: &str, value: Value) -> Value {
    let metadata = &object["metadata"];
    let metadata = json!({"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, field: value})
}
