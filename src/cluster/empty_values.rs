//! Empty values: those that are there for a controller to fill, and those that an apply loses.

use serde_json::Value;

use super::{fields::is_deployer, keyed_lists::same_key, owners::Owners};
use crate::model::{Kind, json::items};

/// The built-in kinds that controllers fill in. In the others, such as a Role or a NetworkPolicy, empty means "none".
const FILLED_KINDS: [&str; 11] = [
    "ConfigMap",
    "EndpointSlice",
    "Endpoints",
    "Lease",
    "MutatingWebhookConfiguration",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Secret",
    "Service",
    "ServiceAccount",
    "ValidatingWebhookConfiguration",
];
/// The built-in groups that have a dot, less `.k8s.io`. Other groups with that ending are served from CRDs.
const BUILT_IN_GROUPS: [&str; 15] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];
/// The maps of built-in kinds that the server does not store while they are empty.
const UNSTORED_MAPS: [&str; 13] = [
    "annotations",
    "binaryData",
    "data",
    "hard",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "requests",
    "selector",
    "status",
    "volumeAttributes",
];

pub(super) fn is_custom(kind: &Kind) -> bool {
    let group = kind.group();
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN_GROUPS.contains(&name))
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

fn holds_empty(value: &Value) -> bool {
    match value {
        Value::Array(list) => list.is_empty() || list.iter().any(holds_empty),
        Value::Object(map) => map.is_empty() || map.values().any(holds_empty),
        _ => is_empty(value),
    }
}

fn is_filled_kind(kind: &Kind) -> bool {
    is_custom(kind) || FILLED_KINDS.contains(&kind.name())
}

/// Whether the body has an empty value that a controller may have filled.
pub(super) fn has_any(kind: &Kind, body: &Value) -> bool {
    if is_filled_kind(kind) {
        return holds_empty(body);
    }
    body["metadata"]["annotations"].as_object().is_some_and(|map| map.values().any(is_empty))
}

/// How a body leaves a filled value as it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    /// For an apply. Declaring the value would make it ours, and it would then look like one that git has emptied.
    ByOmitting,
    /// For an update.
    ByCopying,
}

/// Leaves alone each empty value that another manager has filled. One that is still ours was emptied in git, and so
/// was one that a deploy tool has set, in an adoption.
pub(super) fn keep_filled(kind: &Kind, body: &mut Value, live: &Value, keep: Keep, is_adoption: bool) {
    let owners = Owners::of(live);
    let walk = Walk { keep, is_adoption: is_adoption || !owners.is_ours() };
    if is_filled_kind(kind) {
        walk.visit("", body, live, &owners);
    } else if let Some(annotations) = body.pointer_mut("/metadata/annotations") {
        walk.visit("", annotations, &live["metadata"]["annotations"], &owners.field("metadata").field("annotations"));
    }
}

struct Walk {
    keep: Keep,
    is_adoption: bool,
}

