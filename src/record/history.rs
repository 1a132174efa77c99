//! The last versions of a document. This is a stored format.

use serde::{Deserialize, Serialize};

use super::Status;
use crate::model::Version;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HistoryEntry {
    #[serde(flatten)]
    pub version: Version,
}

impl Status {
    /// The version that the annotation `ROLLBACK` names. That is its `Version::id`, a slash, and a new value each time.
    pub fn rollback_target(&self, request: &str) -> Option<&Version> {
        let (id, _) = request.split_once('/')?;
        self.history.iter().map(|entry| &entry.version).find(|version| version.id == id)
    }
}
