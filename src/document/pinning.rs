//! A ManifestSync's rules for which images are pinned to a digest.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, Dialect};

/// Images to pin to a digest.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PinRule {
    /// As the manifests have them. An image with no tag has `latest`.
    tags: Vec<String>,
    pub strategy: Strategy,
    /// Default: any repository.
    image_repo_match: Option<RepoMatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Strategy {
    /// Whatever the tag stands for now.
    MutableTag,
    /// The image that is tagged with the full source commit.
    SourceCommit,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RepoMatch {
    #[serde(rename = "type")]
    sense: Sense,
    /// Without the registry, such as acme/web.
    #[serde(default)]
    repos: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Sense {
    Include,
    Exclude,
}

/// An image as a manifest names it, without a digest.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ImageName<'a> {
    /// All but the tag.
    pub name: &'a str,
    pub registry: &'a str,
    repository: &'a str,
    pub tag: &'a str,
}

impl<'a> ImageName<'a> {
    /// `None` if it is empty or pinned already.
    pub fn of(image: &'a str) -> Option<Self> {
        let (name, tag) = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, "latest"));
        let is_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (registry, repository) = name.split_once('/').filter(is_host).unwrap_or(("docker.io", name));
        (!name.is_empty() && !image.contains('@')).then_some(Self { name, registry, repository, tag })
    }

    fn is_in(&self, repository: &str) -> bool {
        let short = |name: &'_ str| name.strip_prefix("library/").unwrap_or(name).to_owned();
        repository == self.repository || (self.registry == "docker.io" && short(repository) == short(self.repository))
    }
}

impl PinRule {
    fn matches(&self, image: &ImageName) -> bool {
        let allows = |filter: &RepoMatch| {
            filter.repos.iter().any(|repository| image.is_in(repository)) == (filter.sense == Sense::Include)
        };
        self.tags.iter().any(|tag| tag == image.tag) && self.image_repo_match.as_ref().is_none_or(allows)
    }

    /// The first that matches. hydros reads on until one with no `imageRepoMatch`, and takes the last.
    pub fn choose<'a>(rules: &'a [Self], image: &ImageName, dialect: Option<Dialect>) -> Option<&'a Self> {
        let mut matching = rules.iter().filter(|rule| rule.matches(image));
        match dialect {
            Some(Dialect::Hydros) => {
                matching.clone().find(|rule| rule.image_repo_match.is_none()).or(matching.next_back())
            }
            _ => matching.next(),
        }
    }
}

impl Check for PinRule {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.require("tags", !self.tags.is_empty(), "list at least one tag, such as latest");
        let is_tag = |tag: &String| !tag.is_empty() && !tag.contains([':', '/', '@', '*']);
        diagnostics.require("tags", self.tags.iter().all(is_tag), "give whole tags, with no image name and no pattern");
    }
}

pub(super) fn check_registry(registry: &str) -> Result<(), String> {
    match registry.is_empty() || registry.contains('/') {
        true => Err(format!("`{registry}` is not a registry; give its host alone, such as ghcr.io")),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn an_image_is_split_as_docker_splits_it() {
        let parts = |image| ImageName::of(image).map(|image| (image.registry, image.repository, image.tag));
        assert_eq!(parts("nginx"), Some(("docker.io", "nginx", "latest")));
        assert_eq!(parts("acme/web:1"), Some(("docker.io", "acme/web", "1")));
        assert_eq!(parts("host:5000/web"), Some(("host:5000", "web", "latest")));
        assert_eq!(parts("ghcr.io/acme/web:1@sha256:ab"), None);
        assert!(ImageName::of("nginx").unwrap().is_in("library/nginx"));
    }

    #[test]
    fn the_first_matching_rule_wins_except_under_hydros() {
        let rules: Vec<PinRule> = serde_json::from_value(json!([
            {"tags": ["latest"], "strategy": "sourceCommit", "imageRepoMatch": {"type": "include", "repos": ["web"]}},
            {"tags": ["latest"], "strategy": "mutableTag", "imageRepoMatch": {"type": "exclude", "repos": ["db"]}},
        ]))
        .unwrap();
        let chosen = |image, dialect| {
            PinRule::choose(&rules, &ImageName::of(image).unwrap(), Some(dialect)).map(|rule| rule.strategy)
        };
        assert_eq!(chosen("r.example/web", Dialect::Towline), Some(Strategy::SourceCommit));
        assert_eq!(chosen("r.example/web", Dialect::Hydros), Some(Strategy::MutableTag));
        assert_eq!(chosen("r.example/db", Dialect::Towline), None);
        assert_eq!(chosen("r.example/web:1", Dialect::Towline), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_an_image_is_its_name_and_its_tag(
            image in mutated(&["nginx", "host:5000/acme/web:1", "ghcr.io/web@sha256:ab"]),
        ) {
            let Some(ImageName { name, repository, tag, .. }) = ImageName::of(&image) else { return Ok(()) };
            let tagged = format!("{name}:{tag}");
            prop_assert!(name.ends_with(repository) && (tagged == image || (name == image && tag == "latest")));
        }
    }
}
