//! Which repository a push was to.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::model::RepoUrl;

/// A pushed repository, by its path alone. One host goes by many names (SSH aliases, other ports, mirrors), and the
/// signature has already said who is speaking.
pub(super) struct Push {
    paths: Vec<String>,
}

#[derive(Deserialize)]
struct Payload {
    repository: Repository,
}

#[derive(Deserialize)]
struct Repository {
    full_name: Option<String>,
    clone_url: Option<String>,
    ssh_url: Option<String>,
    html_url: Option<String>,
    /// These two are GitLab's.
    git_http_url: Option<String>,
    git_ssh_url: Option<String>,
}

impl Push {
    /// Reads a push of either content type. The body tells them apart, and unlike the header it is signed.
    pub fn read(body: &[u8]) -> Result<Self, &'static str> {
        const UNREADABLE: &str = "the body is not a push: it must be JSON, or a form's `payload`, naming a repository";
        let form = if body.starts_with(b"payload=") { url::form_urlencoded::parse(body).next() } else { None };
        let json = form.as_ref().map_or(body, |(_, payload)| payload.as_bytes());
        let Payload { repository } = serde_json::from_slice(json).or(Err(UNREADABLE))?;
        let Repository { full_name, clone_url, ssh_url, html_url, git_http_url, git_ssh_url } = repository;
        let urls = [clone_url, ssh_url, html_url, git_http_url, git_ssh_url].into_iter().flatten();
        let paths = urls.filter_map(|url| Some(url.parse::<RepoUrl>().ok()?.path().to_owned()));
        let paths: Vec<_> = paths.chain(full_name).collect();
        if paths.is_empty() { Err(UNREADABLE) } else { Ok(Self { paths }) }
    }

    /// A standby has read no documents, so for all it knows any repository is a `sourceRepo`.
    pub fn concerns(&self, following: Option<&BTreeSet<RepoUrl>>) -> bool {
        let is_it = |url: &RepoUrl| self.paths.iter().any(|path| path.eq_ignore_ascii_case(url.path()));
        following.is_none_or(|urls| urls.iter().any(is_it))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_repository_is_known_in_every_spelling() {
        let push = Push::read(br#"{"repository": {"full_name": "Acme/Fleet"}, "head_commit": null}"#).unwrap();
        for (url, is_it) in [
            ("https://github.com/acme/fleet", true),
            ("https://GitHub.com/ACME/fleet.git/?ref=main", true),
            ("git@github.com:acme/fleet.git", true),
            ("ssh://git@ssh.github.com:443/acme/fleet", true),
            ("https://github.com/acme/fleet2", false),
            ("https://github.com/other/fleet", false),
        ] {
            assert_eq!(push.concerns(Some(&[url.parse().unwrap()].into())), is_it, "{url}");
        }
        assert!(push.concerns(None));
    }

    #[test]
    fn a_body_that_names_no_repository_is_refused() {
        let deep = "[".repeat(100_000);
        for body in ["", "{}", r#"{"repository": {}}"#, "payload=", "payload=%7B", &deep] {
            assert!(Push::read(body.as_bytes()).is_err());
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_push_means_the_same_as_json_and_as_a_form(
            body in mutated(&[
                r#"{"repository": {"full_name": "Acme/Fleet", "ssh_url": "git@h:acme/fleet.git"}, "commits": [1]}"#,
                r#"{"repository": {"git_http_url": "https://h:8443/a+b/é%20.git"}}"#,
            ]),
        ) {
            let form = format!("payload={}", String::from_iter(url::form_urlencoded::byte_serialize(body.as_bytes())));
            let paths = |sent: &str| Push::read(sent.as_bytes()).map(|push| push.paths);
            prop_assert_eq!(paths(&form), paths(&body));
        }
    }
}
