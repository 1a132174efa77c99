//! Setting apart the objects of a render that become documents, and those of the tool that towline stands in for.

use std::sync::Arc;

use super::behavior::Objects;
use crate::{
    config::RepoConfig,
    document::Document,
    import::{Role, argocd, flux},
    model::{Diagnostic, DocumentKind, Object},
    render::{Lookups, Right},
};

#[derive(Default)]
pub(super) struct Split {
    pub ordinary: Objects,
    pub yielded: Objects,
    pub left_out: Objects,
}

/// Whether the document's render can have children.
pub(crate) fn may_yield(document: &Document, config: &RepoConfig) -> bool {
    document.yields_documents() || (config.imports() && document.may_import())
}

pub(super) fn split(objects: Objects, document: &Document, config: &RepoConfig) -> Split {
    if !may_yield(document, config) {
        return Split { ordinary: objects, ..Split::default() };
    }
    let roles = if config.spec.flux.is_some() {
        flux::roles(&objects)
    } else if config.spec.argocd.is_some() {
        argocd::roles(&objects)
    } else {
        vec![Role::Ordinary; objects.len()]
    };
    let mut ordinary = Vec::new();
    let mut yielded = Vec::new();
    let mut left_out = Vec::new();
    for (object, role) in objects.iter().cloned().zip(roles) {
        match role {
            // Argo CD would apply it as any object, and as a child it would be outside its project's limits.
            _ if object.kind.is_towlines() && document.id.kind == DocumentKind::Application => ordinary.push(object),
            _ if object.kind.is_towlines() => yielded.push(object),
            Role::Translated => yielded.push(object),
            Role::Setting => {
                yielded.push(object.clone());
                ordinary.push(object);
            }
            Role::Installation => left_out.push(object),
            Role::Ordinary => ordinary.push(object),
        }
    }
    Split { ordinary: ordinary.into(), yielded: yielded.into(), left_out: left_out.into() }
}

/// Flux's objects never reach the API server, which would have refused those that the document's account may not write.
/// For a tenant the translation has a rule in its place, so only an account in Flux's own namespace is asked about.
pub(super) fn check_rights(yielded: &[Arc<Object>], document: &Document, lookups: &Lookups) -> Vec<Diagnostic> {
    if !flux::is_in_system(&document.id) {
        return Vec::new();
    }
    let Some(account) = document.service_account() else { return Vec::new() };
    let mut diagnostics = Vec::new();
    for object in yielded {
        let right = Right {
            group: object.kind.group().into(),
            plural: flux::plural(object.kind.name()),
            namespace: object.namespace.as_deref().unwrap_or(document.default_namespace()).into(),
        };
        let why = match lookups.has_right(&right) {
            Ok(true) => continue,
            Ok(false) => format!("it may not patch {} in {}; grant that, or move this", right.plural, right.namespace),
            Err(error) => format!("its rights are not known: {error}"),
        };
        let message = format!("{}/{}: {} runs as {account}, and {why}", object.kind.name(), object.name, document.id);
        diagnostics.push(Diagnostic {
            path: object.origin.path.to_string(),
            position: object.origin.position,
            message,
        });
    }
    diagnostics
}
