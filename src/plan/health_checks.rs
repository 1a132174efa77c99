//! What makes an applied document Ready: `wait`, `healthChecks` and `healthCheckExprs`.
//!
//! The shared watches know only towline's own objects, and only their built-in health. A document that needs more has
//! watches of its own.

use super::{
    document_state::DocumentState, health_watch_state::HealthWatchState, output::Phase, planner::Planner,
    unhealthy::Unhealthy,
};
use crate::model::{
    Change, CheckedObject, Health, HealthReading, HealthTarget, HealthWatch, Kind, Live, ObjectId, RecordName,
};

impl DocumentState {
    /// The health of one of the document's own objects. `None` while its expressions have yet to see this version.
    pub(super) fn health_of(&self, id: &ObjectId, live: &Live) -> Option<Health> {
        let Some(exprs) = self.policy.exprs_for(&id.kind) else {
            return Some(self.policy.fixed_health(&id.kind).unwrap_or_else(|| live.health.clone()));
        };
        let state = self.health_watches.iter().find(|HealthWatchState { watch, .. }| {
            watch.resource.kind == id.kind
                && matches!(watch.target, HealthTarget::Owned(_))
                && watch.exprs.as_ref() == Some(exprs)
        })?;
        let reading = state.readings.as_ref().and_then(|readings| readings.get(id));
        let current = reading.filter(|reading| reading.managed == live.managed);
        state.failed().or_else(|| Some(current?.health.clone()))
    }

    /// The outer `None` holds until the object has been read.
    fn unhealthy_other(&self, id: &ObjectId) -> Option<Option<Unhealthy<'static>>> {
        let is_its = |state: &&HealthWatchState| matches!(&state.watch.target, HealthTarget::Other(it) if it == id);
        let state = self.health_watches.iter().find(is_its)?;
        if let Some(unread) = state.failed() {
            return Some(Unhealthy::new(id, unread));
        }
        Some(match state.readings.as_ref()?.get(id) {
            Some(reading) => Unhealthy::new(id, reading.health.clone()).map(|it| it.live(reading.managed, None)),
            None => Unhealthy::new(id, Health::Progressing("it does not exist".into())),
        })
    }
}

impl Planner {
    /// What must be watched, each with a serial that `observe_health` takes.
    pub fn health_watches(&self) -> impl Iterator<Item = (u64, &HealthWatch)> {
        let documents = self.documents_with_health_watches.iter().filter_map(|record| self.documents.get(record));
        documents.flat_map(|document| &document.health_watches).map(|state| (state.serial, &state.watch))
    }

