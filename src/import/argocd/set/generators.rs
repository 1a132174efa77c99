//! The rows of each kind of generator.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    git::{self, Repositories},
    parameters::{Filler, Row, Scope, overlay, size},
};
use crate::{
    import::template::{normalize, printed},
    model::{
        Labels, Selector,
        json::{as_map, items, text},
    },
};

pub(super) const KINDS: [&str; 5] = ["list", "clusters", "git", "matrix", "merge"];
const MOST_ROWS: usize = 10_000;

/// An error begins with its field.
type Rows = Result<Vec<Row>, String>;

pub(super) fn check_count(rows: usize, field: &str) -> Result<(), String> {
    if rows > MOST_ROWS {
        return Err(format!("{field}: it is over the limit of {MOST_ROWS} rows; narrow it, or split the set"));
    }
    Ok(())
}

pub(super) struct Generators<'a> {
    filler: &'a Filler,
    clusters: &'a [Value],
    repositories: &'a mut dyn Repositories,
}

impl<'a> Generators<'a> {
    pub fn new(filler: &'a Filler, clusters: &'a [Value], repositories: &'a mut dyn Repositories) -> Self {
        Self { filler, clusters, repositories }
    }

    /// `check` has limited the nesting.
    pub fn rows(&mut self, generator: &Value, field: &str) -> Rows {
        let kind = KINDS.into_iter().find(|kind| !generator[*kind].is_null()).unwrap_or_default();
        let body = &generator[kind];
        let inner = format!("{field}.{kind}");
        let within = |why: String| format!("{inner}: {why}");
        let rows = match kind {
            "list" => self.list(body).map_err(within)?,
            "clusters" => self.clusters(body).map_err(within)?,
            "git" => git::rows(body, self.filler, self.repositories).map_err(within)?,
            "matrix" => self.matrix(body, &inner)?,
            _ => self.merge(body, &inner)?,
        };
        check_count(rows.len(), &inner)?;
        let selector = selector(&generator["selector"]).map_err(|why| format!("{field}: {why}"))?;
        let mut chosen = Vec::new();
        for row in rows {
            self.filler.spend(size(&generator["selector"])).map_err(within)?;
            if selector == Selector::default() || selector.matches(&self.filler.flatten(&row).map_err(within)?) {
                chosen.push(row);
            }
        }
        Ok(chosen)
    }

    fn list(&self, list: &Value) -> Rows {
        let mut rows = Vec::new();
        for (index, element) in items(&list["elements"]).iter().enumerate() {
            let element = element.as_object().ok_or_else(|| format!("elements[{index}] must be a map"))?;
            let mut row = element.clone();
            if !self.filler.is_go {
                if let Some(Value::Object(values)) = element.get("values") {
                    row.remove("values");
                    row.extend(values.iter().map(|(key, value)| (format!("values.{key}"), value.clone())));
                }
                if let Some((key, _)) = row.iter().find(|(_, value)| !value.is_string()) {
                    return Err(format!("elements[{index}].{key} is no string; quote it, or set `goTemplate`"));
                }
            }
            self.filler.charge(&row)?;
            rows.push(row);
        }
        let written = text(&list["elementsYaml"]);
        if !written.trim().is_empty() {
            let more = git::parse(written.as_bytes(), self.filler).map_err(|why| format!("elementsYaml: {why}"))?;
            if !more.is_null() {
                rows.extend(git::maps(more).ok_or("elementsYaml must give a list of maps; try `toJson`")?);
            }
        }
        Ok(rows)
    }

    fn clusters(&self, generator: &Value) -> Rows {
        let selector = selector(&generator["selector"])?;
        let mut rows = Vec::new();
        for cluster in self.clusters {
            self.filler.spend(size(cluster) + size(&generator["selector"]))?;
            let has_secret = cluster["hasSecret"] == true;
            let labels = cluster["labels"].as_object().into_iter().flatten();
            let labels = Labels::from_iter(labels.map(|(key, value)| (key.clone(), text(value).into())));
            // No selector at all matches the local cluster, unless a Secret defines it.
            if !(selector == Selector::default() || (has_secret && selector.matches(&labels))) {
                continue;
            }
            let mut row = Row::from_iter(["name", "server", "project"].map(|key| (key.into(), cluster[key].clone())));
            row.insert("nameNormalized".into(), normalize(text(&cluster["name"])).into());
            let mut metadata = Row::new();
            for part in ["labels", "annotations"] {
                let Some(map) = cluster[part].as_object().filter(|map| has_secret && !map.is_empty()) else { continue };
                if self.filler.is_go {
                    metadata.insert(part.into(), map.clone().into());
                } else {
                    row.extend(map.iter().map(|(key, value)| (format!("metadata.{part}.{key}"), value.clone())));
                }
            }
            if has_secret && self.filler.is_go {
                row.insert("metadata".into(), metadata.into());
            }
            self.filler.add_values(&mut row, &generator["values"])?;
            rows.push(row);
        }
        Ok(if generator["flatList"] == true { vec![Row::from_iter([("clusters".into(), json!(rows))])] } else { rows })
    }

