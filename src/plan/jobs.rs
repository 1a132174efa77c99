//! Remembering how a Job ended, so that it does not run again once its TTL has removed it.

use super::{document_state::DocumentState, object_state::ObjectState, planner::Planner};
use crate::model::{Health, JobResult, JobRun, Kind, Live, Object, ObjectId, RecordName, Role};

fn job_result(health: &Health) -> JobResult {
    match health {
        Health::Ready => JobResult::Complete,
        Health::Failed(_) => JobResult::Failed,
        Health::Progressing(_) => JobResult::Unknown,
    }
}

impl Planner {
    /// How this version of a Job ended, if its TTL has removed it.
    pub(super) fn expired_job_result(
        &self,
        document: &DocumentState,
        id: &ObjectId,
        object: &Object,
        state: &ObjectState,
    ) -> Option<JobResult> {
        if object.role != Role::ExpiringJob || object.rules.hook.is_some() || !self.has_listed(&id.kind) {
            return None;
        }
        let run = document
            .inventory
            .jobs
            .get(&id.to_string())
            .filter(|run| run.manifest == object.public_digest().to_string())?;
        let expiring = |live: &Live| live.terminating && run.result != JobResult::Unknown;
        state.live.as_ref().is_none_or(expiring).then_some(run.result)
    }

    pub(super) fn note_job_run(&mut self, id: &ObjectId) {
        if id.kind.as_str() != Kind::JOB {
            return;
        }
        let Some(state) = self.objects.get(id) else { return };
        if let (Some(baseline), Some(live)) = (&state.baseline, &state.live)
            && baseline.object.role == Role::ExpiringJob
            && baseline.object.rules.hook.is_none()
            && !live.terminating
            && let Some(document) = self.documents.get_mut(&baseline.record)
        {
            let run =
                JobRun { manifest: baseline.object.public_digest().to_string(), result: job_result(&live.health) };
            document.inventory.jobs.insert(id.to_string(), run);
        }
    }

    /// A TTL removes only finished Jobs. One that went unfinished was deleted by someone, which is drift.
    pub(super) fn note_job_end(&mut self, id: &ObjectId, health: &Health) {
        let gone = self.objects.get(id).filter(|state| id.kind.as_str() == Kind::JOB && state.live.is_none());
        for (record, _) in gone.into_iter().flat_map(|state| &state.wanted_by) {
            let Some(jobs) = self.documents.get_mut(record).map(|document| &mut document.inventory.jobs) else {
                continue;
            };
            match (job_result(health), jobs.get_mut(&id.to_string())) {
                (JobResult::Unknown, Some(run)) if run.result == JobResult::Unknown => {
                    jobs.remove(&id.to_string());
                }
                (JobResult::Unknown, _) | (_, None) => {}
                (result, Some(run)) => run.result = result,
            }
        }
    }

    /// A Job that has run does not run again just because it moved to another document.
    pub(super) fn inherit_job_runs(&mut self, record: &RecordName) {
        let jobs = self.documents[record].entries.iter().filter(|entry| entry.object.role == Role::ExpiringJob);
        let run = |key: String| Some((self.documents.values().find_map(|t| t.inventory.jobs.get(&key))?.clone(), key));
        let runs: Vec<_> = jobs.filter_map(|entry| run(entry.id.to_string())).collect();
        let Some(document) = self.documents.get_mut(record) else { return };
        for (run, key) in runs {
            document.inventory.jobs.entry(key).or_insert(run);
        }
    }
}
