//! Showing that a secret value changes, and never what it is.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{
    IDENTITY, Kind, MASK, Object,
    json::remove,
    leaves,
    marks::{DECRYPTED_VALUE, LAST_APPLIED},
    scalar, was_decrypted,
};

/// Masks both sides of a difference.
pub(super) fn both(object: &Object, before: Value, after: Value) -> (Value, Value) {
    let (mut before, mut after) = values(object, before, after);
    object.secrets().mask_keys_of_both(&mut before, &mut after);
    (before, after)
}

fn values(object: &Object, mut before: Value, mut after: Value) -> (Value, Value) {
    // This annotation repeats the whole manifest, secrets included, and no apply changes it.
    remove(&mut before, "/metadata/annotations", LAST_APPLIED);
    remove(&mut after, "/metadata/annotations", LAST_APPLIED);
    let mut shown_after = after.clone();
    // Of a decrypted file only the new values are known, so anything that it held before may be secret.
    let is_decrypted = !object.secrets().is_empty() || was_decrypted(&before);
    if is_decrypted {
        // An old value stays in an ignored field, and in the guess that stands for an object that is created again.
        hide_values(&mut shown_after, &undeclared_values(&before, object));
    }
    object.secrets().mask(&mut shown_after);
    let root = if is_decrypted {
        ""
    } else if object.kind.as_str() == Kind::SECRET {
        "/data"
    } else {
        return (before, shown_after);
    };
    let old = before.pointer(root).cloned().unwrap_or_default();
    let new = after.pointer(root).unwrap_or(&Value::Null);
    if let Some(shown) = before.pointer_mut(root) {
        hide_old(shown, new, shown_after.pointer(root).unwrap_or(&Value::Null));
    }
    if !before.is_null()
        && let Some(shown) = shown_after.pointer_mut(root)
    {
        flag_new(shown, new, &old);
    }
    (before, shown_after)
}

/// The values of `live` that are not in the object's manifest, and that towline does not add to it either.
fn undeclared_values(live: &Value, object: &Object) -> BTreeSet<String> {
    let mut old = Vec::new();
    leaves(live, &mut old);
    let mut declared = vec![DECRYPTED_VALUE.to_owned()];
    leaves(&object.value(), &mut declared);
    declared.extend(IDENTITY.iter().filter_map(|pointer| live.pointer(pointer)).filter_map(scalar));
    let declared = BTreeSet::from_iter(declared);
    old.into_iter().filter(|value| !declared.contains(value)).collect()
}

fn hide_values(value: &mut Value, hidden: &BTreeSet<String>) {
    match value {
        Value::Object(map) => {
            for item in map.values_mut() {
                hide_values(item, hidden);
            }
        }
        Value::Array(items) => {
            for item in items {
                hide_values(item, hidden);
            }
        }
        _ if scalar(value).is_some_and(|text| hidden.contains(&text)) => *value = MASK.into(),
        _ => {}
    }
}

fn hide_old(old: &mut Value, new: &Value, shown_new: &Value) {
    match old {
        _ if old == new => old.clone_from(shown_new),
        Value::Object(map) => {
            for (key, old) in map {
                hide_old(old, &new[key], &shown_new[key]);
            }
        }
        Value::Array(items) => {
            for (index, old) in items.iter_mut().enumerate() {
                hide_old(old, &new[index], &shown_new[index]);
            }
        }
        Value::Null => {}
        _ => *old = "*** (before)".into(),
    }
}

fn flag_new(shown: &mut Value, new: &Value, old: &Value) {
    match shown {
        _ if new == old || shown == new => {}
        Value::Object(map) => {
            for (key, shown) in map {
                flag_new(shown, &new[key], &old[key]);
            }
        }
        Value::Array(items) => {
            for (index, shown) in items.iter_mut().enumerate() {
                flag_new(shown, &new[index], &old[index]);
            }
        }
        Value::String(text) => text.push_str(" (after)"),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Origin;

    #[test]
    fn an_earlier_decrypted_value_that_stays_in_the_object_is_masked_on_both_sides() {
        let data = json!({"same": "plain", "changed": "two"});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
        let object = Object::new(&manifest, Origin { path: "a.yaml".into(), position: None }).unwrap();
        let metadata = json!({"name": "a", "namespace": "shop", "annotations": {"towline.dev/decrypted": "true"}});
        let live = |changed: &str| {
            let data = json!({"same": "plain", "changed": changed, "kept": "hunter2"});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        };
        let (before, after) = both(&object, live("one"), live("two"));
        assert_eq!(before["data"], json!({"same": "plain", "changed": "*** (before)", "kept": MASK}));
        assert_eq!(after["data"], json!({"same": "plain", "changed": "two", "kept": MASK}));
        assert_eq!(after["metadata"], metadata);
    }
}
