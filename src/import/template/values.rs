//! Making and printing the engine's values.

use std::{collections::BTreeMap, sync::Arc};

use gotmpl::Value;
use serde_json::{Map, Value as Json};

pub(super) type Entries = BTreeMap<Arc<str>, Value>;

pub(super) fn string(text: impl AsRef<str>) -> Value {
    Value::String(text.as_ref().into())
}

pub(super) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

pub(super) fn map(entries: Entries) -> Value {
    Value::Map(Arc::new(entries))
}

/// Every number becomes a float, as in Go.
pub(super) fn from_json(value: &Json) -> Value {
    match value {
        Json::Null => Value::Nil,
        Json::Bool(it) => Value::Bool(*it),
        Json::Number(it) => it.as_f64().map_or(Value::Nil, Value::Float),
        Json::String(it) => string(it),
        Json::Array(items) => list(items.iter().map(from_json)),
        Json::Object(entries) => from_json_map(entries),
    }
}

pub(super) fn from_json_map(entries: &Map<String, Json>) -> Value {
    map(entries.iter().map(|(key, value)| (key.as_str().into(), from_json(value))).collect())
}

pub(super) fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(it) => (*it).into(),
        Value::Int(it) => (*it).into(),
        Value::Uint(it) => (*it).into(),
        Value::Float(it) if it.fract() == 0.0 && it.abs() < 9e18 => (*it as i64).into(),
        Value::Float(it) => (*it).into(),
        Value::String(it) => (**it).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => Json::Object(entries.iter().map(|(key, it)| (key.to_string(), to_json(it))).collect()),
        Value::Nil | Value::Function(_) => Json::Null,
    }
}

/// Go's `%v`. The crate's own differs in large and small floats.
pub(super) fn printed(value: &Value) -> String {
    match value {
        Value::Float(number) if *number != 0.0 && !(1e-4..1e6).contains(&number.abs()) => {
            let text = format!("{number:e}");
            let Some((digits, exponent)) = text.split_once('e') else { return text };
            let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |rest| ('-', rest));
            format!("{digits}e{sign}{exponent:0>2}")
        }
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(printed)).join(" ")),
        Value::Map(entries) => {
            let entries = entries.iter().map(|(key, it)| format!("{key}:{}", printed(it)));
            format!("map[{}]", Vec::from_iter(entries).join(" "))
        }
        other => other.to_string(),
    }
}

/// What sprig makes of a value where it wants a list of strings.
pub(super) fn texts(value: &Value) -> Vec<String> {
    let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().filter(|item| **item != Value::Nil).map(printed).collect()
}

/// What sprig makes of a value where it wants a whole number. As there, what is none counts as 0.
pub(super) fn whole(value: &Value) -> i64 {
    match value {
        Value::Bool(it) => i64::from(*it),
        Value::String(text) => {
            let digits = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|byte| byte == b'0'));
            let digits = digits.map_or(&**text, |(digits, _)| digits);
            let parsed = match (digits.strip_prefix("0x"), digits.strip_prefix('0')) {
                (Some(rest), _) => i64::from_str_radix(rest, 16),
                (None, Some(rest)) => i64::from_str_radix(rest, 8),
                (None, None) => digits.parse(),
            };
            parsed.unwrap_or(0)
        }
        other => other.as_int().unwrap_or(0),
    }
}
