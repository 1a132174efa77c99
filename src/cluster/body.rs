//! From a manifest to the body of an apply.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{empty_values::is_custom, fields::matching_pointer, keyed_lists};
use crate::model::{
    Apply, HookMarks, Kind, Object, ObjectId, Resource, decode_base64, encode_base64,
    json::{self, as_map, items, map_at, remove, text},
    marks::{
        DECRYPTED_ANNOTATION, DECRYPTED_VALUE, HOOK_ANNOTATION, HOOK_RUN_ANNOTATION, LAST_APPLIED, OBJECT_ANNOTATION,
        OWNER_LABEL, RECORD_ANNOTATION, Rules,
    },
};
use crate::sys::net::encode;

/// A manifest that was exported from a cluster has these fields, and the server refuses or misreads them.
const SERVER_SET_FIELDS: [&str; 8] = [
    "resourceVersion",
    "uid",
    "managedFields",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "generation",
    "selfLink",
];

pub(super) fn path_of(resource: &Resource, id: &ObjectId) -> String {
    format!("{}/{}", resource.collection(&id.namespace), encode(&id.name))
}

/// The body, and whether any null was dropped from it.
pub(super) fn prepare(object: &Object, id: &ObjectId) -> (Value, bool) {
    let mut manifest = object.value();
    let had_nulls = normalize(&id.kind, &mut manifest);
    (complete(manifest, object, id), had_nulls)
}

pub(super) fn prepare_with_nulls(object: &Object, id: &ObjectId) -> Value {
    complete(object.value(), object, id)
}

/// The manifest that `kubectl apply` left in its annotation, in the form of a body. Null if there is none to read.
pub(super) fn last_applied(live: &Value, kind: &Kind) -> Value {
    let written = text(&live["metadata"]["annotations"][LAST_APPLIED]);
    let Ok(mut manifest @ Value::Object(_)) = json::parse(written.as_bytes()) else { return Value::Null };
    normalize(kind, &mut manifest);
    if kind.as_str() == Kind::SECRET {
        fold_string_data(&mut manifest);
    }
    omit_controller_filled(kind, &mut manifest);
    remove(&mut manifest, "/metadata", "uid");
    content(manifest)
}

/// Reads a manifest as kubectl does: a null field is no field, and 1.0 is 1. Tells whether it dropped a field.
fn normalize(kind: &Kind, manifest: &mut Value) -> bool {
    remove(manifest, "/metadata", "creationTimestamp");
    // The one exception: kubectl reads the object's own annotations as strings.
    if let Some(Value::Object(annotations)) = manifest.pointer_mut("/metadata/annotations") {
        for value in annotations.values_mut().filter(|value| value.is_null()) {
            *value = json!("");
        }
    }
    normalize_part("", manifest, !is_custom(kind))
}

fn normalize_part(name: &str, value: &mut Value, is_built_in: bool) -> bool {
    let mut has_dropped = false;
    match value {
        Value::Object(map) => {
            let count = map.len();
            let is_port = map.contains_key("port") || map.contains_key("containerPort");
            map.retain(|key, value| match key.as_str() {
                // Generators write this null into every pod template, and the server takes it well.
                "creationTimestamp" if is_built_in => true,
                // The server stores TCP, so the next apply would take the item for another one.
                "protocol" if is_built_in && is_port && *value == "" => false,
                // `{key:value}` is one key with no value. The server refuses that key, so the typo loses no data.
                _ if is_built_in && matches!(name, "data" | "stringData") && key.contains(':') => true,
                _ => !value.is_null(),
            });
            has_dropped = map.len() < count;
            for (key, child) in map {
                has_dropped |= normalize_part(key, child, is_built_in);
            }
        }
        Value::Array(list) => {
            let is_keyed = is_built_in && keyed_lists::keys(name, list).is_some_and(|keys| !keys.is_empty());
            for item in list {
                // An apply refuses a null item, which the server otherwise reads as an empty one.
                if is_keyed && item.is_null() {
                    *item = json!({});
                }
                has_dropped |= normalize_part("", item, is_built_in);
            }
        }
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(53)) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
    has_dropped
}

fn complete(mut body: Value, object: &Object, id: &ObjectId) -> Value {
    let metadata = map_at(as_map(&mut body), "metadata");
    metadata.retain(|key, _| key != "namespace" && !SERVER_SET_FIELDS.contains(&key.as_str()));
    if !id.namespace.is_empty() {
        metadata.insert("namespace".into(), json!(id.namespace));
    }
    if object.rules.generates_name {
        metadata.insert("name".into(), json!(id.name));
    }
    if !object.secrets().is_empty() {
        map_at(metadata, "annotations").insert(DECRYPTED_ANNOTATION.into(), json!(DECRYPTED_VALUE));
    }
    if id.kind.as_str() == Kind::SECRET {
        fold_string_data(&mut body);
    }
    omit_controller_filled(&id.kind, &mut body);
    body
}

pub(super) fn mark(body: &mut Value, request: &Apply) {
    let owner = &request.owner;
    let metadata = map_at(as_map(body), "metadata");
    map_at(metadata, "labels").insert(OWNER_LABEL.into(), json!(owner.label));
    map_at(metadata, "annotations").insert(RECORD_ANNOTATION.into(), json!(owner.record));
    if request.marks_name {
        map_at(metadata, "annotations").insert(OBJECT_ANNOTATION.into(), json!(request.id.qualified_name()));
    }
}

pub(super) fn mark_hook(body: &mut Value, object: &Object, marks: &HookMarks) {
    let annotations = map_at(map_at(as_map(body), "metadata"), "annotations");
    annotations.insert(HOOK_RUN_ANNOTATION.into(), json!(marks.run));
    if object.is_rerun() {
        annotations.insert(HOOK_ANNOTATION.into(), json!(marks.manifest));
    }
}

