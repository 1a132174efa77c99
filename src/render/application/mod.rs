//! A ManifestSync's `sources`, each rendered as Argo CD's repo server renders it.

mod directory;
mod imports;
mod jsonnet;
mod marks;
mod overrides;
mod scope;
mod source;
mod value_files;
mod variables;

use std::{collections::HashSet, sync::Arc};

use super::{RenderContext, Rendered, helm, kustomize};
use crate::{
    document::{AppSource, DirectoryOptions, HelmOptions, KustomizeOptions, ManifestSync},
    model::{Diagnostic, Object},
    source::{EntryKind, join},
};
use scope::Scopes;
pub(super) use source::Source;
pub(super) use value_files::ValueFiles;

pub(super) fn render<'a>(context: &'a RenderContext<'a>, spec: &'a ManifestSync, sources: &'a [AppSource]) -> Rendered {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    // All are tried, so that one round of lookups finds all that they need.
    for (index, written) in sources.iter().enumerate() {
        match Source::open(context, spec, index, written).and_then(|source| source.map_or(Ok(Vec::new()), one)) {
            Ok(rendered) => objects.extend(rendered),
            Err(found) => diagnostics.extend(found),
        }
    }
    if !diagnostics.is_empty() {
        return Err(diagnostics);
    }
    let failed = |why: String| vec![context.document.diagnostic("sources", why)];
    let scopes = Scopes::of(context, &objects).map_err(failed)?;
    let namespace = context.document.default_namespace();
    let mut objects = last_of_each(objects, |object| match scopes.is_cluster_wide(&object.kind) {
        true => String::new(),
        false => object.namespace.as_deref().unwrap_or(namespace).into(),
    });
    if let Some(application) = &spec.application {
        marks::complete(context, application, &scopes, &mut objects).map_err(failed)?;
    }
    Ok(objects)
}

fn one(mut source: Source) -> Rendered {
    let overridden = overrides::read(&source)?;
    source.add_to_key(&format!("{overridden:?}"));
    let options = overridden.as_ref().unwrap_or(source.written);
    let as_helm = |options: &HelmOptions| source.part("helm", || helm::render_as_argocd(&source, options));
    let as_kustomize =
        |options: &KustomizeOptions| source.part("kustomize", || kustomize::render_as_argocd(&source, options));
    if let Some(options) = options.helm() {
        as_helm(options)
    } else if let Some(options) = options.kustomize() {
        as_kustomize(options)
    } else if let Some(options) = options.directory() {
        directory::render(&source, options)
    } else if has_file(&source, &kustomize::NAMES)? {
        as_kustomize(&KustomizeOptions::default())
    } else if source.written.chart.is_some() || has_file(&source, &[helm::CHART_FILE])? {
        as_helm(&HelmOptions::default())
    } else {
        directory::render(&source, &DirectoryOptions::default())
    }
}

fn has_file(source: &Source, names: &[&str]) -> Result<bool, Vec<Diagnostic>> {
    if source.written.chart.is_some() {
        return Ok(false);
    }
    for name in names {
        let path = join(&source.path, name);
        let found = source.reader.find(&path).map_err(|error| source.error(format!("{path}: {error}")))?;
        if found.is_some_and(|found| found.entry.kind == EntryKind::File) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Of objects with one name, the last counts.
pub(super) fn last_of_each(mut objects: Vec<Arc<Object>>, namespace: impl Fn(&Object) -> String) -> Vec<Arc<Object>> {
    let mut seen = HashSet::with_capacity(objects.len());
    objects.reverse();
    objects.retain(|it| it.rules.generates_name || seen.insert((it.kind.clone(), namespace(it), it.name.clone())));
    objects.reverse();
    objects
}
