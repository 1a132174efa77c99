//! Defaults, types, whole numbers, encodings and versions.

use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::Value::{self, Bool, Float, Int, List, Map, Nil, String as Text};
use serde_json::Value as Json;
use sha2::{Digest, Sha256, Sha512};

use super::{
    budget::Budget,
    functions::Called,
    values::{Entries, from_json, list, map, printed, string, to_json, whole},
};
use crate::{model::VersionRange, yaml};

pub(super) const NAMES: &str = "default empty coalesce all any ternary fail toString int int64 atoi float64 kindOf \
    kindIs typeOf typeIs add add1 sub mul div mod max min biggest floor ceil b64enc b64dec sha1sum sha256sum sha512sum \
    adler32sum toJson toRawJson toPrettyJson fromJson toYaml fromYaml fromYamlArray semver semverCompare";

pub(super) fn call(name: &str, arguments: &[Value], budget: &Budget) -> Called {
    let numbers = || arguments.iter().map(whole);
    Ok(Some(match (name, arguments) {
        ("default", [_, given, ..]) if given.is_truthy() => given.clone(),
        ("default", [default, ..]) => default.clone(),
        ("empty", [it]) => Bool(!it.is_truthy()),
        ("coalesce", _) => arguments.iter().find(|it| it.is_truthy()).cloned().unwrap_or(Nil),
        ("all", _) => Bool(arguments.iter().all(Value::is_truthy)),
        ("any", _) => Bool(arguments.iter().any(Value::is_truthy)),
        ("ternary", [yes, no, Bool(condition)]) => if *condition { yes } else { no }.clone(),
        ("fail", [Text(message)]) => return Err(message.chars().take(500).collect()),
        ("toString", [it]) => string(printed(it)),
        ("int" | "int64", [it]) => Int(whole(it)),
        ("atoi", [Text(it)]) => Int(it.parse().unwrap_or(0)),
        ("float64", [it]) => Float(float(it)),
        ("floor", [it]) => Float(float(it).floor()),
        ("ceil", [it]) => Float(float(it).ceil()),
        ("kindOf", [it]) => string(kind_and_type(it).0),
        ("typeOf", [it]) => string(kind_and_type(it).1),
        ("kindIs", [Text(kind), it]) => Bool(kind_and_type(it).0 == &**kind),
        ("typeIs", [Text(kind), it]) => Bool(kind_and_type(it).1 == &**kind),
        ("add", _) => Int(numbers().fold(0, i64::wrapping_add)),
        ("add1", [it]) => Int(whole(it).wrapping_add(1)),
        ("sub", [a, b]) => Int(whole(a).wrapping_sub(whole(b))),
        ("mul", [_, ..]) => Int(numbers().fold(1, i64::wrapping_mul)),
        ("div" | "mod", [_, b]) if whole(b) == 0 => return Err("it divides by zero; check the divisor first".into()),
        ("div", [a, b]) => Int(whole(a).wrapping_div(whole(b))),
        ("mod", [a, b]) => Int(whole(a).wrapping_rem(whole(b))),
        ("max" | "biggest", [_, ..]) => Int(numbers().fold(i64::MIN, i64::max)),
        ("min", [_, ..]) => Int(numbers().fold(i64::MAX, i64::min)),
        ("b64enc", [Text(it)]) => string(BASE64_STANDARD.encode(&**it)),
        ("b64dec", [Text(it)]) => {
            let bytes = BASE64_STANDARD.decode(it.replace(['\r', '\n'], ""));
            string(String::from_utf8_lossy(&bytes.map_err(|_| "its text is not base64; correct it")?))
        }
        ("sha1sum", [Text(it)]) => {
            string(hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, it.as_bytes())))
        }
        ("sha256sum", [Text(it)]) => string(hex::encode(Sha256::digest(it.as_bytes()))),
        ("sha512sum", [Text(it)]) => string(hex::encode(Sha512::digest(it.as_bytes()))),
        ("adler32sum", [Text(it)]) => {
            let step =
                |(a, b): (u32, u32), byte: u8| ((a + u32::from(byte)) % 65521, (b + a + u32::from(byte)) % 65521);
            let (a, b) = it.bytes().fold((1, 0), step);
            string((b << 16 | a).to_string())
        }
        ("toRawJson", [it]) => string(to_json(it).to_string()),
        ("toJson", [it]) => string(for_html(&to_json(it).to_string())),
        ("toPrettyJson", [it]) => string(for_html(&format!("{:#}", to_json(it)))),
        ("fromJson", [Text(it)]) if it.is_empty() => Nil,
        ("fromJson", [Text(it)]) => {
            from_json(&serde_json::from_str(it).map_err(|_| "its text is not JSON; correct it")?)
        }
        ("toYaml", [it]) => {
            let text = yaml::write(&to_json(it));
            string(text.strip_suffix('\n').unwrap_or(&text))
        }
        ("fromYaml" | "fromYamlArray", [Text(it)]) => {
            budget.spend(4096 + it.len() * 16)?;
            let first = yaml::read(it.as_bytes()).into_iter().next().transpose();
            let first = first.map_err(|error| format!("line {} of its text is not YAML", error.position.line))?;
            match (name, first.map_or(Json::Null, |document| document.value)) {
                ("fromYaml", Json::Null) => map(Entries::new()),
                ("fromYamlArray", Json::Null) => list([]),
                ("fromYaml", value @ Json::Object(_)) | ("fromYamlArray", value @ Json::Array(_)) => from_json(&value),
                _ => return Err("use `fromYaml` for a map, and `fromYamlArray` for a list".into()),
            }
        }
        ("semver", [Text(it)]) => {
            let version = version(it)?;
            map(Entries::from([
                ("Major".into(), Value::Uint(version.major)),
                ("Minor".into(), Value::Uint(version.minor)),
                ("Patch".into(), Value::Uint(version.patch)),
                ("Prerelease".into(), string(version.pre.as_str())),
                ("Metadata".into(), string(version.build.as_str())),
                ("Original".into(), string(it)),
            ]))
        }
        ("semverCompare", [Text(range), Text(it)]) => {
            budget.spend(4096 + range.len() * (it.len() + 16))?;
            Bool(VersionRange::parse(range)?.matches(&version(it)?.to_string()))
        }
        _ => return Ok(None),
    }))
}

fn float(value: &Value) -> f64 {
    value.as_float().or_else(|| value.as_str()?.parse().ok()).unwrap_or(whole(value) as f64)
}

fn kind_and_type(value: &Value) -> (&'static str, &'static str) {
    match value {
        Nil => ("invalid", "<nil>"),
        List(_) => ("slice", "[]interface {}"),
        Map(_) => ("map", "map[string]interface {}"),
        other => (other.type_name(), other.type_name()),
    }
}

/// Go escapes these in JSON.
fn for_html(json: &str) -> String {
    json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

/// `v1.2` is a version too.
fn version(text: &str) -> Result<semver::Version, String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let zeros = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    format!("{numbers}{zeros}{rest}").parse().map_err(|_| "its text is no version such as 1.2.3; correct it".into())
}