/// The server records ownership on `stringData`, so a key that left it would stay in `data`.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(plain)) = remove(secret, "", "stringData") else { return };
    map_at(as_map(secret), "data")
        .extend(plain.into_iter().map(|(key, value)| (key, encode_base64(text(&value)).into())));
}

/// CA bundles and aggregated rules are declared empty for a controller to fill in. A forced apply would wipe them.
fn omit_controller_filled(kind: &Kind, body: &mut Value) {
    let holders: Vec<String> = match (kind.name(), kind.group()) {
        ("CustomResourceDefinition", "apiextensions.k8s.io") => vec!["/spec/conversion/webhook/clientConfig".into()],
        ("APIService", "apiregistration.k8s.io") => vec!["/spec".into()],
        (_, "admissionregistration.k8s.io") => {
            (0..items(&body["webhooks"]).len()).map(|index| format!("/webhooks/{index}/clientConfig")).collect()
        }
        _ => Vec::new(),
    };
    for holder in holders {
        let bundle = body.pointer(&holder).map_or("", |holder| text(&holder["caBundle"]));
        // kubebuilder's empty bundle is an encoded newline.
        if decode_base64(bundle).is_some_and(|bytes| bytes.trim_ascii().is_empty()) {
            remove(body, &holder, "caBundle");
        }
    }
    if kind.name() == "ClusterRole" && body["aggregationRule"].is_object() && items(&body["rules"]).is_empty() {
        remove(body, "", "rules");
    }
}

/// Leaves the fields that are ignored as they are live. Omitting one instead would delete it.
pub(super) fn keep_live(body: &mut Value, live: &Value, rules: &Rules) {
    for pointer in &rules.ignored_pointers(body, live) {
        let is_generated = rules.generated.contains(pointer);
        let pointer = match pointer.strip_prefix("/stringData") {
            Some(rest) if body["kind"] == Kind::SECRET => format!("/data{rest}"),
            _ => pointer.clone(),
        };
        match (
            matching_pointer(body, live, &pointer).and_then(|there| live.pointer(&there)),
            body.pointer_mut(&pointer),
        ) {
            (Some(value), Some(declared)) => declared.clone_from(value),
            (None, Some(_)) if !is_generated => {
                let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
                // An item or a map that is new brings all its fields with it.
                if matching_pointer(body, live, parent).is_some_and(|there| live.pointer(&there).is_some()) {
                    remove(body, parent, &key.replace("~1", "/").replace("~0", "~"));
                }
            }
            _ => {}
        }
    }
}

/// Copies the live value at `pointer` into the body, if the body has the map around it and lacks the value.
pub(super) fn copy_missing(body: &mut Value, live: &Value, pointer: &str) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    let value = matching_pointer(body, live, parent).and_then(|there| live.pointer(&format!("{there}/{key}")));
    if let (Some(value), Some(Value::Object(map))) = (value, body.pointer_mut(parent)) {
        map.entry(key.replace("~1", "/").replace("~0", "~")).or_insert_with(|| value.clone());
    }
}

/// A Service's cluster IPs.
pub(super) fn addresses(service: &Value) -> Vec<IpAddr> {
    let spec = &service["spec"];
    items(&spec["clusterIPs"]).iter().chain([&spec["clusterIP"]]).filter_map(|ip| text(ip).parse().ok()).collect()
}

/// Drops the node ports and cluster IPs that deleting the live Service would free. A dry run would find them taken.
pub(super) fn omit_allocated(service: &mut Value, live: &Value) {
    let ports = items(&live["spec"]["ports"]).iter().map(|port| &port["nodePort"]);
    let held: Vec<_> = ports.chain([&live["spec"]["healthCheckNodePort"]]).collect();
    let ports = (0..items(&service["spec"]["ports"]).len()).map(|index| (format!("/spec/ports/{index}"), "nodePort"));
    for (holder, key) in ports.chain([("/spec".into(), "healthCheckNodePort")]) {
        if service.pointer(&holder).is_some_and(|holder| held.contains(&&holder[key])) {
            remove(service, &holder, key);
        }
    }
    let wanted = addresses(service);
    let held = addresses(live);
    if !wanted.is_empty() && wanted.iter().all(|address| held.contains(address)) {
        remove(service, "/spec", "clusterIP");
        remove(service, "/spec", "clusterIPs");
    }
}

/// What an apply can change of an object.
pub(super) fn content(mut object: Value) -> Value {
    remove(&mut object, "", "status");
    for key in SERVER_SET_FIELDS.into_iter().filter(|key| *key != "uid") {
        remove(&mut object, "/metadata", key);
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_fields_go_and_whole_numbers_lose_their_point() {
        let mut manifest = json!({"spec": {"a": null, "list": [{"b": null, "n": 2.0}, null, 0.5]}});
        assert!(normalize(&Kind::new("example.com", "Gizmo"), &mut manifest));
        assert_eq!(manifest.to_string(), r#"{"spec":{"list":[{"n":2},null,0.5]}}"#);
    }

    #[test]
    fn an_ignored_field_of_a_list_item_follows_the_items_name() {
        let mut body = json!({"items": [{"name": "a", "v": 1}, {"name": "new", "v": 1}], "gone": 1});
        let live = json!({"items": [{"name": "injected", "v": 9}, {"name": "a", "v": 2}]});
        let ignore = ["/items/0/v", "/items/1/v", "/gone"].map(String::from).into();
        keep_live(&mut body, &live, &Rules { ignore, ..Rules::default() });
        assert_eq!(body, json!({"items": [{"name": "a", "v": 2}, {"name": "new", "v": 1}]}));
    }
}
