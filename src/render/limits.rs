//! Holding the files that a renderer parses to the same limits as those that towline reads.

use crate::{model::Diagnostic, yaml};

/// Only an exceeded limit is an error. Whether the file is valid is for the renderer to say.
pub(super) fn check_yaml(path: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
    yaml::check_limits(bytes).map_err(|error| Diagnostic::at(path, error.position, error.message))
}
