//! What a document changes in the chart itself, as Flux does when it packages one: its default values and its version.

use serde_json::{Map, Value};

use super::{package::Package, program::CHART_FILE, stage};
use crate::{
    document::{Helm, items, tidy},
    model::{
        Diagnostic, Digest,
        json::{as_map, text},
    },
    render::RenderContext,
    yaml::{self, Step},
};

const DIGITS: usize = 12;

fn merge(into: &mut Map<String, Value>, from: Map<String, Value>) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

pub(super) fn repackage(context: &RenderContext, spec: &Helm, package: &mut Package) -> Result<(), Diagnostic> {
    let mut values = Map::new();
    for (index, path) in spec.chart_values_files.iter().enumerate() {
        let bytes = match spec.published() {
            Some(_) => package.files.get(&tidy(path)).map(|bytes| bytes.to_vec()),
            None => stage::read(&context.source(), path)?,
        };
        if bytes.is_none() && !spec.ignore_missing_values_files {
            let field: [Step; 4] = ["spec".into(), "helm".into(), "chartValuesFiles".into(), index.into()];
            let root = if spec.published().is_some() { "chart" } else { "source" };
            let message = format!("{path}: no such values file; paths start at the {root}'s root");
            return Err(context.document.item.diagnostic(&field, message));
        }
        if let Some(item) = items(path, &bytes.unwrap_or_default()).into_iter().next() {
            let mut item = item?;
            if !item.value.is_object() {
                return Err(item.diagnostic(&[], "a values file must hold a map"));
            }
            merge(&mut values, std::mem::take(as_map(&mut item.value)));
        }
    }
    if !values.is_empty() {
        package.files.insert("values.yaml".into(), yaml::write(&values.into()).into());
    }
    if spec.track_digest
        && let Some(item) = package.files.get(CHART_FILE).and_then(|bytes| items(CHART_FILE, bytes).into_iter().next())
    {
        let mut chart = item?.value;
        let version = text(&chart["version"]).split('+').next().unwrap_or_default();
        let version = format!("{version}+{}", digits(context.whole_source()));
        as_map(&mut chart).insert("version".into(), version.into());
        package.files.insert(CHART_FILE.into(), yaml::write(&chart).into());
    }
    Ok(())
}

/// The start of an artifact's digest, or of a commit's id.
fn digits(revision: &str) -> String {
    let hash = revision.rsplit(':').next().unwrap_or(revision);
    match hash.get(..DIGITS).filter(|start| start.chars().all(|digit| digit.is_ascii_hexdigit())) {
        Some(start) => start.into(),
        None => Digest::of([revision]).to_string().chars().take(DIGITS).collect(),
    }
}
