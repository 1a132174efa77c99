//! Running hooks: each once for each run, with its result in the inventory, so that a restart repeats none.
//!
//! A run is an install or upgrade of a release, or for all other hooks a change of what the document renders. A hook is
//! always wanted, so never pruned, but outside its turn it is neither created, changed nor repaired.

use std::{sync::Arc, time::Duration};

use super::{
    check_apply::ApplyBlocker,
    document_state::DocumentState,
    entries::{ApplyState, HookAction, HookStep, WantedObject},
    object_state::ObjectState,
    planner::Planner,
};
use crate::model::{Health, HookRun, InstallState, JobResult, Live, ObjectId, Occasion, RecordName};

/// towline sees a Job end a little after its TTL began.
const TTL_MARGIN: Duration = Duration::from_secs(5);

impl DocumentState {
    /// `None` until the step's run has begun.
    pub(super) fn hook_run(&self, step: &HookStep) -> Option<&HookRun> {
        self.inventory.hooks.get(&step.group).filter(|recorded| recorded.run == *step.run)
    }

    pub(super) fn hook_result(&self, step: &HookStep) -> Option<JobResult> {
        let run = self.hook_run(step)?;
        if run.done.contains(&step.key) {
            return Some(JobResult::Complete);
        }
        run.failed.contains(&step.key).then_some(JobResult::Failed)
    }

    fn set_hook_result(&mut self, step: &HookStep, result: Option<JobResult>) {
        let Some(run) = self.inventory.hooks.get_mut(&step.group) else { return };
        run.done.remove(&step.key);
        run.failed.remove(&step.key);
        match result {
            Some(JobResult::Complete) => run.done.insert(step.key),
            Some(JobResult::Failed) if step.ignores_failure => run.done.insert(step.key),
            Some(JobResult::Failed) => run.failed.insert(step.key),
            Some(JobResult::Unknown) | None => false,
        };
    }

    /// Whether this is the hook's occasion.
    fn is_active(&self, entry: &WantedObject, step: &HookStep) -> bool {
        let occasion = if step.group.is_empty() {
            match self.inventory.releases.get(&entry.object.rules.release) {
                None => return true,
                Some(InstallState::Installing) => Some(Occasion::Install),
                Some(InstallState::Installed(_)) => Some(Occasion::Always),
                Some(InstallState::Upgraded) => Some(Occasion::Upgrade),
            }
        } else {
            match (self.hook_run(step), self.helm.get(&step.group)) {
                (Some(run), _) => run.occasion,
                (None, Some(wanted)) => wanted.release.occasion,
                (None, None) => Some(Occasion::Always),
            }
        };
        occasion.is_some_and(|occasion| step.occasion == Occasion::Always || step.occasion == occasion)
    }

    /// Whether applying the entry runs its hook, and does not only write its marks.
    pub(super) fn is_to_run(&self, entry: &WantedObject, step: &HookStep) -> bool {
        step.action == HookAction::Run && self.is_active(entry, step) && self.hook_result(step).is_none()
    }

    /// The runs that its entries belong to, and that the inventory does not have yet.
    pub(super) fn unbegun_runs(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        let is_begun = |group, run: &str| self.inventory.hooks.get(group).is_some_and(|it: &HookRun| it.run == run);
        self.hook_runs.iter().filter(move |(group, run)| !is_begun(*group, run))
    }

    /// A hook needs a write outside its turn only to get its marks: when it comes from another document, or gains
    /// protection.
    fn lacks_marks(&self, record: &RecordName, entry: &WantedObject, state: &ObjectState) -> bool {
        let Some(live) = state.live.as_ref().filter(|live| !live.terminating) else { return false };
        let has_marks = self.has_marked(live) && live.is_protected_as(&entry.object.rules);
        !has_marks && !state.has_applied(record, &entry.object)
    }

