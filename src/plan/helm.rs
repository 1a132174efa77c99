//! Storing a document's Helm releases as their objects are applied.
//!
//! A revision begins when the document's gate opens: it gets its mark in the inventory, and if rendering it again would
//! give another, its Secret is written as pending. It is deployed once its objects are applied and its hooks are done.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use super::{
    document_state::{DocumentState, RenderState},
    entries::ApplyState,
    helm_state::{RequestState, WantedRelease},
    input::Gate,
    planner::Planner,
};
use crate::model::{
    JobResult, Owner, Phase, RecordName, ReleaseAction, ReleaseMark, ReleaseOutcome, ReleaseRequest, ReleaseStatus,
    Request, Storage,
};

impl DocumentState {
    /// Brings `helm` in line with `wanted`.
    pub(super) fn track_helm(&mut self) {
        let mut old = std::mem::take(&mut self.helm);
        for release in self.wanted.iter().flat_map(|wanted| wanted.releases.iter()) {
            let known = old.remove(&release.id).filter(|old| Arc::ptr_eq(&old.release, release));
            self.helm.insert(release.id.clone(), known.unwrap_or_else(|| WantedRelease::new(release.clone())));
            self.uninstalls.remove(&release.id);
        }
    }

    pub(super) fn may_begin(&self) -> bool {
        !self.controls.paused
            && self.gate == Gate::Open
            && !matches!(self.render_state, RenderState::Rendering | RenderState::Deferred)
    }

    fn has_begun(&self, wanted: &WantedRelease) -> bool {
        let mark = self.inventory.helm.get(&wanted.release.id);
        mark.is_some_and(|mark| mark.seal == wanted.release.mark.seal && !mark.is_uninstalling)
    }

    /// Whether nothing may be applied yet, since a crash would lose what a release or a run of hooks needs.
    pub(super) fn awaits_helm(&self) -> bool {
        let is_unready = |wanted: &WantedRelease| {
            let release = &wanted.release;
            let is_unstored = release.is_stored_first && wanted.stored.is_none() && wanted.refusal.is_none();
            let is_marked = self.stored.helm.get(&release.id).is_some_and(|mark| mark.run == release.mark.run);
            wanted.is_stale || is_unstored || !self.has_begun(wanted) || (!is_marked && !self.hook_runs.is_empty())
        };
        self.helm.values().any(is_unready) || self.unbegun_runs().next().is_some()
    }

    /// The first hook that is running or has failed, tests aside.
    pub(super) fn unfinished_hook(&self) -> Option<usize> {
        if self.hook_runs.is_empty() {
            return None;
        }
        let mut unhealthy = self.indices(ApplyState::Unhealthy);
        unhealthy
            .find(|index| self.entries[*index].step.is_some() && self.entries[*index].stage.wave.phase <= Phase::Post)
    }

    fn release_status(&self) -> ReleaseStatus {
        let first_unapplied = self.first_in(&ApplyState::UNAPPLIED);
        let is_applied = !self.prerequisites.is_due
            && first_unapplied.is_none_or(|index| self.entries[index].stage.wave.phase > Phase::Post);
        let hook = self.unfinished_hook().and_then(|index| self.entries[index].run_step());
        match hook {
            None if is_applied => ReleaseStatus::Deployed,
            Some(step) if self.hook_result(step) == Some(JobResult::Failed) => ReleaseStatus::Failed,
            _ if self.has_failures() => ReleaseStatus::Failed,
            _ => ReleaseStatus::Pending,
        }
    }

    /// The status that the release's Secret is to get now.
    fn status_to_store(&self, wanted: &WantedRelease) -> Option<ReleaseStatus> {
        let is_settled = wanted.stored == Some(ReleaseStatus::Deployed) || wanted.refusal.is_some();
        if is_settled || wanted.is_stale || self.controls.paused || self.awaits_kinds || !self.has_begun(wanted) {
            return None;
        }
        match (self.release_status(), wanted.stored) {
            (ReleaseStatus::Pending, None) if wanted.release.is_stored_first => Some(ReleaseStatus::Pending),
            (ReleaseStatus::Pending, _) => None,
            (status, stored) => (stored != Some(status)).then_some(status),
        }
    }

    /// Whether a release's Secret is being written, or is about to be.
    pub(super) fn is_storing(&self) -> bool {
        self.helm.values().any(|wanted| {
            let is_due = wanted.request.is_in_flight || self.status_to_store(wanted).is_some();
            wanted.is_stale || (is_due && wanted.request.reported_failure().is_none())
        })
    }

    pub(super) fn release_requests(&self) -> impl Iterator<Item = &RequestState> {
        let storing = self.helm.values().filter(|wanted| self.status_to_store(wanted).is_some());
        let uninstalling = self.uninstalls.values().map(|uninstall| &uninstall.request);
        storing.map(|wanted| &wanted.request).chain(uninstalling).chain(self.prerequisite_request())
    }

    /// Gives each wanted release its mark. `true` if the inventory changed.
    fn update_marks(&mut self, may_begin: bool) -> bool {
        let mut marks = Vec::new();
        for (id, wanted) in &self.helm {
            let old = self.inventory.helm.get(id);
            let mut mark = match old {
                Some(old) if self.has_begun(wanted) => old.clone(),
                _ if may_begin => ReleaseMark { former_seal: former_seal(old), ..wanted.release.mark.clone() },
                _ => continue,
            };
            mark.is_refused = wanted.refusal.is_some();
            mark.is_deployed |= wanted.stored == Some(ReleaseStatus::Deployed)
                || (mark.is_refused && self.has_begun(wanted) && self.release_status() == ReleaseStatus::Deployed);
            if old != Some(&mark) {
                marks.push((id.clone(), mark));
            }
        }
        let has_changed = !marks.is_empty();
        self.inventory.helm.extend(marks);
        has_changed
    }

