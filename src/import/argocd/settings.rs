//! What a translation knows beside the objects that git yields.

use serde_json::Value;

use super::clusters::Cluster;

pub(crate) struct Settings<'a> {
    /// These two are from the RepoConfig's `argocd`.
    pub kustomize_plugins: &'a [String],
    pub health_check_exprs: &'a [Value],
    /// Argo CD's own namespace.
    pub namespace: &'a str,
    /// The AppProjects, `argocd-cm` and the repository Secrets that the home cluster has in that namespace. What git
    /// yields takes the place of these. A Secret has only the keys that are no credentials, under `stringData`.
    pub live: &'a [Value],
    /// Every destination. Home is always among them, as `in-cluster` unless a Secret renames it.
    pub clusters: &'a [Cluster],
    /// Whether a `repoURL` and a `targetRevision` mean the commit that the RepoConfig itself follows.
    pub is_own_source: &'a dyn Fn(&str, &str) -> bool,
}
