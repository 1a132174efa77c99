//! What a render read, so that it is repeated only when that changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ClusterValues, SourceId};
use crate::{
    model::{Capabilities, ChartRange, ClusterName, Digest, ObjectId, Release, RepoUrl},
    source::{ContentId, EntryKind, Found, ReadError, Snapshot},
};

/// One of the repositories that a render reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// The commit that holds the document.
    Own,
    /// The commit of the document's `sourceRepo`.
    Source,
    Remote(RepoUrl),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Inputs {
    /// Each path that was looked up, and what was there. A folder's id covers all that is below it.
    pub(super) paths: BTreeMap<(Place, String), Result<Option<Found>, ReadError>>,
    /// Each path that was only asked whether it is a folder, and which.
    pub(super) folders: BTreeMap<(Place, String), Result<Option<String>, ReadError>>,
    /// Each folder of which only the names were read.
    pub(super) names: BTreeMap<(Place, String), Names>,
    /// The files that were read and the folders that were listed. They follow from `paths`.
    pub(super) opened: Vec<ContentId>,
    /// By URL. `None` if it failed.
    pub(super) downloads: BTreeMap<String, Option<Digest>>,
    /// The version that each range stood for. `None` if it failed.
    pub(super) chart_versions: BTreeMap<ChartRange, Option<String>>,
    /// Only for a plan: the repositories that charts were pulled from.
    pub(super) chart_repos: BTreeSet<String>,
    pub(super) capabilities: Option<Option<Arc<Capabilities>>>,
    /// A digest of each Secret and ConfigMap that was read from the cluster. It is never stored.
    pub(super) cluster_data: BTreeMap<ObjectId, Digest>,
    /// Those of them that are more than a login or a key.
    pub(super) cluster_values: ClusterValues,
    /// By release: a digest of its chart and values, and whether a secret value may be in that. It is never stored.
    pub(super) charts: BTreeMap<Arc<str>, (Digest, bool)>,
    /// The releases that were made, and the one cluster that they are for.
    pub(super) releases: BTreeMap<Arc<str>, Arc<Release>>,
    pub(super) cluster: Option<ClusterName>,
    /// What `render` and `validate` had to leave out.
    pub(super) warnings: BTreeSet<String>,
    /// The digest of the age key, if a SOPS file was met. It is never stored.
    pub(super) sops_keys: Option<Digest>,
    /// The commit that holds the document, if any other would not do.
    pub(super) commit: Option<Snapshot>,
    /// The revision of `sourceRepo`, if any other would not do.
    pub(super) source_revision: Option<String>,
    /// The revision of each repository that a build variable stands for.
    pub(super) revisions: BTreeMap<Place, String>,
    /// The new names in the `images` of the kustomizations that were built. They follow from `paths`.
    pub(super) renamed_images: BTreeSet<String>,
}

pub(super) fn folder_at(snapshot: &Snapshot, path: &str) -> Result<Option<String>, ReadError> {
    Ok(snapshot.find(path)?.filter(|found| found.entry.kind == EntryKind::Folder).map(|found| found.path))
}

pub(super) type Names = Result<Vec<(String, EntryKind)>, ReadError>;

pub(super) fn names_at(snapshot: &Snapshot, path: &str) -> Names {
    let folder = snapshot.find(path)?.ok_or(ReadError::NotA("folder"))?;
    Ok(snapshot.list(folder.entry)?.into_iter().map(|(name, entry)| (name, entry.kind)).collect())
}

impl Inputs {
    pub(super) fn extend(&mut self, other: &Self) {
        self.paths.extend(other.paths.clone());
        self.folders.extend(other.folders.clone());
        self.names.extend(other.names.clone());
        self.renamed_images.extend(other.renamed_images.clone());
        self.downloads.extend(other.downloads.clone());
        self.chart_versions.extend(other.chart_versions.clone());
        self.chart_repos.extend(other.chart_repos.clone());
        self.capabilities = other.capabilities.clone().or(self.capabilities.take());
        self.cluster_data.extend(other.cluster_data.clone());
        self.opened.extend(&other.opened);
        self.cluster_values.extend(other.cluster_values.clone());
        self.charts.extend(other.charts.clone());
        self.releases.extend(other.releases.clone());
        self.cluster = other.cluster.clone().or(self.cluster.take());
        self.warnings.extend(other.warnings.clone());
        self.commit = other.commit.clone().or(self.commit.take());
        self.source_revision = other.source_revision.clone().or(self.source_revision.take());
        self.revisions.extend(other.revisions.clone());
        self.sops_keys = other.sops_keys.or(self.sops_keys);
    }

    /// Whether this commit alone shows that the inputs are unchanged. What was read from a cluster is watched.
    pub fn surely_hold_in(&self, own: &Snapshot) -> bool {
        let is_same = |((place, path), found): (&(Place, String), &Result<_, _>)| {
            *place == Place::Own && found.is_ok() && own.find(path) == *found
        };
        let is_same_folder = |((place, path), folder): (&(Place, String), &Result<_, _>)| {
            *place == Place::Own && folder.is_ok() && folder_at(own, path) == *folder
        };
        let has_same_names = |((place, path), names): (&(Place, String), &Names)| {
            *place == Place::Own && names.is_ok() && names_at(own, path) == *names
        };
        self.downloads.is_empty()
            && self.chart_versions.is_empty()
            && self.folders.iter().all(is_same_folder)
            && self.names.iter().all(has_same_names)
            && self.sops_keys.is_none()
            && self.allow_commit(own)
            && self.revisions.iter().all(|(place, old)| *place == Place::Own && old == own.revision())
            && self.paths.iter().all(is_same)
    }

    /// Whether the inputs can change with no fetch to show it, and so are checked at each interval.
    pub fn are_volatile(&self) -> bool {
        self.sops_keys.is_some()
    }

    pub fn commit(&self) -> Option<&Snapshot> {
        self.commit.as_ref()
    }

    pub(super) fn allow_commit(&self, own: &Snapshot) -> bool {
        self.commit.as_ref().is_none_or(|commit| commit.revision() == own.revision())
    }

    pub fn releases(&self) -> Arc<[Arc<Release>]> {
        self.releases.values().cloned().collect()
    }

    pub fn charts(&self) -> &BTreeMap<Arc<str>, (Digest, bool)> {
        &self.charts
    }

    pub fn cluster_values(&self) -> &ClusterValues {
        &self.cluster_values
    }

    /// What was read beside git's files: the digest of each download, and the version that each range stood for.
    pub fn published(&self) -> impl Iterator<Item = String> {
        let downloads = self.downloads.values().flatten().map(Digest::to_string);
        downloads.chain(self.chart_versions.values().flatten().cloned())
    }

    pub fn warnings(&self) -> &BTreeSet<String> {
        &self.warnings
    }

    /// The remote bases, files and chart versions.
    pub fn remotes(&self) -> BTreeSet<SourceId> {
        let mut remotes: BTreeSet<_> = self.downloads.keys().cloned().map(SourceId::File).collect();
        remotes.extend(self.chart_versions.keys().cloned().map(SourceId::ChartVersion));
        for (place, _) in self.paths.keys().chain(self.folders.keys()).chain(self.names.keys()) {
            if let Place::Remote(url) = place {
                remotes.insert(url.into());
            }
        }
        remotes
    }
}
