//! What a sync would do to one object.

use serde_json::Value;

use super::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Create,
    Change,
    Recreate,
    Delete,
    Orphan,
    Hold,
}

/// The change to one object. Secret values in it are masked already.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    pub id: ObjectId,
    pub action: Action,
    pub note: Option<String>,
    /// Null where there is nothing to show.
    pub before: Value,
    pub after: Value,
}

impl Difference {
    pub fn new(id: ObjectId, action: Action, note: Option<String>) -> Self {
        Self { id, action, note, before: Value::Null, after: Value::Null }
    }
}
