//! Whether a document may write an object now.

use super::{
    discovery::DISCOVERY_ATTEMPTS,
    document_state::RenderState,
    entries::{ApplyState, WantedObject},
    input::{Freshness, NameOrigin},
    planner::Planner,
    watch_state::CacheState,
};
use crate::model::{Health, Kind, ObjectId, Owner, RecordName, Resource, Role, marks::OWNER_LABEL};

/// Why an object is not applied now. `Waiting` and `Refused` carry the message for the record.
#[derive(Debug)]
pub(super) enum ApplyBlocker {
    /// The cause passes in a moment, as when a list or a write of the record is under way.
    Pending,
    Waiting(String),
    Refused(String),
}

impl Planner {
    /// The API resource to write the document's entry at `index` to, or why that entry may not be written now.
    pub(super) fn check_apply(&self, record: &RecordName, index: usize) -> Result<&Resource, ApplyBlocker> {
        let document = &self.documents[record];
        let entry @ WantedObject { id, object, step, .. } = &document.entries[index];
        let state = &self.objects[id];
        let resource = self.api_resources.resource(&id.kind, &object.version);
        let resource = resource.ok_or_else(|| self.unserved(&id.kind, &object.version))?;
        if let CacheState::Unavailable(message) = self.cache_state(&id.kind) {
            return Err(ApplyBlocker::Refused(message));
        }
        if !self.has_listed(&id.kind) || !document.stored.kinds.contains(&id.kind) {
            return Err(ApplyBlocker::Pending);
        }
        let is_twin = |(wanting, first): &&(RecordName, usize)| {
            wanting == record && *first < index && step.is_none() && document.entries[*first].step.is_none()
        };
        if let Some((_, first)) = state.wanted_by.iter().find(is_twin) {
            let other = &document.entries[*first].object.origin;
            return Err(ApplyBlocker::Refused(format!("it is also defined at {other}; remove one")));
        }
        self.check_ownership(record, index)?;
        if let Some(step) = step {
            document.check_step(entry, step, state)?;
        }
        if let Some(key) = state.live.as_ref().and_then(|live| live.suspended_by) {
            return Err(ApplyBlocker::Refused(format!(
                "it is marked {key} in the cluster; it moves once that is removed"
            )));
        }
        if state.is_terminating() {
            return Err(ApplyBlocker::Waiting("it is being deleted, and is created again once it is gone".into()));
        }
        // The autoscaler that takes `replicas` over may be in a document that is still rendering.
        let drops_replicas = object.role != Role::Scaled && state.live.as_ref().is_some_and(|live| live.owns_replicas);
        if drops_replicas && self.is_rendering() {
            return Err(ApplyBlocker::Pending);
        }
        if document.wanted.is_some() && document.must_store_wave(entry.stage.wave) {
            return Err(ApplyBlocker::Pending);
        }
        let is_unstored =
            |key| document.inventory.taken_over.contains(key) && !document.stored.taken_over.contains(key);
        if document.controls.is_staged && is_unstored(&id.key()) {
            return Err(ApplyBlocker::Pending);
        }
        Ok(resource)
    }

    pub(super) fn is_rendering(&self) -> bool {
        !self.rendering.is_empty()
    }

