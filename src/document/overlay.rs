//! What a ManifestSync changes in the objects of its source, in Flux's shapes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Diagnostics, ManifestSync, SecretRef, data_kind::DataKind};
use crate::model::{Labels, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Layout {
    /// Manifests, kustomizations and charts, wherever they are below `sourcePath`.
    #[default]
    Towline,
    /// One kustomization, which is generated if the folder has none, as Flux builds it.
    Flux,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Patch {
    /// A strategic merge patch or a JSON patch, as YAML text.
    pub patch: String,
    /// Default: the object that a strategic merge patch names.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<PatchTarget>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct PatchTarget {
    group: Option<String>,
    version: Option<String>,
    kind: Option<String>,
    /// A regular expression.
    name: Option<String>,
    namespace: Option<String>,
    label_selector: Option<String>,
    annotation_selector: Option<String>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ImageChange {
    /// Without a tag.
    pub name: String,
    new_name: Option<String>,
    new_tag: Option<String>,
    digest: Option<String>,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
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
    /// A variable that is not set and has no default is an error. Otherwise it is empty.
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
    /// A Secret with age keys in `*.agekey`. Default: the RepoConfig's key.
    pub secret_ref: Option<SecretRef>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct IgnoreFiles {
    /// Obey `.sourceignore` files. With no pattern anywhere, Flux's default ones count.
    pub sourceignore: bool,
    /// As in a `.gitignore` at the source's root. These outrank the files.
    pub patterns: String,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PostRenderer {
    #[serde(default)]
    kustomize: PostRendererEdits,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PostRendererEdits {
    patches: Vec<Patch>,
    images: Vec<ImageChange>,
}

/// The changes that kustomize makes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Edits<'a> {
    pub namespace: Option<&'a str>,
    pub name_prefix: Option<&'a str>,
    pub name_suffix: Option<&'a str>,
    pub patches: &'a [Patch],
    pub images: &'a [ImageChange],
    pub components: &'a [String],
}

impl Edits<'_> {
    pub fn is_empty(&self) -> bool {
        self.namespace.or(self.name_prefix).or(self.name_suffix).is_none()
            && self.patches.is_empty()
            && self.images.is_empty()
            && self.components.is_empty()
    }
}

impl PostRenderer {
    pub fn edits(&self) -> Edits<'_> {
        Edits { patches: &self.kustomize.patches, images: &self.kustomize.images, ..Edits::default() }
    }
}

impl ManifestSync {
    pub fn edits(&self) -> Edits<'_> {
        Edits {
            namespace: self.target_namespace.as_deref(),
            name_prefix: self.name_prefix.as_deref(),
            name_suffix: self.name_suffix.as_deref(),
            patches: &self.patches,
            images: &self.images,
            components: &self.components,
        }
    }

    pub fn has_overlay(&self) -> bool {
        !self.edits().is_empty() || self.common_metadata.is_some() || self.post_build.is_some()
    }
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

pub(super) fn check_namespace(diagnostics: &mut Diagnostics, field: &str, namespace: &Option<String>) {
    diagnostics.note(field, namespace.as_deref().map_or(Ok(()), names::dns_label));
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    // A variable in it is replaced after the build, and the objects are checked then.
    if spec.post_build.is_none() || spec.target_namespace.as_ref().is_some_and(|name| !name.contains("${")) {
        check_namespace(diagnostics, "targetNamespace", &spec.target_namespace);
    }
    if spec.layout == Layout::Flux {
        let message = "`layout: flux` builds one kustomization; remove one of them";
        diagnostics.require("helm", spec.helm.is_none(), message);
        diagnostics.require("selector", spec.selector.is_none(), message);
        diagnostics.require("matchAnnotations", spec.match_annotations.is_none(), message);
        diagnostics.require("excludeDirs", spec.exclude_dirs.is_empty(), "with `layout: flux`, use `ignoreFiles`");
    }
    let is_published = spec.helm.as_ref().is_some_and(|helm| helm.repo.is_some());
    let message = "a published chart has no folder to find them in; use `patches`";
    diagnostics.require("components", spec.components.is_empty() || !is_published, message);
    if let Some(metadata) = &spec.common_metadata {
        diagnostics.labels("commonMetadata/labels", &metadata.labels);
        diagnostics.annotations("commonMetadata/annotations", &metadata.annotations);
    }
    if let Some(post_build) = &spec.post_build {
        for name in post_build.substitute.keys() {
            let message = format!("`{name}` is no variable's name; use letters, digits and `_`, and no digit first");
            diagnostics.require("postBuild/substitute", is_variable_name(name), &message);
        }
        for (index, from) in post_build.substitute_from.iter().enumerate() {
            diagnostics.note(&format!("postBuild/substituteFrom/{index}/name"), names::dns_subdomain(&from.name));
            check_namespace(diagnostics, &format!("postBuild/substituteFrom/{index}/namespace"), &from.namespace);
        }
    }
    if let Some(Decryption { secret_ref: Some(secret) }) = &spec.decryption {
        diagnostics.within("decryption/secretRef", |diagnostics| secret.check(diagnostics));
    }
}
