//! A pool, and what it wants of its nodes.

use crate::model::{Labels, RecordName, Removal};

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub name: String,
    pub record: RecordName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub labels: Labels,
    pub annotations: Labels,
    /// Values by `key:effect`.
    pub taints: Labels,
}

/// What the NodePool's document says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DesiredAttributes {
    pub node_label: String,
    /// `None` if the pool only reports.
    pub attributes: Option<Attributes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolMode {
    Observe,
    Keep,
    Remove(Removal),
}
