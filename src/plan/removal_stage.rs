//! The stages in which the removals of one document are carried out.

use crate::model::{
    Kind,
    marks::{Stage, Tier, Wave},
};

/// Removals start with the greatest stage. For example, wave 1 goes before wave 0, and within a wave a custom
/// resource goes before a Deployment, which may be its operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RemovalStage {
    wave: Wave,
    pub group: Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    Foundation,
    BuiltIn,
    /// Their finalizers need an operator, which is made of built-in kinds.
    Custom,
    Admission,
}

impl RemovalStage {
    pub fn of(kind: &Kind, wave: Wave) -> Self {
        let group = match Stage::of(kind, wave).tier {
            Tier::Foundation => Group::Foundation,
            Tier::Admission => Group::Admission,
            Tier::Ordinary if kind.is_custom() => Group::Custom,
            Tier::Ordinary => Group::BuiltIn,
        };
        Self { wave, group }
    }

    /// Whether a deleted object of this stage must be gone before `next` begins.
    pub fn must_end_before(self, next: Self) -> bool {
        self.wave > next.wave || (self.group == Group::Custom && self > next)
    }
}
