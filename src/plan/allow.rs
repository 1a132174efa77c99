//! `allow`: a version with an object that is not allowed is held back whole.

use super::{document_state::DocumentState, planner::Planner};
use crate::model::{ApiResources, RecordName};

impl Planner {
    pub(super) fn review_breach(&mut self, record: &RecordName) {
        if let Some(document) = self.documents.get_mut(record) {
            document.breach = document.find_breach(&self.api_resources);
            self.update_gate(record);
        }
    }
}

impl DocumentState {
    /// A kind that is not served cannot be written, and is checked once it is.
    fn find_breach(&self, api_resources: &ApiResources) -> Option<String> {
        let (allow, wanted) = self.policy.allow.as_ref().zip(self.wanted.as_ref())?;
        // A delete hook is checked now, since the document may have left git when the hook runs.
        let skipped = wanted.skipped.iter().filter(|object| object.rules.is_written_if_skipped());
        for object in wanted.objects.iter().chain(skipped) {
            if object.kind.is_placeholder() || api_resources.preferred(&object.kind).is_none() {
                continue;
            }
            let id = object.id(api_resources, &wanted.default_namespace);
            if let Err(why) = allow.check(&id.kind, &id.namespace, &id.name) {
                return Some(object.secrets().scrub(&format!("{}: {id}: {why}", object.origin)));
            }
        }
        None
    }
}
