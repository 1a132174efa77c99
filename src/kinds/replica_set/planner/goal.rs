//! What a ReplicaSet's planner is to bring about.

use crate::model::{MemberKind, Removal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Goal {
    pub mode: ReplicaMode,
    /// `None` if the document is not known.
    pub desired: Option<DesiredReplicas>,
    /// A hash of the record's UID, while there is a record.
    pub record: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplicaMode {
    #[default]
    Observe,
    Keep,
    Remove(Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DesiredReplicas {
    pub replicas: usize,
    pub kind: MemberKind,
    /// A hash of the template.
    pub template: u64,
    /// `None` without a rolling update.
    pub max_unavailable: Option<usize>,
}
