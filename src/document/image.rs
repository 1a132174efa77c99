//! The kind that builds a container image for each commit.

use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, common::with_common_fields};
use crate::model::{Period, RepoUrl, compile_glob};

with_common_fields! {
    /// Makes sure that a container image exists for the current commit. It needs the RepoConfig's `allowImageBuilds`.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct Image {
        /// Without a tag, such as `ghcr.io/acme/web`.
        pub image: String,
        /// What the build's context is made of. Default: the whole commit.
        #[serde(default)]
        pub source: Vec<ImageSource>,
        #[serde(default)]
        builder: Builder,
    }
    paused: "Build and push nothing.",
    depends_on: "Documents that must be Ready before a new commit is built.",
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ImageSource {
    /// A git repository's URL, or `docker://IMAGE`.
    #[schemars(with = "String")]
    pub uri: SourceUri,
    /// Default: all its files.
    #[serde(default)]
    pub mappings: Vec<FileMapping>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum SourceUri {
    Git(RepoUrl),
    /// `version` is a tag or a digest with its `:` or `@`, or is empty.
    Docker {
        name: String,
        version: String,
    },
}

/// Which files go where in the context.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileMapping {
    /// A glob from the source's root. `*` stays within a folder.
    pub src: String,
    /// A folder to take off the start of each path.
    #[serde(default)]
    pub strip: String,
    /// A folder to put before each path.
    #[serde(default)]
    pub dest: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Builder {
    buildah: Option<Buildah>,
    /// hydros's Google Cloud Build. It is built with buildah all the same.
    gcb: Option<Gcb>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Buildah {
    /// Its path in the context. Default: `Dockerfile`.
    dockerfile: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Gcb {
    /// Its path in the context. Default: `Dockerfile`.
    dockerfile: Option<String>,
    timeout: Option<Period>,
    #[serde(rename = "project")]
    _project: Option<String>,
    #[serde(rename = "bucket")]
    _bucket: Option<String>,
    #[serde(rename = "machineType")]
    _machine_type: Option<String>,
}

impl Image {
    pub fn dockerfile(&self) -> &str {
        let Builder { buildah, gcb } = &self.builder;
        let named = buildah.iter().map(|b| &b.dockerfile).chain(gcb.iter().map(|g| &g.dockerfile)).flatten();
        named.map(String::as_str).find(|path| !path.is_empty()).unwrap_or("Dockerfile")
    }

    pub fn timeout(&self) -> Option<Duration> {
        Some(self.builder.gcb.as_ref()?.timeout?.0)
    }

    pub fn warning(&self) -> Option<&'static str> {
        self.builder.gcb.as_ref().map(|_| {
            "spec.builder.gcb: towline builds with buildah where it runs, and ignores project, bucket and \
             machineType; use builder.buildah"
        })
    }
}

impl FileMapping {
    pub fn glob(&self) -> Result<GlobMatcher, String> {
        let pattern = steps(&self.src).collect::<Vec<_>>().join("/");
        let glob = compile_glob(GlobBuilder::new(&pattern).literal_separator(true).empty_alternates(true));
        glob.map_err(|why| format!("`{}` is not a glob: {why}", self.src))
    }

    /// Where a file that `src` matches goes.
    pub fn place(&self, path: &str) -> Result<String, String> {
        let mut rest = steps(path);
        if !steps(&self.strip).all(|step| rest.next() == Some(step)) {
            return Err(format!("`{}` matches {path}, which is not below `{}`; change `strip`", self.src, self.strip));
        }
        let placed = steps(&self.dest).chain(rest).collect::<Vec<_>>().join("/");
        if placed.is_empty() { Err(format!("`strip` leaves nothing of {path}; name it in `dest`")) } else { Ok(placed) }
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !matches!(*step, "" | "."))
}

fn stays_inside(path: &str) -> Result<(), String> {
    if steps(path).any(|step| step == "..") {
        Err("it cannot hold `..`; paths start at the root".into())
    } else {
        Ok(())
    }
}

/// A reference's name, and what follows it.
fn split_version(reference: &str) -> (&str, &str) {
    let last = reference.rfind('/').map_or(0, |slash| slash + 1);
    reference.split_at(reference[last..].find([':', '@']).map_or(reference.len(), |at| last + at))
}

/// Errors never quote the input, which might hold a password.
fn check_name(name: &str) -> Result<(), String> {
    let is_word = |word: &str, marks: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        word.starts_with(is_plain) && word.ends_with(is_plain) && word.chars().all(|c| is_plain(c) || marks.contains(c))
    };
    let (host, path) = name.split_once('/').unwrap_or(("", name));
    let is_valid = (is_word(host, "._-:") || !name.contains('/')) && path.split('/').all(|word| is_word(word, "._-"));
    if is_valid { Ok(()) } else { Err("it must be an image's name in lower case, such as ghcr.io/acme/web".into()) }
}

impl TryFrom<String> for SourceUri {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let Some(reference) = text.strip_prefix("docker://") else {
            let advice = |why| format!("{why}; a source is a git repository's URL or docker://IMAGE");
            return RepoUrl::try_from(text).map(Self::Git).map_err(advice);
        };
        let (name, version) = split_version(reference);
        check_name(name)?;
        if version.ends_with([':', '@']) || !version.chars().all(|c| c.is_ascii_alphanumeric() || ":@._-".contains(c)) {
            return Err("its tag or digest is malformed; write docker://NAME:TAG or docker://NAME@sha256:HEX".into());
        }
        Ok(Self::Docker { name: name.into(), version: version.into() })
    }
}

