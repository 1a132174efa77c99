//! Pure translation of another tool's objects into documents. Nothing below this folder knows of those objects.

pub(crate) mod argocd;
pub(crate) mod flux;
#[cfg(test)]
mod fuzz;
mod template;
mod translation;

pub(crate) use translation::{Role, Translated, Translation, Yielded};
