//! Who owns which fields of a live object, and the edits that free them.

use serde_json::Value;

use crate::model::{
    json::{items, remove, text},
    managers,
    marks::{LAST_APPLIED, MANAGER, REPAIR_MANAGER},
};

/// Tools that deploy, as opposed to controllers that fill fields in. `kubectl-rollout` is not among them.
const DEPLOY_TOOLS: [&str; 17] = [
    "argocd-application-controller",
    "argocd-controller",
    "argocd-server",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-annotate",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-edit",
    "kubectl-label",
    "kubectl-last-applied",
    "kubectl-patch",
    "kubectl-replace",
    "kubectl-set",
    "kustomize-controller",
];

/// Whether the manager deploys whole manifests. kubectl's other commands are also used to fill in single values.
pub(super) fn is_deployer(manager: &str) -> bool {
    let is_command = manager.starts_with("kubectl-") && manager != "kubectl-client-side-apply";
    DEPLOY_TOOLS.contains(&manager) && !is_command && manager != "before-first-apply"
}

fn overlap(ours: &Value, theirs: &Value) -> bool {
    let is_leaf = |set: &Value| set.as_object().is_some_and(|set| set.is_empty());
    let mut fields = ours.as_object().into_iter().flatten().filter(|(key, _)| *key != ".");
    fields
        .any(|(key, set)| theirs.get(key).is_some_and(|other| (is_leaf(set) && is_leaf(other)) || overlap(set, other)))
}

pub(super) fn is_our_apply(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// The entries without those that would keep a field alive after it has left git, if there are any.
pub(super) fn without_deploy_tools(live: &Value) -> Option<Vec<Value>> {
    let ours = &managers(live).iter().find(|entry| is_our_apply(entry))?["fieldsV1"];
    let goes = |entry: &Value| {
        let is_known = DEPLOY_TOOLS.iter().any(|name| entry["manager"] == *name) && entry["subresource"].is_null();
        entry["manager"] == REPAIR_MANAGER || (is_known && overlap(ours, &entry["fieldsV1"]))
    };
    managers(live).iter().any(goes).then(|| managers(live).iter().filter(|entry| !goes(entry)).cloned().collect())
}

/// Whether the manifest in kubectl's annotation is still the newest one. It is not once towline has taken over.
pub(super) fn awaits_adoption(live: &Value, is_new_to_us: bool) -> bool {
    if live["metadata"]["annotations"].get(LAST_APPLIED).is_none() {
        return false;
    }
    let Some(ours) = managers(live).iter().find(|entry| is_our_apply(entry)) else { return true };
    let step = format!("f:{LAST_APPLIED}");
    let mut writers = managers(live)
        .iter()
        .filter(|entry| !is_our_apply(entry) && entry["fieldsV1"]["f:metadata"]["f:annotations"].get(&step).is_some());
    // An adoption ends by dropping such an entry, so one that is still here means that it was interrupted.
    let is_due_to_go = |entry: &Value| {
        DEPLOY_TOOLS.contains(&text(&entry["manager"])) && overlap(&ours["fieldsV1"], &entry["fieldsV1"])
    };
    writers.any(|entry| is_new_to_us || is_due_to_go(entry))
}

/// The entries, all at the version that the object was read at.
pub(super) fn at_own_version(live: &Value) -> Vec<Value> {
    let mut entries = managers(live).to_vec();
    for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
        entry.insert("apiVersion".into(), live["apiVersion"].clone());
    }
    entries
}

/// The entries that a dry run of an apply ended with, less towline's updates, unless `live` has them already.
pub(super) fn entries_after_dry_run(live: &Value, dry_run: &Value) -> Option<Vec<Value>> {
    let is_our_update = |entry: &Value| entry["manager"] == MANAGER && !is_our_apply(entry);
    let mut entries = without_deploy_tools(dry_run).unwrap_or_else(|| managers(dry_run).to_vec());
    entries.retain(|entry| !is_our_update(entry));
    let is_live = |entry: &Value| {
        let keys = ["manager", "operation", "apiVersion", "fieldsV1"];
        managers(live).iter().any(|other| keys.iter().all(|key| entry[key] == other[key]))
    };
    let is_settled = entries.len() == managers(live).len() && entries.iter().all(is_live);
    (!is_settled).then_some(entries)
}

