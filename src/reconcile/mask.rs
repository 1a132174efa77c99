//! Showing that a secret value changes, and never what it is.

use serde_json::Value;

use crate::model::{Kind, Object, json::remove, was_decrypted};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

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
    object.secrets().mask(&mut shown_after);
    // Of a decrypted file only the new values are known, so anything that it held before may be secret.
    let root = if !object.secrets().is_empty() || was_decrypted(&before) {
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