impl Check for Image {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let (name, version) = split_version(&self.image);
        diagnostics.note("image", check_name(name));
        diagnostics.require(
            "image",
            version.is_empty(),
            "leave out the tag; it is pushed under the commit and `latest`",
        );
        let Builder { buildah, gcb } = &self.builder;
        diagnostics.require("builder", buildah.is_none() || gcb.is_none(), "give either `buildah` or `gcb`");
        let builder = if gcb.is_some() { "gcb" } else { "buildah" };
        diagnostics.note(&format!("builder/{builder}/dockerfile"), stays_inside(self.dockerfile()));
        for (index, source) in self.source.iter().enumerate() {
            for (place, mapping) in source.mappings.iter().enumerate() {
                diagnostics.within(&format!("source/{index}/mappings/{place}"), |diagnostics| {
                    diagnostics.require(
                        "src",
                        steps(&mapping.src).next().is_some(),
                        "it names no file; `**` is all files",
                    );
                    diagnostics.note("src", stays_inside(&mapping.src).and(mapping.glob().map(drop)));
                    diagnostics.note("strip", stays_inside(&mapping.strip));
                    diagnostics.note("dest", stays_inside(&mapping.dest));
                });
            }
        }
    }

    fn refusal(word: &str) -> Option<&'static str> {
        match word {
            "status" => Some("remove it: an Image's status is in its SyncRecord"),
            "kaniko" | "docker" => Some("use `buildah`"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diagnostics(spec: &str) -> String {
        let text = format!("apiVersion: hydros.dev/v1alpha1\nkind: Image\nmetadata: {{name: a}}\nspec: {spec}\n");
        let read = crate::document::parse_documents("a.yaml", text.as_bytes()).remove(0).read;
        read.err().map(|diagnostics| crate::model::summarise(&diagnostics)).unwrap_or_default()
    }

    #[test]
    fn a_mapping_strips_whole_folders_and_then_prefixes() {
        let place = |strip: &str, dest: &str, path| {
            FileMapping { src: "**".into(), strip: strip.into(), dest: dest.into() }.place(path).ok()
        };
        assert_eq!(place("web/", "/app", "web/a/b").as_deref(), Some("app/a/b"));
        assert_eq!(place("web/a", "b", "web/a").as_deref(), Some("b"));
        assert_eq!([place("we", "", "web/a"), place("a", "", "a")], [None, None]);
    }

    #[test]
    fn what_could_become_a_flag_or_leave_the_context_is_refused() {
        let mapped = |mapping| format!("{{image: a/b, source: [{{uri: 'docker://c:1', mappings: [{mapping}]}}]}}");
        assert_eq!(diagnostics(&mapped("{src: /a/**, strip: a, dest: b}")), "");
        for (spec, says) in [
            ("{image: --rm}".into(), "a.yaml:4:15: spec.image: it must be an image's name"),
            ("{image: 'localhost:5000/a:1'}".into(), "leave out the tag"),
            ("{image: a, source: [{uri: 'docker://-v'}]}".into(), "spec.source[0].uri: it must be an image's name"),
            ("{image: a, source: [{uri: 'gs://a/b.tar'}]}".into(), "or docker://IMAGE"),
            ("{image: a, builder: {gcb: {dockerfile: ../a}}}".into(), "gcb.dockerfile: it cannot hold `..`"),
            ("{image: a, builder: {kaniko: {}}}".into(), "`kaniko` is not supported; use `buildah`"),
            (mapped("{src: a, dest: b/../..}"), "mappings[0].dest: it cannot hold `..`"),
            (mapped("{src: '[a'}"), "is not a glob"),
        ] {
            assert!(diagnostics(&spec).contains(says), "{spec}: {}", diagnostics(&spec));
        }
    }
}
