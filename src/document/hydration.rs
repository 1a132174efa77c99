//! The fields with which a ManifestSync proposes what it renders as a pull request.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, Dialect, Document, ManifestSync, Spec};
use crate::model::{Diagnostic, GitRef, RepoUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Merge {
    /// As soon as branch protection allows.
    Auto,
    Manual,
}

/// A branch of a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Branch {
    /// It names the branch in full.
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

/// Whether one of two tidy paths is the other, or holds it.
pub(crate) fn paths_overlap(a: &str, b: &str) -> bool {
    is_within(a, b) || is_within(b, a)
}

pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn tidy(path: &str) -> String {
    path.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/")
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
    pub fn hydrates(&self) -> bool {
        matches!(&self.spec, Spec::ManifestSync(spec) if spec.dest_repo.is_some())
    }

    /// `None` unless it hydrates. `main` is the RepoConfig's own repository.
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

fn check_path(path: &str) -> Result<(), String> {
    let is_reserved = |name: &str| name == ".." || [".git", ".github"].iter().any(|own| name.eq_ignore_ascii_case(own));
    match tidy(path) {
        path if path.is_empty() => Err("it is replaced whole, so it must name a folder below the root".into()),
        path if path.split('/').any(is_reserved) || path.contains(|c: char| c.is_control() || c == '\\') => {
            Err("it cannot hold `..`, `.git`, `.github`, `\\` or a control character; name a plain folder".into())
        }
        _ => Ok(()),
    }
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    let Some(dest) = &spec.dest_repo else {
        diagnostics.require(
            "",
            diagnostics.dialect() != Some(Dialect::Hydros),
            "under hydros.dev, `destRepo` is required",
        );
        let given = [
            ("forkRepo", spec.fork_repo.is_some()),
            ("destPath", spec.dest_path.is_some()),
            ("prLabels", !spec.pr_labels.is_empty()),
            ("merge", spec.merge.is_some()),
        ];
        let message = "it needs `destRepo`, without which the objects would be applied; add that, or remove this";
        return given.into_iter().for_each(|(field, is_given)| diagnostics.require(field, !is_given, message));
    };
    diagnostics.within("destRepo", |diagnostics| dest.check(diagnostics));
    diagnostics.require("destRepo", dest.names_ref(), "it needs a `branch`, which pull requests are merged into");
    diagnostics.within("forkRepo", |diagnostics| spec.fork_repo.iter().for_each(|fork| fork.check(diagnostics)));
    diagnostics.note("destPath", check_path(spec.dest_path.as_deref().unwrap_or_default()));
    let message = "with `destRepo` nothing is applied; move it to the ManifestSync that applies the result";
    diagnostics.require("clusters", spec.clusters.is_none(), message);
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
