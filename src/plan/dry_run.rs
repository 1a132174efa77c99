//! What a planner would do, worked out without any write.

use std::{sync::Arc, time::Instant};

use super::{
    check_apply::ApplyBlocker,
    document_state::{ApplyState, RenderState, WantedObject},
    held::why_held,
    planner::Planner,
    prune_rules::Verdict,
    watch_state::CacheState,
};
use crate::model::{Action, Apply, Difference, Kind, Object, ObjectId, RecordName, Removal, Request, Role};

pub(crate) enum PlannedAction {
    /// Only a dry run can tell what it changes. The flag says that the CRD of its kind is wanted too.
    Apply(Box<Apply>, bool),
    /// Its kind is served once a wanted CRD is.
    Unserved(ObjectId, Arc<Object>),
    Certain(Difference),
    Paused,
    Error(String),
}

impl Planner {
    /// In place of `next`: it gathers the facts and decides, and asks for no write.
    pub fn dry_run(&mut self, now: Instant) -> Vec<Request> {
        self.now = now;
        while self.is_invalidated || self.prune_due {
            if std::mem::take(&mut self.is_invalidated) {
                self.review_kinds();
            }
            if std::mem::take(&mut self.prune_due) {
                self.plan_prune();
            }
        }
        let mut requests = Vec::new();
        let has_facts = self.has_facts();
        self.review_releases(|_| has_facts, &mut requests);
        if std::mem::take(&mut self.prune_due) {
            self.plan_prune();
        }
        requests.extend(self.discovery.start(now).then_some(Request::Discover));
        requests.extend(self.start_survey());
        requests
    }

    pub fn can_plan(&self) -> bool {
        self.has_decided() && !self.is_surveying() && self.has_facts() && self.has_checked_releases()
    }

    fn has_facts(&self) -> bool {
        !self.is_rendering() && self.watches.keys().all(|kind| !matches!(self.cache_state(kind), CacheState::Pending))
    }

    /// Waves and dependencies only delay, so they are left out.
    pub fn plan(&self) -> Vec<(RecordName, PlannedAction)> {
        let mut all = Vec::new();
        for (record, document) in &self.documents {
            let blind =
                |kind| if let CacheState::Unavailable(message) = self.cache_state(kind) { Some(message) } else { None };
            let failure =
                document.inventory.kinds.iter().find_map(blind).or_else(|| Some(document.probe_failure()?.0.into()));
            let planned = match (&document.render_state, failure) {
                (RenderState::Broken(message), _) => vec![PlannedAction::Error(message.clone())],
                (_, Some(message)) => vec![PlannedAction::Error(message)],
                _ if document.controls.paused => vec![PlannedAction::Paused],
                _ => document.indices(ApplyState::Due).map(|index| self.plan_apply(record, index)).collect(),
            };
            all.extend(planned.into_iter().map(|planned| (record.clone(), planned)));
        }
        let cases = self.classify(self.candidates(), self.unreadable_reason.is_some());
        for case in cases.iter().filter(|case| !self.documents[&case.record].controls.paused) {
            let id = &case.candidate.id;
            let members = case.members.as_ref();
            let (action, note) = match case.decision.verdict {
                Verdict::Remove(Removal::Delete) => (Action::Delete, None),
                Verdict::Remove(Removal::Orphan) | Verdict::Defer => (Action::Orphan, None),
                Verdict::Hold(_) => (Action::Hold, Some(why_held(case, self.unreadable_reason.as_deref()))),
            };
            let notes: Vec<_> =
                members.map(|m| crate::model::names::counted(m.count, "member")).into_iter().chain(note).collect();
            let note = (!notes.is_empty()).then(|| notes.join("; "));
            all.push((case.record.clone(), PlannedAction::Certain(Difference::new(id.clone(), action, note))));
        }
        all
    }

    fn plan_apply(&self, record: &RecordName, index: usize) -> PlannedAction {
        let WantedObject { id, object, .. } = &self.documents[record].entries[index];
        let refuse = |why| PlannedAction::Error(format!("{}: {id}: {why}", object.origin));
        let crd = Kind::from(Kind::CRD);
        let is_defined =
            self.wanted_of(self.ids_of(&crd)).any(|entry| entry.object.role == Role::Definition(id.kind.clone()));
        let Some(resource) = self.api_resources.resource(&id.kind, &object.version) else {
            return match is_defined {
                true => PlannedAction::Unserved(id.clone(), object.clone()),
                false => refuse(self.api_resources.explain_missing(&id.kind, &object.version)),
            };
        };
        if let CacheState::Unavailable(why) = self.cache_state(&id.kind) {
            return refuse(why);
        }
        if let Err(ApplyBlocker::Refused(why)) = self.check_ownership(record, id, &self.objects[id]) {
            return refuse(why);
        }
        let mut apply = self.apply_request(id, record, resource.clone(), object.clone());
        let namespace = self.objects.get(&ObjectId::new(Kind::NAMESPACE.into(), "", &id.namespace));
        let is_default = self
            .documents
            .values()
            .flat_map(|document| &document.wanted)
            .any(|wanted| wanted.default_namespace == id.namespace);
        apply.creates_namespace = is_default || namespace.is_some_and(|state| !state.wanted_by.is_empty());
        PlannedAction::Apply(apply.into(), is_defined)
    }
}
