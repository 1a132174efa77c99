//! What a planner would do, worked out without any write.

use std::{collections::HashSet, sync::Arc, time::Instant};

use super::{
    check_apply::{ApplyBlocker, needs_left_out},
    document_state::RenderState,
    entries::{ApplyState, WantedObject},
    held::{LEFT_BY_HELM, why_held},
    planner::Planner,
    prune_rules::Verdict,
    watch_state::CacheState,
};
use crate::model::{Action, Apply, Difference, Kind, Object, ObjectId, RecordName, Removal, Request, Role, Wanted};

pub(crate) enum PlannedAction {
    /// Only a dry run can tell what it changes. The flag says that the CRD of its kind is wanted too.
    Apply(Box<Apply>, bool),
    /// Its kind is served once a wanted CRD is.
    Unserved(ObjectId, Arc<Object>),
    Certain(Difference),
    /// The fields whose generated values are kept.
    Keep(Vec<String>),
    Paused,
    Error(String),
}

impl Planner {
    /// In place of `next`: it gathers the facts and decides, and asks for no write.
    pub fn dry_run(&mut self, now: Instant) -> Vec<Request> {
        self.now = now;
        self.is_dry_run = true;
        for record in std::mem::take(&mut self.documents_with_helm_work) {
            if self.knows(&record) {
                self.begin_hook_runs(&record);
            }
        }
        if self.is_review_due() && !self.pace.admit(self.documents.len(), now) {
            return Vec::new();
        }
        while self.is_review_due() {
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

    /// Waves, dependencies, pauses and rollouts only delay, so they are left out.
    pub fn plan(&self) -> Vec<(RecordName, PlannedAction)> {
        let mut all = Vec::new();
        for (record, document) in self.documents.iter().filter(|(_, document)| !document.controls.is_left_out) {
            let blind =
                |kind| if let CacheState::Unavailable(message) = self.cache_state(kind) { Some(message) } else { None };
            let failure =
                document.inventory.kinds.iter().find_map(blind).or_else(|| Some(document.probe_failure()?.0.into()));
            let failure = document.breach.clone().or(failure);
            let planned = match (&document.render_state, failure) {
                (RenderState::Broken(message), _) => vec![PlannedAction::Error(message.clone())],
                (_, Some(message)) => vec![PlannedAction::Error(message)],
                _ if document.controls.paused => {
                    [PlannedAction::Paused].into_iter().chain(self.plan_paused(record)).collect()
                }
                _ => self.plan_document(record, &[ApplyState::Due]),
            };
            all.extend(planned.into_iter().map(|planned| (record.clone(), planned)));
        }
        all.extend(self.plan_removals(|record| !self.documents[record].controls.paused));
        all
    }

    /// What the document wants now, or last wanted if it cannot be rendered.
    pub fn wanted(&self, record: &RecordName) -> Option<&Wanted> {
        self.documents.get(record)?.wanted.as_ref()
    }

    /// What a paused document would do if it were not.
    pub fn plan_paused(&self, record: &RecordName) -> Vec<PlannedAction> {
        let Some(document) = self.documents.get(record) else { return Vec::new() };
        // Unlike in `diff`, this process may have applied an object that has drifted since.
        let mut planned = self.plan_document(record, &ApplyState::UNAPPLIED);
        // As `begin_hook_runs` will decide.
        if document.helm.is_empty() && document.inventory.hooks.is_empty() {
            for action in &mut planned {
                if let PlannedAction::Apply(apply, _) = action
                    && let Some(hook) = &mut apply.hook
                {
                    hook.adopts = true;
                }
            }
        }
        if self.candidates().iter().any(|(owner, _)| owner == record) {
            planned.extend(self.plan_removals(|owner| owner == record).into_iter().map(|(_, removal)| removal));
        }
        planned
    }

    fn plan_removals(&self, is_included: impl Fn(&RecordName) -> bool) -> Vec<(RecordName, PlannedAction)> {
        let mut all = Vec::new();
        let cases = self.classify(self.candidates(), self.unreadable_reason.is_some());
        for case in cases.iter().filter(|case| is_included(&case.record)) {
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

    fn plan_document(&self, record: &RecordName, apply_states: &[ApplyState]) -> Vec<PlannedAction> {
        let document = &self.documents[record];
        let mut planned = Vec::new();
        let mut seen = HashSet::new();
        for index in apply_states.iter().flat_map(|apply_state| document.indices(*apply_state)) {
            let entry = &document.entries[index];
            let is_removal = entry.step.is_some() && entry.run_step().is_none();
            let is_own = self.holder(record, index, &self.objects[&entry.id]).0 == record;
            if !is_removal && is_own && (entry.step.is_none() || seen.insert(&entry.id)) {
                planned.push(self.plan_apply(record, index));
            }
        }
        let Some(wanted) = &document.wanted else { return planned };
        for release in wanted.releases.iter() {
            for object in &release.leftovers {
                let id = object.id(&self.api_resources, &wanted.default_namespace);
                if document.policy.allows(&id) {
                    planned.push(PlannedAction::Certain(Difference::new(id, Action::Hold, Some(LEFT_BY_HELM.into()))));
                }
            }
            if !release.summary.kept.is_empty() {
                planned.push(PlannedAction::Keep(release.summary.kept.clone()));
            }
        }
        planned
    }

    fn plan_apply(&self, record: &RecordName, index: usize) -> PlannedAction {
        let WantedObject { id, object, .. } = &self.documents[record].entries[index];
        let refuse = |why| PlannedAction::Error(format!("{}: {id}: {why}", object.origin));
        let crd = Kind::from(Kind::CRD);
        let definition =
            self.wanted_of(self.ids_of(&crd)).find(|entry| entry.object.role == Role::Definition(id.kind.clone()));
        let left_out = definition.and_then(|entry| Some((&entry.id, self.left_out_source_of(&entry.id)?)));
        let is_defined =
            (definition.is_some() && left_out.is_none()) || self.prerequisites_defining(&id.kind).next().is_some();
        let Some(resource) = self.api_resources.resource(&id.kind, &object.version) else {
            return match left_out {
                _ if is_defined => PlannedAction::Unserved(id.clone(), object.clone()),
                Some((definition, record)) => refuse(needs_left_out(definition, record)),
                None => refuse(self.api_resources.explain_missing(&id.kind, &object.version)),
            };
        };
        if let CacheState::Unavailable(why) = self.cache_state(&id.kind) {
            return refuse(why);
        }
        if let Err(ApplyBlocker::Refused(why)) = self.check_ownership(record, index) {
            return refuse(why);
        }
        let mut apply = self.entry_request(record, index, resource.clone());
        let namespace = ObjectId::new(Kind::NAMESPACE.into(), "", &id.namespace);
        let namespace = if self.left_out_source_of(&namespace).is_none() { self.objects.get(&namespace) } else { None };
        let is_default = self
            .documents
            .values()
            .filter(|document| !document.controls.is_left_out)
            .flat_map(|document| &document.wanted)
            .any(|wanted| wanted.policy.creates_namespace && wanted.default_namespace == id.namespace);
        apply.creates_namespace = is_default || namespace.is_some_and(|state| !state.wanted_by.is_empty());
        PlannedAction::Apply(apply.into(), is_defined)
    }
}
