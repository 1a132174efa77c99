//! Keeping a new version back until the rollout gives this cluster its turn.

use std::collections::BTreeSet;

use super::{
    document_state::DocumentState,
    input::{Gate, Intent},
    planner::Planner,
    prune_case::Wait,
};
use crate::model::{ObjectId, RecordName};

/// What a pinned document's newest version may take from other documents.
pub(super) struct Claim<'a> {
    record: &'a RecordName,
    /// `None` while that version is not known.
    ids: Option<BTreeSet<ObjectId>>,
    wait: Wait,
}

impl Claim<'_> {
    /// What the removal of `owner`'s object waits for.
    pub(super) fn wait(&self, owner: &RecordName, id: &ObjectId) -> Option<&Wait> {
        (owner != self.record && self.ids.as_ref().is_none_or(|ids| ids.contains(id))).then_some(&self.wait)
    }
}

impl DocumentState {
    /// Whether the rollout has decided that it waits, as opposed to not having decided yet.
    pub(super) fn awaits_turn(&self) -> bool {
        matches!(self.turn, Gate::Waiting(_) | Gate::Stuck(_))
    }
}

impl Planner {
    /// With any gate but `Open`, the version before stays in force. Each new render of a staged document begins so.
    pub fn set_turn(&mut self, record: &RecordName, turn: Gate) {
        let Some(document) = self.documents.get_mut(record).filter(|document| document.turn != turn) else { return };
        document.turn = turn;
        self.touched.insert(record.clone());
        self.prune_due = true;
        self.review_release(record);
    }

    /// After something that kept the wanted version back may have ended.
    pub(super) fn review_release(&mut self, record: &RecordName) {
        self.update_gate(record);
        if self.documents.get(record).is_none_or(|document| document.is_kept_back()) {
            return;
        }
        self.review_drift(record);
        self.refresh_document(record);
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.is_applied()) {
            document.finish_version();
        }
    }

    pub fn set_removal_wait(&mut self, record: &RecordName, why: Option<String>) {
        if let Some(document) = self.documents.get_mut(record).filter(|document| document.removal_wait != why) {
            document.removal_wait = why;
            self.touched.insert(record.clone());
            self.prune_due = true;
        }
    }

    pub fn has_turn(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_none_or(|document| document.turn == Gate::Open)
    }

    pub fn awaits_turn(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.awaits_turn())
    }

    /// What the newest commit says of a document whose intent is an earlier version. `None` for any other.
    pub fn set_newest(&mut self, record: &RecordName, newest: Option<Intent>) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let is_same = match (document.newest.as_deref(), &newest) {
            (Some(Intent::Wants(old)), Some(Intent::Wants(new))) => old.same_as(new),
            (old, new) => old.map(std::mem::discriminant) == new.as_ref().map(std::mem::discriminant),
        };
        if !is_same {
            document.newest = newest.map(Box::new);
            self.invalidate();
        }
    }

    /// An object that git has moved into a pinned document is wanted by no document here, and must still not go.
    pub(super) fn claims(&self) -> Vec<Claim<'_>> {
        let mut claims = Vec::new();
        for (record, document) in &self.documents {
            let Some(newest) = document.newest.as_deref() else { continue };
            let stuck = |verb| Wait::Stuck(format!("the newest version of {record} {verb} them and is not applied"));
            claims.push(match newest {
                Intent::Wants(wanted) => {
                    let ids = wanted.objects.iter().map(|it| it.id(&self.api_resources, &wanted.default_namespace));
                    Claim { record, ids: Some(ids.collect()), wait: stuck("has") }
                }
                Intent::Rendering => Claim { record, ids: None, wait: Wait::Working },
                Intent::Deferred | Intent::Broken(_) => Claim { record, ids: None, wait: stuck("may have") },
                Intent::Departed(_) => continue,
            });
        }
        claims
    }

    /// Before a staged document writes another's object. The write waits until this is stored, or a rollback after a
    /// crash would delete the object.
    pub(super) fn note_coming_takeover(&mut self, record: &RecordName, index: usize) {
        let Some(document) = self.documents.get_mut(record).filter(|it| it.controls.is_staged) else { return };
        let id = &document.entries[index].id;
        let is_anothers = self.objects[id].live.as_ref().is_some_and(|live| !document.has_marked(live));
        if is_anothers && document.inventory.versions.len() > 1 {
            document.inventory.taken_over.insert(id.key());
        }
    }

    pub fn dependency_gate(&self, record: &RecordName) -> Gate {
        self.documents.get(record).map(|document| document.dependency_gate.clone()).unwrap_or_default()
    }

    pub fn is_paused(&self, record: &RecordName) -> bool {
        self.documents.get(record).is_some_and(|document| document.controls.paused)
    }
}
