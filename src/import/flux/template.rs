//! The part of Go's templates that ResourceSets mostly use: `<< inputs.a.b | function ARGUMENT >>`, and `if`.
//!
//! An error quotes no input, which may be a decrypted value.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::draft::is_unset;
use crate::yaml;

const LONGEST: usize = 1 << 20;

/// The operator prints a resource as YAML, fills it in and reads it again, so an unquoted string can change its type.
pub(super) fn value(template: &Value, inputs: &Value) -> Result<Value, String> {
    match template {
        Value::String(text) if text.contains("<<") => {
            let filled = fill(text, inputs)?;
            let is_quoted = text.contains('\n')
                || text.contains(": ")
                || text.contains(" #")
                || text.starts_with(|c| "{[*&!|>'\"%@`#, ".contains(c))
                || text.ends_with([' ', ':']);
            if is_quoted {
                return Ok(json!(filled));
            }
            Ok(parse(&format!("a: {filled}\n"))?.first().map(|map| map["a"].clone()).unwrap_or_default())
        }
        Value::Array(list) => list.iter().map(|item| value(item, inputs)).collect(),
        Value::Object(map) => {
            let mut filled = Map::new();
            for (key, item) in map {
                filled.insert(fill(key, inputs)?, value(item, inputs)?);
            }
            Ok(Value::Object(filled))
        }
        other => Ok(other.clone()),
    }
}

pub(super) fn documents(template: &str, inputs: &Value) -> Result<Vec<Value>, String> {
    parse(&fill(template, inputs)?)
}

fn parse(text: &str) -> Result<Vec<Value>, String> {
    let mut values = Vec::new();
    for document in yaml::read(text.as_bytes()) {
        values.push(document.map_err(|_| "with its inputs it is not valid YAML; try `| quote`")?.value);
    }
    values.retain(|value| !value.is_null());
    Ok(values)
}

fn fill(template: &str, inputs: &Value) -> Result<String, String> {
    let mut filled = String::new();
    // For each open `if`, whether its current branch is the one that is taken.
    let mut branches = Vec::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("<<") {
        let (action, after) = after.split_once(">>").ok_or("a `<<` has no `>>`")?;
        let (before, action) = action.strip_prefix("- ").map_or((before, action), |it| (before.trim_end(), it));
        let (after, action) = action.strip_suffix(" -").map_or((after, action), |it| (after.trim_start(), it));
        rest = after;
        let is_taken = !branches.contains(&false);
        if is_taken {
            filled.push_str(before);
        }
        match words(action)?.as_slice() {
            ["if", condition @ ..] => branches.push(is_taken && is_true(&pipeline(condition, inputs)?)),
            ["else"] => {
                let branch = branches.last_mut().ok_or("an `else` has no `if`")?;
                *branch = !*branch;
            }
            ["end"] => drop(branches.pop().ok_or("an `end` has no `if`")?),
            [word @ ("else" | "range" | "with" | "define" | "block"), ..] => return Err(unknown(word)),
            words if is_taken => filled.push_str(&printed(&pipeline(words, inputs)?)?),
            _ => {}
        }
        if filled.len() > LONGEST {
            return Err("with its inputs it is longer than 1 MiB".into());
        }
    }
    if branches.is_empty() { Ok(filled + rest) } else { Err("an `if` has no `end`".into()) }
}

fn unknown(word: &str) -> String {
    format!("towline's templates do not have `{word}` in this form; write the objects out")
}

fn words(action: &str) -> Result<Vec<&str>, String> {
    let mut words = Vec::new();
    let mut rest = action.trim();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '|' => 1,
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                strings.next().and_then(Result::ok).ok_or("a string in a template has no end, or an unknown escape")?;
                strings.byte_offset()
            }
            _ => rest.find(|c: char| c.is_whitespace() || c == '|').unwrap_or(rest.len()),
        };
        words.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Ok(words)
}

