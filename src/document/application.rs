//! A ManifestSync's `sources`, in Argo CD's shapes, and what an Application adds to them.
//!
//! As in Argo CD, an empty string means the same as none.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Check, Diagnostics, Layout, ManifestSync, RepoRef, SecretRef, overlay::CommonMetadata};
use crate::model::{ChartRange, Labels, compile_glob, names};

const MOST_SOURCES: usize = 100;

/// A folder or a chart, which is rendered as Argo CD renders it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct AppSource {
    /// Default: the commit that holds this document.
    pub source_repo: Option<RepoRef>,
    /// A folder, from the repository's root.
    pub path: Option<String>,
    /// A published chart, in place of `path`.
    pub chart: Option<PublishedChart>,
    /// With `ref: x`, a values file of any source may start with `$x/`, which is this repository's root.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub directory: Option<DirectoryOptions>,
    pub kustomize: Option<KustomizeOptions>,
    pub helm: Option<HelmOptions>,
    /// Only the value of `$ARGOCD_APP_SOURCE_REPO_URL`.
    #[serde(default, rename = "repoURL")]
    pub repo_url: String,
    /// Only the value of `$ARGOCD_APP_SOURCE_TARGET_REVISION`.
    #[serde(default)]
    pub target_revision: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PublishedChart {
    /// An https:// or oci:// URL.
    pub repo: String,
    pub name: String,
    /// A version such as 1.2.3, or a range such as ^1.2, which is looked up at each interval.
    pub version: String,
    /// The login for `repo`.
    pub secret_ref: Option<SecretRef>,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DirectoryOptions {
    /// Read the subfolders too.
    pub recurse: bool,
    /// One glob for the paths from `path`, in which `*` matches `/` too.
    pub include: String,
    /// The same. It outranks `include`.
    pub exclude: String,
    /// Read files of any name, and not only .yaml, .yml, .json and .jsonnet.
    pub disable_extension_filter: bool,
    pub jsonnet: JsonnetOptions,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct JsonnetOptions {
    pub ext_vars: Vec<JsonnetVariable>,
    /// Top-level arguments.
    pub tlas: Vec<JsonnetVariable>,
    /// Folders to import from, from the repository's root.
    pub libs: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonnetVariable {
    pub name: String,
    #[serde(default)]
    pub value: String,
    /// The value is Jsonnet, and not a string.
    #[serde(default)]
    pub code: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct KustomizeOptions {
    pub name_prefix: String,
    pub name_suffix: String,
    pub namespace: String,
    /// Each as for `kustomize edit set image`.
    pub images: Vec<String>,
    pub replicas: Vec<Replicas>,
    /// They are added to selectors too, unless `labelWithoutSelector` is set.
    pub common_labels: Labels,
    pub label_without_selector: bool,
    pub label_include_templates: bool,
    /// A label that the kustomization sets already is replaced, and is no error.
    pub force_common_labels: bool,
    pub common_annotations: Labels,
    /// Build variables are replaced in `commonAnnotations`.
    pub common_annotations_envsubst: bool,
    pub force_common_annotations: bool,
    pub patches: Vec<KustomizePatch>,
    /// From `path`.
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
    /// For `helmCharts`. Default: the cluster's.
    pub kube_version: String,
    pub api_versions: Vec<String>,
    #[schemars(skip)]
    version: String,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replicas {
    pub name: String,
    /// A whole number, with or without quotes.
    count: Value,
}

#[derive(Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KustomizePatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<super::overlay::PatchTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<BTreeMap<String, bool>>,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct HelmOptions {
    /// Default: the document's name.
    pub release_name: String,
    /// For `.Release.Namespace`. Default: `defaultNamespace`.
    pub namespace: String,
    /// From the chart, or with `/` from its repository's root, or with `$REF/` from another source's root.
    pub value_files: Vec<String>,
    pub ignore_missing_value_files: bool,
    /// YAML text, which outranks the files.
    pub values: String,
    /// It replaces `values` whole.
    pub values_object: Option<Map<String, Value>>,
    /// Each as for `--set`. They outrank all values.
    pub parameters: Vec<HelmParameter>,
    /// Each as for `--set-file`.
    pub file_parameters: Vec<HelmFileParameter>,
    pub skip_crds: bool,
    pub skip_tests: bool,
    pub skip_schema_validation: bool,
    /// Default: the cluster's.
    pub kube_version: String,
    pub api_versions: Vec<String>,
    #[schemars(skip)]
    version: String,
    #[schemars(skip)]
    pass_credentials: bool,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct HelmParameter {
    pub name: String,
    #[serde(default)]
    pub value: String,
    #[serde(default)]
    pub force_string: bool,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HelmFileParameter {
    pub name: String,
    pub path: String,
}

/// What an imported document knows of its Application, and of Argo CD's settings.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Application {
    /// As Argo CD's marks have it: `NAMESPACE_NAME` for one outside Argo CD's own namespace.
    pub name: String,
    /// The Application's own namespace, which no render reads. The destination's is `defaultNamespace`.
    #[serde(default, rename = "namespace")]
    _namespace: String,
    #[serde(default)]
    pub project: String,
    /// `None` if argocd-cm is not known.
    pub kustomize_build_options: Option<String>,
    #[serde(default)]
    pub tracking_method: TrackingMethod,
    pub instance_label_key: Option<String>,
    #[serde(default, rename = "installationID")]
    pub installation_id: String,
    #[serde(default)]
    pub exclusions: Vec<Exclusion>,
    pub namespace_metadata: Option<CommonMetadata>,
    pub step: Option<super::Step>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TrackingMethod {
    #[default]
    Annotation,
    Label,
    #[serde(rename = "annotation+label")]
    Both,
}

/// Objects that are not applied. An empty list matches all.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Exclusion {
    /// Globs.
    pub api_groups: Vec<String>,
    /// Names, or `*`.
    pub kinds: Vec<String>,
}

impl Replicas {
    pub fn count(&self) -> Option<u64> {
        self.count.as_u64().or_else(|| self.count.as_str()?.parse().ok())
    }
}

/// A glob as Argo CD reads it, in which `*` matches `/` too.
pub(crate) fn loose_glob(pattern: &str) -> Result<GlobMatcher, String> {
    if pattern.len() > 4096 {
        return Err("it is over the limit of 4096 characters".into());
    }
    // `**/` would also match no folder at all, which it does not in Argo CD.
    let mut single = pattern.to_owned();
    while single.contains("**") {
        single = single.replace("**", "*");
    }
    compile_glob(GlobBuilder::new(&single).empty_alternates(true))
        .map_err(|why| format!("`{pattern}` is not a glob: {why}"))
}

impl Check for AppSource {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let gives_something = self.path.is_some() || self.chart.is_some() || self.reference.is_some();
        diagnostics.require("", gives_something, "give `path`, `chart` or `ref`; the repository's root is `path: .`");
        let is_relative = self.path.as_ref().is_none_or(|path| !path.starts_with('/'));
        diagnostics.require("path", is_relative, "write it from the repository's root, with no `/` first");
        if let Some(repo) = &self.source_repo {
            diagnostics.within("sourceRepo", |diagnostics| repo.check(diagnostics));
        }
        if let Some(chart) = &self.chart {
            let is_alone = self.path.is_none() && self.source_repo.is_none() && self.reference.is_none();
            diagnostics.require("chart", is_alone, "it cannot go with `path`, `sourceRepo` or `ref`; use two sources");
            diagnostics
                .note("chart", ChartRange::new(&chart.repo, &chart.name, &chart.version).map(drop).map_err(|it| it.1));
            let is_helm = self.directory().is_none() && self.kustomize().is_none();
            diagnostics.require("chart", is_helm, "a chart takes only `helm` options; remove the others");
            if let Some(secret) = &chart.secret_ref {
                diagnostics.within("chart/secretRef", |diagnostics| secret.check(diagnostics));
            }
        }
        let is_name = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '-'));
        let has_good_name = self.reference.as_deref().is_none_or(|name| !name.is_empty() && is_name(name));
        diagnostics.require("ref", has_good_name, "use letters, digits, `_` and `-`");
        for (field, why) in self.option_errors() {
            diagnostics.note(&field, Err(why));
        }
    }
}

impl AppSource {
    /// Each with its field. A file in the source's folder may change the options, so a render asks again.
    pub fn option_errors(&self) -> Vec<(String, String)> {
        let mut errors = Vec::new();
        let mut note = |field: &str, checked: Result<(), String>| {
            errors.extend(checked.err().map(|why| (field.to_owned(), why)));
        };
        let require = |holds: bool, message: &str| if holds { Ok(()) } else { Err(message.to_owned()) };
        let given = [self.directory().is_some(), self.kustomize().is_some(), self.helm().is_some()];
        let is_one_kind = given.iter().filter(|is_given| **is_given).count() < 2;
        note("", require(is_one_kind, "give only one of `directory`, `kustomize` and `helm`"));
        if let Some(directory) = &self.directory {
            note("directory/include", loose_glob(&directory.include).map(drop));
            note("directory/exclude", loose_glob(&directory.exclude).map(drop));
            let mut variables = directory.jsonnet.ext_vars.iter().chain(&directory.jsonnet.tlas);
            let has_names = variables.all(|it| it.name.starts_with(|first| first != '-') && !it.name.contains('='));
            note(
                "directory/jsonnet",
                require(has_names, "each variable needs a `name`, with no `=` in it and no `-` first"),
            );
        }
        if let Some(kustomize) = &self.kustomize {
            let message = "towline runs the one kustomize that is on its PATH; remove this";
            note("kustomize/version", require(kustomize.version.is_empty(), message));
            let are_numbers = kustomize.replicas.iter().all(|it| it.count().is_some());
            note("kustomize/replicas", require(are_numbers, "each `count` must be a whole number, zero or more"));
            let fits = kustomize.label_without_selector || !kustomize.label_include_templates;
            note("kustomize/labelIncludeTemplates", require(fits, "it needs `labelWithoutSelector: true`"));
        }
        if let Some(helm) = &self.helm {
            let is_known = ["", "v3"].contains(&helm.version.as_str());
            note("helm/version", require(is_known, "towline runs the one helm that is on its PATH; remove this"));
            let has_login = self.chart.as_ref().is_some_and(|chart| chart.secret_ref.is_some());
            let message = "towline sends a login only to the host that it is for; remove this";
            note("helm/passCredentials", require(!helm.pass_credentials || !has_login, message));
            // Helm would read what follows as the name of another file.
            let are_keys =
                helm.file_parameters.iter().all(|it| !it.name.contains(['=', ',']) && !it.name.ends_with('\\'));
            note(
                "helm/fileParameters",
                require(are_keys, "write each `name` as a path such as tls.key, with no `=` or `,`"),
            );
            if !helm.release_name.is_empty() {
                note("helm/releaseName", names::release_name(&helm.release_name));
            }
            if !helm.namespace.is_empty() {
                note("helm/namespace", names::dns_label(&helm.namespace));
            }
        }
        errors
    }

    /// Argo CD drops options that say nothing, so they do not decide the source's kind.
    pub fn directory(&self) -> Option<&DirectoryOptions> {
        self.directory.as_ref().filter(|it| **it != DirectoryOptions::default())
    }

    pub fn kustomize(&self) -> Option<&KustomizeOptions> {
        self.kustomize.as_ref().filter(|it| **it != KustomizeOptions::default())
    }

    pub fn helm(&self) -> Option<&HelmOptions> {
        self.helm.as_ref().filter(|it| **it != HelmOptions::default())
    }
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    if let Some(application) = &spec.application {
        for exclusion in &application.exclusions {
            diagnostics.note("application", exclusion.api_groups.iter().try_for_each(|it| loose_glob(it).map(drop)));
        }
    }
    let Some(sources) = &spec.sources else { return };
    let message = format!("give from 1 to {MOST_SOURCES} sources");
    diagnostics.require("sources", (1..=MOST_SOURCES).contains(&sources.len()), &message);
    for (index, source) in sources.iter().enumerate() {
        diagnostics.within(&format!("sources/{index}"), |diagnostics| {
            source.check(diagnostics);
            let is_taken = |other: &AppSource| other.reference.is_some() && other.reference == source.reference;
            let message = "an earlier source has the same; rename one";
            diagnostics.require("ref", !sources[..index].iter().any(is_taken), message);
        });
    }
    let others = [
        ("sourcePath", !spec.source_path.is_empty()),
        ("manifests", spec.manifests.is_some()),
        ("sourceRepo", spec.source_repo.is_some()),
        ("sourceCopies", !spec.source_copies.is_empty()),
        ("excludeDirs", !spec.exclude_dirs.is_empty()),
        ("selector", spec.selector.is_some()),
        ("matchAnnotations", spec.match_annotations.is_some()),
        ("helm", spec.helm.is_some()),
        ("layout", spec.layout != Layout::Towline),
        ("ignoreFiles", spec.ignore_files.is_some()),
        ("targetNamespace", spec.target_namespace.is_some()),
        ("namePrefix", spec.name_prefix.is_some()),
        ("nameSuffix", spec.name_suffix.is_some()),
        ("patches", !spec.patches.is_empty()),
        ("images", !spec.images.is_empty()),
        ("components", !spec.components.is_empty()),
        ("ignoreMissingComponents", spec.ignore_missing_components),
        ("commonMetadata", spec.common_metadata.is_some()),
        ("postBuild", spec.post_build.is_some()),
        ("imageTagsToPin", !spec.image_tags_to_pin.is_empty()),
        ("destRepo", spec.dest_repo.is_some()),
        ("yieldsDocuments", spec.yields_documents),
        ("forEach", spec.for_each.is_some()),
    ];
    for (field, is_given) in others {
        diagnostics.require(field, !is_given, "it cannot go with `sources`; remove it, or use `sourcePath` instead");
    }
}
