//! The clusters that the Secrets of one ClusterSecrets define.

use std::{collections::BTreeMap, sync::Mutex};

use serde_json::Value;

use super::{Api, ApiError, Scope, follow, list, secret_kubeconfig::kubeconfig_of};
use crate::{
    config::{ClusterSecretsSpec, Kubeconfig},
    model::{
        CLUSTER_LABEL, Change, ClusterName, Kind, Labels, Resource,
        json::{self, text},
        lock, names,
    },
};

#[derive(Clone, PartialEq)]
pub(super) struct SecretCluster {
    /// `Secret/NAMESPACE/NAME`.
    pub id: String,
    pub name: ClusterName,
    pub labels: Labels,
    pub kubeconfig: Result<Kubeconfig, String>,
}

/// Each Secret's id, and its cluster unless it is gone or defines none.
pub(super) type SecretUpdate = (String, Option<SecretCluster>);

pub(super) enum SecretNews {
    All(BTreeMap<String, SecretCluster>),
    One(SecretUpdate),
}

fn scope(spec: &ClusterSecretsSpec) -> Scope {
    // With no status, only the metadata would be read.
    let resource = Resource {
        kind: Kind::SECRET.into(),
        version: "v1".into(),
        plural: "secrets".into(),
        namespaced: true,
        has_status: true,
    };
    Scope { resource, namespace: spec.namespace.clone(), labels: spec.selector.to_string() }
}

fn read(spec: &ClusterSecretsSpec, secret: &Value) -> SecretUpdate {
    let own_name = text(&secret["metadata"]["name"]);
    let id = format!("Secret/{}/{own_name}", spec.namespace);
    // Cluster API gives a cluster's certificates and keys the same labels as its kubeconfig.
    let Some(kubeconfig) = kubeconfig_of(secret, &spec.allow_exec) else { return (id, None) };
    let name = own_name.strip_suffix("-kubeconfig").unwrap_or(own_name).replace('.', "-");
    if let Err(why) = names::dns_label(&name) {
        tracing::warn!("{id} is no cluster, since its name {why}");
        return (id, None);
    }
    let mut labels: Labels = serde_json::from_value(secret["metadata"]["labels"].clone()).unwrap_or_default();
    labels.insert(CLUSTER_LABEL.into(), name.clone());
    let kubeconfig = kubeconfig.map_err(|why| format!("{id}: {why}"));
    (id.clone(), Some(SecretCluster { id, name: name.into(), labels, kubeconfig }))
}

fn all(updates: Vec<SecretUpdate>) -> SecretNews {
    SecretNews::All(updates.into_iter().filter_map(|(id, cluster)| Some((id, cluster?))).collect())
}

pub(super) async fn list_secrets(home: &Api, spec: &ClusterSecretsSpec) -> Result<SecretNews, ApiError> {
    let scope = scope(spec);
    let mut found = Vec::new();
    let see = |raw: &str| {
        found.push(read(spec, &json::parse(raw.as_bytes())?));
        Ok(())
    };
    list::each_item(home, &scope, None, scope.detail(), see).await?;
    Ok(all(found))
}

/// It never returns. While the Secrets cannot be read, their clusters stay as they were.
pub(super) async fn follow_secrets(home: Api, spec: &ClusterSecretsSpec, report: impl Fn(SecretNews)) {
    let last_error = Mutex::new(String::new());
    let handle = |change: Change<SecretUpdate>| match change {
        Change::Listed(updates) => report(all(updates)),
        Change::Seen(update) => report(SecretNews::One(update)),
        Change::Gone((id, _)) => report(SecretNews::One((id, None))),
        Change::Interrupted | Change::Resumed => {}
        Change::Lost(failure) => {
            if std::mem::replace(&mut *lock(&last_error), failure.message.clone()) != failure.message {
                tracing::warn!("cannot follow the clusters' Secrets in {}: {}", spec.namespace, failure.message);
            }
        }
    };
    follow(home, scope(spec), |secret| read(spec, &secret), handle).await;
}
