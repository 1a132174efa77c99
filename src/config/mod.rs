//! RepoConfigs, Clusters and the credential files that they name.

mod load;
mod spec;
mod team;
mod watch;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

pub(crate) use load::{ConfigSources, load, written};
pub(crate) use spec::{ClusterSecretsSpec, ClusterSpec, Kubeconfig, RepoConfigSpec};
pub(crate) use team::{CloudSpec, NotifySpec};
pub(crate) use watch::Watcher;

use crate::{
    document::{Branch, Document, Globs, is_same_repo, tidy},
    model::{ClusterName, Diagnostic, Digest, DocumentKind, HOME, Labels, RepoList, RepoUrl, Window},
    source::{Auth, Repositories, SignerFiles, read_webhook_secret},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Config {
    pub repos: BTreeMap<String, Arc<RepoConfig>>,
    /// `home` is always among them.
    pub clusters: BTreeMap<ClusterName, ClusterConfig>,
    pub cluster_secrets: BTreeMap<String, ClusterSecretsSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterConfig {
    pub labels: Labels,
    /// Without its windows, so that a change of those makes no new connection.
    pub spec: ClusterSpec,
    pub windows: Vec<Window>,
}

/// Where a RepoConfig's documents are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Location {
    Git(RepoUrl),
    Folder(PathBuf),
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Git(url) => url.fmt(f),
            Self::Folder(path) => path.display().fmt(f),
        }
    }
}

#[derive(Debug)]
pub(crate) struct RepoConfig {
    pub name: String,
    pub location: Location,
    /// With absolute paths.
    pub spec: RepoConfigSpec,
    pub globs: Globs,
    read_repos: RepoList,
    write_repos: RepoList,
}

impl PartialEq for RepoConfig {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.location, &self.spec) == (&other.name, &other.location, &other.spec)
    }
}

impl RepoConfig {
    pub fn interval(&self, default: Duration) -> Duration {
        self.spec.interval.map_or(default, |period| period.0)
    }

    pub fn auth(&self) -> Auth {
        self.spec.credentials()
    }

    /// Whether it runs another tool's repository.
    pub fn imports(&self) -> bool {
        self.spec.flux.is_some() || self.spec.argocd.is_some()
    }

    /// Whether it can have documents of this kind.
    pub fn may_define(&self, kind: DocumentKind) -> bool {
        !kind.is_imported()
            || (self.spec.flux.is_some() && DocumentKind::OF_FLUX.contains(&kind))
            || (self.spec.argocd.is_some() && DocumentKind::OF_ARGO_CD.contains(&kind))
    }

    /// Whether `allowedClusters` lets a document use a cluster. Hydration uses none, though its status is `home`'s.
    fn allows(&self, document: &Document, cluster: &Labels) -> bool {
        let reads_secret =
            document.manifest_sync().and_then(|it| it.source_repo.as_ref()).is_some_and(|it| it.secret_ref.is_some());
        let only_finds_folders = document.for_each().is_some() && !reads_secret;
        document.hydrates() || only_finds_folders || self.spec.allowed_clusters.matches(cluster)
    }

    /// Whether a document goes to a cluster.
    pub fn sends(&self, document: &Document, cluster: &str, labels: &Labels) -> bool {
        self.allows(document, labels)
            && document.clusters().map_or(cluster == HOME, |selector| selector.matches(labels))
    }

    /// The error for a document that goes to `home` by default and may not. It would otherwise do nothing, silently.
    pub fn forbids(&self, document: &Document, home: &Labels) -> Option<Diagnostic> {
        if document.clusters().is_some() || self.allows(document, home) {
            return None;
        }
        let message = format!(
            "the RepoConfig's allowedClusters does not allow {HOME}; change that, or choose others with spec.clusters"
        );
        Some(document.item.diagnostic(&[], message))
    }

    pub fn credential_files(&self) -> Vec<PathBuf> {
        self.spec.clone().files().map(|path| path.clone()).collect()
    }