    /// Whether a step still needs a request.
    pub(super) fn is_step_due(
        &self,
        record: &RecordName,
        entry: &WantedObject,
        step: &HookStep,
        state: &ObjectState,
    ) -> bool {
        let ours = state.live.as_ref().filter(|live| !live.terminating && self.has_marked(live));
        match step.action {
            HookAction::Run if self.is_to_run(entry, step) => {
                !ours.is_some_and(|live| is_of_step(record, entry, step, state, live))
            }
            HookAction::Run => step.keeps_marks && self.lacks_marks(record, entry, state),
            HookAction::Remove(after, _) => {
                self.hook_result(step) == Some(after) && ours.is_some_and(|live| has_run_mark(live, step))
            }
        }
    }

    /// For a step that needs no request.
    pub(super) fn resting_state(&self, entry: &WantedObject, step: &HookStep) -> ApplyState {
        let is_unfinished = step.action == HookAction::Run
            && self.is_active(entry, step)
            && self.hook_result(step) != Some(JobResult::Complete);
        if is_unfinished { ApplyState::Unhealthy } else { ApplyState::Done }
    }

    /// What must happen before a step may replace or delete the object that is there.
    pub(super) fn check_step(
        &self,
        entry: &WantedObject,
        step: &HookStep,
        state: &ObjectState,
    ) -> Result<(), ApplyBlocker> {
        let Some(live) = &state.live else { return Ok(()) };
        let Some(marks) = &live.hook else { return Ok(()) };
        // The object is all that shows that the hook has run, until the record says so.
        if marks.run.starts_with(&*step.run) && self.stored.hooks != self.inventory.hooks {
            return Err(ApplyBlocker::Pending);
        }
        // A changed hook may be what mends a stuck one, but an unchanged one would only cut a migration short.
        let is_running = entry.id.kind.runs_once() && matches!(live.health, Health::Progressing(_));
        if is_running
            && self.is_to_run(entry, step)
            && marks.manifest == step.marks.manifest
            && marks.run != step.marks.run
        {
            let command = format!("kubectl delete {}", entry.id.for_kubectl());
            return Err(ApplyBlocker::Waiting(format!("its earlier run has not ended; to end that, run: {command}")));
        }
        Ok(())
    }
}

fn has_run_mark(live: &Live, step: &HookStep) -> bool {
    live.hook.as_ref().is_some_and(|marks| marks.run == step.marks.run)
}

/// Whether the step created this object, or adopted it.
fn is_of_step(record: &RecordName, entry: &WantedObject, step: &HookStep, state: &ObjectState, live: &Live) -> bool {
    state.rerun.as_ref() != Some(&live.uid) && (has_run_mark(live, step) || state.has_applied(record, &entry.object))
}

fn time_to_live(entry: &WantedObject) -> Option<Duration> {
    entry.object.value()["spec"]["ttlSecondsAfterFinished"].as_u64().map(Duration::from_secs)
}

impl Planner {
    /// The run that another document has recorded for this one's version, before a rename.
    pub(super) fn inherited_run(&self, record: &RecordName) -> Option<String> {
        let document = self.documents.get(record).filter(|document| !document.inventory.hooks.contains_key(""))?;
        let wanted = document.wanted.as_ref().filter(|it| it.objects.iter().any(|it| it.rules.hook.is_some()))?;
        let mut runs = self.documents.values().filter_map(|other| other.inventory.hooks.get(""));
        runs.find(|recorded| recorded.run.starts_with(&wanted.version.digest)).map(|recorded| recorded.run.clone())
    }

    /// Enters the document's new runs in its inventory. One that another document began, before a rename, goes on.
    pub(super) fn begin_hook_runs(&mut self, record: &RecordName) {
        let document = &self.documents[record];
        let mut runs = Vec::new();
        for (group, run) in document.unbegun_runs() {
            let mut others = self.documents.values().filter_map(|other| other.inventory.hooks.get(group));
            let mut new = HookRun { run: run.to_string(), occasion: Some(Occasion::Always), ..HookRun::default() };
            if let Some(begun) = others.find(|begun| begun.run == **run) {
                new = begun.clone();
            } else if let Some(wanted) = document.helm.get(group) {
                new.occasion = wanted.release.occasion;
                new.adopts = wanted.release.mark.is_migrated;
            } else {
                new.adopts = group.is_empty() && !document.inventory.hooks.contains_key(group);
            }
            runs.push((group.clone(), new));
        }
        if let Some(document) = self.documents.get_mut(record)
            && !runs.is_empty()
        {
            document.inventory.hooks.extend(runs);
            self.refresh_document(record);
        }
    }

