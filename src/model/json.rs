//! Small operations on JSON values.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The API server nests no deeper than this allows for, and no `Object` is deeper.
const MOST_NESTING: usize = 512;
/// What a value costs beside its text.
pub(crate) const NODE: usize = 16;

/// Like `serde_json::from_slice`, whose limit of 128 levels is below what a manifest may have.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|error| {
        if !is_too_deep(&error) || depth(bytes) > MOST_NESTING {
            return Err(error);
        }
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        reader.disable_recursion_limit();
        T::deserialize(&mut reader)
    })
}

/// For `skip_serializing_if`.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Why `parse` would not give back the value that this JSON was written from.
pub(super) fn check_readable(json: &str) -> Result<(), String> {
    // serde_json takes a map with this key for its own wrapper around more JSON.
    if json.contains(r#""$serde_json::private::RawValue":"#) {
        return Err("towline cannot read the key `$serde_json::private::RawValue`; rename it".into());
    }
    if depth(json.as_bytes()) > MOST_NESTING {
        return Err(format!("the object is over the limit of {MOST_NESTING} levels of nesting; flatten it"));
    }
    Ok(())
}

/// serde_json has no public kind for this error, only its text.
fn is_too_deep(error: &serde_json::Error) -> bool {
    error.to_string().starts_with("recursion limit")
}

fn depth(bytes: &[u8]) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    let mut quoted = false;
    let mut escaped = false;
    for byte in bytes {
        match byte {
            _ if std::mem::take(&mut escaped) => {}
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// JSON for the API server or kustomize. They read it as YAML, which refuses or rewrites some raw characters.
pub(crate) fn for_yaml_parser(value: &Value) -> String {
    let is_unsafe =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = value.to_string();
    if !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// The map at `key`, which is made if it is missing or is anything else.
pub(crate) fn map_at<'a>(parent: &'a mut Map<String, Value>, key: &str) -> &'a mut Map<String, Value> {
    as_map(parent.entry(key).or_insert(Value::Null))
}

pub(crate) fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    value.as_object_mut().expect("it was just made a map")
}

/// Removes `key` from the map at a JSON pointer.
pub(crate) fn remove(value: &mut Value, parent: &str, key: &str) -> Option<Value> {
    value.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

/// The items of a list; none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text; empty for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string, number or boolean as text.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Adds each string, number and boolean in a tree to `found`.
pub(crate) fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                leaves(item, found);
            }
        }
        Value::Object(map) => {
            for item in map.values() {
                leaves(item, found);
            }
        }
        _ => found.extend(scalar(value)),
    }
}

/// What a value counts towards a limit: the bytes of its strings and keys, and `NODE` for each value in it.
pub(crate) fn weight(value: &Value) -> usize {
    let inside: usize = match value {
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + weight(item)).sum(),
        Value::Array(all) => all.iter().map(weight).sum(),
        other => text(other).len(),
    };
    NODE + inside
}

/// One key of a Secret, as git or a cluster has it.
pub(crate) fn secret_value(secret: &Value, key: &str) -> String {
    match secret["stringData"][key].as_str() {
        Some(plain) => plain.into(),
        None => String::from_utf8_lossy(&super::decode_base64(text(&secret["data"][key])).unwrap_or_default()).into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated_yaml, seeded};

    #[test]
    fn deep_values_are_read_and_absurd_ones_refused() {
        let nested = |depth: usize| format!("{}\"[\\\"\"{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse::<Value>(nested(210).as_bytes()).is_ok());
        assert!(parse::<Value>(nested(100_000).as_bytes()).is_err());
    }

    #[test]
    fn characters_that_yaml_would_change_are_escaped() {
        let value = serde_json::json!({"a": "x\u{85}y\u{7f}\u{ffff}é"});
        assert_eq!(for_yaml_parser(&value), r#"{"a":"x\u0085y\u007f\uffffé"}"#);
    }

    fn height(value: &Value) -> usize {
        match value {
            Value::Array(list) => 1 + list.iter().map(height).max().unwrap_or(0),
            Value::Object(map) => 1 + map.values().map(height).max().unwrap_or(0),
            _ => 0,
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_json_has_the_depth_of_its_value_and_reads_back(
            value in mutated_yaml(&[r#"a: [{'[': '\', b: "]\"{\u0085"}, [[1]], "\uffff"]"#]),
        ) {
            let written = for_yaml_parser(&value);
            prop_assert_eq!(depth(written.as_bytes()), height(&value));
            prop_assert_eq!(parse::<Value>(written.as_bytes()).unwrap(), value);
        }
    }
}
