//! What a planner tells about a document.

use std::sync::Arc;

use super::{held::Held, input::Gate, rollout::Wait};
use crate::model::{Health, ObjectId, ReleaseSummary};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Requests or renders are under way, with nothing wrong so far.
    Working,
    /// For a wave, a dependency or a finalizer.
    Waiting(String),
    /// Like waiting, but for something that has failed or is paused.
    Blocked(String),
    /// The document cannot be read or rendered.
    Invalid(String),
    Failed(String),
    Unreachable(String),
    /// It is paused, and the cluster may differ from git.
    Paused,
    /// Another tool still runs the document. A planner knows only that it is paused, and never reports this.
    Shadowing(String),
    /// The newest version waits for `towline promote`. A planner reports only that it is blocked.
    AwaitingPromotion {
        message: String,
        version: String,
    },
    /// The rollout keeps the newest version from it. A planner reports only that it waits.
    Staged(Wait),
    Applied(Health),
    /// It has left git, and what it still has is held or moving to another document.
    Departed,
    /// It has left git, and has nothing left.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub phase: Phase,
    /// More outcomes are coming without anything else having to happen.
    pub busy: bool,
    /// The cluster is known to lack some of the newest version, so what was said of the last one no longer holds.
    pub is_outdated: bool,
    /// What has failed may pass without anyone doing anything.
    pub may_recover: bool,
    /// What a reader should know even if it is Ready.
    pub note: Option<Note>,
    /// That of what the cluster runs while the document is paused or waits. Otherwise `phase` has the health.
    pub running_health: Health,
    /// The first objects that are not Ready. The failed come first.
    pub unhealthy: Vec<ObjectId>,
    /// One of them has a cause that a normal start does not have.
    pub is_stuck: bool,
    pub objects: usize,
    pub releases: Vec<ReleaseSummary>,
    pub held: Option<Arc<Held>>,
    /// Deletions that are not held, and that an approval would hurry.
    pub waiting: Option<Arc<Held>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    NoObjects,
    /// An object with this mark in the cluster is not applied.
    Suspended(ObjectId, &'static str),
    /// Why the version that is in force cannot be rendered again.
    NotRepaired(String),
    /// A release, and why it has no Secret.
    NotStored(Arc<str>, String),
    /// With `drift: report`: one object that differs from git, and how many others do.
    Drifted {
        id: ObjectId,
        is_deleted: bool,
        others: usize,
    },
}

impl Report {
    pub fn of(phase: Phase) -> Self {
        let busy = phase == Phase::Working;
        Self {
            phase,
            busy,
            is_outdated: false,
            may_recover: true,
            note: None,
            running_health: Health::Ready,
            unhealthy: Vec::new(),
            is_stuck: false,
            objects: 0,
            releases: Vec::new(),
            held: None,
            waiting: None,
        }
    }
}

/// Something that happened once, as opposed to how things stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Applied(ObjectId),
    Repaired { id: ObjectId, editor: Option<Box<str>>, recreated: bool },
    Drifted { id: ObjectId, editor: Option<Box<str>>, is_deleted: bool },
    Deleted(ObjectId),
    Orphaned(ObjectId),
    ApprovalVoid,
}

/// How many of a document's objects have come how far.
pub(crate) struct ObjectCounts {
    pub applied: usize,
    pub healthy: usize,
    pub total: usize,
}

impl Gate {
    /// The phase of a document that waits at this gate.
    pub(super) fn phase(&self) -> Option<Phase> {
        match self {
            Self::Open => None,
            Self::Applying => Some(Phase::Working),
            Self::Waiting(why) => Some(Phase::Waiting(why.clone())),
            Self::Stuck(why) => Some(Phase::Blocked(why.clone())),
        }
    }
}
