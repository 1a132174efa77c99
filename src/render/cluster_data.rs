//! What a render reads from its cluster, and must be repeated for when that changes.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::model::{Capabilities, Digest, Kind, ObjectId, decode_base64, json::text};

/// The keys of a Secret or a ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClusterData {
    NoCluster,
    Missing,
    Found(BTreeMap<String, String>),
}

/// All of a cluster that is watched for one render, whether that succeeded or not.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterInputs {
    /// Each Secret and ConfigMap, with the resourceVersion that was read. `None` if it was missing.
    pub objects: BTreeMap<ObjectId, Option<String>>,
    pub capabilities: Option<Arc<Capabilities>>,
    /// Whether a chart called `lookup`. What it finds is not watched.
    pub has_looked_up: bool,
}

impl ClusterData {
    pub(super) fn of(object: &Value) -> Self {
        let mut data = BTreeMap::new();
        for (key, value) in object["data"].as_object().into_iter().flatten() {
            let mut value = text(value).to_owned();
            if object["kind"] == Kind::SECRET {
                value = String::from_utf8_lossy(&decode_base64(&value).unwrap_or_default()).into_owned();
            }
            data.insert(key.clone(), value);
        }
        Self::Found(data)
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of([format!("{self:?}")])
    }
}

pub(super) fn path_of(id: &ObjectId) -> String {
    format!("/api/v1/namespaces/{}/{}s/{}", id.namespace, id.kind.as_str().to_lowercase(), id.name)
}
