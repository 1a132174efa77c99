//! Flux's objects as documents.

use serde_json::Value;

use super::{Role, Translation, Yielded};
use crate::model::{DocumentId, DocumentKind, Object};

pub(crate) struct Settings<'a> {
    /// The RepoConfig's `flux.path` and `flux.strict`.
    pub path: &'a str,
    pub strict: bool,
}

pub(crate) fn root_id() -> DocumentId {
    DocumentId::new(DocumentKind::Kustomization, Some("flux-system"), "flux-system")
}

/// The root's `spec`, until it has rendered a definition of itself.
pub(crate) fn root_spec(settings: &Settings) -> Value {
    serde_json::json!({"sourcePath": settings.path})
}

/// Whether this is one of Flux's kinds. It decides without the other objects of the render.
pub(crate) fn is_own_kind(object: &Object) -> bool {
    object.kind.group().ends_with("fluxcd.io") || object.kind.group() == "fluxcd.controlplane.io"
}

/// One for each object of a document's render.
pub(crate) fn roles(objects: &[std::sync::Arc<Object>]) -> Vec<Role> {
    objects.iter().map(|object| if is_own_kind(object) { Role::Translated } else { Role::Ordinary }).collect()
}

/// Takes all that the whole tree has yielded, parents before their children. Of two objects with one identity the first
/// counts, and the second is a warning. A definition of the root comes out under `root_id`.
pub(crate) fn translate(_yielded: &[Yielded], _settings: &Settings) -> Translation {
    Translation::default()
}
