//! Uninstalling a release that no document wants: its `pre-delete` hooks, its objects, its `post-delete` hooks, and
//! last its Secrets.
//!
//! The prune rules alone decide whether the objects go. Delete hooks follow that decision, and do not run for a release
//! that has only moved, or is left running.

use std::sync::Arc;

use super::{
    document_state::{DocumentState, RemovalState, RenderState},
    entries::{ApplyState, Teardown},
    helm_state::{LoadedRelease, RequestState},
    input::Freshness,
    output::Phase as ReportPhase,
    planner::Planner,
    prune_case::PruneCase,
    unhealthy::with_advice,
};
use crate::model::{
    Cause, Health, Installed, Object, Owner, Phase, PruneMode, RecordName, ReleaseAction, ReleaseOutcome,
    ReleaseRequest, Request, Storage, marks::ApplyRule, split_release_id,
};

/// What an uninstall means for its document's removals.
pub(super) enum UninstallWait {
    /// They all wait.
    All(RemovalState),
    /// Namespaces and CRDs wait, since the hooks and the Secrets still need them.
    Foundation,
}

impl Planner {
    /// Takes each of the document's unwanted releases one step further. With `has_dependant`, its deletions wait for
    /// another document's.
    pub(super) fn review_uninstalls(
        &mut self,
        record: &RecordName,
        cases: &[&PruneCase],
        has_dependant: bool,
    ) -> Option<UninstallWait> {
        let document = &self.documents[record];
        let is_known = matches!(document.render_state, RenderState::Current | RenderState::Absent(_));
        if !is_known || document.controls.paused || !self.has_turn(record) || self.is_dry_run {
            return None;
        }
        let unwanted: Vec<_> =
            document.inventory.helm.keys().filter(|id| !document.helm.contains_key(*id)).cloned().collect();
        let mut wait = None;
        for id in unwanted {
            self.documents_with_helm_work.insert(record.clone());
            self.touched.insert(record.clone());
            match self.review_uninstall(record, &id, cases, has_dependant) {
                Some(UninstallWait::All(state)) => return Some(UninstallWait::All(state)),
                Some(UninstallWait::Foundation) => wait = Some(UninstallWait::Foundation),
                None => {}
            }
        }
        wait
    }

    fn review_uninstall(
        &mut self,
        record: &RecordName,
        id: &Arc<str>,
        cases: &[&PruneCase],
        has_dependant: bool,
    ) -> Option<UninstallWait> {
        let is_heir = |other: &&DocumentState| {
            other.helm.get(id).is_some_and(|wanted| !matches!(wanted.release.storage, Storage::Impossible(_)))
        };
        let heir = self.documents.values().map(Box::as_ref).find(is_heir);
        let document = &self.documents[record];
        let is_left_running = document.controls.keep || self.setup.prune == PruneMode::Never;
        if let Some(heir) = heir {
            if heir.stored.helm.contains_key(id) {
                self.forget_release(record, id, "another document has it");
            }
            return None;
        }
        if is_left_running {
            if self.unreadable_reason.is_none() {
                self.forget_release(record, id, "its objects are left running");
            }
            return None;
        }
        let mark = document.inventory.helm[id].clone();
        let Some(loaded) = document.uninstalls.get(id).and_then(|uninstall| uninstall.loaded.as_ref()) else {
            return self.request_for_uninstall(record, id, ReleaseAction::Load(mark));
        };
        let is_moving = loaded.members.iter().any(|id| {
            self.objects.get(id).is_some_and(|state| {
                state.wanted_by.iter().any(|(wanting, index)| self.documents[wanting].entries[*index].step.is_none())
            })
        });
        let remaining: Vec<_> = cases.iter().filter(|case| loaded.members.contains(&case.candidate.id)).collect();
        let has_hooks =
            !is_moving && loaded.hooks.iter().filter_map(|hook| hook.rules.hook).any(|hook| hook.runs_at_uninstall());
        if !mark.is_uninstalling {
            // A hook may wipe what the hold protects, and it needs the other objects when its turn comes.
            if has_hooks
                && remaining.iter().any(|case| case.is_held())
                && remaining.iter().any(|case| case.is_deleted())
            {
                let why = format!(
                    "the release {id} has delete hooks, so all of it stays until what is held is approved or kept"
                );
                return Some(UninstallWait::All(RemovalState::Blocked(why)));
            }
            if remaining.iter().any(|case| case.is_deleted() && case.is_free_to_go()) && !has_dependant {
                tracing::debug!(%record, release = %id, is_moving, "uninstalling a release");
                self.documents.get_mut(record)?.inventory.helm.get_mut(id)?.is_uninstalling = true;
            } else if remaining.is_empty() && mark.is_found() {
                self.forget_release(record, id, "none of its objects is to be deleted");
                return None;
            } else if remaining.is_empty() && self.may_forget_empty_release(record) {
                return self.request_for_uninstall(record, id, ReleaseAction::Remove);
            } else {
                return remaining.iter().any(|case| case.is_deleted()).then_some(UninstallWait::Foundation);
            }
        }
        if !is_moving && let Some(state) = self.run_delete_hooks(record, id, Phase::PreDelete) {
            return Some(UninstallWait::All(state));
        }
        // With no hook to come, what holds data may stay held for good, as Helm leaves a StatefulSet's claims.
        let is_left = |case: &PruneCase| !has_hooks && case.candidate.holds_data && case.is_held();
        if !remaining.iter().all(|case| is_left(case)) || self.removals_in_flight > 0 {
            return Some(UninstallWait::Foundation);
        }
        if !is_moving && let Some(state) = self.run_delete_hooks(record, id, Phase::PostDelete) {
            return Some(UninstallWait::All(state));
        }
        self.request_for_uninstall(record, id, ReleaseAction::Remove)
    }