/// The other managers that have written to the object itself, for a message.
pub(super) fn editors(live: &Value) -> Vec<&str> {
    let entries = managers(live).iter().filter(|entry| entry["subresource"].is_null());
    entries.map(|entry| text(&entry["manager"])).filter(|name| ![MANAGER, REPAIR_MANAGER].contains(name)).collect()
}

/// The entries without our claim on `spec.replicas`, if we have one.
pub(super) fn without_replicas(live: &Value) -> Option<Vec<Value>> {
    let mut entries = managers(live).to_vec();
    let ours = entries.iter_mut().find(|entry| is_our_apply(entry))?;
    remove(ours, "/fieldsV1/f:spec", "f:replicas")?;
    Some(entries)
}

/// The pointer in `to` to what `pointer` is in `from`. Others may add items to a list, so those go by name.
pub(super) fn matching_pointer(from: &Value, to: &Value, pointer: &str) -> Option<String> {
    let mut here = Some(from);
    let mut there = Some(to);
    let mut matching = String::new();
    for key in pointer.split('/').skip(1) {
        let mut step = format!("/{key}");
        let in_list = here.is_some_and(Value::is_array);
        here = here.and_then(|value| value.pointer(&step));
        if in_list && let Some(name) = here.and_then(|item| item.get("name")) {
            step = format!("/{}", items(there?).iter().position(|item| item["name"] == *name)?);
        }
        there = there.and_then(|value| value.pointer(&step));
        matching += &step;
    }
    Some(matching)
}

/// How much is replaced around a field that the server objects to.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// The map or list that holds the field.
    Parent,
    /// The innermost list, less the items that others added.
    DeclaredItems,
    WholeList,
}

/// The part to replace when the server objects to `field`. Where it is in no list, that is the map around it.
fn subtree(field: &str, extent: Extent) -> Option<String> {
    let end = match extent {
        Extent::Parent => field.rfind(['.', '[']),
        Extent::DeclaredItems | Extent::WholeList => field.rfind('[').or(field.rfind('.')),
    };
    let pointer = format!("/{}", field[..end?].replace(['.', '['], "/").replace(']', ""));
    (pointer.matches('/').count() >= 2 && !pointer.starts_with("/metadata")).then_some(pointer)
}

/// Versions of `live` with the parts that clash with `body` replaced by those of `body`, the gentlest first.
pub(super) fn conflict_resolutions(body: &Value, live: &Value, invalid_fields: &[String]) -> Vec<Value> {
    let extents = [Extent::Parent, Extent::DeclaredItems, Extent::WholeList];
    let mut all: Vec<_> =
        extents.into_iter().filter_map(|extent| resolve_conflicts(body, live, invalid_fields, extent)).collect();
    all.dedup();
    all
}

fn resolve_conflicts(body: &Value, live: &Value, invalid_fields: &[String], extent: Extent) -> Option<Value> {
    let mut resolved = live.clone();
    for field in invalid_fields {
        // The server's indexes count the items that others added.
        let there = subtree(field, extent)?;
        // The server names some fields by a path that the object does not have.
        if live.pointer(&there).is_none() {
            continue;
        }
        match body.pointer(&matching_pointer(live, body, &there)?) {
            Some(Value::Array(declared)) if extent != Extent::WholeList => {
                *resolved.pointer_mut(&there)? = with_added(declared, items(live.pointer(&there)?)).into();
            }
            Some(declared) => resolved.pointer_mut(&there)?.clone_from(declared),
            None => {
                if let Some((parent, key)) = there.rsplit_once('/') {
                    remove(&mut resolved, parent, key);
                }
            }
        }
    }
    (resolved != *live).then_some(resolved)
}