impl Walk {
    fn visit(&self, name: &str, declared: &mut Value, live: &Value, owners: &Owners) {
        match declared {
            Value::Object(map) => map.retain(|key, value| self.stays(key, value, &live[key], &owners.field(key))),
            Value::Array(list) => {
                let Some(keys) = owners.list_keys(name, items(live)) else { return };
                for item in list {
                    if let Some(there) = items(live).iter().find(|there| same_key(&keys, item, there)) {
                        self.visit("", item, there, &owners.item(&keys, there));
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether the field stays in the body.
    fn stays(&self, name: &str, declared: &mut Value, live: &Value, owners: &Owners) -> bool {
        if !holds_empty(declared) || declared == live {
            return true;
        }
        let is_whole = is_empty(declared) || owners.is_atomic();
        if is_whole && self.was_taken(owners) && is_filled_as(declared, live) {
            declared.clone_from(live);
            return self.keep == Keep::ByCopying;
        }
        if is_whole {
            return true;
        }
        self.visit(name, declared, live, owners);
        // Declaring a map whose keys were all omitted would cost a write.
        !is_empty(declared) || owners.is_ours()
    }

    fn was_taken(&self, owners: &Owners) -> bool {
        let fills = |manager| manager != "kubectl-edit" && !(self.is_adoption && is_deployer(manager));
        !owners.is_ours() && owners.others().any(fills)
    }
}

/// Whether the two differ only where `declared` is empty.
fn is_filled_as(declared: &Value, live: &Value) -> bool {
    match (declared, live) {
        _ if is_empty(declared) => !live.is_null(),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_filled_as(ours, theirs))
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.len() == theirs.len() && ours.iter().all(|(key, ours)| is_filled_as(ours, &live[key]))
        }
        _ => declared == live,
    }
}

/// The server does not store a NetworkPolicy's empty lists and `matchLabels`, yet takes them for a change each time.
pub(super) fn always_counts_as_change(kind: &Kind, body: &Value) -> bool {
    kind.as_str() == "NetworkPolicy.networking.k8s.io" && holds_unstored("", &body["spec"])
}

fn holds_unstored(name: &str, value: &Value) -> bool {
    match value {
        Value::Array(list) => list.is_empty() || list.iter().any(|item| holds_unstored("", item)),
        Value::Object(map) if map.is_empty() => UNSTORED_MAPS.contains(&name),
        Value::Object(map) => map.iter().any(|(key, value)| holds_unstored(key, value)),
        _ => false,
    }
}

/// When an apply removes the last key of a map or item of a list, the server drops that map or list too, even if it
/// is declared. A second apply brings it back.
pub(super) fn lost_any(kind: &Kind, body: &Value, after: &Value) -> bool {
    let Some(fields) = body.as_object() else { return false };
    fields.iter().any(|(key, value)| key != "status" && is_lost(key, value, &after[key], is_custom(kind)))
}

fn is_lost(name: &str, declared: &Value, after: &Value, stores_all: bool) -> bool {
    match declared {
        Value::Object(map) if map.is_empty() => after.is_null() && (stores_all || !UNSTORED_MAPS.contains(&name)),
        Value::Object(map) => {
            let stores_all = stores_all && name != "metadata";
            map.iter().any(|(key, value)| is_lost(key, value, &after[key], stores_all))
        }
        Value::Array(list) if list.is_empty() => after.is_null() && stores_all,
        Value::Array(list) => list.iter().enumerate().any(|(index, item)| {
            let named = items(after).iter().find(|there| item["name"].is_string() && there["name"] == item["name"]);
            is_lost("", item, named.unwrap_or(&after[index]), stores_all)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(kind: &Kind, mut body: Value, mut live: Value, ours: Value, theirs: Value) -> Value {
        live["metadata"]["managedFields"] = json!([
            {"manager": "towline", "operation": "Apply", "fieldsV1": ours},
            {"manager": "controller", "operation": "Update", "fieldsV1": theirs},
        ]);
        keep_filled(kind, &mut body, &live, Keep::ByOmitting, false);
        body
    }

    #[test]
    fn a_filled_value_is_omitted_and_one_that_git_emptied_is_not() {
        let body = json!({"data": {"filled": "", "emptied": ""}});
        let live = json!({"data": {"filled": "x", "emptied": "x"}});
        let ours = json!({"f:data": {"f:emptied": {}}});
        let theirs = json!({"f:data": {"f:filled": {}, "f:emptied": {}}});
        assert_eq!(kept(&Kind::new("", "Secret"), body, live, ours, theirs), json!({"data": {"emptied": ""}}));
    }

    #[test]
    fn an_empty_list_of_rules_is_not_left_for_a_controller() {
        let role = Kind::new("rbac.authorization.k8s.io", "Role");
        let body = json!({"rules": []});
        assert_eq!(kept(&role, body.clone(), json!({"rules": [1]}), json!({}), json!({"f:rules": {}})), body);
    }

    #[test]
    fn a_map_that_the_server_never_stores_is_not_lost() {
        let lost = |spec| lost_any(&Kind::new("apps", "Deployment"), &json!({"spec": spec}), &json!({"spec": {}}));
        assert!(!lost(json!({"nodeSelector": {}, "tolerations": []})));
        assert!(lost(json!({"affinity": {}})));
    }
}
