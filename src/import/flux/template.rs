//! Filling in a ResourceSet's templates as Flux Operator does.

use std::cell::Cell;

use serde_json::{Map, Value, json};

use crate::{
    import::template::{Data, Engine, Missing},
    model::json::{NODE, weight},
    yaml,
};

/// What one ResourceSet's templates may read and write, for all its inputs together.
const MOST_WORK: usize = 16 << 20;

pub(super) struct Scope<'a> {
    pub inputs: Data,
    pub engine: &'a Engine,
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
            Ok(parse(&format!("a: {filled}\n"), scope)?.first().map(|map| map["a"].clone()).unwrap_or_default())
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
    parse(&fill(template, scope)?, scope)
}

fn parse(text: &str, scope: &Scope) -> Result<Vec<Value>, String> {
    let mut values = Vec::new();
    for document in yaml::read(text.as_bytes()) {
        values.push(document.map_err(|_| "with its inputs it is not valid YAML; try `| quote`")?.value);
    }
    // Aliases make far more than their text, and again for each input.
    scope.spend(values.iter().map(weight).sum::<usize>().saturating_sub(text.len()))?;
    values.retain(|value| !value.is_null());
    Ok(values)
}

fn fill(template: &str, scope: &Scope) -> Result<String, String> {
    scope.spend(template.len())?;
    let filled = scope.engine.fill(template, &scope.inputs, Missing::Error).map_err(|failure| failure.message)?;
    scope.spend(filled.len().saturating_sub(template.len()))?;
    Ok(filled)
}
