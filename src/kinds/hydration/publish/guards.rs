//! The refusals that need no look at the destination.

use crate::{
    config::{Location, RepoConfig},
    document::{ManifestSync, Route, is_same_repo, is_within, paths_overlap, tidy},
    model::{Diagnostic, GitRef, RepoUrl, Scheme, json::items},
    render::{Place, Purpose, RenderContext},
};

type FieldError = (&'static str, String);

/// Gives the repository that the sources were fetched from, unless they are a local folder's.
pub(super) fn check(context: &RenderContext, spec: &ManifestSync) -> Result<Option<RepoUrl>, Diagnostic> {
    let config = &context.env.config;
    let document = context.document;
    let own = config.spec.repo.as_ref();
    if own.is_none() && context.env.purpose == Purpose::Inspect {
        // A bare folder is being checked, and the rest depends on a RepoConfig.
        return Ok(None);
    }
    let diagnostic = |(field, why): FieldError| document.diagnostic(field, format!("spec.{field}: {why}"));
    let other = spec.source_repo.as_ref().map(|repo| repo.resolve(own).and_then(|url| config.mapped(url))).transpose();
    let other = other.map_err(|why| diagnostic(("sourceRepo", why)))?;
    if let Some(route) = document.route(own)? {
        let source = other.as_ref().or(own);
        permission(config, &route).and_then(|()| loops(context, spec, &route, own, source)).map_err(diagnostic)?;
    }
    Ok(other.or(if let Location::Git(url) = &config.location { Some(url.clone()) } else { None }))
}

fn permission(config: &RepoConfig, route: &Route) -> Result<(), FieldError> {
    for (field, url) in [("destRepo", &route.dest.url), ("forkRepo", &route.fork.url)] {
        if !config.may_write(url) {
            let why = format!("{} is not in the RepoConfig's writeRepos; add it there", url.canonical());
            return Err((field, why));
        }
        if !matches!(url.scheme(), Scheme::Https | Scheme::Http) {
            return Err((field, "pull requests need GitHub's API; use the repository's https:// URL".into()));
        }
    }
    if route.dest.url.authority() != route.fork.url.authority() {
        return Err(("forkRepo", "it is on another host than destRepo; use a fork of that, or remove this".into()));
    }
    Ok(())
}

fn loops(
    context: &RenderContext,
    spec: &ManifestSync,
    route: &Route,
    own: Option<&RepoUrl>,
    source: Option<&RepoUrl>,
) -> Result<(), FieldError> {
    let inputs = context.paths_read();
    let read = inputs.iter().filter_map(|(place, path)| match place {
        Place::Own => Some((own?, path)),
        Place::Source => Some((source?, path)),
        Place::Remote(url) => Some((url, path)),
    });
    if read.clone().map(|(url, _)| url).chain(own).chain(source).any(|url| route.fork.is(url)) {
        return Err((
            "forkRepo",
            "it is a branch that this document is read from, and is overwritten; name another".into(),
        ));
    }
    // Which branch HEAD is can change with no commit, so it counts as any of them.
    let is_head = |url: &RepoUrl| *url.reference() == GitRef::Head && is_same_repo(url, &route.dest.url);
    let shares = |url: &RepoUrl| route.dest.is(url) || is_head(url);
    let hint = |url| if is_head(url) { ", or name the source's branch if it is not the destination's" } else { "" };
    let is_excluded = |path: &str| {
        let covers = |folder: String| folder != path && is_within(&folder, path) && is_within(&route.path, &folder);
        path == tidy(&spec.source_path) && spec.exclude_dirs.iter().map(|folder| tidy(folder)).any(covers)
    };
    let mut met = read.filter(|(url, path)| shares(url) && paths_overlap(path, &route.path) && !is_excluded(path));
    if let Some((url, path)) = met.next() {
        let why = format!("it overlaps /{path}, which the render reads on the same branch; move it{}", hint(url));
        return Err(("destPath", why));
    }
    let pins = items(&context.document.item.value["spec"]["imageTagsToPin"]);
    match source.filter(|url| shares(url) && pins.iter().any(|pin| pin["strategy"] == "sourceCommit")) {
        Some(url) => {
            let why =
                "each merge would be a new source commit, so `sourceCommit` would loop; hydrate to another branch";
            Err(("imageTagsToPin", format!("{why}{}", hint(url))))
        }
        None => Ok(()),
    }
}
