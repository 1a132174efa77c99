//! kustomize's ways to name a folder in another repository.

use crate::model::{GitRef, RepoUrl};

#[derive(Debug)]
pub(super) struct Base {
    pub url: RepoUrl,
    pub path: String,
}

fn strip<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

pub(super) fn is_http(reference: &str) -> bool {
    strip(reference, "http:").or(strip(reference, "https:")).is_some()
}

/// `None` for a local path. An error never quotes the reference, which may hold a password.
pub(super) fn base(reference: &str) -> Option<Result<Base, String>> {
    let (location, query) = reference.split_once('?').unwrap_or((reference, ""));
    let (host, rest) = split_host(strip(location, "git::").unwrap_or(location))?;
    let parse = || {
        let (repo, path) = split_path(rest, host == "file://").ok_or("the URL names no repository")?;
        let url: RepoUrl = format!("{host}{repo}").parse()?;
        Ok(Base { url: at_ref(&url, query)?, path: path.trim_matches('/').into() })
    };
    Some(parse())
}

/// All that comes before the repository's path, and the rest.
fn split_host(location: &str) -> Option<(String, &str)> {
    let schemes = ["https://", "http://", "ssh://", "file://"];
    let (scheme, rest) = schemes.into_iter().find_map(|s| Some((s, strip(location, s)?))).unwrap_or(("", location));
    if scheme == "file://" {
        return Some((scheme.into(), rest));
    }
    let is_user = |user: &str| {
        user.starts_with(|c: char| c.is_ascii_alphabetic())
            && user.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let user = rest.split_once('@').filter(|(user, _)| is_user(user)).map_or("", |(user, _)| &rest[..=user.len()]);
    let rest = &rest[user.len()..];
    if let Some(path) = strip(rest, "github.com/").or(strip(rest, "github.com:")) {
        return match (scheme, user) {
            ("ssh://", "") => Some(("git@github.com:".into(), path)),
            (_, "") => Some(("https://github.com/".into(), path)),
            ("" | "ssh://", _) => Some((format!("{user}github.com:"), path)),
            // A token stands where the user would, and RepoUrl says what to do instead.
            _ => Some((format!("{scheme}{user}github.com/"), path)),
        };
    }
    match (scheme, user) {
        ("", "") => None,
        ("", _) => rest.split_once([':', '/']).map(|(host, path)| (format!("{user}{host}:"), path)),
        _ => rest.split_once('/').map(|(host, path)| (format!("{scheme}{user}{host}/"), path)),
    }
}

/// The repository, and the path in it.
fn split_path(path: &str, is_local: bool) -> Option<(&str, &str)> {
    let segment_end = |from: usize| path[from..].find('/').map_or(path.len(), |at| from + at);
    let end = (path.find("_git/").map(|at| segment_end(at + "_git/".len())))
        .or_else(|| path.find("//"))
        .or_else(|| path.find(".git").map(|at| at + ".git".len()))
        .or_else(|| if is_local { Some(path.len()) } else { path.find('/').map(|at| segment_end(at + 1)) })?;
    Some(path.split_at(end))
}

/// `timeout` and `submodules` say how to run git, which towline does not.
fn at_ref(url: &RepoUrl, query: &str) -> Result<RepoUrl, String> {
    let value = |key| query.split('&').find_map(|pair| pair.strip_prefix(key)).filter(|value| !value.is_empty());
    match value("ref=").or(value("version=")) {
        None => Ok(url.with_reference(GitRef::Head)),
        Some(id) if id.len() == 40 && id.chars().all(|c| c.is_ascii_hexdigit()) => format!("{url}?sha={id}").parse(),
        Some(name) => format!("{url}?ref={name}").parse(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn each_of_kustomizes_forms_gives_a_repository_and_a_path() {
        let id = "a".repeat(40);
        for (reference, url, path) in [
            ("github.com/o/r/a/b?ref=v1", "https://github.com/o/r?ref=v1", "a/b"),
            ("GitHub.com:o/r", "https://github.com/o/r", ""),
            ("git::https://h.example/g/o/r.git/a?version=v1&timeout=9", "https://h.example/g/o/r.git?ref=v1", "a"),
            ("https://h.example:8443/g/o/r//a?submodules=false", "https://h.example:8443/g/o/r", "a"),
            ("https://h.example/o/p/_git/r/a?ref=x%2Fy", "https://h.example/o/p/_git/r?ref=x/y", "a"),
            ("git@h.example:o/r/a", "git@h.example:o/r", "a"),
            ("git@github.com/o/r//a", "git@github.com:o/r", "a"),
            ("ssh://git@h.example:2222/o/r.git//a", "ssh://git@h.example:2222/o/r.git", "a"),
            (&format!("file:///srv/r//a?ref={id}"), &format!("file:///srv/r?sha={id}"), "a"),
        ] {
            let base = base(reference).unwrap().unwrap();
            assert_eq!((base.url.to_string().as_str(), base.path.as_str()), (url, path), "{reference}");
        }
        assert!(["../base", "a/b@c/d", "example.com/o/r"].iter().all(|local| base(local).is_none()));
    }

    #[test]
    fn a_token_in_a_url_is_refused_unquoted() {
        for reference in ["https://hunter2@github.com/o/r", "https://me:hunter2@h.example/o/r"] {
            assert!(!base(reference).unwrap().unwrap_err().contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_remote_base_has_a_relative_path_and_an_error_quotes_no_token(
            reference in mutated(&[
                "github.com/o/r/a/b?ref=v1",
                "git::https://h.example:8443/o/p/_git/r/a?version=v1&timeout=9",
                "git@h.example:o/r.git//a",
                "https://hunter2@github.com/o/r",
                "file:///srv/r//a",
            ]),
        ) {
            match base(&reference) {
                Some(Ok(base)) => prop_assert!(!base.path.starts_with('/')),
                Some(Err(why)) => prop_assert!(!why.contains("hunter2")),
                None => prop_assert!(!reference.starts_with("github.com/")),
            }
        }
    }
}
