//! The clusters that an Application may name as its destination.

use serde_json::Value;

use crate::model::Labels;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cluster {
    /// These two are as Argo CD knows the cluster.
    pub name: String,
    pub server: String,
    /// Whether one of Argo CD's Secrets defines it. The next four fields are from that Secret.
    pub has_secret: bool,
    pub project: String,
    /// If there are any, only these may be written to.
    pub namespaces: Vec<String>,
    pub labels: Labels,
    pub annotations: Labels,
    /// Whether the `clusters` generator lists it. A Cluster of the config that has no Secret can only be named.
    pub is_listed: bool,
    /// The `clusters` of a ManifestSync that goes there, or `None` for home.
    pub selector: Option<Value>,
}
