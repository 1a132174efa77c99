//! The kind that keeps a number of Pods or virtual machines running.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Check, Diagnostics, common::with_common_fields};
use crate::model::{
    Labels, MemberKind, Selector,
    marks::{OWNER_LABEL, PRUNE_ANNOTATION, PruneRule, refuse_unknown},
    names,
};

const MOST_REPLICAS: i64 = 10_000;

with_common_fields! {
    /// Keeps a number of Pods, or KubeVirt VirtualMachineInstances, running in the home cluster.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct ReplicaSet {
        /// From 0 to 10,000. Default: 1.
        replicas: Option<i64>,
        /// Must match the template's labels.
        pub selector: Selector,
        /// Without it, a changed template affects new members only.
        rolling_update: Option<RollingUpdate>,
        pub template: Template,
    }
    paused: "Create and delete nothing.",
    depends_on: "Documents that must be Ready before a new version is applied.",
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RollingUpdate {
    /// How far below `replicas` an update may take the ready members. Default: 1.
    max_unavailable: Option<i64>,
}

/// What members are made from.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Template {
    /// `v1`, the default, or `kubevirt.io/v1`.
    api_version: Option<String>,
    #[serde(default)]
    pub kind: MemberKind,
    #[serde(default)]
    pub metadata: TemplateMetadata,
    pub spec: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct TemplateMetadata {
    /// The start of each member's name.
    pub name: Option<String>,
    /// The same, if there is no `name`. Default: the document's name.
    pub generate_name: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

impl ReplicaSet {
    pub fn replicas(&self) -> usize {
        self.replicas.unwrap_or(1) as usize
    }

    /// `None` without a rolling update.
    pub fn max_unavailable(&self) -> Option<usize> {
        self.rolling_update.as_ref().map(|update| update.max_unavailable.unwrap_or(1) as usize)
    }
}

impl Check for ReplicaSet {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let is_in_range = self.replicas.is_none_or(|count| (0..=MOST_REPLICAS).contains(&count));
        diagnostics.require("replicas", is_in_range, &format!("it must be from 0 to {MOST_REPLICAS}"));
        let step = self.rolling_update.as_ref().and_then(|update| update.max_unavailable);
        diagnostics.require("rollingUpdate/maxUnavailable", step.is_none_or(|step| step >= 1), "it must be at least 1");
        diagnostics.note("selector", self.selector.check().and_then(|()| self.check_selection()));
        diagnostics.within("template", |diagnostics| self.template.check(diagnostics));
    }

    fn refusal(word: &str) -> Option<&'static str> {
        (word == "maxSurge").then_some("there are never more members than `replicas`, so use `maxUnavailable`")
    }
}

impl ReplicaSet {
    fn check_selection(&self) -> Result<(), String> {
        let selector = &self.selector;
        if *selector == Selector::default() {
            Err("it is empty, and would adopt everything in the namespace; add `matchLabels`".into())
        } else if !selector.matches(&self.template.metadata.labels) {
            Err(format!("`{selector}` does not match template.metadata.labels; change one of them"))
        } else {
            Ok(())
        }
    }
}

impl Check for Template {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let kind = self.kind.name();
        let version = self.kind.api_version();
        let is_paired = self.api_version.as_deref().unwrap_or("v1") == version;
        diagnostics.require("apiVersion", is_paired, &format!("a {kind} needs `apiVersion: {version}`"));
        diagnostics.within("metadata", |diagnostics| self.metadata.check(diagnostics));
    }
}

impl Check for TemplateMetadata {
    fn check(&self, diagnostics: &mut Diagnostics) {
        for (field, prefix) in [("name", &self.name), ("generateName", &self.generate_name)] {
            let stem = prefix.as_deref().map(|prefix| prefix.trim_end_matches('-'));
            diagnostics.note(field, stem.map_or(Ok(()), names::document_name));
        }
        diagnostics.labels("labels", &self.labels);
        let reserved = format!("`{OWNER_LABEL}` is for towline to set; remove it");
        diagnostics.require("labels", !self.labels.contains_key(OWNER_LABEL), &reserved);
        for key in self.annotations.keys() {
            diagnostics.note("annotations", names::label_key(key));
        }
        let metadata = serde_json::json!({"annotations": self.annotations});
        let rule =
            refuse_unknown(&metadata["annotations"], &[PRUNE_ANNOTATION]).and_then(|()| PruneRule::read(&metadata));
        diagnostics.note("annotations", rule.map(drop).map_err(|bad| bad.message));
    }
}

#[cfg(test)]
mod tests {
    use crate::document::parse_documents;

    const GOOD: &str = "apiVersion: towline.dev/v1alpha1\nkind: ReplicaSet\nmetadata: {name: a}\nspec:\n  \
        replicas: 10000\n  rollingUpdate: {maxUnavailable: 1}\n  selector: {matchLabels: {app: a}}\n  template:\n    \
        kind: Pod\n    metadata: {labels: {app: a}}\n    spec: {}\n";

    fn diagnostics(text: &str) -> Vec<String> {
        let diagnostics = parse_documents("a.yaml", text.as_bytes()).into_iter().filter_map(|parsed| parsed.read.err());
        diagnostics.flatten().map(|diagnostic| diagnostic.to_string()).collect()
    }

    #[test]
    fn each_mistake_is_reported_on_its_line() {
        assert_eq!(diagnostics(GOOD), [""; 0]);
        for (right, wrong, line, says) in [
            ("10000", "10001", 5, "from 0 to 10000"),
            ("10000", "-1", 5, "from 0 to 10000"),
            ("Unavailable: 1", "Unavailable: 0", 6, "at least 1"),
            ("maxUnavailable", "maxSurge", 6, "use `maxUnavailable`"),
            ("{matchLabels: {app: a}}", "{}", 7, "it is empty"),
            ("matchLabels: {app: a}", "matchLabels: {app: b}", 7, "`app=b` does not match"),
            ("kind: Pod", "kind: pod", 9, "`Pod`"),
            ("kind: Pod", "kind: VirtualMachineInstance", 9, "apiVersion: kubevirt.io/v1"),
            ("{labels: {", "{name: A_b, labels: {", 10, "lower-case"),
            ("{labels: {", "{labels: {towline.dev/owner: x, ", 10, "remove it"),
            ("{labels: {", "{annotations: {towline.dev/prun: never}, labels: {", 10, "towline.dev/prune"),
        ] {
            let found = diagnostics(&GOOD.replace(right, wrong));
            let is_right =
                |diagnostic: &String| diagnostic.starts_with(&format!("a.yaml:{line}:")) && diagnostic.contains(says);
            assert!(found.len() == 1 && is_right(&found[0]), "{wrong}: {found:?}");
        }
    }
}
