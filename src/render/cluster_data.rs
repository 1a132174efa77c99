//! What a render reads from its cluster, and must be repeated for when that changes.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Output, Reading, RenderContext};
use crate::model::{Capabilities, Digest, Kind, ObjectId, decode_base64, json::text, lock};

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
}

/// A Secret that is made anew counts as changed, since its UID is a part of a version's id.
fn digest(object: Option<&Value>) -> Digest {
    let is_secret = |object: &&Value| object["kind"] == Kind::SECRET;
    let uid = object.filter(is_secret).map_or("", |secret| text(&secret["metadata"]["uid"]));
    Digest::of([uid, &object.map(|object| object["data"].to_string()).unwrap_or_default()])
}

impl RenderContext<'_> {
    /// `None` if it is missing, or if there is no cluster.
    fn peek_object(&self, id: &ObjectId) -> Result<Option<Arc<Value>>, String> {
        if self.output == Output::Committed {
            return Err(format!("{id} is in a cluster, and what is committed to `destRepo` cannot depend on one"));
        }
        if self.given.cluster.is_none() {
            return Ok(None);
        }
        if let Some(as_it_was) = self.given.remotes.earlier().and_then(|earlier| earlier.cluster_values.get(id)) {
            return Ok(as_it_was.clone());
        }
        let object = match self.given.lookups.object(&path_of(id))? {
            Reading::Found(object) => Some(object),
            Reading::Missing => None,
            Reading::Forbidden(why) | Reading::Failed(why) => return Err(format!("cannot read {id}: {why}")),
        };
        let version = object.as_ref().map(|object| text(&object["metadata"]["resourceVersion"]).into());
        lock(&self.given.lookups.cluster_inputs).objects.insert(id.clone(), version);
        Ok(object)
    }

    pub(super) fn has_cluster_data(&self, id: &ObjectId, known: Digest) -> bool {
        self.peek_object(id).is_ok_and(|object| digest(object.as_deref()) == known)
    }

    /// A Secret or a ConfigMap, read with the rights that the document writes with. The caller marks what is secret.
    pub(super) fn cluster_data(&self, id: &ObjectId) -> Result<ClusterData, String> {
        let object = self.peek_object(id)?;
        self.inputs.borrow_mut().cluster_data.insert(id.clone(), digest(object.as_deref()));
        if self.given.cluster.is_none() {
            self.warn(format!("{}: skipped {id}, which is in the cluster", self.document.id));
            return Ok(ClusterData::NoCluster);
        }
        Ok(object.map_or(ClusterData::Missing, |object| ClusterData::of(&object)))
    }

    /// The same, for one whose values go into the objects, and so are a part of the version.
    pub(super) fn cluster_values(&self, id: &ObjectId) -> Result<ClusterData, String> {
        let object = self.peek_object(id)?;
        self.inputs.borrow_mut().cluster_values.insert(id.clone(), object);
        self.cluster_data(id)
    }
}

fn path_of(id: &ObjectId) -> String {
    format!("/api/v1/namespaces/{}/{}s/{}", id.namespace, id.kind.as_str().to_lowercase(), id.name)
}
