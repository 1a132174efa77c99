//! What stands for one of Argo CD's ApplicationSets. Only an imported document has it.

use serde::Deserialize;
use serde_json::Value;

use super::RepoRef;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApplicationSet {
    /// The set's own `spec`, which the translation has checked.
    pub spec: Value,
    /// What the `clusters` generator lists.
    pub clusters: Vec<Value>,
    pub repositories: Vec<GeneratorRepo>,
}

/// Where a `git` generator with this `repoURL` and `revision` reads.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct GeneratorRepo {
    pub url: String,
    pub revision: String,
    /// Default: the commit that holds the document.
    pub source_repo: Option<RepoRef>,
}

/// An Application's place in its set's RollingSync.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Step {
    /// From 1.
    pub number: usize,
    pub max_update: Option<super::Amount>,
    pub is_removed_in_reverse: bool,
}
