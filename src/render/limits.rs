//! Holding the files that a renderer parses to the same limits and encodings as those that towline reads.

use super::RenderContext;
use crate::{model::Diagnostic, yaml};

/// Only an exceeded limit is an error. Whether the file is valid is for the renderer to say.
pub(super) fn check_yaml(path: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
    yaml::check_limits(bytes).map_err(|error| Diagnostic::at(path, error.position, error.message))
}

/// The same with the limit on a whole render, and gives the file in UTF-8. kustomize and Helm cut a file into documents
/// before they decode it, and so drop all but the first document of one in UTF-16.
pub(super) fn checked_yaml(context: &RenderContext, path: &str, bytes: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    let checked = yaml::check_limits_among(bytes, &mut context.expansion.borrow_mut());
    checked.map_err(|error| Diagnostic::at(path, error.position, error.message))?;
    let text = yaml::decode(bytes).map_err(|error| Diagnostic::at(path, error.position, error.message))?;
    Ok(text.into_owned().into_bytes())
}