    pub fn observe_health(&mut self, record: &RecordName, serial: u64, change: Change<HealthReading>) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let Some(state) = document.health_watches.iter_mut().find(|state| state.serial == serial) else { return };
        self.touched.insert(record.clone());
        match change {
            Change::Seen(reading) => {
                let id = reading.id.clone();
                state.readings.get_or_insert_default().insert(id.clone(), reading);
                return self.refresh(&id);
            }
            Change::Gone(reading) => {
                state.readings.get_or_insert_default().remove(&reading.id);
                return self.refresh(&reading.id);
            }
            Change::Listed(readings) => {
                state.readings = Some(readings.into_iter().map(|reading| (reading.id.clone(), reading)).collect());
                state.failure = None;
            }
            Change::Resumed => state.failure = None,
            Change::Lost(failure) => state.failure = Some(failure.message),
            Change::Interrupted => return,
        }
        if matches!(state.watch.target, HealthTarget::Owned(_)) {
            self.refresh_document(record);
        }
    }

    /// Brings each document's watches in line with its policy. Gives the checked kinds that are not served.
    pub(super) fn review_health_watches(&mut self) -> Vec<Kind> {
        let mut unserved = Vec::new();
        for record in std::mem::take(&mut self.documents_with_health_watches) {
            let Some(document) = self.documents.get(&record) else { continue };
            let watches = self.needed_health_watches(&record, document, &mut unserved);
            let Some(document) = self.documents.get_mut(&record) else { continue };
            let mut old = std::mem::take(&mut document.health_watches);
            for watch in watches {
                let state = match old.iter().position(|state| state.watch == watch) {
                    Some(place) => old.swap_remove(place),
                    None => {
                        self.watches_started += 1;
                        HealthWatchState { serial: self.watches_started, watch, readings: None, failure: None }
                    }
                };
                document.health_watches.push(state);
            }
            if !document.policy.health_checks.is_empty() || !document.policy.health_exprs.is_empty() {
                self.documents_with_health_watches.insert(record);
            }
        }
        unserved
    }

    fn needed_health_watches(
        &self,
        record: &RecordName,
        document: &DocumentState,
        unserved: &mut Vec<Kind>,
    ) -> Vec<HealthWatch> {
        let mut watches = Vec::new();
        let mut add = |kind: &Kind, target| {
            let exprs = document.policy.exprs_for(kind).cloned();
            let as_written = exprs.as_ref().and_then(|exprs| self.api_resources.resource(kind, &exprs.version));
            let Some(resource) = as_written.or(self.api_resources.preferred(kind)).cloned() else { return };
            let service_account = document.controls.service_account.clone();
            let watch = HealthWatch { record: record.clone(), resource, target, exprs, service_account };
            if !watches.contains(&watch) {
                watches.push(watch);
            }
        };
        for kind in document.kinds().filter(|kind| document.policy.exprs_for(kind).is_some()) {
            add(kind, HealthTarget::Owned(document.label.clone()));
        }
        for check in &document.policy.health_checks {
            match self.checked_id(document, check) {
                Ok(id) if self.is_applied_by(record, &id) => {}
                Ok(id) => add(&id.kind, HealthTarget::Other(id.clone())),
                Err(_) => unserved.push(Kind::new(check.group.as_deref().unwrap_or_default(), &check.kind)),
            }
        }
        watches
    }

    fn is_applied_by(&self, record: &RecordName, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|state| state.is_wanted_by(record))
    }

    /// With no group given, the document's own kinds come first, then Kubernetes' own, then any.
    fn checked_id(&self, document: &DocumentState, check: &CheckedObject) -> Result<ObjectId, &'static str> {
        let is_named = |kind: &&Kind| kind.name() == check.kind;
        let served = || self.api_resources.kinds.keys().filter(is_named);
        let kind = match &check.group {
            Some(group) => Some(Kind::new(group, &check.kind)),
            None => match document.kinds().find(is_named).or_else(|| served().find(|kind| !kind.is_custom())) {
                None if served().count() > 1 => return Err("several groups have this kind; give its apiVersion"),
                found => found.or_else(|| served().next()).cloned(),
            },
        };
        let resource = kind.and_then(|kind| self.api_resources.kinds.get(&kind)?.first());
        let resource = resource.ok_or("the cluster does not serve this kind")?;
        let namespace = if resource.namespaced { &*check.namespace } else { "" };
        Ok(ObjectId::new(resource.kind.clone(), namespace, &check.name))
    }

    /// The phase of a document that has nothing left to apply.
    pub(super) fn applied_phase(&self, record: &RecordName, document: &DocumentState) -> Phase {
        match self.counted_unhealthy(record, document) {
            (all, true) => Phase::Applied(document.worst_health(record, all)),
            (_, false) => Phase::Working,
        }
    }

    /// What keeps an applied document from being Ready, and whether all of its `healthChecks` have been read. A hook
    /// counts even with `wait: false`.
    pub(super) fn counted_unhealthy<'a>(
        &self,
        record: &RecordName,
        document: &'a DocumentState,
    ) -> (Vec<Unhealthy<'a>>, bool) {
        let mut checked = Vec::new();
        let mut others = Vec::new();
        let mut has_read_all = true;
        for check in &document.policy.health_checks {
            match self.checked_id(document, check) {
                Ok(id) if self.is_applied_by(record, &id) => checked.push(id),
                Ok(id) => match document.unhealthy_other(&id) {
                    Some(unhealthy) => others.extend(unhealthy),
                    None => has_read_all = false,
                },
                Err(why) => {
                    let id = ObjectId::new(Kind::new("", &check.kind), "", &check.name);
                    others.extend(Unhealthy::new(&id, Health::Progressing(why.into())));
                }
            }
        }
        let mut all = self.unhealthy_entries(document, |entry| {
            document.policy.waits || entry.step.is_some() || checked.contains(&entry.id)
        });
        all.extend(others);
        (all, has_read_all)
    }
}
