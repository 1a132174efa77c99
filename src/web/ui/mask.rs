//! Masking a live object without its render, which alone could tell exactly which of its values are secret.

use serde_json::{Map, Value, json};

use crate::model::{
    Kind, MASK, Secrets,
    json::{items, remove, text},
    marks::{DECRYPTED_ANNOTATION, LAST_APPLIED_POINTER, OWNER_LABEL, RECORD_ANNOTATION},
    names::counted,
    scalar, was_decrypted,
};

/// The server sets these, or they name an object.
const PUBLIC_METADATA: [&str; 9] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "ownerReferences",
];
const PUBLIC_IN_CONDITIONS: [&str; 4] = ["type", "status", "reason", "lastTransitionTime"];
/// A variable can put a secret into the keys of these maps.
const FREE_MAPS: [&str; 8] =
    ["data", "stringData", "binaryData", "labels", "annotations", "matchLabels", "selector", "nodeSelector"];
/// A shorter part of a value is more likely to be an ordinary word.
const SHORTEST_PART: usize = 6;

/// Whether any of the object's values may be secret. Helm can store a release in a ConfigMap.
pub(super) fn is_doubtful(object: &Value) -> bool {
    was_decrypted(object) || (object["kind"] == Kind::CONFIG_MAP && object["metadata"]["labels"]["owner"] == "helm")
}

/// What to look for in other text: a Secret's values, and all values of a doubtful object.
pub(super) fn secrets_of(object: &Value) -> Secrets {
    if is_doubtful(object) && object["kind"] != Kind::SECRET { all_values(object) } else { Secrets::of_secret(object) }
}

/// Apart from its name and its status.
pub(super) fn all_values(object: &Value) -> Secrets {
    let mut secrets = Secrets::default();
    let mut left = Vec::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()) {
            left.push(value);
        }
    }
    for map in ["labels", "annotations"] {
        let entries = object["metadata"][map].as_object().into_iter().flatten();
        left.extend(entries.filter(|(key, _)| !is_own_mark(key)).map(|(_, value)| value));
    }
    let names = ["name", "namespace"].map(|key| text(&object["metadata"][key]));
    while let Some(value) = left.pop() {
        left.extend(items(value));
        left.extend(value.as_object().into_iter().flat_map(Map::values));
        let Some(value) = scalar(value).filter(|value| !names.contains(&value.as_str())) else { continue };
        secrets.add(value.as_bytes());
        // The secret may be only a part of it, as in `--password=hunter2`.
        for part in value.split(|c: char| c.is_whitespace() || "=:@/,;&?\"'".contains(c)) {
            if part.len() >= SHORTEST_PART && !names.contains(&part) {
                secrets.add(part.as_bytes());
            }
        }
    }
    secrets
}

fn is_own_mark(key: &str) -> bool {
    [OWNER_LABEL, RECORD_ANNOTATION, DECRYPTED_ANNOTATION].contains(&key)
}

/// With `is_doubtful`, only the object's shape, name and conditions are left.
pub(super) fn manifest(mut object: Value, secrets: &Secrets, is_doubtful: bool) -> Value {
    remove(&mut object, "/metadata", "managedFields");
    if let Some(copy) = object.pointer_mut(LAST_APPLIED_POINTER) {
        *copy = MASK.into();
    }
    if !is_doubtful {
        secrets.mask(&mut object);
        return object;
    }
    for (key, value) in object.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "apiVersion" | "kind" => {}
            "metadata" => mask_fields(value, &PUBLIC_METADATA),
            "status" => {
                mask_fields(value, &["phase", "conditions"]);
                match value.get_mut("conditions") {
                    Some(Value::Array(conditions)) => {
                        for condition in conditions {
                            mask_fields(condition, &PUBLIC_IN_CONDITIONS);
                        }
                    }
                    Some(other) => mask_whole("", other),
                    None => {}
                }
            }
            key => mask_whole(key, value),
        }
    }
    object
}

fn mask_fields(value: &mut Value, public: &[&str]) {
    let Some(fields) = value.as_object_mut() else { return mask_whole("", value) };
    for (key, value) in fields.iter_mut().filter(|(key, _)| !public.contains(&key.as_str())) {
        mask_whole(key, value);
    }
}

fn mask_whole(key: &str, value: &mut Value) {
    match value {
        Value::Null => {}
        Value::Object(map) if FREE_MAPS.contains(&key) => {
            *value = json!(format!("{MASK} ({})", counted(map.len(), "key")))
        }
        Value::Object(_) => mask_fields(value, &[]),
        Value::Array(list) => {
            for item in list {
                mask_whole("", item);
            }
        }
        _ => *value = MASK.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_object_keeps_its_name_shape_and_conditions_and_no_value() {
        let object = json!({
            "kind": "Pod",
            "metadata": {"name": "web", "labels": {"hunter2": "a"}, "managedFields": [{"f:hunter2": {}}]},
            "spec": {"containers": [{"args": ["--key=hunter2"], "pin": 4711}]},
            "status": {"message": "hunter2", "conditions": [{"type": "Ready", "message": "bad hunter2"}]},
        });
        let expected = json!({
            "kind": "Pod",
            "metadata": {"name": "web", "labels": "*** (1 key)"},
            "spec": {"containers": [{"args": [MASK], "pin": MASK}]},
            "status": {"message": MASK, "conditions": [{"type": "Ready", "message": MASK}]},
        });
        assert_eq!(manifest(object, &Secrets::default(), true), expected);
    }

    #[test]
    fn a_part_of_a_doubtful_value_is_masked_in_other_text_and_a_plain_value_is_not() {
        let mut object =
            json!({"kind": "ConfigMap", "metadata": {"name": "shop"}, "data": {"a": "db://u:hunter2@h", "b": "shop"}});
        assert!(secrets_of(&object).is_empty());
        object["metadata"]["annotations"] = json!({DECRYPTED_ANNOTATION: "true"});
        assert_eq!(secrets_of(&object).scrub("shop: hunter2 is true"), "shop: *** is true");
        assert!(is_doubtful(&json!({"kind": "ConfigMap", "metadata": {"labels": {"owner": "helm"}}})));
    }
}
