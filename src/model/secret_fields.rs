//! Which fields of a Secret may hold a value, also in one that is mistyped, and masking them.

use serde_json::{Map, Value};

use super::{
    Kind,
    json::{leaves, text},
};

pub(crate) const MASK: &str = "***";
/// The fields of a Secret that hold no value. Any other may, such as a mistyped `stringdata`.
const PUBLIC_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "type", "immutable"];
const METADATA_FIELDS: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// Whether the object is meant as a Kubernetes Secret, however its kind is spelt. A CRD's group has a dot, and its kind
/// may be called Secret too.
pub(super) fn is_core_secret(object: &Value) -> bool {
    let (kind, _) = Kind::versioned(text(&object["apiVersion"]), text(&object["kind"]));
    ["secret", "secrets"].contains(&kind.name().trim().to_lowercase().as_str()) && !kind.group().contains('.')
}

/// Any other key may hold a value: `{password:hunter2}`, with no space, is one key.
fn is_valid_key(key: &str) -> bool {
    key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

/// Replaces all that could be a Secret's value with the mask, and adds it to `taken`.
///
/// `Object::public_digest` hashes the result, and clusters store that. So for an object that a server accepts, the
/// result must never change.
pub(super) fn take_values(object: &mut Value, taken: &mut Vec<String>) {
    let is_core = is_core_secret(object);
    let kind = text(&object["kind"]).to_owned();
    let Some(fields) = object.as_object_mut() else { return };
    if is_core {
        take_fields(fields, &PUBLIC_FIELDS, taken);
        // One step of indentation too many puts `stringData` there.
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            take_fields(metadata, &METADATA_FIELDS, taken);
        }
    } else if kind == Kind::SECRET {
        for name in ["data", "stringData"] {
            for value in fields.get_mut(name).and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
                take(value, taken);
            }
        }
    } else if kind.ends_with("List") {
        for item in fields.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
            match item {
                Value::Object(fields) if kind == "SecretList" => take_fields(fields, &PUBLIC_FIELDS, taken),
                _ => take_values(item, taken),
            }
        }
    }
}

/// Of a field that is a map, the keys stay, so that a reader can see which values there are.
fn take_fields(fields: &mut Map<String, Value>, public: &[&str], taken: &mut Vec<String>) {
    for (name, field) in fields.iter_mut() {
        match field {
            _ if public.contains(&name.as_str()) => {}
            Value::Null => {}
            Value::Object(map) => {
                for value in map.values_mut() {
                    take(value, taken);
                }
                take_invalid_keys(map, taken);
            }
            _ => take(field, taken),
        }
    }
    take_invalid_keys(fields, taken);
}

fn take_invalid_keys(map: &mut Map<String, Value>, taken: &mut Vec<String>) {
    let invalid: Vec<_> = map.keys().filter(|key| !is_valid_key(key)).cloned().collect();
    for key in invalid {
        map.remove(&key);
        map.insert(MASK.into(), MASK.into());
        // Only `KEY:VALUE` and `KEY=VALUE` are hidden in messages too. Any other bad key must be named to be corrected.
        if key.contains([':', '=']) {
            taken.push(key);
        }
    }
}

fn take(value: &mut Value, taken: &mut Vec<String>) {
    leaves(value, taken);
    *value = MASK.into();
}
