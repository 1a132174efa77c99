//! Setting apart the objects of a render that become documents, and those of the tool that towline stands in for.

use super::behavior::Objects;
use crate::{
    config::RepoConfig,
    document::Document,
    import::{Role, flux},
};

#[derive(Default)]
pub(super) struct Split {
    pub ordinary: Objects,
    pub yielded: Objects,
    pub left_out: Objects,
}

/// Whether the document's render can have children.
pub(crate) fn may_yield(document: &Document, config: &RepoConfig) -> bool {
    document.yields_documents() || (config.spec.flux.is_some() && document.may_import())
}

pub(super) fn split(objects: Objects, document: &Document, config: &RepoConfig) -> Split {
    if !may_yield(document, config) {
        return Split { ordinary: objects, ..Split::default() };
    }
    let roles = if config.spec.flux.is_some() { flux::roles(&objects) } else { vec![Role::Ordinary; objects.len()] };
    let (mut ordinary, mut yielded, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for (object, role) in objects.iter().cloned().zip(roles) {
        match role {
            _ if object.kind.is_towlines() => yielded.push(object),
            Role::Translated => yielded.push(object),
            Role::Installation => left_out.push(object),
            Role::Ordinary => ordinary.push(object),
        }
    }
    Split { ordinary: ordinary.into(), yielded: yielded.into(), left_out: left_out.into() }
}