    /// With none of its objects to delete, only the commit can tell that the release was meant to go.
    fn may_forget_empty_release(&self, record: &RecordName) -> bool {
        let document = &self.documents[record];
        self.unreadable_reason.is_none() && document.is_applied() && *self.freshness() == Freshness::Confirmed
    }

    fn request_for_uninstall(
        &mut self,
        record: &RecordName,
        id: &Arc<str>,
        action: ReleaseAction,
    ) -> Option<UninstallWait> {
        let document = self.documents.get_mut(record)?;
        let request = &mut document.uninstalls.entry(id.clone()).or_default().request;
        if request.start(self.now) {
            let owner = Owner { label: document.label.clone(), record: record.clone() };
            self.uninstall_requests.push(Request::Release(ReleaseRequest { owner, id: id.clone(), action }.into()));
        }
        Some(UninstallWait::All(
            request.reported_failure().map_or(RemovalState::Working, |why| RemovalState::Failed(why.into())),
        ))
    }

    /// `None` once the hooks of that phase are done.
    fn run_delete_hooks(&mut self, record: &RecordName, id: &Arc<str>, phase: Phase) -> Option<RemovalState> {
        let document = self.documents.get_mut(record)?;
        let run = format!("{}-delete", document.inventory.helm.get(id)?.run).into();
        let uninstall = document.uninstalls.get_mut(id)?;
        if phase == Phase::PreDelete && uninstall.is_deleting {
            return None;
        }
        let loaded = uninstall.loaded.as_ref()?;
        let runs_now = |hook: &&Arc<Object>| hook.rules.hook.is_some_and(|hook| hook.runs_in(phase));
        let hooks: Vec<_> = loaded.hooks.iter().filter(runs_now).cloned().collect();
        if hooks.is_empty() {
            return None;
        }
        if uninstall.teardown.as_ref().is_none_or(|teardown| teardown.phase != phase) {
            let group = format!("{id} delete").into();
            uninstall.teardown = Some(Teardown { group, run, phase, namespace: loaded.namespace.clone(), hooks });
            self.reindex(record);
            self.invalidate();
            return Some(RemovalState::Working);
        }
        let document = &self.documents[record];
        let is_unfinished = |index: usize| document.entries[index].stage.wave.phase == phase;
        let mut states = ApplyState::UNAPPLIED.into_iter().chain([ApplyState::Unhealthy]);
        if !states.any(|state| document.indices(state).any(is_unfinished)) {
            if document.stored.hooks != document.inventory.hooks {
                return Some(RemovalState::Working);
            }
            self.documents.get_mut(record)?.uninstalls.get_mut(id)?.is_deleting = true;
            return None;
        }
        let (namespace, name) = split_release_id(id);
        let way_out = format!(
            "to go on without the delete hooks, run: kubectl delete secret -n {namespace} -l owner=helm,name={name} && \
             towline retry {record}"
        );
        Some(match self.hook_health(record, document) {
            _ if document.is_working() => RemovalState::Working,
            _ if matches!(self.apply_phase(record, document), ReportPhase::Failed(_)) => RemovalState::Blocked(way_out),
            Health::Failed(why) => {
                RemovalState::Blocked(format!("a delete hook has failed: {}", with_advice(&why, &way_out)))
            }
            Health::Progressing(why) => RemovalState::Waiting(format!("its deletion waits for the hook {why}")),
            Health::Ready => RemovalState::Working,
        })
    }

    pub(super) fn uninstall_request_finished(&mut self, record: &RecordName, id: &Arc<str>, outcome: ReleaseOutcome) {
        let Some(uninstall) = self.documents.get_mut(record).and_then(|it| it.uninstalls.get_mut(id)) else { return };
        match outcome {
            ReleaseOutcome::Loaded(Some(Installed { namespace, objects })) => {
                let mut loaded = LoadedRelease { namespace, members: Default::default(), hooks: Vec::new() };
                // A render passes over towline's own kinds, so nothing has checked them against `allow`.
                for mut object in objects.into_iter().filter(|object| !object.kind.is_towlines()) {
                    if object.rules.hook.is_some() {
                        Arc::make_mut(&mut object).rules.apply = ApplyRule::Always;
                        loaded.hooks.push(object);
                    } else if !object.kind.contains_objects() {
                        loaded.members.insert(object.id(&self.api_resources, &loaded.namespace));
                    }
                }
                uninstall.loaded = Some(loaded);
                uninstall.request = RequestState::default();
            }
            ReleaseOutcome::Failed(failure) if failure.cause != Cause::Refused => {
                uninstall.request.fail(format!("cannot uninstall the release {id}: {}", failure.message), self.now);
            }
            _ => self.forget_release(record, id, "it has no Secret that towline can act on"),
        }
    }

    fn forget_release(&mut self, record: &RecordName, id: &Arc<str>, reason: &str) {
        tracing::debug!(%record, release = %id, reason, "forgetting a release");
        let Some(document) = self.documents.get_mut(record) else { return };
        document.inventory.helm.remove(id);
        if document.uninstalls.remove(id).is_some_and(|uninstall| uninstall.teardown.is_some()) {
            self.reindex(record);
        }
        self.touched.insert(record.clone());
        self.invalidate();
    }

    /// For `towline retry`: the Secrets may have been deleted, to get past a hook.
    pub(super) fn reload_uninstalls(&mut self, record: &RecordName) {
        for uninstall in self.documents.get_mut(record).into_iter().flat_map(|it| it.uninstalls.values_mut()) {
            uninstall.loaded = None;
        }
        self.invalidate();
    }
}
