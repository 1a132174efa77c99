//! One revision of a Helm release, as a render gives it to the planner.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Object, Occasion,
    release_secret::{ReleaseContent, ReleaseStatus},
};

#[derive(Debug)]
pub(crate) struct Release {
    /// `namespace/name`, where its Secrets are. Its objects have this in `Rules::release`.
    pub id: Arc<str>,
    pub mark: ReleaseMark,
    /// Which hooks are to run. `None` if the revision is deployed already.
    pub occasion: Option<Occasion>,
    /// Whether post hooks wait for health.
    pub waits: bool,
    pub tests: Tests,
    pub storage: Storage,
    /// What another tool's revision has, and this one lacks.
    pub leftovers: Vec<Arc<Object>>,
    /// Whether it must be stored before any of it is applied, since rendering it again would give another.
    pub is_stored_first: bool,
    pub summary: ReleaseSummary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tests {
    Skipped,
    Run,
    RunIgnoringFailures,
}

#[derive(Debug)]
pub(crate) enum Storage {
    Stored(ReleaseStatus),
    /// `replaces` is the resourceVersion of the Secret that has this revision's number now.
    New {
        content: ReleaseContent,
        replaces: Option<String>,
    },
    /// Why it cannot be stored.
    Impossible(String),
}

/// What a record remembers of a release. This is a stored format, and it holds no hash of a secret value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReleaseMark {
    pub revision: u32,
    /// Names this install or upgrade, for its hooks.
    pub run: String,
    /// Whoever may write a namespace's Secrets can edit a stored manifest, so one is used only if it has this seal.
    pub seal: String,
    /// The seal of the last revision before this one that was deployed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub former_seal: String,
    /// Of the objects, without secret and generated values. Where nothing is stored, it tells a restart from an upgrade.
    pub digest: String,
    /// The revision stands for what towline applied before it made releases.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_migrated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_deployed: bool,
    /// The cluster refused its Secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_refused: bool,
    /// The deletion of its objects has been decided.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uninstalling: bool,
}

/// What `status` and `diff` show of a release. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReleaseSummary {
    pub name: String,
    pub namespace: String,
    pub chart: String,
    pub version: String,
    pub revision: u32,
    /// The fields whose generated values are kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
}

impl ReleaseMark {
    /// Whether the release is known only from its objects, since the record that had its mark was lost.
    pub fn is_found(&self) -> bool {
        self.revision == 0
    }

    pub fn has_sealed(&self, seal: &str) -> bool {
        !seal.is_empty() && (self.seal == seal || self.former_seal == seal)
    }
}
