//! Lists whose items have a key. The server stores two items with one key, but refuses to apply them.

use serde_json::{Value, json};

/// The fields that identify the items of a built-in list called `name`: none for a set of scalars.
pub(super) fn keys(name: &str, items: &[Value]) -> Option<Vec<String>> {
    let has = |key: &str| items.iter().any(|item| item.get(key).is_some());
    let keys: &[&str] = match name {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "secrets" | "webhooks"
        | "resourceClaims" | "claims" | "schedulingGates" | "matchConditions" | "variables" => &["name"],
        "ports" if has("containerPort") => &["containerPort", "protocol"],
        "ports" => &["port", "protocol"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey", "whenUnsatisfiable"],
        "ownerReferences" => &["uid"],
        "finalizers" => &[],
        _ => return None,
    };
    Some(keys.iter().map(|key| key.to_string()).collect())
}

/// An item's value for one of its keys, with the default that built-in kinds have.
pub(super) fn key_value(item: &Value, key: &str) -> Value {
    match item.get(key) {
        Some(value) => value.clone(),
        None if key == "protocol" => json!("TCP"),
        None => json!(""),
    }
}

pub(super) fn same_key(keys: &[String], one: &Value, other: &Value) -> bool {
    if keys.is_empty() {
        return one == other;
    }
    keys.iter().all(|key| one[key] == other[key] || key_value(one, key) == key_value(other, key))
}

/// The object with only the last item of each key, if any key is repeated.
pub(super) fn without_repeats(object: &Value) -> Option<Value> {
    let mut single = object.clone();
    drop_repeats("", &mut single);
    (single != *object).then_some(single)
}

fn drop_repeats(name: &str, value: &mut Value) {
    match value {
        Value::Object(map) => {
            for (key, child) in map {
                drop_repeats(key, child);
            }
        }
        Value::Array(items) => {
            if let Some(keys) = keys(name, items) {
                for item in std::mem::take(items) {
                    items.retain(|earlier| !same_key(&keys, earlier, &item));
                    items.push(item);
                }
            }
            for item in items {
                drop_repeats("", item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_repeated_only_with_the_same_protocol() {
        let ports = |protocol| json!({"ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": protocol}]});
        assert_eq!(without_repeats(&ports("UDP")), None);
        assert_eq!(without_repeats(&ports("TCP")), Some(json!({"ports": [{"containerPort": 53, "protocol": "TCP"}]})));
    }
}
