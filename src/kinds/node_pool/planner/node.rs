//! The little that a pool needs to know of a node.

use serde_json::Value;

use super::{
    Pool,
    memo::{ANNOTATION, PoolAnnotation},
};
use crate::model::{
    Labels,
    health::condition,
    json::{items, text},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub labels: Labels,
    pub annotations: Labels,
    /// Values by [`taint_id`].
    pub taints: Labels,
}

/// A node may have one key several times, with different effects.
pub(crate) fn taint_id(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

pub(super) fn id_of(taint: &Value) -> String {
    taint_id(text(&taint["key"]), text(&taint["effect"]))
}

/// A heartbeat changes none of this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(super) uid: String,
    pub(super) is_ready: bool,
    pub(super) labels: Labels,
    /// Without the memo.
    pub(super) annotations: Labels,
    /// Whole, since the list can only be written whole.
    pub(super) taints: Vec<Value>,
    pub(super) memo: Option<PoolAnnotation>,
}

/// One version of a node.
#[derive(Debug)]
pub(crate) struct SeenNode {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) node: Box<Node>,
    /// False if the pool has nothing to do with it, whatever its `nodeLabel` may become. It is then not kept.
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
            memo: metadata["annotations"][ANNOTATION].as_str().and_then(PoolAnnotation::read),
        }
    }

    pub(super) fn taint_values(&self) -> Labels {
        self.taints.iter().map(|taint| (id_of(taint), text(&taint["value"]).into())).collect()
    }

    pub(super) fn memo_of(&self, pool: &Pool) -> Option<&PoolAnnotation> {
        self.memo.as_ref().filter(|memo| memo.record == pool.record)
    }
}

impl SeenNode {
    pub fn read(pool: &Pool, object: &Value) -> Self {
        let mut sight = Self::whole(object);
        let node = &mut sight.node;
        sight.concerns_pool = node.memo_of(pool).is_some() || node.labels.values().any(|value| *value == pool.name);
        if !sight.concerns_pool {
            (node.annotations, node.taints, node.memo) = Default::default();
        }
        sight
    }

    pub(super) fn whole(object: &Value) -> Self {
        let [name, version] = ["name", "resourceVersion"].map(|key| text(&object["metadata"][key]).to_owned());
        Self { name, version, node: Node::read(object).into(), concerns_pool: true }
    }
}