    /// Whether `review_helm` has nothing more to do for the document.
    fn is_helm_settled(&self) -> bool {
        let is_settled = |wanted: &WantedRelease| {
            let is_stored = wanted.stored == Some(ReleaseStatus::Deployed) || wanted.refusal.is_some();
            is_stored && self.has_begun(wanted) && self.inventory.helm[&wanted.release.id].is_deployed
        };
        self.helm.values().all(is_settled)
            && self.unbegun_runs().next().is_none()
            && self.uninstalls.is_empty()
            && !self.prerequisites.is_due
    }
}

fn former_seal(old: Option<&ReleaseMark>) -> String {
    match old {
        Some(old) if old.is_deployed => old.seal.clone(),
        Some(old) => old.former_seal.clone(),
        None => String::new(),
    }
}

impl Planner {
    /// Begins the revisions and runs whose turn has come, and writes the Secrets that are due.
    pub(super) fn review_helm(&mut self, requests: &mut Vec<Request>) {
        for record in std::mem::take(&mut self.documents_with_helm_work) {
            let Some(document) = self.documents.get_mut(&record) else { continue };
            let may_begin = document.may_begin();
            // The second pass finds what the first has begun to be deployed, if it has no object.
            while document.update_marks(may_begin) {
                self.touched.insert(record.clone());
                self.prune_due = true;
            }
            if may_begin {
                self.begin_hook_runs(&record);
            }
            self.start_prerequisites(&record, requests);
            self.start_stores(&record, requests);
            let Some(document) = self.documents.get_mut(&record) else { continue };
            for uninstall in document.uninstalls.values_mut() {
                self.prune_due |= uninstall.request.end_backoff(self.now);
            }
            if !document.is_helm_settled() {
                self.documents_with_helm_work.insert(record);
            }
        }
    }

    fn start_stores(&mut self, record: &RecordName, requests: &mut Vec<Request>) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let due = document.helm.iter().filter_map(|(id, wanted)| Some((id.clone(), document.status_to_store(wanted)?)));
        for (id, status) in due.collect::<Vec<_>>() {
            let Some(wanted) = document.helm.get_mut(&id) else { continue };
            if !wanted.request.start(self.now) {
                continue;
            }
            let mut leftovers = Vec::new();
            if let (None, Some(namespace)) = (wanted.stored, document.wanted.as_ref().map(|it| &it.default_namespace)) {
                for object in &wanted.release.leftovers {
                    let resource = self.api_resources.preferred(&object.kind).cloned();
                    leftovers.extend(resource.map(|resource| (resource, object.id(&self.api_resources, namespace))));
                }
            }
            // Whoever may write the namespace's Secrets can put any object into an earlier revision.
            leftovers.retain(|(_, leftover)| document.policy.allows(leftover));
            tracing::debug!(%record, release = %id, ?status, "storing a release");
            let owner = Owner { label: document.label.clone(), record: record.clone() };
            let creates_namespace = document.policy.creates_namespace;
            let action = ReleaseAction::Store { release: wanted.release.clone(), status, leftovers, creates_namespace };
            requests.push(Request::Release(ReleaseRequest { owner, id, action }.into()));
        }
    }

    /// The answer to `Request::Release`.
    pub fn release_finished(&mut self, request: &ReleaseRequest, outcome: ReleaseOutcome, now: Instant) {
        self.now = now;
        let record = &request.owner.record;
        self.touched.insert(record.clone());
        self.prune_due = true;
        let ReleaseAction::Store { release, status, .. } = &request.action else {
            return self.uninstall_request_finished(record, &request.id, outcome);
        };
        let wanted = self.documents.get_mut(record).and_then(|document| document.helm.get_mut(&request.id));
        let Some(wanted) = wanted.filter(|wanted| Arc::ptr_eq(&wanted.release, release)) else { return };
        match outcome {
            ReleaseOutcome::Stored { marked, refusal } => {
                wanted.request = RequestState::default();
                match refusal {
                    Some(why) => wanted.refusal = Some(why),
                    None => wanted.stored = Some(*status),
                }
                for (id, live) in marked {
                    self.observe_object(&id, live, true);
                }
            }
            ReleaseOutcome::Failed(failure) => {
                wanted.request.fail(format!("cannot store the release {}: {}", request.id, failure.message), now);
            }
            _ => {
                tracing::debug!(%record, release = %request.id, "the release has changed since it was read");
                wanted.request = RequestState::default();
                wanted.is_stale = true;
                self.stale_renders.insert(record.clone());
            }
        }
    }

    /// The documents whose charts must be rendered again, since their releases have changed in the cluster.
    pub fn take_stale_renders(&mut self) -> BTreeSet<RecordName> {
        std::mem::take(&mut self.stale_renders)
    }

    /// Ends the backoffs of requests about releases, and tries the refused ones again.
    pub(super) fn retry_releases(&mut self) {
        for (record, document) in &mut self.documents {
            document.prerequisites.request.skip_backoff();
            for uninstall in document.uninstalls.values_mut() {
                uninstall.request.skip_backoff();
            }
            for wanted in document.helm.values_mut() {
                wanted.request.skip_backoff();
                if !matches!(wanted.release.storage, Storage::Impossible(_)) && wanted.refusal.take().is_some() {
                    self.documents_with_helm_work.insert(record.clone());
                }
            }
        }
    }
}
