//! A ManifestSync, which applies what a folder, a kustomization or a chart renders to.

mod application_set;

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    ControllerContext,
    behavior::{Behavior, wrong_kind},
    hydration::Hydration,
};
use crate::{
    config::RepoConfig,
    document::{Document, Spec},
    model::{Destination, Diagnostic, RepoUrl},
    render::{self, RenderContext, Rendered},
};

pub(super) struct ManifestSyncKind;

impl Behavior for ManifestSyncKind {
    fn objects(&self, context: &RenderContext) -> Rendered {
        let Spec::ManifestSync(spec) = &context.document.spec else { return Err(vec![wrong_kind(context.document)]) };
        match &spec.application_set {
            Some(set) => application_set::applications(context, spec, set),
            None => render::render(context, spec),
        }
    }

    /// A ManifestSync has a placeholder, and so a controller, only if it hydrates or did so before.
    fn run_controller(&self, context: ControllerContext) -> BoxFuture<'static, ()> {
        Hydration.run_controller(context)
    }

    fn replaces_variables(&self) -> bool {
        true
    }
}

/// The other repository that a document reads for a cluster. One with a `secretRef` is left to the render, which reads
/// the Secret.
pub(crate) fn source_repo(
    document: &Arc<Document>,
    destination: &Destination,
    config: &RepoConfig,
) -> Result<Option<RepoUrl>, Vec<Diagnostic>> {
    if document.item.value["spec"]["sourceRepo"].is_null() {
        return Ok(None);
    }
    let document = document.for_cluster(destination)?;
    let Spec::ManifestSync(spec) = &document.spec else { return Ok(None) };
    let Some(repo) = spec.source_repo.as_ref().filter(|repo| repo.secret_ref.is_none()) else { return Ok(None) };
    match repo.resolve(config.spec.repo.as_ref()).and_then(|url| config.mapped(url)) {
        Ok(url) => Ok(Some(url.hiding(&document.secrets))),
        Err(message) => Err(vec![
            document.diagnostic("sourceRepo", format!("spec.sourceRepo: {}", document.secrets.scrub(&message))),
        ]),
    }
}