    pub fn repositories(&self, work_dir: &std::path::Path) -> Repositories {
        Repositories::new(work_dir.join(&self.name), self.spec.repo.clone(), self.auth(), self.read_repos.clone())
            .with_chart_logins(self.spec.registry_config_file.clone())
            .with_signers(self.signer_files())
    }

    fn signer_files(&self) -> Option<SignerFiles> {
        let verify = self.spec.verify.clone()?;
        Some(SignerFiles { ssh: verify.allowed_signers_file, gpg: verify.gpg_keys_file })
    }

    /// The repositories that hydration reads and writes. They are kept apart, so that no render gains by `writeRepos`.
    pub fn destinations(&self, work_dir: &std::path::Path) -> Repositories {
        let folder = work_dir.join(&self.name).join("destinations");
        Repositories::new(folder, self.spec.repo.clone(), self.auth(), self.write_repos.clone())
    }

    pub fn may_write(&self, url: &RepoUrl) -> bool {
        self.write_repos.contains(url)
    }

    /// A git or OCI repository after `repoMappings`.
    pub fn mapped(&self, url: RepoUrl) -> Result<RepoUrl, String> {
        let is_input = |input: &RepoUrl| {
            (is_same_repo(input, &url) && input.reference() == url.reference())
                || Branch::of(input).is_ok_and(|branch| branch.is(&url))
        };
        let mapped = self.spec.repo_mappings.iter().find_map(|mapping| mapping.repo(&url, is_input));
        mapped.unwrap_or(Ok(url)).map_err(|why| format!("after repoMappings, {why}"))
    }

    /// A chart's repository and name after `repoMappings`.
    pub fn mapped_chart(&self, repo: &str, name: &str) -> (String, String) {
        let mapped = self.spec.repo_mappings.iter().find_map(|mapping| mapping.chart(repo, name));
        mapped.unwrap_or_else(|| (repo.into(), name.into()))
    }

    /// A remote file's URL after `repoMappings`.
    pub fn mapped_file(&self, url: &str) -> String {
        self.spec.repo_mappings.iter().find_map(|mapping| mapping.prefixed(url)).unwrap_or_else(|| url.into())
    }

    /// Changes with whatever decides which documents are seen. It is stored, so how it is made must never change.
    pub fn source(&self, location: &Location) -> Digest {
        let selectors = self.spec.selectors.iter().map(|selector| format!("selector {selector}"));
        let globs = self.spec.globs.iter().map(|glob| format!("glob {glob}"));
        let mappings = self.spec.repo_mappings.iter().map(|it| format!("mapping {} {}", it.input, it.output));
        let flux = self.spec.flux.iter().map(|flux| format!("flux {}", tidy(&flux.path)));
        let argocd = self.spec.argocd.iter().map(|argocd| format!("argocd {}", tidy(&argocd.path)));
        let parts = [location.to_string()].into_iter().chain(globs).chain(selectors).chain(mappings);
        Digest::of(parts.chain(flux).chain(argocd))
    }
}

impl Config {
    pub fn credential_files(&self) -> Vec<PathBuf> {
        let of_repos = self.repos.values().flat_map(|repo| repo.credential_files());
        of_repos.chain(self.clusters.values().flat_map(|cluster| cluster.spec.files())).collect()
    }

    /// Finds what is wrong with the credentials that can be found without the network.
    pub fn check_credentials(&self) -> Result<(), String> {
        self.repos.values().try_for_each(|repo| {
            let in_repo_config = |error: &dyn std::fmt::Display| format!("RepoConfig {}: {error}", repo.name);
            repo.auth().check().map_err(|error| in_repo_config(&error))?;
            repo.signer_files().map_or(Ok(()), |files| files.check()).map_err(|error| in_repo_config(&error))?;
            repo.spec
                .webhook_secret_file
                .as_deref()
                .map(read_webhook_secret)
                .transpose()
                .map_err(|e| in_repo_config(&e))?;
            repo.spec
                .registry_config_file
                .as_deref()
                .map_or(Ok(()), crate::registry::check)
                .map_err(|e| in_repo_config(&e))
        })
    }
}
