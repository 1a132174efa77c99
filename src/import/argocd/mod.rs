//! Argo CD's objects as documents.
#![allow(dead_code)]

pub(crate) mod clusters;
pub(crate) mod root;
mod set;
mod settings;

use std::sync::Arc;

pub(crate) use settings::Settings;

use super::{Role, Translation, Yielded};
use crate::model::{DocumentId, DocumentKind, Object};

pub(crate) fn root_id() -> DocumentId {
    DocumentId::new(DocumentKind::Bootstrap, None, "argocd")
}

/// One for each object of a document's render.
pub(crate) fn roles(objects: &[Arc<Object>]) -> Vec<Role> {
    vec![Role::Ordinary; objects.len()]
}

/// Takes all that the whole tree has yielded, parents before their children.
pub(crate) fn translate(_yielded: &[Yielded], _settings: &Settings) -> Translation {
    Translation::default()
}
