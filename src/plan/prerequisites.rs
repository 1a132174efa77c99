//! `helm.crds: create`: objects that are created if they are missing, before all else of their document.
//!
//! They get no marks. So they are never updated or deleted, and any number of documents may have them.

use std::time::Instant;

use super::{
    document_state::DocumentState,
    helm_state::{Prerequisites, RequestState},
    planner::Planner,
};
use crate::model::{Create, Kind, RecordName, Request, Role};

impl DocumentState {
    /// Brings `prerequisites` in line with `wanted`. Each new render looks for them again.
    pub(super) fn track_prerequisites(&mut self) {
        let objects: Vec<_> = self.wanted.iter().flat_map(|wanted| wanted.prerequisites()).cloned().collect();
        self.prerequisites.is_due = !objects.is_empty();
        self.prerequisites.objects = objects;
        self.prerequisites.request.skip_backoff();
    }

    /// The state of the request that is to create them now.
    pub(super) fn prerequisite_request(&self) -> Option<&RequestState> {
        (self.prerequisites.is_due && self.may_begin()).then_some(&self.prerequisites.request)
    }
}

impl Planner {
    pub(super) fn start_prerequisites(&mut self, record: &RecordName, requests: &mut Vec<Request>) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let Some(namespace) = document.wanted.as_ref().map(|wanted| wanted.default_namespace.clone()) else { return };
        if document.prerequisite_request().is_none() || !document.prerequisites.request.start(self.now) {
            return;
        }
        let objects = document.prerequisites.objects.clone();
        let api_resources = self.api_resources.clone();
        requests.push(Request::Create(Create { record: record.clone(), objects, namespace, api_resources }));
    }

    /// The answer to `Request::Create`, with whether it created anything.
    pub fn created(&mut self, create: &Create, outcome: Result<bool, String>, now: Instant) {
        self.now = now;
        let Some(document) = self.documents.get_mut(&create.record) else { return };
        let prerequisites = &mut document.prerequisites;
        self.touched.insert(create.record.clone());
        self.prune_due = true;
        match outcome {
            Ok(has_created) => {
                prerequisites.request = RequestState::default();
                let asked = create.objects.iter().map(|object| object.digest);
                prerequisites.is_due &= !asked.eq(prerequisites.objects.iter().map(|object| object.digest));
                self.has_new_kinds |= has_created;
                self.expect_new_kinds();
            }
            Err(message) => prerequisites.request.fail(message, now),
        }
    }

    /// The prerequisites of the documents that have a CRD for this kind among them.
    pub(super) fn prerequisites_defining(&self, kind: &Kind) -> impl Iterator<Item = &Prerequisites> {
        let role = Role::Definition(kind.clone());
        let all = self.documents.values().filter(|it| !it.controls.is_left_out).map(|it| &it.prerequisites);
        all.filter(move |it| it.objects.iter().any(|object| object.role == role))
    }
}
