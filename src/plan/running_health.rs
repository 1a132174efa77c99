//! The health of what a cluster runs while its document is paused, or a new version waits.

use super::{
    document_state::DocumentState, input::Gate, object_state::ObjectState, output::Phase, planner::Planner,
    unhealthy::Unhealthy,
};
use crate::model::{Health, Object, ObjectId, RecordName};

impl DocumentState {
    /// Whether it is paused, or waits for more than requests that are under way.
    pub(super) fn is_standing_still(&self) -> bool {
        self.controls.paused || matches!(self.gate, Gate::Waiting(_) | Gate::Stuck(_))
    }

    /// `wanted` is the object as git has it now.
    fn running_health<'a>(
        &self,
        id: &ObjectId,
        state: &'a ObjectState,
        wanted: Option<&'a Object>,
    ) -> Option<Unhealthy<'a>> {
        let live = state.live.as_ref().filter(|live| self.has_marked(live) && !live.terminating)?;
        if live.unbound_class.is_some() || live.is_helm_hook || live.suspended_by.is_some() {
            return None;
        }
        let health = self.health_of(id, live)?;
        let manifest = state.baseline.as_ref().map(|baseline| &*baseline.object);
        if let Some(manifest) = manifest.or(wanted.filter(|wanted| wanted.secrets().is_empty())) {
            return Some(Unhealthy::new(id, health)?.live(live.managed, Some(manifest)));
        }
        // A controller may quote the spec, and after a restart the secret values in that may not be known.
        let why = "its status says why".into();
        match health {
            Health::Ready => None,
            Health::Progressing(_) => Unhealthy::new(id, Health::Progressing(why)),
            Health::Failed(_) => Unhealthy::new(id, Health::Failed(why)),
        }
    }
}

impl Planner {
    /// It goes by the live objects alone, whichever version they are of. `Ready` if `phase` tells the health.
    pub(super) fn running_health(&self, record: &RecordName, document: &DocumentState, phase: &Phase) -> Health {
        let hides_health = matches!(phase, Phase::Paused | Phase::Waiting(_) | Phase::Blocked(_));
        if !hides_health || !document.is_standing_still() {
            return Health::Ready;
        }
        document.worst_health(record, self.running_unhealthy(record, document))
    }

    pub(super) fn running_unhealthy<'a>(
        &'a self,
        record: &RecordName,
        document: &'a DocumentState,
    ) -> Vec<Unhealthy<'a>> {
        let counts = |id: &ObjectId| {
            let mut checks = document.policy.health_checks.iter();
            document.policy.waits || checks.any(|check| check.kind == id.kind.name() && *check.name == *id.name)
        };
        let wanted = document.entries.iter().filter(|entry| entry.step.is_none());
        let wanted = wanted.map(|entry| (&entry.id, &*self.objects[&entry.id], Some(&*entry.object)));
        let dropped = self.objects_to_check_for_prune().filter(|(_, state)| !state.is_wanted_by(record));
        let all = wanted.chain(dropped.map(|(id, state)| (id, state, None))).filter(|(id, ..)| counts(id));
        all.filter_map(|(id, state, object)| document.running_health(id, state, object)).collect()
    }
}
