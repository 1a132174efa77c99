//! Documents that want the same Namespace or CRD share it, as Flux's Kustomizations do any object. One of them has its
//! marks on it, and the others apply it in that one's name. When that one stops wanting it, it moves to another
//! like any object.

use super::{object_state::ObjectState, planner::Planner};
use crate::model::RecordName;

impl Planner {
    /// The index of the entry by which `other` wants the very object that `record` wants at `index`.
    pub(super) fn shared_entry(&self, record: &RecordName, index: usize, other: &RecordName) -> Option<usize> {
        let entry = &self.documents[record].entries[index];
        if entry.step.is_some() || other == record {
            return None;
        }
        let digest = entry.object.shared_digest?;
        let (_, its_index) = self.objects[&entry.id].wanted_by.iter().find(|(wanting, _)| wanting == other)?;
        let its_entry = &self.documents[other].entries[*its_index];
        (its_entry.step.is_none() && its_entry.object.shared_digest == Some(digest)).then_some(*its_index)
    }

    /// The document and the entry in whose name the object is applied: its own, unless it shares another's.
    pub(super) fn holder<'a>(
        &'a self,
        record: &'a RecordName,
        index: usize,
        state: &'a ObjectState,
    ) -> (&'a RecordName, usize) {
        if state.wanted_by.len() > 1
            && let Some(other) = self.owner_of(state).or(state.in_flight.as_ref().map(|request| &request.record))
            && let Some(its_index) = self.shared_entry(record, index, other)
        {
            return (other, its_index);
        }
        (record, index)
    }

    /// Whether two documents want the object, and cannot share it.
    pub(super) fn is_contested(&self, state: &ObjectState) -> bool {
        let Some((first, index)) = state.wanted_by.first() else { return false };
        state.wanted_by.iter().any(|(other, _)| other != first && self.shared_entry(first, *index, other).is_none())
    }
}
