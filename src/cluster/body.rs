//! From a manifest to the body of an apply.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::fields::counterpart;
use crate::model::{
    Apply, Kind, Object, ObjectId, Resource, decode_base64, encode_base64,
    json::{as_map, items, map_at, remove, text},
    marks::{DECRYPTED_ANNOTATION, HOOK_ANNOTATION, OBJECT_ANNOTATION, OWNER_LABEL, RECORD_ANNOTATION, Rules},
};
use crate::net::encode;

/// A manifest that was exported from a cluster has these, and the server refuses or misreads them.
const SERVERS_OWN: [&str; 8] = [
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

pub(super) fn prepare(object: &Object, id: &ObjectId) -> Value {
    let mut body = object.value();
    let metadata = map_at(as_map(&mut body), "metadata");
    metadata.retain(|key, _| key != "namespace" && !SERVERS_OWN.contains(&key.as_str()));
    if !id.namespace.is_empty() {
        metadata.insert("namespace".into(), json!(id.namespace));
    }
    if object.is_rerun() {
        map_at(metadata, "annotations").insert(HOOK_ANNOTATION.into(), json!(object.public_digest().to_string()));
    }
    if !object.secrets().is_empty() {
        map_at(metadata, "annotations").insert(DECRYPTED_ANNOTATION.into(), json!("true"));
    }
    if id.kind.as_str() == Kind::SECRET {
        fold_string_data(&mut body);
    }
    omit_placeholders(&id.kind, &mut body);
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

/// The server records ownership on `stringData`, so a key that left it would stay in `data`.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(plain)) = remove(secret, "", "stringData") else { return };
    map_at(as_map(secret), "data")
        .extend(plain.into_iter().map(|(key, value)| (key, encode_base64(text(&value)).into())));
}

/// These are declared empty for a controller to fill in, and a forced apply would wipe them each time it did.
fn omit_placeholders(kind: &Kind, body: &mut Value) {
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
        // kubebuilder's placeholder is an encoded newline.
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
    for pointer in &rules.ignore {
        let is_generated = rules.generated.contains(pointer);
        let pointer = match pointer.strip_prefix("/stringData") {
            Some(rest) if body["kind"] == Kind::SECRET => format!("/data{rest}"),
            _ => pointer.clone(),
        };
        match (counterpart(body, live, &pointer).and_then(|there| live.pointer(&there)), body.pointer_mut(&pointer)) {
            (Some(value), Some(declared)) => declared.clone_from(value),
            (None, Some(_)) if !is_generated => {
                let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
                // An item or a map that is new brings all its fields with it.
                if counterpart(body, live, parent).is_some_and(|there| live.pointer(&there).is_some()) {
                    remove(body, parent, &key.replace("~1", "/").replace("~0", "~"));
                }
            }
            _ => {}
        }
    }
}

/// A Service's cluster IPs.
pub(super) fn addresses(service: &Value) -> Vec<IpAddr> {
    let spec = &service["spec"];
    items(&spec["clusterIPs"]).iter().chain([&spec["clusterIP"]]).filter_map(|ip| text(ip).parse().ok()).collect()
}

/// Drops the node ports and cluster IPs that deleting the live Service would free. A dry run would find them taken.
pub(super) fn omit_held(service: &mut Value, live: &Value) {
    let ports = items(&live["spec"]["ports"]).iter().map(|port| &port["nodePort"]);
    let held: Vec<_> = ports.chain([&live["spec"]["healthCheckNodePort"]]).collect();
    let ports = (0..items(&service["spec"]["ports"]).len()).map(|index| (format!("/spec/ports/{index}"), "nodePort"));
    for (holder, key) in ports.chain([("/spec".into(), "healthCheckNodePort")]) {
        if service.pointer(&holder).is_some_and(|holder| held.contains(&&holder[key])) {
            remove(service, &holder, key);
        }
    }
    let (wanted, held) = (addresses(service), addresses(live));
    if !wanted.is_empty() && wanted.iter().all(|address| held.contains(address)) {
        remove(service, "/spec", "clusterIP");
        remove(service, "/spec", "clusterIPs");
    }
}

/// What an apply can change of an object.
pub(super) fn content(mut object: Value) -> Value {
    remove(&mut object, "", "status");
    SERVERS_OWN.iter().filter(|key| **key != "uid").for_each(|key| drop(remove(&mut object, "/metadata", key)));
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ignored_field_of_a_list_item_follows_the_items_name() {
        let mut body = json!({"items": [{"name": "a", "v": 1}, {"name": "new", "v": 1}], "gone": 1});
        let live = json!({"items": [{"name": "injected", "v": 9}, {"name": "a", "v": 2}]});
        let ignore = ["/items/0/v", "/items/1/v", "/gone"].map(String::from).into();
        keep_live(&mut body, &live, &Rules { ignore, ..Rules::default() });
        assert_eq!(body, json!({"items": [{"name": "a", "v": 2}, {"name": "new", "v": 1}]}));
    }
}
