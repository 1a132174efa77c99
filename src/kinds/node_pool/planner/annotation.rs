//! The annotation by which a node remembers its pool. Nodes outlive versions of towline, so fields may be added to it,
//! but none may change its meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::RecordName;

pub(crate) const ANNOTATION: &str = "towline.dev/pool";

/// The keys that a pool has set, each with the value that the node had there before, if any.
pub(super) type OriginalValues = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolAnnotation {
    #[serde(default)]
    pub name: String,
    pub record: RecordName,
    #[serde(default)]
    pub node_label: String,
    #[serde(default, skip_serializing_if = "OriginalValues::is_empty")]
    pub labels: OriginalValues,
    #[serde(default, skip_serializing_if = "OriginalValues::is_empty")]
    pub annotations: OriginalValues,
    /// By `key:effect`.
    #[serde(default, skip_serializing_if = "OriginalValues::is_empty")]
    pub taints: OriginalValues,
    /// The pool that the node's label names instead. It is stored so that a restart does not repeat the Event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

/// The record of the pool that has marked this node.
pub(crate) fn record_of(node: &serde_json::Value) -> Option<RecordName> {
    Some(PoolAnnotation::read(node["metadata"]["annotations"][ANNOTATION].as_str()?)?.record)
}

impl PoolAnnotation {
    /// Text that names no record is nobody's claim.
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("its maps have strings for keys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change_and_later_fields_are_passed_over() {
        let text = r#"{"name":"a","record":"r.nodepool.a","nodeLabel":"pool","labels":{"site":null,"tier":"old"},"annotations":{"n":null},"taints":{"edge:NoSchedule":null},"refused":"b"}"#;
        assert_eq!(PoolAnnotation::read(text).unwrap().text(), text);
        assert_eq!(
            PoolAnnotation::read(r#"{"record":"r.nodepool.a","later":[1]}"#).unwrap().record.as_str(),
            "r.nodepool.a"
        );
        assert_eq!(PoolAnnotation::read("milan"), None);
    }
}
