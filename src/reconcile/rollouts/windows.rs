//! The change windows that bear on one document.

use jiff::Timestamp;

use crate::{config::RepoConfig, document::Document, reconcile::clusters::Clusters};

/// How the windows stand for one document on one cluster.
#[derive(Default)]
pub(super) struct Windows {
    /// Why no new version may start, and until when.
    pub closed: Option<String>,
    /// When a closed one opens.
    pub opens_at: Option<Timestamp>,
}

/// Whether the document, the RepoConfig or one of `targets` has any.
pub(super) fn exist<'a>(
    _document: &Document,
    _config: &RepoConfig,
    _clusters: &Clusters,
    _targets: impl Iterator<Item = &'a crate::model::ClusterName>,
) -> bool {
    false
}

/// `document` is `None` once git has lost it.
pub(super) fn review(
    _document: Option<&Document>,
    _config: &RepoConfig,
    _clusters: &Clusters,
    _cluster: &str,
    _now: Timestamp,
) -> Windows {
    Windows::default()
}
