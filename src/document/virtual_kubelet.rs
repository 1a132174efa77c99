//! The kind that runs Liqo's virtual kubelet.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, common::with_common_fields};
use crate::model::{Labels, names};

with_common_fields! {
    /// Runs Liqo's virtual kubelet, which shows a remote cluster as a node of the home cluster.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct VirtualKubelet {
        pub image: String,
        pub home_cluster: Identity,
        pub remote_cluster: Identity,
        /// The host and port of Liqo's address manager.
        pub ipam_endpoint: Option<String>,
        /// Those of the remote cluster. The default one is used, else the first.
        #[serde(default)]
        pub storage_classes: Vec<StorageClass>,
        #[serde(default)]
        pub node_extra_labels: Labels,
        #[serde(default)]
        pub node_extra_annotations: Labels,
        /// On the Deployment and its pods.
        #[serde(default)]
        pub extra_labels: Labels,
        /// On the Deployment and its pods.
        #[serde(default)]
        pub extra_annotations: Labels,
        #[serde(default)]
        pub extra_args: Vec<String>,
        #[serde(default)]
        pub resources: Resources,
        #[serde(default)]
        pub metrics: Metrics,
    }
    paused: "Change and delete nothing.",
    depends_on: "Documents that must be Ready before a new version is applied.",
}

/// A cluster, as Liqo knows it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Identity {
    pub id: String,
    pub name: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StorageClass {
    pub name: String,
    #[serde(default)]
    pub default: bool,
}

/// Zero quantities are left out.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Resources {
    pub requests: BTreeMap<String, Quantity>,
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metrics {
    pub enabled: bool,
    pub address: String,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { enabled: false, address: ":8080".into() }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a quantity, such as 250m or 1Gi")]
pub(crate) enum Quantity {
    Number(serde_json::Number),
    Text(String),
}

impl Quantity {
    pub fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    /// The number before the suffix. `None` if this is no quantity, or is negative.
    pub fn mantissa(&self) -> Option<f64> {
        const SUFFIXES: [&str; 16] =
            ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        let text = self.text();
        let text = text.strip_prefix('+').unwrap_or(&text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let is_exponent = suffix.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i32>().is_ok());
        if is_exponent || SUFFIXES.contains(&suffix) { number.parse().ok() } else { None }
    }
}

impl VirtualKubelet {
    pub fn node_name(&self) -> String {
        format!("liqo-{}", self.remote_cluster.name)
    }
}

impl Check for VirtualKubelet {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let is_image = !self.image.is_empty() && !self.image.contains(char::is_whitespace);
        diagnostics.require(
            "image",
            is_image,
            "it must name an image, such as ghcr.io/liqotech/virtual-kubelet:v0.8.3",
        );
        diagnostics.within("homeCluster", |diagnostics| self.home_cluster.check(diagnostics));
        diagnostics.within("remoteCluster", |diagnostics| self.remote_cluster.check(diagnostics));
        for (index, class) in self.storage_classes.iter().enumerate() {
            diagnostics.require(
                &format!("storageClasses/{index}/name"),
                !class.name.is_empty(),
                "it is empty; name a class",
            );
            let is_second = class.default && self.storage_classes[..index].iter().any(|other| other.default);
            diagnostics.require(
                &format!("storageClasses/{index}/default"),
                !is_second,
                "only one class can be the default",
            );
        }
        diagnostics.labels("nodeExtraLabels", &self.node_extra_labels);
        for key in self.node_extra_annotations.keys() {
            diagnostics.note("nodeExtraAnnotations", names::label_key(key));
        }
        for (key, _) in self.node_extra_annotations.iter().filter(|(_, value)| value.contains([',', '='])) {
            let message =
                format!("the value of `{key}` has a `,` or `=`, which the kubelet's flag cannot carry; remove it");
            diagnostics.note("nodeExtraAnnotations", Err(message));
        }
        diagnostics.labels("extraLabels", &self.extra_labels);
        diagnostics.annotations("extraAnnotations", &self.extra_annotations);
        for (field, quantities) in [("requests", &self.resources.requests), ("limits", &self.resources.limits)] {
            for (name, _) in quantities.iter().filter(|(_, quantity)| quantity.mantissa().is_none()) {
                let message = format!("`{name}` must be a quantity of zero or more, such as 250m or 1Gi");
                diagnostics.note(&format!("resources/{field}"), Err(message));
            }
        }
    }
}

impl Check for Identity {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.require("id", !self.id.is_empty(), "it is empty; give the cluster's id, as Liqo shows it");
        diagnostics.note("id", names::label_value(&self.id));
        diagnostics.note("name", names::dns_label(&self.name));
    }
}

#[cfg(test)]
mod tests {
    use crate::document::parse_documents;

    const VALID: &str = "apiVersion: towline.dev/v1alpha1\nkind: VirtualKubelet\nmetadata: {name: a}\nspec:\n  \
                         image: vk\n  homeCluster: {id: 1a, name: rome}\n  remoteCluster: {id: 3c, name: milan}\n";

    #[track_caller]
    fn assert_refused(text: &str, line: u32, expected: &str) {
        let diagnostics = parse_documents("a.yaml", text.as_bytes()).remove(0).read.unwrap_err();
        let is_right = |diagnostic: &crate::model::Diagnostic| {
            diagnostic.position.unwrap().line == line && diagnostic.message.contains(expected)
        };
        assert!(matches!(&diagnostics[..], [one] if is_right(one)), "{diagnostics:?}");
    }

    #[test]
    fn the_image_and_both_clusters_are_required() {
        assert_refused(&VALID.replace("image: vk", "image: ''"), 5, "it must name an image");
        assert_refused(&VALID.replace("  image: vk\n", ""), 5, "`image` is required");
        assert_refused(&VALID.replace("id: 1a, ", ""), 6, "homeCluster: the field `id` is required");
        assert_refused(&VALID.replace("id: 3c", "id: ''"), 7, "remoteCluster.id: it is empty");
        assert_refused(&VALID.replace("milan", "Mi/lan"), 7, "remoteCluster.name: `Mi/lan` must be");
    }

    #[test]
    fn what_the_kubelet_or_the_server_would_misread_is_refused_at_its_line() {
        for (field, expected) in [
            ("nodeExtraAnnotations: {a: 'b,c'}", "the value of `a` has a `,` or `=`"),
            ("nodeExtraAnnotations: {a: b=c}", "the value of `a` has a `,` or `=`"),
            ("nodeExtraAnnotations: {a=b: c}", "`a=b` must be"),
            ("nodeExtraLabels: {a: 'b,c'}", "`b,c` must be"),
            ("resources: {limits: {memory: 1GB}}", "`memory` must be a quantity"),
            ("resources: {limits: {cpu: -1}}", "`cpu` must be a quantity"),
            ("resources: {limits: {cpu: [1]}}", "it must be a quantity"),
            ("storageClasses: [{name: a, default: true}, {name: b, default: true}]", "only one class"),
            ("metrics: {enable: true}", "did you mean `enabled`?"),
            ("clusters: {}", "unknown field `clusters`"),
        ] {
            assert_refused(&format!("{VALID}  {field}\n"), 8, expected);
        }
    }
}
