//! The ConfigMaps and Secrets that a workload's pods use.

use serde_json::Value;

use super::{Kind, ObjectId, json::items};

/// Their `ObjectId::key`s, sorted. Any kind with a pod template counts as a workload.
pub(crate) fn references(workload: &Value, namespace: &str) -> Box<[u64]> {
    let spec = workload["spec"].get("jobTemplate").map_or(&workload["spec"], |job| &job["spec"]);
    let pod = &spec["template"]["spec"];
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
    for container in items(&pod["containers"]).iter().chain(items(&pod["initContainers"])) {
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

    let mut keys = Vec::new();
    for (kind, names) in [(Kind::CONFIG_MAP, config_maps), (Kind::SECRET, secrets)] {
        for name in names.into_iter().filter_map(Value::as_str) {
            keys.push(ObjectId::new(kind.into(), namespace, name).key());
        }
    }
    keys.sort_unstable();
    keys.dedup();
    keys.into()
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
