//! How a command ends when it fails.

use crate::model::Diagnostic;

/// Why a command did not succeed.
#[derive(Debug)]
pub(super) enum Exit {
    /// The output has said why.
    Reported,
    Failed(String),
    /// Bad flags or config.
    Usage(String),
}

impl From<Vec<Diagnostic>> for Exit {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self::Usage(diagnostics.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}
