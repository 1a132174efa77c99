//! What a scalar means to kubectl: YAML 1.1, with Go's number syntax.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub(super) enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    /// Above `i64::MAX`.
    Unsigned(u64),
    Float(f64),
    Text(Cow<'a, str>),
    /// An unquoted `<<`.
    Merge,
}

pub(super) fn plain(text: Cow<str>) -> Scalar {
    special(&text).unwrap_or(Scalar::Text(text))
}

/// What unquoted text stands for, unless that is the text itself.
pub(super) fn special(text: &str) -> Option<Scalar<'static>> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Scalar::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Scalar::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
        "<<" => Scalar::Merge,
        _ => return number(text),
    })
}

fn number(text: &str) -> Option<Scalar<'static>> {
    let bytes = text.as_bytes();
    let digit_at = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let bare = || if text.contains('_') { Cow::Owned(text.replace('_', "")) } else { Cow::Borrowed(text) };
    match bytes[0] {
        b'0'..=b'9' | b'+' | b'-' => integer(&bare()).or_else(|| float(&bare())),
        // After a leading dot, an underscore is allowed between digits only.
        b'.' if text.match_indices('_').all(|(at, _)| digit_at(at - 1) && digit_at(at + 1)) => float(&bare()),
        _ => None,
    }
}

fn integer(text: &str) -> Option<Scalar<'static>> {
    // A quirk of kubectl's parser: the sign may follow this prefix.
    if let Some(integer) = text.strip_prefix("0b").and_then(|digits| i64::from_str_radix(digits, 2).ok()) {
        return Some(Scalar::Integer(integer));
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    match i64::try_from(i128::from(magnitude) * if text.starts_with('-') { -1 } else { 1 }) {
        Ok(integer) => Some(Scalar::Integer(integer)),
        Err(_) => (unsigned == text).then_some(Scalar::Unsigned(magnitude)),
    }
}

/// What overflows, such as the short commit id `123e4567`, stays a string.
fn float(text: &str) -> Option<Scalar<'static>> {
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(Scalar::Float)
}

/// Under a tag that kubectl does not know, a scalar is a string.
pub(super) fn tagged<'a>(text: Cow<'a, str>, tag: &str) -> Result<Scalar<'a>, String> {
    let name = tag.strip_prefix("tag:yaml.org,2002:").unwrap_or_default();
    let scalar = match (name, special(&text)) {
        ("null", Some(scalar @ Scalar::Null))
        | ("bool", Some(scalar @ Scalar::Bool(_)))
        | ("int", Some(scalar @ (Scalar::Integer(_) | Scalar::Unsigned(_))))
        | ("float", Some(scalar @ Scalar::Float(_))) => Some(scalar),
        ("float", Some(Scalar::Integer(integer))) => Some(Scalar::Float(integer as f64)),
        ("null" | "bool" | "int" | "float", _) => None,
        (_, Some(Scalar::Merge)) if name == "merge" || tag == "!" => Some(Scalar::Merge),
        ("timestamp", _) => starts_with_date(&text).then_some(Scalar::Text(text)),
        ("binary", _) => binary(&text),
        _ => Some(Scalar::Text(text)),
    };
    scalar.ok_or_else(|| format!("the value is not a valid !!{name}"))
}

pub(super) fn starts_with_date(text: &str) -> bool {
    let date = text.split(['T', 't', ' ']).next().unwrap_or(text);
    date.find('-') == Some(4) && jiff::civil::Date::strptime("%Y-%m-%d", date).is_ok()
}

/// Go replaces each byte that is not UTF-8, where Rust would replace each run.
fn binary(text: &str) -> Option<Scalar<'static>> {
    let mut out = String::new();
    for chunk in BASE64.decode(text.replace(['\r', '\n'], "")).ok()?.utf8_chunks() {
        out.push_str(chunk.valid());
        out.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    Some(Scalar::Text(out.into()))
}

impl Scalar<'_> {
    pub fn to_value(&self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Integer(integer) => Value::from(*integer),
            Self::Unsigned(integer) => Value::from(*integer as f64),
            Self::Float(float) if !float.is_finite() => return Err("JSON has no infinity or NaN; quote the value"),
            // Through text, as in kubectl: above 2^53 a cast would give other digits.
            Self::Float(float) => float.to_string().parse::<i64>().map_or(Value::from(*float), Value::from),
            Self::Text(text) => Value::from(&**text),
            Self::Merge => Value::from("<<"),
        })
    }

    pub fn to_key(&self) -> Result<Cow<'_, str>, &'static str> {
        Ok(match self {
            Self::Null => return Err("a key is empty or null; quote it"),
            Self::Unsigned(_) => return Err("a key is too large a number; quote it"),
            Self::Bool(flag) => flag.to_string().into(),
            Self::Integer(integer) => integer.to_string().into(),
            Self::Float(float) => float_key(*float as f32).into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Merge => "<<".into(),
        })
    }
}

/// Go's shortest `%g`.
fn float_key(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => float.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => scientific.replace("inf", ".inf").replace("NaN", ".nan"),
    }
}
