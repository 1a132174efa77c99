//! Whether a document may write an object now.

use super::{
    Freshness, Planner,
    document_state::{ApplyState, RenderState, WantedObject},
    kinds::{CacheState, PATIENT_READS},
    object_state::ObjectState,
};
use crate::model::{Health, Kind, ObjectId, Owner, RecordName, Resource, Role, marks::OWNER_LABEL};

#[derive(Debug)]
pub(super) enum Obstacle {
    /// It passes in a moment.
    Soon,
    Wait(String),
    Refuse(String),
}

impl Planner {
    pub(super) fn clearance(&self, record: &RecordName, place: usize) -> Result<&Resource, Obstacle> {
        let document = &self.documents[record];
        let WantedObject { id, object, .. } = &document.entries[place];
        let object_state = &self.objects[id];
        let resource = self.api_resources.resource(&id.kind, &object.version);
        let resource = resource.ok_or_else(|| self.unserved(&id.kind, &object.version))?;
        if let CacheState::Blind(message) = self.cache_state(&id.kind) {
            return Err(Obstacle::Refuse(message));
        }
        if !self.has_listed(&id.kind) || !document.stored.kinds.contains(&id.kind) {
            return Err(Obstacle::Soon);
        }
        if let Some((_, first)) =
            object_state.claims.iter().find(|(claimant, first)| claimant == record && *first < place)
        {
            let other = &document.entries[*first].object.origin;
            return Err(Obstacle::Refuse(format!("it is also defined at {other}; remove one")));
        }
        self.ownership(record, id, object_state)?;
        if let Some(key) = object_state.live.as_ref().and_then(|live| live.suspended_by) {
            return Err(Obstacle::Refuse(format!("it is marked {key} in the cluster; it moves once that is removed")));
        }
        if object_state.is_terminating() {
            return Err(Obstacle::Wait("it is being deleted, and is created again once it is gone".into()));
        }
        // The autoscaler that takes `replicas` over may be in a document that is still rendering.
        let drops_replicas =
            object.role != Role::Scaled && object_state.live.as_ref().is_some_and(|live| live.owns_replicas);
        if drops_replicas && self.is_rendering() {
            return Err(Obstacle::Soon);
        }
        if document.must_store_wave(document.entries[place].stage.wave) {
            return Err(Obstacle::Soon);
        }
        Ok(resource)
    }

    pub(super) fn is_rendering(&self) -> bool {
        self.documents.values().any(|document| document.state == RenderState::Rendering)
    }

    /// The wanted entries of one kind.
    pub(super) fn wanted_of<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a ObjectId>,
    ) -> impl Iterator<Item = &'a WantedObject> {
        let claims = ids.flat_map(|id| &self.objects[id].claims);
        claims.map(|(record, place)| &self.documents[record].entries[*place])
    }

    fn unserved(&self, kind: &Kind, version: &str) -> Obstacle {
        let crd = Kind::from(Kind::CRD);
        let definition = self.wanted_of(self.ids_of(&crd)).find(|e| e.object.role == Role::Definition(kind.clone()));
        let refused = |entry: &WantedObject| {
            self.objects[&entry.id].live.as_ref().is_some_and(|l| matches!(l.health, Health::Failed(_)))
        };
        match definition.map(|entry| (entry, entry.apply_state)) {
            Some((_, ApplyState::Busy)) => Obstacle::Soon,
            Some((entry, ApplyState::Due | ApplyState::Parked | ApplyState::Unhealthy)) if !refused(entry) => {
                Obstacle::Wait(format!("it waits for {}", entry.id))
            }
            Some((_, ApplyState::Done)) if self.discovery.reads < PATIENT_READS => Obstacle::Soon,
            _ if self.discovery.reads == 0 => Obstacle::Soon,
            _ => Obstacle::Refuse(self.api_resources.explain_missing(kind, version)),
        }
    }

    pub(super) fn ownership(
        &self,
        record: &RecordName,
        id: &ObjectId,
        object_state: &ObjectState,
    ) -> Result<(), Obstacle> {
        let marked = object_state.live.as_ref().and_then(|live| live.owner.as_ref());
        let incumbent = match (self.owner_of(object_state), marked) {
            // Under another name than it had in an earlier home cluster, the document may be another towline's rival.
            (Some(ours), Some(owner)) if ours != record && owner.label != self.documents[ours].label => {
                return Err(in_another_home(id, ours));
            }
            (Some(ours), _) => Some(ours),
            (None, Some(owner)) => self.check_foreign(id, owner).map(|()| None)?,
            (None, None) => object_state.baseline.as_ref().map(|baseline| &baseline.record),
        };
        if incumbent == Some(record) {
            return Ok(());
        }
        let first = object_state.claims.first().map(|(first, _)| first).filter(|first| *first != record);
        for rival in incumbent.into_iter().chain(first) {
            let document = &self.documents[rival];
            let refuse = |why: &str| Err(Obstacle::Refuse(format!("it belongs to the record {rival}, {why}")));
            match () {
                () if document.state == RenderState::Rendering => return Err(Obstacle::Soon),
                () if object_state.is_claimed_by(rival) && *self.freshness() == Freshness::Unconfirmed => {
                    return Err(Obstacle::Soon);
                }
                () if object_state.is_claimed_by(rival) => {
                    return refuse("whose document still wants it; remove it from one of them");
                }
                () if document.controls.paused => return refuse("which is paused; it moves once that is resumed"),
                () if document.is_frozen() => {
                    return refuse("whose document cannot be read; it moves once that is fixed");
                }
                () => {}
            }
        }
        Ok(())
    }

    fn check_foreign(&self, id: &ObjectId, owner: &Owner) -> Result<(), Obstacle> {
        let Owner { label, record } = owner;
        if self.others.contains_key(record) {
            return Err(Obstacle::Refuse(format!(
                "it belongs to the record {record} of another RepoConfig; remove it there with the annotation \
                 towline.dev/prune: never, or if that RepoConfig is gone, run: kubectl delete syncrecord {record}"
            )));
        }
        if *label != record.owner_label(&self.setup.home_uid) {
            return Err(in_another_home(id, record));
        }
        Ok(())
    }
}

fn in_another_home(id: &ObjectId, record: &RecordName) -> Obstacle {
    Obstacle::Refuse(format!(
        "it belongs to the record {record} in another home cluster; if that no longer wants it, run: \
         kubectl label {} {OWNER_LABEL}-",
        id.for_kubectl()
    ))
}
