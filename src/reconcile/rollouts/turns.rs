//! From a cluster's turn to the gate for its planner. Nothing here changes state.

use super::views::is_brief;
use crate::{
    model::{RolloutState, StageState},
    plan::{
        Gate,
        rollout::{ClusterView, Standing, Turn, Wait},
    },
};

/// Why a planner may not act on its turn yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Handover {
    /// It has just been pinned or unpinned, and still has the version that it is leaving.
    pub has_new_pin: bool,
    /// Its last good render is not the version that was let through.
    pub wants_another: bool,
    /// A restart would not know of its turn, and so would neither roll it back nor keep it rolled back.
    pub must_store: bool,
}

/// Whether the record has what the cluster was last given.
pub(super) fn is_stored(cluster: &str, state: &RolloutState, stored: Option<&RolloutState>) -> bool {
    let both = state.clusters.get(cluster).zip(stored.and_then(|stored| stored.clusters.get(cluster)));
    both.is_some_and(|(new, old)| new.given == old.given && new.is_pinned == old.is_pinned)
}

/// The gate for the cluster's planner, and what its record says in place of the planner's own words.
pub(super) fn gate_of(turn: &Turn, view: &ClusterView, handover: Handover) -> (Gate, Option<Wait>) {
    let own_cause = match &view.standing {
        Standing::Blocked(why) | Standing::Unavailable(why) if !is_brief(why) => Some(why),
        _ => None,
    };
    let open = if handover.must_store { Gate::Applying } else { Gate::Open };
    // Until there is a render to apply.
    let closed = own_cause.map_or(Gate::Applying, |why| Gate::Stuck(why.clone()));
    match turn {
        Turn::Pinned(wait) if handover.has_new_pin => (Gate::Applying, Some(wait.clone())),
        _ if handover.has_new_pin => (Gate::Applying, None),
        Turn::Pinned(wait) if view.pinned_id.is_none() => (closed, Some(wait.clone())),
        Turn::Go | Turn::Failed(_) if handover.wants_another => (closed, None),
        Turn::Go => (open, None),
        Turn::Failed(wait) => (open, Some(wait.clone())),
        Turn::Pinned(wait) => {
            let mut wait = wait.clone();
            if let Standing::Progressing(why) | Standing::Failed(why) | Standing::Blocked(why) = &view.standing {
                wait.message += &format!("\nthe earlier version is not Ready: {why}");
            }
            (open, Some(wait))
        }
        Turn::Wait(wait) if is_brief(&wait.message) => (Gate::Applying, None),
        Turn::Wait(wait) => {
            let gate = if wait.ends_by_itself() { Gate::Waiting } else { Gate::Stuck };
            let is_shown = own_cause.is_none() || wait.state == StageState::Halted;
            (gate(wait.message.clone()), is_shown.then(|| wait.clone()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(standing: Standing) -> ClusterView {
        let (wanted, applied, pinned_id, closed) = Default::default();
        ClusterView {
            name: "a".into(),
            stage: 0,
            wanted,
            applied,
            is_recorded_ready: false,
            is_broken_since_applied: false,
            pinned_id,
            standing,
            closed,
            is_strictly_closed: false,
        }
    }

    #[test]
    fn a_turn_opens_only_for_the_version_that_was_given_and_once_that_is_stored() {
        let gate = |standing, handover| gate_of(&Turn::Go, &view(standing), handover).0;
        assert_eq!(gate(Standing::Working, Handover::default()), Gate::Open);
        assert_eq!(gate(Standing::Working, Handover { must_store: true, ..Handover::default() }), Gate::Applying);
        let wants_another = Handover { wants_another: true, ..Handover::default() };
        assert_eq!(gate(Standing::Blocked("invalid".into()), wants_another), Gate::Stuck("invalid".into()));
    }
}
