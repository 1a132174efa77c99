//! A RepoConfig's `repoMappings`, which have a source read from another place than the one that a document names.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChartRange, GitRef, RepoUrl, Scheme};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepoMapping {
    pub input: Address,
    pub output: Address,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Address {
    Repo(RepoUrl),
    /// Written with `?ref=*`.
    AnyRef(RepoUrl),
    /// Written with `*` after its last slash, which it keeps.
    Prefix(String),
    /// A chart repository whose URL has no path.
    Host(String),
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Some(url) = text.strip_suffix("?ref=*") {
            return url.parse().map(Self::AnyRef);
        }
        if let Some(prefix) = text.strip_suffix('*').filter(|it| it.ends_with(['/', ':']) && !it.contains('?')) {
            return format!("{prefix}x").parse::<RepoUrl>().map(|_| Self::Prefix(prefix.into()));
        }
        let as_host = |why| ChartRange::new(&text, "x", "*").map(|chart| Self::Host(chart.repo)).map_err(|_| why);
        let has_path = text.trim_end_matches('/').matches('/').count() > 2;
        text.parse().map(Self::Repo).or_else(|why| if has_path { Err(why) } else { as_host(why) })
    }
}

/// It goes into a stored digest, so it must never change.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repo(url) => url.fmt(f),
            Self::AnyRef(url) => write!(f, "{url}?ref=*"),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
            Self::Host(url) => f.write_str(url),
        }
    }
}

impl JsonSchema for Address {
    fn schema_name() -> Cow<'static, str> {
        "RepoUrl".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        RepoUrl::json_schema(generator)
    }
}

impl Address {
    /// As a chart repository's URL.
    fn location(&self) -> Option<&str> {
        match self {
            Self::Repo(url) if *url.reference() == GitRef::Head => Some(url.location().trim_end_matches('/')),
            Self::Host(url) => Some(url),
            _ => None,
        }
    }
}

impl RepoMapping {
    pub fn check(&self) -> Result<(), String> {
        match (&self.input, &self.output) {
            (Address::Prefix(input), Address::Prefix(output))
                if input.starts_with("oci://") != output.starts_with("oci://") =>
            {
                Err("with `/*`, either both or neither of `input` and `output` start with oci://".into())
            }
            (Address::Prefix(_), Address::Prefix(_)) => Ok(()),
            (Address::Prefix(_), _) | (_, Address::Prefix(_)) => {
                Err("either both or neither of `input` and `output` end in `/*`".into())
            }
            (_, Address::AnyRef(_)) => Err("`output` takes no `?ref=*`; without a ref, it keeps the source's".into()),
            (Address::AnyRef(_), Address::Host(_)) => Err("`output` has no path, so it is no repository".into()),
            _ => Ok(()),
        }
    }

    /// `None` if the mapping is not for this repository. `is_same_ref` says whether an input names just what `url` does.
    pub fn repo(&self, url: &RepoUrl, is_same_ref: impl Fn(&RepoUrl) -> bool) -> Option<Result<RepoUrl, String>> {
        let is_same_kind = |other: &RepoUrl| (other.scheme() == Scheme::Oci) == (url.scheme() == Scheme::Oci);
        let is_same_repo = |input: &RepoUrl| {
            is_same_kind(input) && input.authority() == url.authority() && input.path().eq_ignore_ascii_case(url.path())
        };
        let is_untagged = |input: &RepoUrl| input.scheme() == Scheme::Oci && *input.reference() == GitRef::Head;
        let moved = |output: &RepoUrl| {
            let keeps_ref = is_same_kind(output) && *output.reference() == GitRef::Head;
            if keeps_ref { output.with_reference(url.reference().clone()) } else { output.clone() }
        };
        let output = match (&self.input, &self.output) {
            (Address::Repo(input), Address::Repo(output)) if is_same_repo(input) && is_same_ref(input) => {
                Ok(output.clone())
            }
            (Address::Repo(input), Address::Repo(output)) if is_untagged(input) && is_same_repo(input) => {
                Ok(moved(output))
            }
            (Address::AnyRef(input), Address::Repo(output)) if is_same_repo(input) => Ok(moved(output)),
            _ => self.prefixed(url.location())?.parse().map(|output| moved(&output)),
        };
        Some(output.map(|output| output.with_layer(url.layer().map(String::from))))
    }

    pub fn prefixed(&self, url: &str) -> Option<String> {
        let (Address::Prefix(input), Address::Prefix(output)) = (&self.input, &self.output) else { return None };
        Some(format!("{output}{}", url.strip_prefix(input)?))
    }

    /// The repository and the name that a chart has instead.
    pub fn chart(&self, repo: &str, name: &str) -> Option<(String, String)> {
        if let Some(repo) = self.prefixed(&format!("{repo}/")) {
            return Some((repo, name.into()));
        }
        let (input, output) = self.input.location().zip(self.output.location())?;
        if input == repo {
            return Some((output.into(), name.into()));
        }
        // In a registry, each chart is a repository of its own.
        let is_chart = input.starts_with("oci://") && input == format!("{repo}/{name}");
        if !is_chart {
            return None;
        }
        output.rsplit_once('/').map(|(repo, name)| (repo.into(), name.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_git_input_covers_other_refs_only_if_it_says_so() {
        for (input, output, url, mapped) in [
            ("https://h/a", "https://m/a", "https://h/a?ref=v1", None),
            ("https://h/a?ref=*", "https://m/b", "https://h/a.git?ref=v1", Some("https://m/b?ref=v1")),
            ("https://h/a?ref=*", "https://m/b?ref=x", "https://h/a?ref=v1", Some("https://m/b?ref=x")),
            ("https://h/*", "file:///m/*", "https://h/a/b?semver=^1", Some("file:///m/a/b?semver=^1")),
            ("https://h/*", "file:///m/*", "https://h.test/a", None),
            ("oci://h/a", "oci://m:5000/b", "oci://h/a:v1", Some("oci://m:5000/b:v1")),
            ("oci://h/a:v2", "oci://m/b", "oci://h/a:v1", None),
        ] {
            let mapping: RepoMapping =
                serde_json::from_value(serde_json::json!({"input": input, "output": output})).unwrap();
            assert_eq!((mapping.input.to_string(), mapping.check()), (input.into(), Ok(())));
            let url = url.parse().unwrap();
            let found = mapping.repo(&url, |input| *input == url).map(|url| url.unwrap().to_string());
            assert_eq!(found.as_deref(), mapped, "{input} {url}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_mapped_url_stays_below_the_output(
            input in mutated(&["https://h/a/*", "https://h/*", "https://h/a/c?ref=*", "oci://h/a:v1", "https://h"]),
            url in mutated(&["https://h/a/c.git?ref=v1", "https://h/a/c/d"]),
        ) {
            let (Ok(input), Ok(url)) = (Address::try_from(input), url.parse::<RepoUrl>()) else { return Ok(()) };
            let mapping = RepoMapping { input, output: Address::Prefix("https://m/b/".into()) };
            let Some(Ok(mapped)) = mapping.repo(&url, |_| false) else { return Ok(()) };
            prop_assert_eq!((mapped.authority(), mapped.path().split('/').next()), ("m", Some("b")));
        }
    }
}