fn pipeline(words: &[&str], inputs: &Value) -> Result<Value, String> {
    let mut piped = None;
    for command in words.split(|word| *word == "|") {
        let (first, rest) = command.split_first().ok_or("a template has an empty command")?;
        piped = Some(if rest.is_empty() && piped.is_none() {
            operand(first, inputs)?
        } else {
            let mut arguments = rest.iter().map(|word| operand(word, inputs)).collect::<Result<Vec<_>, _>>()?;
            arguments.extend(piped);
            call(first, &arguments)?
        });
    }
    Ok(piped.unwrap_or_default())
}

fn operand(word: &str, inputs: &Value) -> Result<Value, String> {
    let mut keys = word.split('.');
    if keys.next() != Some("inputs") {
        return serde_json::from_str(word).map_err(|_| unknown(word));
    }
    keys.try_fold(inputs, |map, key| map.get(key)).cloned().ok_or_else(|| format!("an input has no `{word}`"))
}

fn is_true(value: &Value) -> bool {
    !is_unset(value) && *value != 0
}

fn printed(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a template prints a list, a map or null; use `toYaml`, `toJson` or `default`".into()),
    }
}

fn call(function: &str, arguments: &[Value]) -> Result<Value, String> {
    let result = match (function, arguments) {
        ("quote", [it]) => json!(json!(printed(it)?).to_string()),
        ("squote", [it]) => json!(format!("'{}'", printed(it)?)),
        ("toString", [it]) => json!(printed(it)?),
        ("int", [it]) => json!(printed(it)?.parse::<i64>().map_err(|_| "`int` needs a whole number")?),
        ("bool", [it]) => json!(printed(it)?.parse::<bool>().map_err(|_| "`bool` needs true or false")?),
        ("lower", [Value::String(it)]) => json!(it.to_lowercase()),
        ("upper", [Value::String(it)]) => json!(it.to_uppercase()),
        ("trim", [Value::String(it)]) => json!(it.trim()),
        ("trimPrefix", [Value::String(start), Value::String(it)]) => json!(it.strip_prefix(start).unwrap_or(it)),
        ("trimSuffix", [Value::String(end), Value::String(it)]) => json!(it.strip_suffix(end).unwrap_or(it)),
        ("replace", [Value::String(old), Value::String(new), Value::String(it)])
            if it.matches(old).count().saturating_mul(new.len()) <= LONGEST =>
        {
            json!(it.replace(old, new))
        }
        ("b64enc", [Value::String(it)]) => json!(BASE64_STANDARD.encode(it)),
        ("toJson", [it]) => json!(it.to_string()),
        ("toYaml", [it]) => json!(yaml::write(it).trim_end_matches('\n')),
        ("indent" | "nindent", [width, Value::String(it)]) => {
            let width = width.as_u64().filter(|width| *width <= 100).ok_or("an indent must be 0 to 100")?;
            let start = format!("\n{}", " ".repeat(width as usize));
            let indented = format!("\n{it}").replace('\n', &start);
            json!(indented[usize::from(function == "indent")..])
        }
        ("default", [default, it]) => (if is_true(it) { it } else { default }).clone(),
        ("get", [Value::Object(map), Value::String(key)]) => map.get(key).cloned().unwrap_or(json!("")),
        ("index", [Value::Object(map), Value::String(key)]) => map.get(key).cloned().unwrap_or_default(),
        ("hasKey", [Value::Object(map), Value::String(key)]) => json!(map.contains_key(key)),
        ("eq", [a, b]) => json!(a == b),
        ("ne", [a, b]) => json!(a != b),
        ("not", [it]) => json!(!is_true(it)),
        _ => return Err(unknown(function)),
    };
    if result.as_str().is_some_and(|text| text.len() > LONGEST) {
        return Err(format!("the result of `{function}` is longer than 1 MiB"));
    }
    Ok(result)
}
