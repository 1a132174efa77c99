//! The merge patches that put attributes on a node and take them back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Attributes, Node,
    annotation::{ANNOTATION, OriginalValues, PoolAnnotation},
    node::id_of,
};
use crate::model::Labels;

/// A kubelet may not give its node these labels, but it may write the pool's annotation. So they are never
/// restored from that annotation.
const PRIVILEGED: [&str; 2] = ["node-restriction.kubernetes.io/", "node-role.kubernetes.io/"];

/// `None` removes the key.
type Changes = BTreeMap<String, Option<String>>;

#[derive(Debug, Default)]
pub(super) struct Edit {
    labels: Changes,
    annotations: Changes,
    taints: Changes,
    annotation: Option<Option<String>>,
}

/// The changes that make `live` hold `wanted` and nothing else of the pool's, and the old values to remember.
fn diff(live: &Labels, wanted: &Labels, before: Option<&OriginalValues>) -> (Changes, OriginalValues) {
    let mut changes = before.cloned().unwrap_or_default();
    let original = |key: &String| changes.get(key).cloned().unwrap_or_else(|| live.get(key).cloned());
    let remembered = wanted.keys().map(|key| (key.clone(), original(key))).collect();
    changes.extend(wanted.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
    // An old value does not come back where someone has removed the key since.
    changes
        .retain(|key, value| live.get(key) != value.as_ref() && (wanted.contains_key(key) || live.contains_key(key)));
    (changes, remembered)
}

impl Edit {
    /// `previous` lists what the pool has set so far. The lists of `next` are filled in; without it, the annotation
    /// goes.
    pub fn to(
        node: &Node,
        wanted: &Attributes,
        previous: Option<&PoolAnnotation>,
        next: Option<PoolAnnotation>,
    ) -> Self {
        let (mut labels, labels_before) =
            diff(&node.labels, &wanted.labels, previous.map(|annotation| &annotation.labels));
        let (annotations, annotations_before) =
            diff(&node.annotations, &wanted.annotations, previous.map(|annotation| &annotation.annotations));
        let (taints, taints_before) =
            diff(&node.taint_values(), &wanted.taints, previous.map(|annotation| &annotation.taints));
        for (key, value) in &mut labels {
            if !wanted.labels.contains_key(key) && PRIVILEGED.iter().any(|domain| key.contains(domain)) {
                *value = None;
            }
        }
        let next = next.map(|annotation| PoolAnnotation {
            labels: labels_before,
            annotations: annotations_before,
            taints: taints_before,
            ..annotation
        });
        let annotation = if next == node.annotation { None } else { Some(next.as_ref().map(PoolAnnotation::text)) };
        Self { labels, annotations, taints, annotation }
    }

    pub fn changes_attributes(&self) -> bool {
        !(self.labels.is_empty() && self.annotations.is_empty() && self.taints.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_attributes() && self.annotation.is_none()
    }

    /// Unlike an apply, a merge patch never creates its object.
    pub fn patch(&self, node: &Node, version: &str) -> Value {
        let mut annotations = self.annotations.clone();
        annotations.extend(self.annotation.clone().map(|annotation| (ANNOTATION.into(), annotation)));
        let metadata = json!({"resourceVersion": version, "labels": self.labels, "annotations": annotations});
        match self.taints.is_empty() {
            true => json!({"metadata": metadata}),
            false => json!({"metadata": metadata, "spec": {"taints": self.taints_of(node)}}),
        }
    }

    fn taints_of(&self, node: &Node) -> Vec<Value> {
        let untouched = node.taints.iter().filter(|taint| !self.taints.contains_key(&id_of(taint))).cloned();
        let set = self.taints.iter().filter_map(|(id, value)| {
            let (key, effect) = id.rsplit_once(':')?;
            Some(json!({"key": key, "value": value.as_ref()?, "effect": effect}))
        });
        untouched.chain(set).collect()
    }
}