/// The declared items, with the named items that only `live` has in their places.
fn with_added(declared: &[Value], live: &[Value]) -> Vec<Value> {
    let is_added = |item: &Value| item["name"].is_string() && declared.iter().all(|ours| ours["name"] != item["name"]);
    let mut list = declared.to_vec();
    for (index, item) in live.iter().enumerate().filter(|(_, item)| is_added(item)) {
        list.insert(index.min(list.len()), item.clone());
    }
    list
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn an_adoption_is_over_though_an_unknown_tool_still_owns_its_annotation() {
        let live = |manager: &str| {
            let theirs = json!({"f:metadata": {"f:annotations": {format!("f:{LAST_APPLIED}"): {}}}, "f:a": {}});
            let entries = json!([
                {"manager": "towline", "operation": "Apply", "fieldsV1": {"f:a": {}}},
                {"manager": manager, "operation": "Update", "fieldsV1": theirs},
            ]);
            json!({"metadata": {"annotations": {LAST_APPLIED: "{}"}, "managedFields": entries}})
        };
        assert!(awaits_adoption(&live("script"), true));
        assert!(!awaits_adoption(&live("script"), false));
        assert!(awaits_adoption(&live("kubectl-client-side-apply"), false));
    }

    #[test]
    fn only_a_deploy_tool_that_shares_a_field_is_dropped() {
        let entry = |manager: &str, key: &str| json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:data": {".": {}, key: {}}}});
        let entries =
            [entry("towline", "f:a"), entry("helm", "f:a"), entry("kubectl-edit", "f:b"), entry("operator", "f:a")];
        let left = without_deploy_tools(&json!({"metadata": {"managedFields": entries}})).unwrap();
        assert_eq!(
            left.iter().map(|entry| &entry["manager"]).collect::<Vec<_>>(),
            ["towline", "kubectl-edit", "operator"]
        );
    }

    #[test]
    fn a_clash_is_resolved_at_its_list_or_map_and_never_at_the_whole_spec() {
        let parent = subtree("spec.containers[0].livenessProbe.exec", Extent::Parent);
        assert_eq!(parent.as_deref(), Some("/spec/containers/0/livenessProbe"));
        let subtree = |field| subtree(field, Extent::WholeList);
        assert_eq!(subtree("spec.strategy.rollingUpdate").as_deref(), Some("/spec/strategy"));
        assert_eq!(subtree("spec.containers[0].env[2].valueFrom").as_deref(), Some("/spec/containers/0/env"));
        assert_eq!((subtree("spec.template"), subtree("spec")), (None, None));
    }

    #[test]
    fn a_pointer_of_any_length_follows_an_items_name() {
        let from = json!({"l": [{"name": "a"}]});
        let to = json!({"l": [{"name": "b"}, {"name": "a"}]});
        let rest = "/key".repeat(200_000);
        assert_eq!(matching_pointer(&from, &to, &format!("/l/0{rest}")), Some(format!("/l/1{rest}")));
        assert_eq!(matching_pointer(&from, &json!({}), "/l/0"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_whatever_field_a_server_names_the_metadata_stays(
            field in mutated(&["spec.l[1].probe.exec", "metadata.labels.a", "spec.l[0]"]),
        ) {
            let body =
                json!({"metadata": {"labels": {"a": "1"}}, "spec": {"l": [{"name": "a", "probe": {"exec": 1}}]}});
            let list = json!([{"name": "b"}, {"name": "a", "probe": {"http": 1}}]);
            let live = json!({"metadata": {"labels": {"a": "2"}}, "spec": {"l": list}});
            for resolved in conflict_resolutions(&body, &live, &[field]) {
                prop_assert_eq!(&resolved["metadata"], &live["metadata"]);
            }
        }
    }
}
