//! The part of Go's templates that ResourceSets mostly use: `<< inputs.a.b | function ARGUMENT >>`, and `if`.
//!
//! An error quotes no input, which may be a decrypted value.

use std::cell::Cell;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::draft::is_unset;
use crate::{model::Secrets, yaml};

const LONGEST: usize = 1 << 20;
/// What one ResourceSet's templates may read and write, for all its inputs together.
const MOST_WORK: usize = 16 << 20;
/// What a value costs beside its text.
const NODE: usize = 16;
const DEEPEST: usize = 100;
/// These can change a text so that masking no longer knows it.
const DISGUISES: [&str; 6] = ["lower", "upper", "replace", "trimPrefix", "trimSuffix", "b64enc"];

pub(super) struct Scope<'a> {
    pub inputs: &'a Value,
    pub secrets: &'a Secrets,
    pub work: &'a Cell<usize>,
}

impl Scope<'_> {
    fn spend(&self, bytes: usize) -> Result<(), String> {
        self.work.set(self.work.get().saturating_add(bytes + NODE));
        if self.work.get() > MOST_WORK {
            return Err(
                "the templates are over the limit of 16 MiB for all inputs together; split the ResourceSet".into()
            );
        }
        Ok(())
    }

    fn counted(&self, value: Value) -> Result<Value, String> {
        self.spend(value.as_str().map_or_else(|| value.to_string().len(), str::len))?;
        Ok(value)
    }

    fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, String> {
        let result = self.counted(call(function, arguments)?)?;
        let is_secret = |value: &Value| value.as_str().is_some_and(|text| self.secrets.occur_in(text));
        if DISGUISES.contains(&function) && arguments.last().is_some_and(is_secret) && !is_secret(&result) {
            return Err(format!(
                "`{function}` changes a secret, which could then not be masked; give the result as an input"
            ));
        }
        Ok(result)
    }
}

/// The operator prints a resource as YAML, fills it in and reads it again, so an unquoted string can change its type.
pub(super) fn value(template: &Value, scope: &Scope) -> Result<Value, String> {
    scope.spend(template.as_str().map_or(0, str::len))?;
    match template {
        Value::String(text) if text.contains("<<") => {
            let filled = fill(text, scope)?;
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
        Value::Array(list) => list.iter().map(|item| value(item, scope)).collect(),
        Value::Object(map) => {
            let mut filled = Map::new();
            for (key, item) in map {
                filled.insert(fill(key, scope)?, value(item, scope)?);
            }
            Ok(Value::Object(filled))
        }
        other => Ok(other.clone()),
    }
}

pub(super) fn documents(template: &str, scope: &Scope) -> Result<Vec<Value>, String> {
    parse(&fill(template, scope)?)
}

fn parse(text: &str) -> Result<Vec<Value>, String> {
    let mut values = Vec::new();
    for document in yaml::read(text.as_bytes()) {
        values.push(document.map_err(|_| "with its inputs it is not valid YAML; try `| quote`")?.value);
    }
    values.retain(|value| !value.is_null());
    Ok(values)
}

fn fill(template: &str, scope: &Scope) -> Result<String, String> {
    scope.spend(template.len())?;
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
            ["if", ..] if branches.len() >= DEEPEST => return Err(format!("`if` is nested over {DEEPEST} deep")),
            ["if", condition @ ..] => branches.push(is_taken && is_true(&pipeline(condition, scope)?)),
            ["else"] => {
                let branch = branches.last_mut().ok_or("an `else` has no `if`")?;
                *branch = !*branch;
            }
            ["end"] => drop(branches.pop().ok_or("an `end` has no `if`")?),
            [word @ ("else" | "range" | "with" | "define" | "block"), ..] => return Err(unknown(word)),
            words if is_taken => filled.push_str(&printed(&pipeline(words, scope)?)?),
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

fn pipeline(words: &[&str], scope: &Scope) -> Result<Value, String> {
    let mut piped = None;
    for command in words.split(|word| *word == "|") {
        let (first, rest) = command.split_first().ok_or("a template has an empty command")?;
        piped = Some(if rest.is_empty() && piped.is_none() {
            operand(first, scope)?
        } else {
            let mut arguments = rest.iter().map(|word| operand(word, scope)).collect::<Result<Vec<_>, _>>()?;
            arguments.extend(piped);
            scope.call(first, &arguments)?
        });
    }
    Ok(piped.unwrap_or_default())
}

fn operand(word: &str, scope: &Scope) -> Result<Value, String> {
    let mut keys = word.split('.');
    if keys.next() != Some("inputs") {
        return serde_json::from_str(word).map_err(|_| unknown(word));
    }
    let found = keys.try_fold(scope.inputs, |map, key| map.get(key));
    scope.counted(found.cloned().ok_or_else(|| format!("an input has no `{word}`"))?)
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
