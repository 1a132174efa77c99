//! Keeping a manual document's new version back until it is let through.

use super::{document_state::RenderState, planner::Planner};
use crate::model::{Accepted, RecordName};

impl Planner {
    /// The wanted version then waits as it does for a dependency that has failed. Each new render of a manual document
    /// begins like this.
    pub fn await_promotion(&mut self, record: &RecordName) {
        if let Some(document) = self.documents.get_mut(record) {
            document.awaits_promotion = true;
            self.update_gate(record);
        }
    }

    /// `version` and `outline` are as in `Accepted`, and both are empty for a document that is not manual.
    pub fn let_through(&mut self, record: &RecordName, version: &str, outline: &str) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let accepted = &mut document.inventory.accepted;
        if accepted.as_ref().map_or("", |accepted| &accepted.version) != version {
            let count = accepted.as_ref().map_or(0, |accepted| accepted.count).wrapping_add(1);
            *accepted = Some(Accepted { version: version.into(), outline: outline.into(), count });
            self.touched.insert(record.clone());
        }
        if std::mem::take(&mut document.awaits_promotion) {
            self.review_release(record);
        }
    }

    pub fn awaits_promotion(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.awaits_promotion)
    }

    /// Whether git's newest version of the document is known, and has been let through.
    pub fn has_let_through(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|it| it.render_state == RenderState::Current && !it.is_kept_back())
    }

    /// Whether the document wants an object that another has, as after a rename.
    pub fn takes_objects_over(&self, record: &RecordName) -> bool {
        let mut entries = self.documents.get(record).into_iter().flat_map(|document| &document.entries);
        entries.any(|entry| {
            let state = &self.objects[&entry.id];
            self.owner_of(state).is_some_and(|owner| !state.is_wanted_by(owner))
        })
    }
}
