//! A source that is made of copies, and the Secret that holds a source's login.

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, RepoRef};
use crate::model::{compile_glob, names};

/// A Secret in the document's cluster, which is read with the document's rights.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretRef {
    pub name: String,
    /// Default: `defaultNamespace`.
    pub namespace: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SourceCopy {
    /// Default: the commit that holds this document.
    pub source_repo: Option<RepoRef>,
    /// A file, a folder or a glob. `folder/**` is what the folder holds.
    pub from: String,
    /// A folder, or for a single file its new name.
    pub to: String,
}

impl Check for SecretRef {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("name", names::dns_subdomain(&self.name));
        diagnostics.note("namespace", self.namespace.as_deref().map_or(Ok(()), names::dns_label));
    }
}

impl Check for SourceCopy {
    fn check(&self, diagnostics: &mut Diagnostics) {
        if let Some(repo) = &self.source_repo {
            diagnostics.within("sourceRepo", |diagnostics| repo.check(diagnostics));
        }
        for (field, path) in [("from", &self.from), ("to", &self.to)] {
            let is_inside = !path.split('/').any(|name| name == "..");
            diagnostics.require(field, is_inside, "it cannot hold `..`; write it from the root");
        }
        let mut globs = self.from.split('/').filter(|part| is_glob(part));
        diagnostics.note("from", globs.try_for_each(|part| segment_glob(part).map(drop)));
    }
}

pub(crate) fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', ']'])
}

/// A glob for one name.
pub(crate) fn segment_glob(part: &str) -> Result<GlobMatcher, String> {
    if part.len() > 255 {
        return Err("a name in it is over the limit of 255 characters".into());
    }
    compile_glob(&GlobBuilder::new(part)).map_err(|why| format!("`{part}` is not a glob: {why}"))
}
