//! Which of the sources that Argo CD's objects name is the RepoConfig's own commit.

use std::sync::Arc;

use crate::{
    config::{Location, RepoConfig},
    document::{is_same_repo, tidy},
    import::argocd::root,
    model::{GitRef, Object, RepoUrl},
    source::{Checkout, Snapshot},
};

pub(super) struct OwnSource<'a> {
    config: &'a RepoConfig,
    /// The repositories that the RepoConfig's own stands for.
    repos: Vec<RepoUrl>,
    /// Their branches that it stands for, with `HEAD` for the default one.
    branches: Vec<String>,
}

fn branch_of(reference: &GitRef) -> Option<&str> {
    match reference {
        GitRef::Head => Some("HEAD"),
        GitRef::Named(name) => Some(name.trim_start_matches("refs/heads/")),
        GitRef::Commit(id) => Some(id),
        GitRef::Semver(_) => None,
    }
}

impl<'a> OwnSource<'a> {
    /// `of_root` are the objects that the root has yielded.
    pub fn new(config: &'a RepoConfig, snapshot: &Snapshot, of_root: &[Arc<Object>]) -> Self {
        let mut repos = Vec::from_iter(config.spec.repo.clone());
        let mut branches = Vec::from_iter(repos.iter().filter_map(|it| branch_of(it.reference())).map(String::from));
        let Location::Folder(folder) = &config.location else { return Self { config, repos, branches } };
        let Checkout { remotes, branch } = Checkout::of(folder);
        if branches.iter().all(|branch| branch == "HEAD") {
            branches.extend(["HEAD", "main", "master"].map(String::from).into_iter().chain(branch));
        }
        repos.extend(remotes);
        let mut own = Self { config, repos, branches };
        let named = root::named_sources(of_root);
        // A copy or a fork has no remote that tells. It is then the first repository whose paths it has.
        if !named.iter().any(|(url, _)| url.parse().is_ok_and(|url| own.has_repo(&url))) {
            let is_here = |path: &str| !tidy(path).is_empty() && matches!(snapshot.find(&tidy(path)), Ok(Some(_)));
            own.repos.extend(named.iter().filter(|(_, path)| is_here(path)).find_map(|(url, _)| url.parse().ok()));
        }
        own
    }

    fn has_repo(&self, url: &RepoUrl) -> bool {
        let mapped = self.config.mapped(url.clone());
        self.repos.iter().any(|own| is_same_repo(own, url) || mapped.as_ref().is_ok_and(|it| is_same_repo(own, it)))
    }

    pub fn is(&self, url: &str, revision: &str) -> bool {
        let Ok(url) = url.parse::<RepoUrl>() else { return false };
        let reference = if matches!(revision, "" | "HEAD") { GitRef::Head } else { GitRef::Named(revision.into()) };
        let url = url.with_reference(reference);
        let Ok(mapped) = self.config.mapped(url.clone()) else { return false };
        let has_branch = branch_of(mapped.reference()).is_some_and(|name| self.branches.iter().any(|it| it == name));
        has_branch && self.has_repo(&url)
    }
}
