//! The documents that `--only` leaves out. They are paused, and others go by what the cluster has of them.

use super::{document_state::RenderState, output::Phase, planner::Planner, watch_state::CacheState};
use crate::model::{Health, ObjectId, RecordName};

impl Planner {
    pub(super) fn is_left_out(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.controls.is_left_out)
    }

    /// A document that wants the object, if all that do are left out.
    pub(super) fn left_out_source_of(&self, id: &ObjectId) -> Option<&RecordName> {
        let wanted_by = &self.objects.get(id)?.wanted_by;
        let (first, _) = wanted_by.first()?;
        wanted_by.iter().all(|(record, _)| self.is_left_out(record)).then_some(first)
    }

    /// How the document's live objects stand, whichever version they are of. `is_recorded_ready` if its record
    /// vouches for what they do not show, which is the health checks of other objects.
    pub fn live_phase(&self, record: &RecordName, is_recorded_ready: bool) -> Option<Phase> {
        let document = self.documents.get(record)?;
        if document.render_state == RenderState::Rendering {
            return Some(Phase::Working);
        }
        for kind in &document.inventory.kinds {
            match self.cache_state(kind) {
                CacheState::Synced => {}
                CacheState::Pending => return Some(Phase::Working),
                CacheState::Unavailable(why) => return Some(Phase::Unreachable(why)),
            }
        }
        if !is_recorded_ready && !document.policy.health_checks.is_empty() {
            return Some(Phase::Failed("its record does not say that its health checks pass".into()));
        }
        // Of another version than git's, it is not known which objects it should have.
        let applied = document.inventory.versions.first().zip(document.wanted.as_ref());
        let is_newest = applied.is_some_and(|(applied, wanted)| applied.version.is_same_as(&wanted.version));
        for entry in document.entries.iter().filter(|entry| entry.step.is_none()) {
            let id = &entry.id;
            match &self.objects[id].live {
                Some(live) if document.has_marked(live) && document.health_of(id, live).is_none() => {
                    return Some(Phase::Working);
                }
                None if is_newest && !id.kind.runs_once() && document.inventory.kinds.contains(&id.kind) => {
                    return Some(Phase::Applied(Health::Failed(format!("{id}: it is missing").into())));
                }
                _ => {}
            }
        }
        Some(Phase::Applied(self.running_health(record, document, &Phase::Paused)))
    }
}
