//! A generator's rows, and filling them into either kind of template.

use serde_json::{Map, Value};

use crate::{
    import::template::{self, Data, Engine, Failure, Missing},
    model::{
        Labels, Secrets,
        json::{items, text},
    },
};

/// With `goTemplate` it is nested. Without, it has names such as `path.basename`.
pub(super) type Row = Map<String, Value>;

/// What a value costs beside its text.
const NODE: usize = 64;

pub(super) struct Filler {
    engine: Engine,
    pub is_go: bool,
    missing: Missing,
    text_maps: Vec<&'static [&'static str]>,
}

/// A row, made ready for templates.
pub(super) struct Scope<'a> {
    filler: &'a Filler,
    row: &'a Row,
    data: Option<Data>,
}

impl Filler {
    pub fn new(spec: &Value, secrets: &Secrets) -> Self {
        let mut text_maps: Vec<&[&str]> = Vec::new();
        let mut pending = Vec::from_iter(items(&spec["generators"]));
        let mut has_clusters = false;
        let mut has_values = false;
        while let Some(generator) = pending.pop() {
            pending.extend(["matrix", "merge"].iter().flat_map(|kind| items(&generator[kind]["generators"])));
            has_clusters |= generator["clusters"].is_object();
            has_values |= ["clusters", "git"].iter().any(|kind| generator[kind]["values"].is_object());
        }
        if has_clusters {
            text_maps.push(&["metadata", "labels"]);
            text_maps.push(&["metadata", "annotations"]);
        }
        if has_values {
            text_maps.push(&["values"]);
        }
        let missing = match items(&spec["goTemplateOptions"]).last().map(text) {
            Some("missingkey=error") => Missing::Error,
            Some("missingkey=zero") => Missing::Zero,
            _ => Missing::NoValue,
        };
        Self { engine: Engine::new(secrets), is_go: spec["goTemplate"] == true, missing, text_maps }
    }

    pub fn scope<'a>(&'a self, row: &'a Row) -> Scope<'a> {
        Scope { filler: self, row, data: self.is_go.then(|| Data::new(row, &self.text_maps)) }
    }

    pub fn spend(&self, work: usize) -> Result<(), String> {
        self.engine.budget().spend(work)
    }

    pub fn charge(&self, row: &Row) -> Result<(), String> {
        self.spend(NODE + size_of_map(row))
    }

    /// Adds a generator's `values`, which are templates that cannot read each other.
    pub fn add_values(&self, row: &mut Row, values: &Value) -> Result<(), String> {
        let Some(values) = values.as_object().filter(|values| !values.is_empty()) else { return Ok(()) };
        let scope = self.scope(row);
        let mut filled = Map::new();
        for (key, value) in values {
            filled.insert(key.clone(), scope.text(text(value)).map_err(|why| format!("values.{key}: {why}"))?.into());
        }
        if self.is_go {
            row.insert("values".into(), filled.into());
        } else {
            row.extend(filled.into_iter().map(|(key, value)| (format!("values.{key}"), value)));
        }
        Ok(())
    }

    /// Each scalar by its dotted path.
    pub fn flatten(&self, row: &Row) -> Result<Labels, String> {
        let mut flat = Labels::new();
        let mut pending = Vec::from_iter(row.iter().map(|(key, value)| (key.clone(), value)));
        while let Some((path, value)) = pending.pop() {
            // A long key is repeated for all that is below it.
            let below = value.as_object().map_or(items(value).len(), Map::len);
            self.spend((NODE + path.len()).saturating_mul(below + 1))?;
            match value {
                Value::Object(map) => pending.extend(map.iter().map(|(key, it)| (format!("{path}.{key}"), it))),
                Value::Array(all) => {
                    pending.extend(all.iter().enumerate().map(|(at, it)| (format!("{path}.{at}"), it)))
                }
                scalar => drop(flat.insert(path, template::printed(scalar))),
            }
        }
        Ok(flat)
    }
}

impl Scope<'_> {
    pub fn text(&self, source: &str) -> Result<String, String> {
        self.fill(source, self.filler.missing).map_err(|failure| failure.message)
    }

    /// Leaves a template that needs another generator's parameters as it is.
    pub fn text_if_known(&self, source: &str) -> Result<String, String> {
        match self.fill(source, Missing::Error) {
            Err(failure) if failure.is_missing_key => Ok(source.into()),
            filled => filled.map_err(|failure| failure.message),
        }
    }

    fn fill(&self, source: &str, missing: Missing) -> Result<String, Failure> {
        if let Some(data) = &self.data {
            return self.filler.engine.fill(source, data, missing);
        }
        self.filler.spend(source.len())?;
        let mut filled = String::new();
        let mut rest = source;
        while let Some((before, after)) = rest.split_once("{{")
            && let Some((name, after)) = after.split_once("}}")
        {
            match self.row.get(name.trim()).and_then(Value::as_str) {
                Some(value) => {
                    self.filler.spend(value.len())?;
                    filled.extend([before, value]);
                }
                // It may be meant for Helm, or for a later generator.
                None => filled.extend([before, "{{", name, "}}"]),
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    /// Fills in each string and each key by itself, and drops a map's nulls. An error comes with the way to its field.
    pub fn value(&self, template: &Value) -> Result<Value, (String, String)> {
        let here = |why| (String::new(), why);
        self.filler.spend(NODE).map_err(here)?;
        Ok(match template {
            Value::String(source) => self.text(source).map_err(here)?.into(),
            Value::Array(all) => {
                let mut filled = Vec::new();
                for (index, item) in all.iter().enumerate() {
                    filled.push(self.value(item).map_err(|(field, why)| (format!("[{index}]{field}"), why))?);
                }
                filled.into()
            }
            Value::Object(map) => {
                let mut filled = Map::new();
                for (key, item) in map.iter().filter(|(_, item)| !item.is_null()) {
                    let item = self.value(item).map_err(|(field, why)| (format!(".{key}{field}"), why))?;
                    filled.insert(self.text(key).map_err(here)?, item);
                }
                filled.into()
            }
            other => other.clone(),
        })
    }
}

fn size_of_map(map: &Row) -> usize {
    map.iter().map(|(key, value)| key.len() + size(value)).sum()
}

pub(super) fn size(value: &Value) -> usize {
    NODE + match value {
        Value::Object(map) => size_of_map(map),
        Value::Array(all) => all.iter().map(size).sum(),
        other => text(other).len(),
    }
}

/// Merges maps at every level. Otherwise `over` wins.
pub(super) fn overlay(base: &mut Row, over: &Row) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => overlay(old, new),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// By its number, and by its folder if it has one. No other parameter is shown, since it may be secret.
pub(super) fn describe(row: &Row, index: usize) -> String {
    match row.get("path").and_then(|path| path["path"].as_str().or(path.as_str())) {
        Some(path) => format!("row {} ({path})", index + 1),
        None => format!("row {}", index + 1),
    }
}
