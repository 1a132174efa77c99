//! What a ManifestSync changes in its source's objects, and how that source is read.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Diagnostics, ManifestSync, helm::DataKind};
use crate::model::{Labels, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Layout {
    #[default]
    Towline,
    /// The folder is built as a Flux Kustomization's `path` is.
    Flux,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Patch {
    /// A strategic merge patch or a JSON patch, as text.
    pub patch: String,
    /// Default: the object that a strategic merge patch names.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<PatchTarget>,
}

/// Selects the objects that match all of its fields, as in kustomize.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PatchTarget {
    group: String,
    version: String,
    kind: String,
    /// A regular expression.
    name: String,
    namespace: String,
    label_selector: String,
    annotation_selector: String,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ImageChange {
    /// The image as the manifests name it, without a tag.
    pub name: String,
    new_name: Option<String>,
    new_tag: Option<String>,
    digest: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CommonMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PostBuild {
    /// These outrank `substituteFrom`.
    pub substitute: BTreeMap<String, String>,
    /// Each key is a variable. A later object outranks an earlier one, and a change takes effect at once.
    pub substitute_from: Vec<SubstituteFrom>,
    pub substitute_strategy: SubstituteStrategy,
    /// A variable with no value and no default is an error. Otherwise it is empty, with a warning.
    pub strict: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SubstituteFrom {
    pub kind: DataKind,
    pub name: String,
    /// Default: `defaultNamespace`.
    pub namespace: Option<String>,
    /// A missing object is no error.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum SubstituteStrategy {
    /// With no variables at all, nothing is replaced.
    #[default]
    WithVariables,
    Always,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Decryption {
    /// A Secret with age keys under names that end in `.agekey`. Default: the RepoConfig's key.
    pub secret_ref: Option<KeyRef>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyRef {
    pub name: String,
    /// Default: `defaultNamespace`.
    pub namespace: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct IgnoreFiles {
    /// Obey each folder's `.sourceignore`.
    pub sourceignore: bool,
    /// Lines as in `.gitignore`, from the source's root. They outrank the files.
    pub patterns: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PostRenderer {
    #[serde(default)]
    pub kustomize: PostKustomize,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PostKustomize {
    pub patches: Vec<Patch>,
    pub images: Vec<ImageChange>,
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

impl ManifestSync {
    /// Whether it has a field that goes into a kustomization.
    pub fn has_overlay(&self) -> bool {
        [&self.target_namespace, &self.name_prefix, &self.name_suffix].iter().any(|field| field.is_some())
            || !self.patches.is_empty()
            || !self.images.is_empty()
            || !self.components.is_empty()
    }

    /// Whether it changes the objects of its source in any way.
    pub fn changes_objects(&self) -> bool {
        self.has_overlay() || self.post_build.is_some() || self.common_metadata.is_some()
    }
}

fn check_reference(name: &str, namespace: Option<&str>, diagnostics: &mut Diagnostics) {
    diagnostics.note("name", names::dns_subdomain(name));
    diagnostics.note("namespace", namespace.map_or(Ok(()), names::dns_label));
}

fn check_changes(patches: &[Patch], images: &[ImageChange], diagnostics: &mut Diagnostics) {
    for (index, Patch { patch, .. }) in patches.iter().enumerate() {
        let field = format!("patches/{index}/patch");
        diagnostics.require(&field, !patch.trim().is_empty(), "it is empty; write a patch, or remove it");
        let limits = crate::yaml::check_limits(patch.as_bytes());
        diagnostics.note(&field, limits.map_err(|error| format!("line {}: {}", error.position.line, error.message)));
    }
    for (index, image) in images.iter().enumerate() {
        diagnostics.require(&format!("images/{index}/name"), !image.name.is_empty(), "it is empty; name an image");
    }
}

impl Check for PostKustomize {
    fn check(&self, diagnostics: &mut Diagnostics) {
        check_changes(&self.patches, &self.images, diagnostics);
    }
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    diagnostics.note("targetNamespace", spec.target_namespace.as_deref().map_or(Ok(()), names::dns_label));
    check_changes(&spec.patches, &spec.images, diagnostics);
    for (index, path) in spec.components.iter().enumerate() {
        let is_local = !path.is_empty() && !path.starts_with('/') && !path.starts_with("github.com/");
        let message = "write it as a path from `sourcePath`";
        diagnostics.require(&format!("components/{index}"), is_local && !path.contains(':'), message);
    }
    if let Some(common) = &spec.common_metadata {
        diagnostics.labels("commonMetadata/labels", &common.labels);
        diagnostics.annotations("commonMetadata/annotations", &common.annotations);
    }
    if let Some(post_build) = &spec.post_build {
        for name in post_build.substitute.keys() {
            let message = "a variable's name has only letters, digits and `_`, and starts with no digit";
            diagnostics.require(&format!("postBuild/substitute/{name}"), is_variable_name(name), message);
        }
        for (index, from) in post_build.substitute_from.iter().enumerate() {
            diagnostics.within(&format!("postBuild/substituteFrom/{index}"), |diagnostics| {
                check_reference(&from.name, from.namespace.as_deref(), diagnostics);
            });
        }
    }
    if let Some(key) = spec.decryption.as_ref().and_then(|decryption| decryption.secret_ref.as_ref()) {
        diagnostics.within("decryption/secretRef", |diagnostics| {
            check_reference(&key.name, key.namespace.as_deref(), diagnostics);
        });
    }
    if spec.layout == Layout::Flux {
        let picks = spec.picks_kustomizations() || !spec.exclude_dirs.is_empty();
        let message = "Flux builds the whole folder; use `ignoreFiles` in place of a selector or `excludeDirs`";
        diagnostics.require("layout", !picks, message);
    }
}
