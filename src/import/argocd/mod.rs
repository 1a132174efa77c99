//! Argo CD's objects as documents.

mod application;
pub(crate) mod clusters;
mod config_map;
mod differences;
mod draft;
mod fields;
mod installation;
mod item;
mod project;
pub(crate) mod root;
mod set;
mod settings;
mod sources;
mod sync_policy;
mod sync_windows;
#[cfg(test)]
mod tests;
mod translator;
mod tree;

use std::sync::Arc;

pub(crate) use set::{Repositories, Repository, Set};
pub(crate) use settings::Settings;

use super::{Role, Translation, Yielded};
use crate::model::{Diagnostic, DocumentId, DocumentKind, Object};

pub(crate) fn root_id() -> DocumentId {
    DocumentId::new(DocumentKind::Bootstrap, None, "argocd")
}

/// Whether the fault is that an Application needs a plugin.
pub(crate) fn is_about_plugin(fault: &Diagnostic) -> bool {
    fault.message.contains("towline runs no plugin")
}

/// One for each object of a document's render.
pub(crate) fn roles(objects: &[Arc<Object>]) -> Vec<Role> {
    objects.iter().map(|object| installation::role(object)).collect()
}

/// Takes all that the whole tree has yielded, parents before their children.
pub(crate) fn translate(yielded: &[Yielded], settings: &Settings) -> Translation {
    translator::translate(yielded, settings)
}
