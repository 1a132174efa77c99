//! When a run is over, and how it ended.

use super::{Mode, counts::ChangeCounts, document::Activity, reconciler::Reconciler};
use crate::{
    model::RecordName,
    preview::PlannedChange,
    record::{READY, SYNCED, Status},
};

#[derive(Default)]
pub(crate) struct Summary {
    pub repo_config: String,
    /// That of the RepoConfig's own record.
    pub status: Status,
    /// A document that is gone has no status.
    pub documents: Vec<(RecordName, Option<Status>, ChangeCounts)>,
    /// What kept towline itself from working.
    pub error: Option<String>,
    /// Only of a preview.
    pub changes: Vec<PlannedChange>,
}

impl Summary {
    pub(super) fn failed(repo_config: &str, error: String) -> Self {
        Self { repo_config: repo_config.into(), error: Some(error), ..Self::default() }
    }

    pub fn is_success(&self, mode: Mode) -> bool {
        let goal = if mode == Mode::UntilReady { READY } else { SYNCED };
        let is_fine = |status: &Status| {
            let is_paused = mode != Mode::UntilReady && status.condition(goal).is_some_and(|c| c.reason == "Paused");
            status.held.is_none() && (status.is(goal) || is_paused)
        };
        self.error.is_none()
            && self.status.errors.is_empty()
            && self.documents.iter().filter_map(|(_, s, _)| s.as_ref()).all(is_fine)
    }
}

impl Reconciler {
    pub fn is_over(&mut self) -> bool {
        let is_quiet = self.sites.values().all(|site| site.planner.in_flight() == 0) && self.records.is_idle();
        let patience = match self.context.mode {
            _ if self.stopping_until.is_some() => {
                let busy = self
                    .sites
                    .values_mut()
                    .map(|site| site.controllers.stand_down())
                    .filter(|has_ended| !has_ended)
                    .count();
                return (is_quiet && busy == 0) || self.stopping_until <= Some(self.now);
            }
            Mode::Forever(_) => return false,
            Mode::Preview => return self.can_plan(),
            Mode::UntilSynced => Activity::Waiting,
            Mode::UntilReady => Activity::Hopeful,
        };
        let has_ended = self.is_at_rest() && self.documents.values().all(|document| document.activity < patience);
        (is_quiet && has_ended) || self.records.error().is_some()
    }

    pub fn note_retired(&mut self, record: &RecordName, total: ChangeCounts) {
        if !matches!(self.context.mode, Mode::Forever(_)) {
            self.retired.push((record.clone(), None, total));
        }
    }

    pub fn summary(&self) -> Summary {
        if self.context.mode == Mode::Preview {
            let (changes, errors) = self.changes();
            return Summary { changes, status: Status { errors, ..Status::default() }, ..Summary::default() };
        }
        let present =
            self.documents.iter().map(|(name, d)| (name.clone(), Some(self.records.status(name).clone()), d.total()));
        let unfinished = (!self.is_at_rest()).then(|| "it was stopped before everything was applied".to_owned());
        Summary {
            repo_config: self.context.config.name.clone(),
            status: self.records.status(&self.own_record).clone(),
            documents: present.chain(self.retired.iter().cloned()).collect(),
            error: self.records.error().cloned().or(unfinished),
            changes: Vec::new(),
        }
    }
}
