//! What is done to a source's objects once they are built: variables, and then `commonMetadata`.

mod envsubst;
mod pattern;
mod variables;

use std::sync::Arc;

use serde_json::Value;

use super::{RenderContext, Rendered, manifests};
use crate::{
    document::{Item, Layout, ManifestSync},
    model::{
        Diagnostic, Object, Origin,
        foreign_marks::is_not_for_clusters,
        json::{as_map, text},
    },
    yaml::Step,
};
pub(super) use variables::Variables;

/// A manifest that is not checked yet, since its variables may stand anywhere.
#[derive(Clone)]
pub(super) struct Built {
    pub value: Value,
    /// As kustomize printed it, which is the text that Flux replaces variables in.
    pub text: Option<String>,
    pub origin: Origin,
    /// Where each of its fields stands in that file, if that is known.
    pub source: Option<Item>,
    /// Which of a chart's pieces it is from.
    pub piece: Option<usize>,
}

impl Built {
    pub fn of(item: Item) -> Self {
        let origin = Origin { path: item.path.clone(), position: Some(item.position()) };
        Self { source: Some(item.without_value()), value: item.value, text: None, origin, piece: None }
    }

    /// `None` for what is passed over in a folder of manifests.
    pub fn of_manifest(item: Item, yields_documents: bool) -> Result<Option<Self>, Diagnostic> {
        if item.value.get("apiVersion").is_none() || item.value.get("kind").is_none() {
            return manifests::object(&item, yields_documents).map(|_| None);
        }
        Ok((!manifests::is_passed_over(&item.value, yields_documents)).then(|| Self::of(item)))
    }

    pub fn diagnostic(&self, message: &str) -> Diagnostic {
        let name = format!("{}/{}", text(&self.value["kind"]), text(&self.value["metadata"]["name"]));
        let Origin { path, position } = &self.origin;
        Diagnostic { path: path.to_string(), position: *position, message: format!("{name}: {message}") }
    }

    fn diagnostic_at(&self, field: &[Step], message: &str) -> Diagnostic {
        let name = |step: &Step| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Index(index) => format!("[{index}]"),
        };
        let names: String = field.iter().map(name).collect();
        let Some(names) = names.strip_prefix('.') else { return self.diagnostic(message) };
        let diagnostic = self.diagnostic(&format!("{names}: {message}"));
        self.source.as_ref().map_or(diagnostic.clone(), |source| source.diagnostic(field, diagnostic.message))
    }
}

/// Replaces the variables and sets `commonMetadata`.
pub(super) fn complete(
    context: &RenderContext,
    spec: &ManifestSync,
    variables: &Variables,
    built: &mut Built,
) -> Result<(), Diagnostic> {
    variables.substitute(context, built)?;
    let common = spec.common_metadata.as_ref();
    let entries = common.into_iter().flat_map(|it| it.labels.iter().chain(&it.annotations));
    if variables.spend(entries.map(|(key, value)| key.len() + value.len()).sum()).is_err() {
        return Err(built.diagnostic(
            "`commonMetadata` and variables are over the limit of 64 MiB for all objects; shorten them, or split the document",
        ));
    }
    let Some(metadata) = built.value.get_mut("metadata").and_then(Value::as_object_mut) else { return Ok(()) };
    for (field, added) in [("labels", common.map(|it| &it.labels)), ("annotations", common.map(|it| &it.annotations))] {
        if spec.layout == Layout::Flux
            && let Some(Value::Object(map)) = metadata.get_mut(field)
        {
            // No quotes in the source can keep a variable's value a string.
            for value in map.values_mut().filter(|value| value.is_number() || value.is_boolean()) {
                *value = value.to_string().into();
            }
        }
        for (key, value) in added.into_iter().flatten() {
            let map = metadata.entry(field).or_insert(Value::Null);
            // Anything else is an error, which must not be covered up.
            if map.is_null() || map.is_object() {
                as_map(map).insert(key.clone(), value.as_str().into());
            }
        }
    }
    Ok(())
}

pub(super) fn objects(
    context: &RenderContext,
    spec: &ManifestSync,
    variables: &Variables,
    all: Vec<Built>,
) -> Rendered {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    let is_passed_over = |built: &Built| manifests::is_passed_over(&built.value, context.document.yields_documents());
    for mut built in all.into_iter().filter(|built| !is_passed_over(built)) {
        let had_variables = variables.is_incomplete && built.value.to_string().contains("${");
        let object = complete(context, spec, variables, &mut built).and_then(|()| {
            Object::new(&built.value, built.origin.clone()).map_err(|malformed| {
                let field: Vec<_> = malformed.field.into_iter().map(Step::Key).collect();
                let diagnostic = built.diagnostic(&malformed.message);
                built.source.as_ref().map_or(diagnostic.clone(), |source| source.diagnostic(&field, diagnostic.message))
            })
        });
        match object {
            Err(diagnostic) if variables.are_over_limit() => return Err(vec![diagnostic]),
            // A variable may have given it its `apiVersion`.
            Ok(_) if is_passed_over(&built) => {}
            Ok(object) => objects.push(Arc::new(object)),
            Err(_) if is_not_for_clusters(&built.value["metadata"]) => {}
            Err(diagnostic) if had_variables => {
                let diagnostic = context.in_repository(diagnostic);
                context.warn(format!("{diagnostic}; it is left out, since its variables may be in the cluster"));
            }
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}