    /// Notes how the object's hooks have ended. `gone` is its last state, if it has just been deleted.
    pub(super) fn note_hook_results(&mut self, id: &ObjectId, gone: Option<&Live>) {
        let Some(state) = self.objects.get(id) else { return };
        let mut results = Vec::new();
        for (record, index) in &state.wanted_by {
            let document = &self.documents[record];
            let entry = &document.entries[*index];
            let Some(step) = entry.run_step().filter(|step| document.is_active(entry, step)) else { continue };
            let Some(run) = document.hook_run(step) else { continue };
            let known = document.hook_result(step);
            let live = gone.or(state.live.as_ref()).filter(|live| is_of_step(record, entry, step, state, live));
            let result = match (known, live) {
                (Some(JobResult::Complete), _) => known,
                (_, Some(live)) if !id.kind.runs_once() || live.health == Health::Ready => Some(JobResult::Complete),
                (Some(_), Some(_)) if gone.is_some() && self.was_deleted_by_hand(entry, state, true) => None,
                (_, Some(Live { health: Health::Failed(_), .. })) => Some(JobResult::Failed),
                (_, _) if state.live.is_some() || !self.has_listed(&id.kind) => known,
                (Some(_), None) if self.was_deleted_by_hand(entry, state, false) => None,
                (None, None) if run.adopts => legacy_result(document, entry, step),
                _ => known,
            };
            if result != known {
                results.push((record.clone(), step.clone(), result));
            }
        }
        for (record, step, result) in results {
            tracing::debug!(%record, object = %id, ?result, "a hook has a new result");
            if let Some(document) = self.documents.get_mut(&record) {
                document.set_hook_result(&step, result);
                document.inventory.jobs.remove(&id.to_string());
            }
            self.prune_due = true;
        }
        if let Some(state) = self.objects.get_mut(id) {
            match &state.live {
                Some(Live { health: Health::Failed(_), .. }) => state.failed_at = state.failed_at.or(Some(self.now)),
                _ => state.failed_at = None,
            }
        }
    }

    /// A failed hook runs again if someone deletes it, but not if its policy or its TTL does.
    fn was_deleted_by_hand(&self, entry: &WantedObject, state: &ObjectState, is_seen_going: bool) -> bool {
        if entry.object.rules.hook.is_some_and(|hook| hook.goes_on_failure) {
            return false;
        }
        let Some(ttl) = time_to_live(entry) else { return true };
        is_seen_going && state.failed_at.is_some_and(|at| self.now.duration_since(at) + TTL_MARGIN < ttl)
    }

    /// For `towline retry`.
    pub(super) fn rerun_failed_hooks(&mut self, record: &RecordName) {
        let document = &self.documents[record];
        let mut failed = Vec::new();
        for entry in &document.entries {
            if let Some(step) = entry.run_step().filter(|step| document.hook_result(step) == Some(JobResult::Failed)) {
                failed.push((entry.id.clone(), step.clone()));
            }
        }
        for (id, step) in failed {
            if let Some(document) = self.documents.get_mut(record) {
                document.set_hook_result(&step, None);
            }
            self.run_again(&id);
        }
    }
}

/// Before there were runs, the inventory remembered a hook only as a Job that its TTL removes.
fn legacy_result(document: &DocumentState, entry: &WantedObject, step: &HookStep) -> Option<JobResult> {
    let run = document.inventory.jobs.get(&entry.id.to_string())?;
    let is_unchanged = run.manifest == step.marks.manifest || entry.object.rules.holds_generated;
    (is_unchanged && run.result != JobResult::Unknown).then_some(run.result)
}
