//! What towline's own annotations and those of other tools have in common: the rules that they set, and their errors.

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ApplyRule {
    #[default]
    Always,
    Once,
    Recreate,
    /// Git has the object, but marked so that it is neither applied nor deleted.
    Skip,
}

/// Of several marks on one object, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PruneRule {
    #[default]
    Guarded,
    Allow,
    /// Another tool's mark asks for a confirmation.
    Confirm,
    /// Another tool's mark has a value that towline does not know, and that may have been meant to protect it.
    Unknown,
    Never,
}

/// An annotation that towline cannot act on. Guessing could delete what it was meant to protect.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadAnnotation {
    pub key: String,
    pub message: String,
}

pub(super) fn bad(key: &str, message: String) -> BadAnnotation {
    BadAnnotation { key: key.into(), message: format!("annotation {key}: {message}") }
}

/// The items of a comma-separated annotation.
pub(super) fn list<'a>(annotations: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    annotations[key].as_str().unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}
