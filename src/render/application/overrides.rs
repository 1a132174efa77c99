//! `.argocd-source.yaml` and `.argocd-source-APP.yaml`, which change the options of the source that they are in.

use serde_json::{Value, json};

use super::Source;
use crate::{
    document::{AppSource, items},
    model::{Diagnostic, json::as_map},
    source::{EntryKind, join},
};

const OPTIONS: [&str; 3] = ["directory", "kustomize", "helm"];
/// Argo CD lets no file change where a source is.
const WITHOUT_EFFECT: [&str; 6] = ["repoURL", "path", "chart", "targetRevision", "ref", "name"];

/// Only the options of the result count. `None` if there is no such file.
pub(super) fn read(source: &Source) -> Result<Option<AppSource>, Vec<Diagnostic>> {
    if source.written.chart.is_some() {
        return Ok(None);
    }
    let mut merged = None;
    let mut last = None;
    for name in [".argocd-source.yaml".to_owned(), format!(".argocd-source-{}.yaml", source.instance_name())] {
        let path = join(&source.path, &name);
        let name = source.name(&path);
        let unreadable = |error: crate::source::ReadError| vec![Diagnostic::in_file(&name, error.to_string())];
        let found = source.reader.find(&path).map_err(unreadable)?;
        let Some(found) = found.filter(|found| found.entry.kind == EntryKind::File) else { continue };
        let bytes = source.reader.read(found.entry).map_err(unreadable)?;
        let Some(item) = items(&name, &bytes).into_iter().next().transpose().map_err(|it| vec![it])? else { continue };
        let fields = item.value.as_object().ok_or_else(|| vec![item.diagnostic(&[], "it must be a map")])?;
        let merged = merged.get_or_insert_with(|| written_options(source));
        for (key, patch) in fields.iter().filter(|(key, _)| !WITHOUT_EFFECT.contains(&key.as_str())) {
            if !OPTIONS.contains(&key.as_str()) {
                let message = format!("`{key}` is not supported here; give `directory`, `kustomize` or `helm`");
                return Err(vec![item.key_diagnostic(&[key.as_str().into()], message)]);
            }
            merge(&mut merged[key], patch);
        }
        last = Some(item);
    }
    let (Some(merged), Some(item)) = (merged, last) else { return Ok(None) };
    let at = |field: &str, why: &str| {
        let steps: Vec<_> = field.split(['.', '/']).map(Into::into).collect();
        item.diagnostic(
            &steps,
            format!("with this file, {}: {why}", if field.is_empty() { "the source" } else { field }),
        )
    };
    let options: AppSource = serde_path_to_error::deserialize(&merged)
        .map_err(|error| vec![at(&error.path().to_string(), &error.inner().to_string())])?;
    let diagnostics: Vec<_> = options.option_errors().iter().map(|(field, why)| at(field, why)).collect();
    if diagnostics.is_empty() { Ok(Some(options)) } else { Err(diagnostics) }
}

fn written_options(source: &Source) -> Value {
    let written = &source.context.document.item.value["spec"]["sources"][source.index];
    let mut options = json!({});
    for key in OPTIONS {
        // This drops the nulls, which mean something only among a chart's values.
        merge(&mut options[key], &written[key]);
    }
    if written["helm"]["valuesObject"].is_object() {
        options["helm"]["valuesObject"] = written["helm"]["valuesObject"].clone();
    }
    options
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            as_map(target).remove(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}
