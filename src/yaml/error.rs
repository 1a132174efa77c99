//! Why a document cannot be read.

use crate::model::Position;

/// Why a document cannot be read. The message never quotes a value, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{}: {message}", position.line, position.column)]
pub(crate) struct Error {
    pub position: Position,
    pub message: String,
    pub(super) category: ErrorCategory,
}

/// The errors that `diagnose` treats differently from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorCategory {
    DuplicateKey,
    TabInPlainScalar,
    Other,
}

impl Error {
    pub(super) fn new(position: Position, message: impl Into<String>) -> Self {
        Self { position, message: message.into(), category: ErrorCategory::Other }
    }

    /// Such a message quotes the key.
    pub fn is_duplicate_key(&self) -> bool {
        self.category == ErrorCategory::DuplicateKey
    }

    pub(super) fn with_category(self, category: ErrorCategory) -> Self {
        Self { category, ..self }
    }
}
