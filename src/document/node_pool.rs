//! The kind that gives a group of nodes common labels, annotations and taints.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, common::with_common_fields};
use crate::model::{Labels, names};

/// The API server's limit for all the annotations of one object.
const MOST_ANNOTATION_BYTES: usize = 256 * 1024;

with_common_fields! {
    /// Gives a group of the home cluster's nodes common labels, annotations and taints, and reports on them.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct NodePool {
        /// Members have this label, with the pool's name as its value.
        pub node_label: String,
        /// Put on every member.
        pub labels: Labels,
        /// Put on every member.
        pub annotations: Labels,
        /// Put on every member, beside the taints that it has.
        pub taints: Vec<Taint>,
        /// If false, report only, and never write to a node.
        pub sync_attributes: bool,
    }
    paused: "Change nothing.",
    depends_on: "Documents that must be Ready before a new version is applied.",
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl Default for NodePool {
    fn default() -> Self {
        Self {
            node_label: "apps.openyurt.io/nodepool".into(),
            labels: Labels::new(),
            annotations: Labels::new(),
            taints: Vec::new(),
            sync_attributes: true,
            paused: false,
            depends_on: Vec::new(),
            windows: Vec::new(),
        }
    }
}

fn foreign_key(key: &str) -> Result<(), String> {
    match key.starts_with("towline.dev/") {
        true => Err(format!("`{key}` is reserved for towline; use a domain of your own")),
        false => names::label_key(key),
    }
}

impl Check for NodePool {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("nodeLabel", names::label_key(&self.node_label));
        for (key, value) in &self.labels {
            diagnostics.note("labels", foreign_key(key).and(names::label_value(value)));
        }
        let message = format!("`{}` is what makes a node a member; set it on the nodes instead", self.node_label);
        diagnostics.require("labels", !self.labels.contains_key(&self.node_label), &message);
        for key in self.annotations.keys() {
            diagnostics.note("annotations", foreign_key(key));
        }
        let bytes: usize = self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        diagnostics.require(
            "annotations",
            bytes <= MOST_ANNOTATION_BYTES,
            "a node holds at most 256 KiB; shorten them",
        );
        for (index, taint) in self.taints.iter().enumerate() {
            diagnostics.within(&format!("taints/{index}"), |diagnostics| {
                diagnostics.note("key", names::label_key(&taint.key));
                diagnostics.note("value", names::label_value(&taint.value));
                let is_twin = |other: &Taint| other.key == taint.key && other.effect == taint.effect;
                let message = "an earlier taint has the same key and effect; remove one of them";
                diagnostics.require("", !self.taints[..index].iter().any(is_twin), message);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::document::parse_documents;

    #[test]
    fn a_pool_that_no_node_could_take_is_refused_with_its_place() {
        for (spec, expected) in [
            ("taints: [{key: a, effect: NoSchedul}]", "did you mean `NoSchedule`?"),
            ("taints: [{key: a}]", "`effect` is required"),
            ("taints: [{key: a, value: true, effect: NoExecute}]", "put it in quotes"),
            ("taints: [{key: 'a b', effect: NoExecute}]", "spec.taints[0].key"),
            ("taints: [{key: a, effect: NoExecute}, {key: a, value: b, effect: NoExecute}]", "spec.taints[1]"),
            ("labels: {site: 'a b'}", "spec.labels"),
            ("labels: {apps.openyurt.io/nodepool: rome}", "makes a node a member"),
            ("annotations: {towline.dev/pool: x}", "reserved"),
            ("nodeLabel: ''", "spec.nodeLabel"),
        ] {
            let text =
                format!("apiVersion: towline.dev/v1alpha1\nkind: NodePool\nmetadata: {{name: a}}\nspec:\n  {spec}\n");
            let diagnostic = parse_documents("a.yaml", text.as_bytes()).remove(0).read.unwrap_err()[0].to_string();
            assert!(diagnostic.starts_with("a.yaml:5:") && diagnostic.contains(expected), "{spec}: {diagnostic}");
        }
    }
}
