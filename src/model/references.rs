//! The ConfigMaps and Secrets that a workload's pods use.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Kind, ObjectId, json::items};

/// Their `ObjectId::key`s, sorted. Any kind with a pod template counts as a workload.
pub(crate) fn references(workload: &Value, namespace: &str) -> Box<[u64]> {
    let used = used_by_pod(pod_template(workload), namespace);
    let mut keys: Vec<_> = used.iter().map(ObjectId::key).collect();
    keys.sort_unstable();
    keys.into()
}

/// The `spec` of a workload's Pods.
pub(crate) fn pod_template(workload: &Value) -> &Value {
    let spec = workload["spec"].get("jobTemplate").map_or(&workload["spec"], |job| &job["spec"]);
    &spec["template"]["spec"]
}

/// What a Pod's `spec` names.
pub(crate) fn used_by_pod(pod: &Value, namespace: &str) -> BTreeSet<ObjectId> {
    let mut config_maps = Vec::new();
    let mut secrets = Vec::new();
    for volume in items(&pod["volumes"]) {
        config_maps.push(&volume["configMap"]["name"]);
        secrets.push(&volume["secret"]["secretName"]);
        for source in items(&volume["projected"]["sources"]) {
            config_maps.push(&source["configMap"]["name"]);
            secrets.push(&source["secret"]["name"]);
        }
    }
    for container in ["containers", "initContainers", "ephemeralContainers"].iter().flat_map(|list| items(&pod[list])) {
        for variable in items(&container["env"]) {
            config_maps.push(&variable["valueFrom"]["configMapKeyRef"]["name"]);
            secrets.push(&variable["valueFrom"]["secretKeyRef"]["name"]);
        }
        for source in items(&container["envFrom"]) {
            config_maps.push(&source["configMapRef"]["name"]);
            secrets.push(&source["secretRef"]["name"]);
        }
    }
    secrets.extend(items(&pod["imagePullSecrets"]).iter().map(|secret| &secret["name"]));

    let mut used = BTreeSet::new();
    for (kind, names) in [(Kind::CONFIG_MAP, config_maps), (Kind::SECRET, secrets)] {
        for name in names.into_iter().filter_map(Value::as_str) {
            used.insert(ObjectId::new(kind.into(), namespace, name));
        }
    }
    used
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn volumes_variables_and_pull_secrets_all_count() {
        let container = json!({
            "env": [{"name": "A", "value": "plain"}, {"valueFrom": {"secretKeyRef": {"name": "env"}}}],
            "envFrom": [{"configMapRef": {"name": "all"}}],
        });
        let pod = json!({
            "initContainers": [container],
            "volumes": [{"projected": {"sources": [{"configMap": {"name": "files"}}]}}],
            "imagePullSecrets": [{"name": "pull"}],
        });
        let used = [("Secret", "env"), ("ConfigMap", "all"), ("ConfigMap", "files"), ("Secret", "pull")];
        let mut expected = used.map(|(kind, name)| ObjectId::new(kind.into(), "web", name).key());
        expected.sort_unstable();
        assert_eq!(*references(&json!({"spec": {"template": {"spec": pod}}}), "web"), expected);
    }
}
