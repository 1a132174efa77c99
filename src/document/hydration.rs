//! Where a ManifestSync with `destRepo` proposes what it renders.

use super::{Dialect, Document, ManifestSync, Merge, Spec, paths_overlap, tidy};
use crate::model::{Diagnostic, GitRef, RepoUrl};

/// A branch of a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Branch {
    /// Its ref is in full, such as `refs/heads/main`.
    pub url: RepoUrl,
    pub name: String,
}

/// Where a document's files go.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub dest: Branch,
    pub fork: Branch,
    /// With no slash at either end.
    pub path: String,
    pub labels: Vec<String>,
    pub merge: Merge,
}

/// Hosts take no notice of case.
pub(crate) fn is_same_repo(a: &RepoUrl, b: &RepoUrl) -> bool {
    a.authority() == b.authority() && a.path().eq_ignore_ascii_case(b.path())
}

impl Branch {
    pub fn of(url: &RepoUrl) -> Result<Self, String> {
        let GitRef::Named(name) = url.reference() else { return Err("it needs a `branch`".into()) };
        let name = name.strip_prefix("refs/heads/").unwrap_or(name);
        let full = format!("refs/heads/{name}");
        let is_plain = !name.starts_with("refs/") && name != "HEAD" && !name.contains(char::is_control);
        if !is_plain || !git2::Reference::is_valid_name(&full) {
            return Err(format!("git allows no branch named {name:?}; choose another"));
        }
        Ok(Self { url: url.with_reference(GitRef::Named(full)), name: name.into() })
    }

    pub fn is(&self, url: &RepoUrl) -> bool {
        is_same_repo(&self.url, url) && Self::of(url).is_ok_and(|other| other.name == self.name)
    }
}

impl std::fmt::Display for Branch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the branch {} of {}", self.name, self.url.canonical())
    }
}

impl Document {
    /// Whether the document proposes its objects as a pull request, instead of applying them.
    pub fn hydrates(&self) -> bool {
        matches!(&self.spec, Spec::ManifestSync(spec) if spec.dest_repo.is_some())
    }

    /// `None` unless the document hydrates. `main` is the RepoConfig's own repository.
    pub fn route(&self, main: Option<&RepoUrl>) -> Result<Option<Route>, Diagnostic> {
        let Spec::ManifestSync(spec @ ManifestSync { dest_repo: Some(dest), .. }) = &self.spec else { return Ok(None) };
        let diagnostic =
            |field: &'static str| move |why: String| self.diagnostic(field, format!("spec.{field}: {why}"));
        let dest = dest.resolve(main).and_then(|url| Branch::of(&url)).map_err(diagnostic("destRepo"))?;
        let fork =
            spec.fork_repo.as_ref().map(|fork| fork.resolve(main)).transpose().map_err(diagnostic("forkRepo"))?;
        let fork = match fork.unwrap_or_else(|| dest.url.with_reference(GitRef::Head)) {
            url if *url.reference() == GitRef::Head => {
                url.with_reference(GitRef::Named(format!("towline/{}", self.id.name)))
            }
            url => url,
        };
        let fork = Branch::of(&fork).map_err(diagnostic("forkRepo"))?;
        if fork.is(&dest.url) {
            return Err(diagnostic("forkRepo")(
                "it is the destination branch, and is overwritten; name another".into(),
            ));
        }
        let default = if Dialect::of(&self.item.value) == Some(Dialect::Hydros) { Merge::Auto } else { Merge::Manual };
        let path = tidy(spec.dest_path.as_deref().unwrap_or_default());
        Ok(Some(Route { dest, fork, path, labels: spec.pr_labels.clone(), merge: spec.merge.unwrap_or(default) }))
    }
}

/// Why these two cannot both be hydrated, as a field of `later` and a message.
pub(crate) fn clash(later: &Route, earlier: &Route, owner: &Document) -> Option<(&'static str, String)> {
    let owner = format!("{} at {}:{}", owner.id, owner.item.path, owner.item.position().line);
    if later.dest.is(&earlier.dest.url) && paths_overlap(&later.path, &earlier.path) {
        return Some(("destPath", format!("it overlaps that of {owner}; give each a folder of its own")));
    }
    let is_taken =
        later.fork.is(&earlier.fork.url) || later.fork.is(&earlier.dest.url) || later.dest.is(&earlier.fork.url);
    is_taken.then(|| ("forkRepo", format!("it shares a fork branch with {owner}; give each a branch of its own")))
}
