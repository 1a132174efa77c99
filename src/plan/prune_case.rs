//! The values that the steps of a prune decision pass to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    prune_rules::{Candidate, Decision, Verdict},
    removal_stage::RemovalStage,
};
use crate::model::{Kind, Membership, ObjectId, RecordName, Removal, marks::Wave};

/// A candidate, whose it is, and what was decided.
pub(super) struct PruneCase {
    pub record: RecordName,
    pub candidate: Candidate,
    pub decision: Decision,
    /// What its removal waits for, unless it is approved.
    pub wait: Option<Wait>,
    pub uid: Arc<str>,
    pub wave: Wave,
    pub members: Option<Arc<Membership>>,
}

impl PruneCase {
    pub fn is_held(&self) -> bool {
        matches!(self.decision.verdict, Verdict::Hold(_))
    }

    /// With `is_behind_dependant`, its document waits for another's deletions, which wait for health.
    pub fn waits_for_health(&self, is_behind_dependant: bool) -> bool {
        let is_waiting = matches!(self.wait, Some(Wait::Waiting(_) | Wait::Rollout(_)));
        self.is_deleted() && self.candidate.approved.is_none() && (is_waiting || is_behind_dependant)
    }

    pub fn stage(&self) -> RemovalStage {
        RemovalStage::of(&self.candidate.id.kind, self.wave)
    }

    pub fn is_deleted(&self) -> bool {
        !self.candidate.replacing && self.decision.verdict == Verdict::Remove(Removal::Delete)
    }

    pub fn is_free_to_go(&self) -> bool {
        self.wait.is_none() || self.candidate.approved.is_some()
    }

    /// Whether its deletion may stop an operator.
    pub fn stops_pods(&self) -> bool {
        let kind = self.candidate.id.kind.as_str();
        self.is_deleted() && matches!(kind, "Deployment.apps" | "StatefulSet.apps" | "DaemonSet.apps" | Kind::NAMESPACE)
    }
}

/// The cases of each document. A document with no case has an empty list.
pub(super) type CasesByRecord<'a> = BTreeMap<RecordName, Vec<&'a PruneCase>>;

/// What a removal waits for. Of several waits, the greatest counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    /// Everything is applied, and old pods are still being replaced.
    Rollout(String),
    /// For a wave or a dependency.
    Waiting(String),
    /// Requests are under way.
    Working,
    /// Waiting alone may never end it, and the object itself may be the cause. The removal becomes a hold.
    Stuck(String),
}

/// What one document still has in the cluster, beside what it wants.
#[derive(Default)]
pub(super) struct Leftovers {
    pub kinds: BTreeSet<Kind>,
    /// How many of the leftover objects are not being deleted.
    pub count: usize,
    /// Another document wants one of them, and its version has not had its turn.
    pub awaits_successor: bool,
    /// The deleted objects that are not gone yet.
    pub terminating: Vec<(RemovalStage, ObjectId)>,
    /// The leftover Secrets, by `ObjectId::key`.
    pub secrets: BTreeSet<u64>,
}
