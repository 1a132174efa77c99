//! The little that a pool needs to know of a node.

use serde_json::Value;

use super::{
    Pool,
    annotation::{ANNOTATION, PoolAnnotation},
};
use crate::model::{
    Labels,
    health::condition,
    json::{items, text},
};

/// A node may have one key several times, with different effects.
pub(crate) fn taint_id(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

pub(super) fn id_of(taint: &Value) -> String {
    taint_id(text(&taint["key"]), text(&taint["effect"]))
}

/// The fields of a node that matter to a pool. A heartbeat changes none of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(super) uid: String,
    pub(super) is_ready: bool,
    pub(super) labels: Labels,
    /// All annotations but the pool's own.
    pub(super) annotations: Labels,
    /// Each taint in full, since the list can only be written whole.
    pub(super) taints: Vec<Value>,
    pub(super) annotation: Option<PoolAnnotation>,
}

/// One version of a node.
#[derive(Debug)]
pub(crate) struct SeenNode {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) node: Box<Node>,
    /// False if the pool has nothing to do with the node, whatever `nodeLabel` may become. Such a node is not cached.
    pub(super) concerns_pool: bool,
}

fn strings(map: &Value) -> Labels {
    let entries = map.as_object().into_iter().flatten().filter(|(key, _)| *key != ANNOTATION);
    entries.map(|(key, value)| (key.clone(), text(value).into())).collect()
}

impl Node {
    pub(super) fn read(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            uid: text(&metadata["uid"]).into(),
            is_ready: condition(&object["status"], "Ready")["status"] == "True",
            labels: strings(&metadata["labels"]),
            annotations: strings(&metadata["annotations"]),
            taints: items(&object["spec"]["taints"]).to_vec(),
            annotation: metadata["annotations"][ANNOTATION].as_str().and_then(PoolAnnotation::read),
        }
    }

    pub(super) fn taint_values(&self) -> Labels {
        self.taints.iter().map(|taint| (id_of(taint), text(&taint["value"]).into())).collect()
    }

    pub(super) fn annotation_of(&self, pool: &Pool) -> Option<&PoolAnnotation> {
        self.annotation.as_ref().filter(|annotation| annotation.record == pool.record)
    }
}

impl SeenNode {
    pub fn read(pool: &Pool, object: &Value) -> Self {
        let mut seen = Self::whole(object);
        let node = &mut seen.node;
        seen.concerns_pool =
            node.annotation_of(pool).is_some() || node.labels.values().any(|value| *value == pool.name);
        if !seen.concerns_pool {
            node.annotations = Labels::new();
            node.taints = Vec::new();
            node.annotation = None;
        }
        seen
    }

    pub(super) fn whole(object: &Value) -> Self {
        let [name, version] = ["name", "resourceVersion"].map(|key| text(&object["metadata"][key]).to_owned());
        Self { name, version, node: Node::read(object).into(), concerns_pool: true }
    }
}
