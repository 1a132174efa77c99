//! All that is remembered of a Pod or a virtual machine.

use std::sync::Arc;

use serde_json::Value;

use crate::model::MemberKind;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub kind: MemberKind,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    /// The resourceVersion, which grows with every write to the kind.
    pub version: u64,
    /// In seconds.
    pub created: i64,
    pub ownership: Ownership,
    /// Whether the selector matches the member.
    pub matches: bool,
    pub phase: MemberPhase,
    /// A hash of the template that the member was made from.
    pub template: Option<u64>,
    /// Released instead of deleted when the document is removed.
    pub keep: bool,
    /// Others' owner references, which a patch of the list must repeat.
    pub co_owners: Box<[Value]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// This ReplicaSet's, with a hash of the record's UID, unless one of the two owner references is missing.
    Ours(Option<u64>),
    Free,
    /// A member of a removed ReplicaSet. This ReplicaSet may be the same one under a new name.
    Inheritable,
    Foreign,
}

/// Scaling down deletes members in the earlier phases first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MemberPhase {
    Pending,
    Unready,
    Ready,
    Succeeded,
    Failed,
    Terminating,
}

impl Member {
    pub fn is_ours(&self) -> bool {
        matches!(self.ownership, Ownership::Ours(_))
    }

    /// Whether the member counts towards `replicas`.
    pub(super) fn is_active(&self) -> bool {
        self.matches && self.phase <= MemberPhase::Ready
    }
}
