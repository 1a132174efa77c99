//! What a ManifestSync says of its chart.

use schemars::JsonSchema;
use serde::Deserialize;

use super::data_kind::DataKind;
use super::{Check, Diagnostics, PostRenderer, overlay::check_namespace};
use crate::model::{ChartRange, Tests, names};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Helm {
    /// Default: the chart's name.
    pub release_name: Option<String>,
    /// Where the release's Secrets are. Default: `defaultNamespace`.
    pub storage_namespace: Option<String>,
    /// Merged in order, they replace the chart's values.yaml. From the root of a published chart, or else of the source.
    #[serde(default)]
    pub chart_values_files: Vec<String>,
    /// A missing one of `chartValuesFiles` is no error.
    #[serde(default)]
    pub ignore_missing_values_files: bool,
    /// Add `+` and the first 12 digits of the source's digest or commit to the chart's version.
    #[serde(default)]
    pub track_digest: bool,
    /// They change what the chart renders, in order, and before the document's own patches.
    #[serde(default)]
    pub post_renderers: Vec<PostRenderer>,
    /// From the root of this document's repository. A later one outranks an earlier one.
    #[serde(default)]
    pub values_files: Vec<String>,
    /// These outrank the files, and a later one an earlier one. A change in the cluster takes effect at once.
    #[serde(default)]
    pub values_from: Vec<ValuesFrom>,
    /// These outrank the files and `valuesFrom`.
    #[serde(default)]
    pub values: serde_json::Map<String, serde_json::Value>,
    /// An https:// or oci:// URL. With `chart` and `version`, it takes the place of `sourcePath`.
    pub(super) repo: Option<String>,
    chart: Option<String>,
    /// A version such as 1.2.3, or a range such as ^1.2, which is looked up at each interval.
    version: Option<String>,
    /// The login for `repo`: `username` and `password`, or `.dockerconfigjson`.
    pub secret_ref: Option<super::SecretRef>,
    #[serde(default)]
    pub generated: Generated,
    /// What becomes of the objects in the chart's `crds/` folders.
    #[serde(default)]
    pub crds: Crds,
    /// Whether post-install and post-upgrade hooks wait until the release is healthy. Default: true.
    pub wait: Option<bool>,
    /// Run the chart's tests after each install and upgrade.
    test: Option<Test>,
}

/// A key of a Secret or ConfigMap.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ValuesFrom {
    pub kind: DataKind,
    pub name: String,
    /// Default: `defaultNamespace`.
    pub namespace: Option<String>,
    /// Default: values.yaml.
    pub values_key: Option<String>,
    /// The key holds one value, which is set at this path as by `--set`.
    pub target_path: Option<String>,
    /// With `targetPath`: the value is a string, exactly as it is.
    #[serde(default)]
    pub literal: bool,
    /// A missing object or key is no error.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Generated {
    /// A generated password, key or certificate keeps its value through upgrades.
    #[default]
    Keep,
    /// Each upgrade generates new ones, as Helm does.
    Renew,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Crds {
    /// They are created and updated.
    #[default]
    Apply,
    /// Those that are missing are created. None is ever updated or deleted.
    Create,
    Skip,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false, or a map with `enable` and `ignoreFailures`")]
enum Test {
    Enable(bool),
    Settings(TestSettings),
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct TestSettings {
    enable: bool,
    /// The document is Ready even if a test fails.
    ignore_failures: bool,
}

impl Helm {
    pub fn tests(&self) -> Tests {
        match self.test {
            Some(Test::Settings(TestSettings { enable: true, ignore_failures: true })) => Tests::RunIgnoringFailures,
            Some(Test::Enable(true) | Test::Settings(TestSettings { enable: true, .. })) => Tests::Run,
            _ => Tests::Skipped,
        }
    }

    /// The repository, the chart and the version.
    pub fn published(&self) -> Option<[&str; 3]> {
        Some([self.repo.as_ref()?, self.chart.as_ref()?, self.version.as_ref()?])
    }
}

impl Check for Helm {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("releaseName", self.release_name.as_deref().map_or(Ok(()), names::release_name));
        check_namespace(diagnostics, "storageNamespace", &self.storage_namespace);
        let message = "it needs a chart that is in a source; remove it, or `repo`";
        diagnostics.require("trackDigest", !self.track_digest || self.repo.is_none(), message);
        for (index, from) in self.values_from.iter().enumerate() {
            check_namespace(diagnostics, &format!("valuesFrom/{index}/namespace"), &from.namespace);
            diagnostics.note(&format!("valuesFrom/{index}/name"), names::dns_subdomain(&from.name));
            let is_path = |path: &String| !path.is_empty() && !path.replace("\\,", "").contains([',', '=']);
            let message = "write it as a path such as auth.password";
            diagnostics.require(
                &format!("valuesFrom/{index}/targetPath"),
                from.target_path.as_ref().is_none_or(is_path),
                message,
            );
        }
        if let Some(secret) = &self.secret_ref {
            diagnostics.within("secretRef", |diagnostics| secret.check(diagnostics));
            diagnostics.require(
                "secretRef",
                self.repo.is_some(),
                "it is the login for `repo`; give that, or remove it",
            );
        }
        match (&self.repo, &self.chart, &self.version) {
            (Some(repo), Some(chart), Some(version)) => {
                if let Err((field, why)) = ChartRange::new(repo, chart, version) {
                    diagnostics.note(field, Err(why));
                }
            }
            (None, None, None) => {}
            _ => diagnostics.require("", false, "a published chart needs all of `repo`, `chart` and `version`"),
        }
    }
}