    /// The entries of all documents for these objects.
    pub(super) fn wanted_of<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a ObjectId>,
    ) -> impl Iterator<Item = &'a WantedObject> {
        let wanted_by = ids.flat_map(|id| &self.objects[id].wanted_by);
        wanted_by.map(|(record, index)| &self.documents[record].entries[*index])
    }

    fn unserved(&self, kind: &Kind, version: &str) -> ApplyBlocker {
        let crd = Kind::from(Kind::CRD);
        let definition = self.wanted_of(self.ids_of(&crd)).find(|e| e.object.role == Role::Definition(kind.clone()));
        if let Some(WantedObject { id, .. }) = definition
            && self.discovery.reads > 0
            && let Some(record) = self.left_out_source_of(id)
        {
            return ApplyBlocker::Refused(needs_left_out(id, record));
        }
        let refused = |entry: &WantedObject| {
            self.objects[&entry.id].live.as_ref().is_some_and(|l| matches!(l.health, Health::Failed(_)))
        };
        match definition.map(|entry| (entry, entry.apply_state)) {
            Some((_, ApplyState::Busy)) => ApplyBlocker::Pending,
            Some((entry, ApplyState::Due | ApplyState::Waiting | ApplyState::Unhealthy)) if !refused(entry) => {
                ApplyBlocker::Waiting(format!("it waits for {}", entry.id))
            }
            Some((_, ApplyState::Done)) if self.discovery.reads < DISCOVERY_ATTEMPTS => ApplyBlocker::Pending,
            None if self.prerequisites_defining(kind).any(|it| it.is_due) => {
                ApplyBlocker::Waiting("it waits for its CRD to be created".into())
            }
            None if self.discovery.reads < DISCOVERY_ATTEMPTS && self.prerequisites_defining(kind).next().is_some() => {
                ApplyBlocker::Pending
            }
            _ if self.discovery.reads == 0 => ApplyBlocker::Pending,
            _ => ApplyBlocker::Refused(self.api_resources.explain_missing(kind, version)),
        }
    }

    pub(super) fn check_ownership(&self, record: &RecordName, index: usize) -> Result<(), ApplyBlocker> {
        let id = &self.documents[record].entries[index].id;
        let state = &self.objects[id];
        let marked = state.live.as_ref().and_then(|live| live.owner.as_ref());
        let incumbent = match (self.owner_of(state), marked) {
            // Under another name than it had in an earlier home cluster, the document may be another towline's rival.
            (Some(ours), Some(owner)) if ours != record && owner.label != self.documents[ours].label => {
                return Err(in_another_home(id, ours));
            }
            (Some(ours), _) => Some(ours),
            (None, Some(owner)) => self.check_foreign(id, owner).map(|()| None)?,
            (None, None) => state.baseline.as_ref().map(|baseline| &baseline.record),
        };
        if incumbent == Some(record) {
            return Ok(());
        }
        let first = state.wanted_by.first().map(|(first, _)| first).filter(|first| *first != record);
        for rival in incumbent.into_iter().chain(first) {
            let document = &self.documents[rival];
            let refuse = |why: &str| Err(ApplyBlocker::Refused(format!("it belongs to the record {rival}, {why}")));
            if document.render_state == RenderState::Rendering {
                return Err(ApplyBlocker::Pending);
            }
            if self.shared_entry(record, index, rival).is_some() {
                continue;
            }
            if state.is_wanted_by(rival) {
                if *self.freshness() == Freshness::Unconfirmed {
                    return Err(ApplyBlocker::Pending);
                }
                if id.kind.contains_objects() {
                    return refuse(
                        "whose document wants it with other content; make the two the same, or remove it from one of them",
                    );
                }
                return refuse("whose document still wants it; remove it from one of them");
            }
            if document.controls.is_left_out {
                return refuse(&format!("which is not chosen; to move it, add --only {rival}"));
            }
            if document.controls.paused {
                return refuse("which is paused; it moves once that is resumed");
            }
            if document.is_frozen() {
                return refuse("whose document cannot be read; it moves once that is fixed");
            }
        }
        Ok(())
    }

    fn check_foreign(&self, id: &ObjectId, owner: &Owner) -> Result<(), ApplyBlocker> {
        let Owner { label, record } = owner;
        let has_label = |record: &RecordName| *label == record.owner_label(&self.setup.home_uid);
        // Someone has removed the annotation. A towline that still has the object would have put it back.
        let is_nameless = record.as_str().is_empty();
        let other = if is_nameless {
            self.other_records.keys().find(|other| has_label(other))
        } else {
            Some(record).filter(|record| self.other_records.contains_key(*record))
        };
        if let Some(other) = other {
            return Err(ApplyBlocker::Refused(in_another_repo_config(other, self.setup.name_origin)));
        }
        if !is_nameless && !has_label(record) {
            return Err(in_another_home(id, record));
        }
        Ok(())
    }
}

pub(super) fn needs_left_out(definition: &ObjectId, record: &RecordName) -> String {
    format!("it needs {definition}, whose document is not chosen; add --only {record}")
}

fn in_another_repo_config(record: &RecordName, name_origin: NameOrigin) -> String {
    let rename = format!("if that RepoConfig reads this repository, give --name {}", record.repo_config());
    let release = format!(
        "remove it there with the annotation towline.dev/prune: never, or if that RepoConfig is gone, run: kubectl \
         delete syncrecord {record}"
    );
    let advice = match name_origin {
        NameOrigin::Settled => release,
        NameOrigin::Flag => format!("{rename}; otherwise {release}"),
        NameOrigin::Default => format!("{rename}, or its --config"),
    };
    format!("it belongs to the record {record} of another RepoConfig; {advice}")
}

fn in_another_home(id: &ObjectId, record: &RecordName) -> ApplyBlocker {
    ApplyBlocker::Refused(format!(
        "it belongs to the record {record} in another home cluster; if that no longer wants it, run: \
         kubectl label {} {OWNER_LABEL}-",
        id.for_kubectl()
    ))
}
