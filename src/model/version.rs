//! Which version of a document is on a cluster, so that a restart can render it again. This is a stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Kind, Object, marks::Wave};

/// One render of a document, and what it was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Version {
    /// Names the version in a way that another process would too. Earlier releases stored none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// A digest of the rendered objects. An object that holds a secret value counts by its name alone.
    pub digest: String,
    /// `digest` does not cover all of it, so only the commits tell it from another.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    pub commit: String,
    /// The commit of the document's `sourceRepo`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_commit: String,
    /// The file that holds the document.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AppliedVersion {
    #[serde(flatten)]
    pub version: Version,
    /// The last wave that was begun. `None` once all of it has been applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<Wave>,
}

impl Version {
    /// The caller fills in the commits and the path.
    pub fn of(objects: &[Arc<Object>], default_namespace: &str) -> Self {
        // A sum does not depend on the order of the files.
        let mut sum = Digest::of([default_namespace]).short();
        let mut has_secrets = false;
        for object in objects {
            let mut digest = object.digest;
            if object.kind.as_str() == Kind::SECRET || !object.secrets().is_empty() {
                has_secrets = true;
                digest = Digest::of([object.kind.as_str(), object.namespace.as_deref().unwrap_or(""), &object.name]);
            }
            sum = sum.wrapping_add(digest.short());
        }
        Self { digest: format!("{sum:016x}"), has_secrets, ..Self::default() }
    }

    /// Whether rendering both again would read the same.
    pub fn has_same_commits(&self, other: &Self) -> bool {
        self.commit == other.commit && self.source_commit == other.source_commit && self.path == other.path
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_commits = self.commit == other.commit && self.source_commit == other.source_commit;
        self.digest == other.digest && (!self.has_secrets || has_same_commits)
    }
}

impl AppliedVersion {
    pub fn has_begun(&self, wave: Wave) -> bool {
        self.through.is_none_or(|through| wave <= through)
    }
}