    fn matrix(&mut self, matrix: &Value, field: &str) -> Rows {
        let within = |why: String| format!("{field}: {why}");
        let second_field = format!("{field}.generators[1]");
        let mut rows = Vec::new();
        for first in self.rows(&matrix["generators"][0], &format!("{field}.generators[0]"))? {
            let second = filled(&matrix["generators"][1], &self.filler.scope(&first));
            let second = second.map_err(|(inner, why)| format!("{second_field}{inner}: {why}"))?;
            for mut row in self.rows(&second, &second_field)? {
                self.filler.charge(&first).map_err(within)?;
                if self.filler.is_go {
                    overlay(&mut row, &first);
                } else {
                    row = combined(&first, &row).map_err(within)?;
                }
                rows.push(row);
                check_count(rows.len(), field)?;
            }
        }
        Ok(rows)
    }

    fn merge(&mut self, merge: &Value, field: &str) -> Rows {
        let mut merged: Vec<Row> = Vec::new();
        let mut places = BTreeMap::new();
        for (index, generator) in items(&merge["generators"]).iter().enumerate() {
            let field = format!("{field}.generators[{index}]");
            let mut seen = BTreeMap::new();
            for (number, row) in self.rows(generator, &field)?.into_iter().enumerate() {
                let mut key = Vec::new();
                for name in items(&merge["mergeKeys"]) {
                    let value = row.get(text(name)).unwrap_or(&Value::Null);
                    self.filler.spend(size(name) + size(value)).map_err(|why| format!("{field}: {why}"))?;
                    key.push(value.to_string());
                }
                if let Some(first) = seen.insert(key.clone(), number + 1) {
                    let why = "have the same `mergeKeys`; name top-level parameters that tell them apart";
                    return Err(format!("{field}: rows {first} and {} {why}", number + 1));
                }
                if index == 0 {
                    places.insert(key, merged.len());
                    merged.push(row);
                } else if let Some(&place) = places.get(&key) {
                    if self.filler.is_go { overlay(&mut merged[place], &row) } else { merged[place].extend(row) }
                }
            }
        }
        Ok(merged)
    }
}

fn selector(value: &Value) -> Result<Selector, String> {
    let why =
        "`selector` takes `matchLabels` with strings, and `matchExpressions` with In, NotIn, Exists or DoesNotExist";
    if value.is_null() { Ok(Selector::default()) } else { Selector::deserialize(value).map_err(|_| why.into()) }
}

/// A matrix's second generator, with a row of the first filled in.
fn filled(generator: &Value, scope: &Scope) -> Result<Value, (String, String)> {
    let mut result = json!({"selector": scope.value(&generator["selector"])?});
    for kind in KINDS {
        let Some(body) = generator[kind].as_object() else { continue };
        let mut fields = Row::new();
        for (key, value) in body {
            let value = match key.as_str() {
                // Argo CD uses only the template of the outermost generator.
                "template" => continue,
                "generators" => items(value).iter().map(|inner| filled(inner, scope)).collect(),
                "values" => {
                    let fill = |(name, source): (&String, &Value)| match scope.text_if_known(text(source)) {
                        Ok(text) => Ok((name.clone(), Value::from(text))),
                        Err(why) => Err((format!(".{name}"), why)),
                    };
                    value.as_object().into_iter().flatten().map(fill).collect::<Result<Row, _>>().map(Value::from)
                }
                _ => scope.value(value),
            };
            fields.insert(key.clone(), value.map_err(|(field, why)| (format!(".{kind}.{key}{field}"), why))?);
        }
        as_map(&mut result).insert(kind.into(), fields.into());
    }
    Ok(result)
}

fn combined(first: &Row, second: &Row) -> Result<Row, String> {
    let mut row = Row::new();
    for (key, value) in first.iter().chain(second) {
        let value = Value::from(printed(value));
        if row.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(format!("its generators give `{key}` different values; rename one, or use `pathParamPrefix`"));
        }
    }
    Ok(row)
}
