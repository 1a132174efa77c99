//! Which version of a document is on a cluster, so that a restart can render it again. This is a stored format.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Digest, Kind, Object, RecordName, marks::Wave};

/// What each repository, tag, range and file stood for. A key is a short digest of its name, which keeps records small.
pub(crate) type Revisions = BTreeMap<String, String>;

/// One render of a document, and what it was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Version {
    /// Names the version in a way that another process would too. Earlier releases stored none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// A digest of the rendered objects. An object that holds a secret value counts by its name alone.
    pub digest: String,
    /// `digest` does not cover all of it, so only `id` tells it from another.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    pub commit: String,
    /// The commit of the document's `sourceRepo`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_commit: String,
    /// The file that holds the document.
    pub path: String,
    /// The cluster that it was rendered for. Earlier releases stored none, nor the two fields below.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: Revisions,
    /// For a child: the documents whose renders went into its definition, and those that went into theirs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub definers: Vec<Definer>,
}

/// One render of a document that defines another. The fields are as in `Version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definer {
    pub record: RecordName,
    pub id: String,
    pub commit: String,
    /// Empty if no file holds it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: Revisions,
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
            if Self::hides(object) {
                has_secrets = true;
                digest = Digest::of([object.kind.as_str(), object.namespace.as_deref().unwrap_or(""), &object.name]);
            }
            sum = sum.wrapping_add(digest.short());
        }
        Self { digest: format!("{sum:016x}"), has_secrets, ..Self::default() }
    }

    /// Whether a digest of the object would be a hash of a secret value.
    pub fn hides(object: &Object) -> bool {
        object.kind.as_str() == Kind::SECRET || !object.secrets().is_empty()
    }

    /// Whether it has `sources` and an `id` of its own. One that an earlier release stored has neither.
    pub fn is_complete(&self) -> bool {
        !self.cluster.is_empty()
    }

    /// The commit of its source.
    pub fn revision(&self) -> &str {
        if self.source_commit.is_empty() { &self.commit } else { &self.source_commit }
    }

    /// Whether rendering both again would read the same.
    pub fn has_same_commits(&self, other: &Self) -> bool {
        (&self.commit, &self.source_commit, &self.path) == (&other.commit, &other.source_commit, &other.path)
            && (&self.sources, &self.definers) == (&other.sources, &other.definers)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        if self.is_complete() && other.is_complete() {
            return self.digest == other.digest && self.id == other.id;
        }
        let has_same_commits = self.commit == other.commit && self.source_commit == other.source_commit;
        self.digest == other.digest && (!self.has_secrets || has_same_commits)
    }

    /// Every revision that rendering it again needs. Not all are commits.
    pub fn revisions(&self) -> impl Iterator<Item = &String> {
        let of_definers = self.definers.iter().flat_map(|it| it.sources.values().chain([&it.commit]));
        [&self.commit, &self.source_commit].into_iter().chain(self.sources.values()).chain(of_definers)
    }
}

impl AppliedVersion {
    pub fn has_begun(&self, wave: Wave) -> bool {
        self.through.is_none_or(|through| wave <= through)
    }
}
