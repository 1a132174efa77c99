//! Reading a ReplicaSet's spec and goal from its controller's input.

use super::marks;
use crate::{
    document::{ReplicaSet, Spec},
    kinds::{
        ControllerInput, ControllerMode, RenderResult,
        replica_set::planner::{DesiredReplicas, Goal, ReplicaMode},
    },
};

pub(super) fn spec_of(render_result: Option<&RenderResult>) -> Option<&ReplicaSet> {
    match &render_result?.document.spec {
        Spec::ReplicaSet(spec) => Some(spec),
        _ => None,
    }
}

pub(super) fn spec(input: &ControllerInput) -> Option<&ReplicaSet> {
    spec_of(input.render_result.as_deref())
}

pub(super) fn goal(input: &ControllerInput) -> Goal {
    let mode = match input.mode {
        ControllerMode::Observe => ReplicaMode::Observe,
        ControllerMode::Keep => ReplicaMode::Keep,
        ControllerMode::Remove(removal) => ReplicaMode::Remove(removal),
    };
    let desired = spec(input).map(|spec| DesiredReplicas {
        replicas: spec.replicas(),
        kind: spec.template.kind,
        template: marks::template_hash(spec),
        max_unavailable: spec.max_unavailable(),
    });
    Goal { mode, desired, record: input.record_uid.as_deref().map(marks::hash) }
}
