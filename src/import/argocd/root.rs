//! The document for `argocd.path`, which stands for the `kubectl apply` that started Argo CD's work.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{
    Object,
    json::{items, text},
};

pub(crate) const DEFAULT_NAMESPACE: &str = "argocd";

pub(crate) fn spec(path: &str) -> Value {
    let path = if path.is_empty() { "." } else { path };
    json!({"sourcePath": path, "defaultNamespace": DEFAULT_NAMESPACE, "createNamespace": false, "wait": false})
}

/// Argo CD's own namespace, by the objects that the root has yielded. Only Applications and sets can be elsewhere.
pub(crate) fn namespace(yielded: &[Arc<Object>]) -> &str {
    let of = |kinds: &[&str]| {
        yielded.iter().filter(|it| kinds.contains(&it.kind.name())).find_map(|it| it.namespace.as_deref())
    };
    of(&["AppProject", "ConfigMap"]).or_else(|| of(&["Application", "ApplicationSet"])).unwrap_or(DEFAULT_NAMESPACE)
}

/// Each `repoURL` that the root's objects name, with a path in it, in order.
pub(crate) fn named_sources(yielded: &[Arc<Object>]) -> Vec<(String, String)> {
    let mut named = Vec::new();
    for object in yielded {
        collect_sources(&object.value()["spec"], &mut named);
    }
    named
}

fn collect_sources(value: &Value, named: &mut Vec<(String, String)>) {
    if let Some(url) = value["repoURL"].as_str() {
        let globs = items(&value["directories"]).iter().chain(items(&value["files"]));
        for path in globs.chain([value]).map(|it| text(&it["path"])) {
            let fixed: Vec<_> = path.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).collect();
            named.push((url.into(), fixed.join("/")));
        }
    }
    for inner in items(value).iter().chain(value.as_object().into_iter().flat_map(|map| map.values())) {
        collect_sources(inner, named);
    }
}
