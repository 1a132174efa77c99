//! ApplicationSets.

use serde_json::Value;

use super::clusters::Cluster;

/// Gives the `sourceRepo` for a `repoURL` and a revision, or `None` for the RepoConfig's own commit.
pub(super) type SourceOf<'a> = &'a dyn Fn(&str, &str) -> Result<Option<Value>, String>;

/// The spec of the ManifestSync whose render yields the set's Applications. Each error begins with its field.
pub(super) fn spec(_set: &Value, _clusters: &[Cluster], _source: SourceOf) -> Result<Value, Vec<String>> {
    Err(Vec::new())
}
