//! Sparing kustomize the reading of Kubernetes' schema, which takes five times as long as a usual build.
//!
//! It reads it at the first strategic merge patch, to learn how that kind's lists merge. The schema says nothing of a
//! custom kind, and little of a workload. Where only those are patched, a short one gives the same objects.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    build::StagedFiles,
    folder::NAMES,
    references::{resolve, select},
};
use crate::{
    model::{
        Kind,
        json::{self, text},
    },
    yaml,
};

const WORKLOADS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// These bring a schema of their own, or patches that are not looked at here.
const DOUBTFUL_FIELDS: [&str; 6] =
    ["openapi", "crds", "patchesStrategicMerge", "generators", "transformers", "validators"];

/// The lists of a workload that merge, as in the schema that kustomize and Flux have built in.
pub(super) fn short() -> String {
    let map = |fields: Value| json!({"type": "object", "properties": fields});
    let list = |keys: &[&str], fields: Value| {
        let mut list = json!({"type": "array", "items": map(fields), "x-kubernetes-patch-strategy": "merge"});
        if let [key, ..] = keys {
            list["x-kubernetes-patch-merge-key"] = json!(key);
        }
        if keys.len() > 1 {
            list["x-kubernetes-list-map-keys"] = json!(keys);
        }
        list
    };
    let by = |keys: &[&str]| list(keys, json!({}));
    let metadata = map(json!({"finalizers": by(&[]), "ownerReferences": by(&["uid"])}));
    let container = json!({
        "env": by(&["name"]),
        "ports": by(&["containerPort", "protocol"]),
        "volumeDevices": by(&["devicePath"]),
        "volumeMounts": by(&["mountPath"]),
    });
    let claim = map(json!({"volumeClaimTemplate": map(json!({"metadata": metadata}))}));
    let pod = map(json!({
        "containers": list(&["name"], container.clone()),
        "initContainers": list(&["name"], container),
        "hostAliases": by(&["ip"]),
        "imagePullSecrets": by(&["name"]),
        "topologySpreadConstraints": by(&["topologyKey", "whenUnsatisfiable"]),
        "volumes": list(&["name"], json!({"ephemeral": claim})),
    }));
    let mut workload = map(json!({
        "metadata": metadata,
        "spec": map(json!({"template": map(json!({"metadata": metadata, "spec": pod}))})),
        "status": map(json!({"conditions": by(&["type"])})),
    }));
    let kinds = WORKLOADS.map(|kind| json!({"group": "apps", "version": "v1", "kind": kind}));
    workload["x-kubernetes-group-version-kind"] = json!(kinds);
    json!({"definitions": {"workload": workload}}).to_string()
}

/// Whether the short schema says as much of this object as the whole one.
pub(super) fn covers(value: &Value) -> bool {
    let version = text(&value["apiVersion"]);
    let kind = text(&value["kind"]);
    Kind::versioned(version, kind).0.is_custom() || (version == "apps/v1" && WORKLOADS.contains(&kind))
}

/// The kinds that strategic merge patches are for, if there are any and all seem covered. A target names a kind of any
/// group, so only the output can confirm that.
pub(super) fn patched_kinds(staged: &StagedFiles) -> Option<BTreeSet<String>> {
    let mut kinds = BTreeSet::new();
    for (path, bytes) in &staged.files {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if !NAMES.contains(&name) {
            continue;
        }
        let kustomization: Value = json::parse(bytes).ok()?;
        if DOUBTFUL_FIELDS.iter().any(|field| !select(&kustomization, field).is_empty()) {
            return None;
        }
        for (_, patch) in select(&kustomization, "patches.*") {
            add_kinds(staged, folder, patch, &mut kinds)?;
        }
    }
    // An object may be left out of the output, and a comment may refer to the schema. No template may have ephemeral
    // containers, so the short schema has none.
    let is_doubtful = |line: &str| {
        let comment = line.split_once('#').unwrap_or_default().1;
        line.contains("local-config")
            || line.contains("ephemeralContainers")
            || comment.contains("$ref")
            || comment.contains("$openapi")
    };
    let has_doubts = || staged.files.values().any(|bytes| String::from_utf8_lossy(bytes).lines().any(is_doubtful));
    (!kinds.is_empty() && !has_doubts()).then_some(kinds)
}

fn add_kinds(staged: &StagedFiles, folder: &str, patch: &Value, kinds: &mut BTreeSet<String>) -> Option<()> {
    let field = |name| select(patch, name).pop().map(|(_, value)| value).filter(|value| !value.is_null());
    let body = match field("path").map(text).filter(|path| !path.is_empty()) {
        Some(path) => staged.files.get(&resolve(folder, path)?)?,
        None => text(field("patch")?).as_bytes(),
    };
    for document in yaml::read(body) {
        let value = document.ok()?.value;
        // A list is a JSON patch, which needs no schema.
        if value.is_array() {
            continue;
        }
        let kind = text(if field("target").is_some() { field("target.kind")? } else { &value["kind"] });
        // A target's kind is a regular expression.
        if !covers(&value) || kind.is_empty() || !kind.chars().all(|letter| letter.is_ascii_alphanumeric()) {
            return None;
        }
        kinds.insert(kind.into());
    }
    Some(())
}
