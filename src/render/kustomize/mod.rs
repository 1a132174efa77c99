//! Building a kustomization with the real program, which is given only the files that it refers to.

mod application;
mod application_edits;
mod build;
mod charts;
mod edits;
mod flux;
mod folder;
mod output;
mod plain;
mod references;
mod remote;
mod schema;
mod secrets;
mod stage;
mod wrapper;

use std::sync::Arc;

use super::{Reader, RenderContext, Rendered, helm, manifests};
use crate::{
    document::{ManifestSync, items},
    model::{Diagnostic, Digest, Origin, json::text, names::Labels},
    source::join,
};
pub(super) use application::render as render_as_argocd;
use build::build;
pub(super) use flux::render as render_as_flux;
pub(crate) use folder::NAMES;
use folder::{Folder, ReferenceError};
pub(super) use references::{relative, resolve};
use stage::Stage;
pub(super) use wrapper::Wrapper;

fn diagnostics(path: &str) -> impl Fn(ReferenceError) -> Vec<Diagnostic> {
    move |error| match error {
        ReferenceError::Here(message) => vec![Diagnostic::in_file(path, message)],
        ReferenceError::Elsewhere(diagnostic) => vec![diagnostic],
    }
}

/// Whether the document takes the kustomization `name` in a folder, or picks only others.
pub(super) fn is_wanted(spec: &ManifestSync, reader: &Reader, path: &str, name: &str) -> Result<bool, Vec<Diagnostic>> {
    let folder = Folder { reader: reader.clone(), path: path.into(), depth: 0 };
    Ok(!spec.picks_kustomizations() || is_picked(spec, &folder).map_err(diagnostics(&join(path, name)))?)
}

/// The objects of the kustomization `name` in a folder.
pub(super) fn render<'a>(context: &'a RenderContext<'a>, reader: &Reader<'a>, path: &str, name: &str) -> Rendered {
    let folder = Folder { reader: reader.clone(), path: path.into(), depth: 0 };
    let file = join(path, name);
    context.part(Digest::of([format!("kustomization {:?} {file}", reader.place)]), || {
        let mut stage = Stage::new(context);
        stage.kustomization(&folder).map_err(diagnostics(&file))?;
        context.note_renamed_images(&folder.kustomization().map_err(diagnostics(&file))?.1.value);
        let once =
            || objects(context, &file, &build(context, &stage.staged, &folder, &[]).map_err(diagnostics(&file))?);
        if !stage.staged.has_charts {
            return once();
        }
        // The output does not say which chart an object is from, so the kustomization counts as one release.
        let mut objects = helm::twice(once)?;
        let release = Arc::<str>::from(file.as_str());
        for object in &mut objects {
            Arc::make_mut(object).rules.release = release.clone();
        }
        Ok(objects)
    })
}

fn is_picked(spec: &ManifestSync, folder: &Folder) -> Result<bool, ReferenceError> {
    let (_, item) = folder.kustomization()?;
    let strings = |field| {
        let mut found = Labels::new();
        for (route, map) in references::select(&item.value, field).into_iter().filter(|(_, map)| !map.is_null()) {
            // Passing over a kustomization that was meant would delete its objects.
            let unreadable =
                |_| item.diagnostic(&route, format!("`{field}` must be a map of strings; put values in quotes"));
            found.extend(
                serde_json::from_value::<Labels>(map.clone()).map_err(unreadable).map_err(ReferenceError::Elsewhere)?,
            );
        }
        Ok::<_, ReferenceError>(found)
    };
    if let Some(selector) = &spec.selector {
        return Ok(selector.matches(&strings("metadata.labels")?));
    }
    let annotations = strings("commonAnnotations")?;
    Ok(spec.match_annotations.iter().flatten().all(|(key, value)| annotations.get(key) == Some(value)))
}

/// Lines of the output mean nothing to a reader, so all is put down to the kustomization's file.
fn objects(context: &RenderContext, file: &str, output: &[u8]) -> Rendered {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for item in items(file, output) {
        let name = item.as_ref().map_or("kustomize's output".into(), |item| {
            format!("{}/{}", text(&item.value["kind"]), text(&item.value["metadata"]["name"]))
        });
        match item.and_then(|item| manifests::object(&item, context.document.yields_documents())) {
            Ok(Some(mut object)) => {
                object.origin = Origin { position: None, ..object.origin };
                objects.push(Arc::new(object));
            }
            Ok(None) => {}
            Err(diagnostic) => diagnostics.push(Diagnostic::in_file(file, format!("{name}: {}", diagnostic.message))),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}
