//! How a document stands on a cluster, in words.

use super::{
    check_apply::ApplyBlocker,
    document_state::{DocumentState, RemovalState, RenderState},
    entries::{ApplyState, WantedObject},
    output::{Note, ObjectCounts, Phase, Report},
    planner::Planner,
    unhealthy::with_advice,
    watch_state::CacheState,
};
use crate::model::{self, Cause, Health, RecordName, marks::ApplyRule};

/// A record's size must not grow with the number of its objects.
pub(super) const MAX_QUOTED: usize = 5;

pub(super) fn quoted(mut lines: impl Iterator<Item = String>, total: usize) -> String {
    let mut text = lines.by_ref().take(MAX_QUOTED).collect::<Vec<_>>().join("\n");
    if total > MAX_QUOTED {
        text += &format!("\nand {} more", total - MAX_QUOTED);
    }
    text
}

fn waiting_for(subject: &str, health: Health, advice: &str) -> Phase {
    match health {
        Health::Progressing(why) => Phase::Waiting(format!("{subject} waits for {}", with_advice(&why, advice))),
        Health::Failed(why) => Phase::Blocked(format!("{subject} waits for {}", with_advice(&why, advice))),
        Health::Ready => Phase::Working,
    }
}

impl DocumentState {
    /// Whether it is only delete hooks that `applying` waits for. The uninstall has the better message then.
    fn is_tearing_down(&self, applying: &Phase) -> bool {
        matches!(applying, Phase::Waiting(_) | Phase::Blocked(_))
            && self.uninstalls.values().any(|it| it.teardown.is_some())
    }

    /// Why a probe, the storing of a release or the creation of its prerequisites has failed. Each is tried again.
    fn retried_failure(&self) -> Option<&str> {
        if let Some((message, _)) = self.probe_failure() {
            return Some(message);
        }
        let mut requests = self.helm.values().map(|wanted| &wanted.request).chain(self.prerequisite_request());
        requests.find_map(|request| request.reported_failure())
    }
}

impl Planner {
    /// It walks over every object.
    pub fn object_counts(&self) -> impl Iterator<Item = ObjectCounts> {
        self.documents.values().filter(|document| !document.controls.is_left_out).map(|document| {
            let [healthy, unhealthy] =
                [ApplyState::Done, ApplyState::Unhealthy].map(|apply_state| document.indices(apply_state).count());
            ObjectCounts { applied: healthy + unhealthy, healthy, total: document.entries.len() }
        })
    }

    pub fn report(&self, record: &RecordName) -> Option<Report> {
        let document = self.documents.get(record)?;
        let applying = self.apply_phase(record, document);
        let working = applying == Phase::Working || document.is_working();
        let phase = match (&document.render_state, applying, &document.removal_state) {
            (RenderState::Rendering, ..) => Phase::Working,
            (RenderState::Deferred, ..) => document.gate.phase().unwrap_or(Phase::Working),
            (RenderState::Broken(message), ..) => Phase::Invalid(message.clone()),
            (_, applying, RemovalState::Waiting(message)) if document.is_tearing_down(&applying) => {
                Phase::Waiting(message.clone())
            }
            (_, Phase::Failed(why), RemovalState::Blocked(way_out)) if !document.uninstalls.is_empty() => {
                Phase::Failed(format!("{why}; {way_out}"))
            }
            (_, applying, RemovalState::Blocked(message)) if document.is_tearing_down(&applying) => {
                Phase::Blocked(message.clone())
            }
            (_, Phase::Applied(_), RemovalState::Failed(message)) => Phase::Failed(message.clone()),
            (_, Phase::Applied(_), RemovalState::Waiting(message)) => Phase::Waiting(message.clone()),
            (_, Phase::Applied(_), RemovalState::Blocked(message)) => Phase::Blocked(message.clone()),
            (RenderState::Absent(_), _, RemovalState::AfterRollout(message)) => Phase::Waiting(message.clone()),
            (_, Phase::Applied(Health::Ready), RemovalState::AfterRollout(message)) if document.policy.waits => {
                Phase::Applied(Health::Progressing(message.as_str().into()))
            }
            (_, Phase::Applied(_), RemovalState::AfterApplies) if document.controls.paused => Phase::Paused,
            (_, Phase::Applied(_), RemovalState::AfterApplies) if document.awaits_turn() => {
                document.gate.phase().unwrap_or(Phase::Working)
            }
            (RenderState::Current, Phase::Applied(_), RemovalState::AfterApplies) => {
                document.gate.phase().unwrap_or(Phase::Working)
            }
            (_, Phase::Applied(_), RemovalState::Working | RemovalState::AfterApplies) => Phase::Working,
            (RenderState::Absent(_), Phase::Applied(_), _) if !self.has_decided() => Phase::Working,
            (RenderState::Absent(_), Phase::Applied(_), _) => {
                match document.inventory.kinds.len() + document.inventory.jobs.len() + document.inventory.helm.len() {
                    0 => Phase::Gone,
                    _ => Phase::Departed,
                }
            }
            (_, phase, _) => phase,
        };
        let is_recalling = document.recall_failure.is_none() && self.versions_to_recall(record).is_some();
        let mut releases = Vec::new();
        // The revision of a version that waits is not in the cluster.
        if !document.is_kept_back() || matches!(phase, Phase::Applied(_)) {
            releases.extend(document.helm.values().map(|wanted| wanted.release.summary.clone()));
        }
        Some(Report {
            busy: phase == Phase::Working || is_recalling || (working && !document.controls.paused),
            is_outdated: document.is_outdated() || document.removal_state == RemovalState::Working,
            may_recover: !matches!(phase, Phase::Failed(_)) || self.may_recover(record, document),
            note: self.note(record, document),
            running_health: self.running_health(record, document, &phase),
            unhealthy: self.unhealthy_ids(record, document),
            is_stuck: document.causes.values().any(|cause| !model::cause::may_be_starting(cause)),
            objects: document.weight(&self.objects),
            releases,
            held: document.held.clone(),
            waiting: document.waiting.clone(),
            phase,
        })
    }

    fn may_recover(&self, record: &RecordName, document: &DocumentState) -> bool {
        let may_pass = |index: usize| {
            let WantedObject { id, object, .. } = &document.entries[index];
            let state = &self.objects[id];
            match state.retry_state_with(record, object).or(state.repair_retry_state.as_deref()) {
                Some(retry_state) => !matches!(retry_state.failure.cause, Cause::Refused | Cause::Immutable),
                // An operator may be about to install the CRD, and a watch that was lost comes back.
                None => self.api_resources.preferred(&id.kind).is_none() || !self.has_listed(&id.kind),
            }
        };
        let mut failed = document.indices(ApplyState::Refused).chain(document.indices(ApplyState::Failed));
        if document.retried_failure().is_some() {
            true
        } else if document.has_failures() {
            failed.all(may_pass)
        } else {
            document.uninstalls.values().any(|uninstall| uninstall.request.reported_failure().is_some())
        }
    }

    fn note(&self, record: &RecordName, document: &DocumentState) -> Option<Note> {
        if let Some(why) = &document.recall_failure {
            return Some(Note::NotRepaired(why.clone()));
        }
        if let Some((id, why)) = document.helm.iter().find_map(|(id, wanted)| Some((id, wanted.refusal.as_ref()?))) {
            return Some(Note::NotStored(id.clone(), why.clone()));
        }
        if let Some(note) = self.drift_note(record) {
            return Some(note);
        }
        if document.render_state == RenderState::Current
            && document.entries.is_empty()
            && document.prerequisites.objects.is_empty()
        {
            return Some(Note::NoObjects);
        }
        let id = self.suspended.iter().find(|id| self.objects[*id].is_wanted_by(record))?;
        Some(Note::Suspended(id.clone(), self.objects[id].live.as_ref()?.suspended_by?))
    }

    /// Whether the newest version is applied and healthy, which is what dependants wait for. Deletions do not count:
    /// they wait for the dependants' own.
    pub fn readiness(&self, record: &RecordName) -> Option<Phase> {
        let document = self.documents.get(record)?;
        Some(match &document.render_state {
            RenderState::Rendering => Phase::Working,
            RenderState::Deferred => document.gate.phase().unwrap_or(Phase::Working),
            RenderState::Broken(message) => Phase::Invalid(message.clone()),
            RenderState::Absent(_) => Phase::Departed,
            RenderState::Current => self.apply_phase(record, document),
        })
    }

    pub(super) fn apply_phase(&self, record: &RecordName, document: &DocumentState) -> Phase {
        let blind =
            |kind| if let CacheState::Unavailable(message) = self.cache_state(kind) { Some(message) } else { None };
        if let Some(message) = document.inventory.kinds.iter().find_map(blind) {
            return Phase::Unreachable(message);
        }
        if document.controls.paused && !document.is_applied() {
            return Phase::Paused;
        }
        if let Some(message) = document.retried_failure() {
            return Phase::Failed(message.into());
        }
        let failed = || document.indices(ApplyState::Refused).chain(document.indices(ApplyState::Failed));
        if failed().next().is_some() {
            return Phase::Failed(quoted(failed().map(|index| self.problem(record, index)), failed().count()));
        }
        if document.is_working() {
            return Phase::Working;
        }
        if let Some(index) = document.first_in(&[ApplyState::Waiting]) {
            return match self.check_apply(record, index) {
                Err(ApplyBlocker::Waiting(_)) => Phase::Waiting(self.problem(record, index)),
                _ => Phase::Working,
            };
        }
        let Some(due) = document.first_in(&[ApplyState::Due]) else {
            if !document.controls.paused && document.awaits_releases() {
                return Phase::Working;
            }
            if document.prerequisites.is_due && !document.controls.paused {
                return document.gate.phase().unwrap_or(Phase::Working);
            }
            // As in Helm, a release is not applied until its hooks are done.
            if !document.helm.is_empty() && document.unfinished_hook().is_some() {
                return waiting_for("the release", self.hook_health(record, document), "");
            }
            return self.applied_phase(record, document);
        };
        if let Some(phase) = document.gate.phase() {
            return phase;
        }
        let Some(awaited) = document.awaited_entry(due) else { return Phase::Working };
        let entry = &document.entries[due];
        let subject = match &entry.step {
            Some(_) if entry.run_step().is_none() => "the deletion of finished hooks".into(),
            _ => entry.stage.wave.to_string(),
        };
        if document.entries[awaited].step.is_some() {
            return waiting_for(&subject, self.hook_health(record, document), "");
        }
        let is_post_hook = entry.stage.wave.phase == model::Phase::Post
            && entry.step.as_ref().is_some_and(|step| !step.group.is_empty());
        let advice = if is_post_hook { "to run post hooks without waiting, set helm.wait: false" } else { "" };
        waiting_for(&subject, self.health(record, document), advice)
    }

    fn problem(&self, record: &RecordName, index: usize) -> String {
        let WantedObject { id, apply_state, .. } = &self.documents[record].entries[index];
        let state = &self.objects[id];
        let (holder, its_index) = self.holder(record, index, state);
        let object = &self.documents[holder].entries[its_index].object;
        let retry_state = state.retry_state_with(holder, object).or(state.repair_retry_state.as_deref());
        let why = match (apply_state, retry_state) {
            (ApplyState::Failed, Some(retry_state)) => {
                let advice = match (retry_state.failure.cause, object.rules.apply) {
                    (Cause::Immutable, ApplyRule::Recreate) => "; it must be deleted and created again, which is held",
                    (Cause::Immutable, _) => {
                        "; to delete and create it again, add the annotation towline.dev/apply: recreate"
                    }
                    _ => "",
                };
                format!("{}{advice}", retry_state.failure.message)
            }
            (ApplyState::Failed, None) => format!(
                "{} keeps changing it back, so repairs are slowed; remove the field from git, or list it in towline.dev/ignore",
                state.fight.as_ref().and_then(|fight| fight.opponent.as_deref()).unwrap_or("another controller")
            ),
            _ => match self.check_apply(record, index) {
                Err(ApplyBlocker::Refused(why) | ApplyBlocker::Waiting(why)) => why,
                _ => "it is being tried again".into(),
            },
        };
        format!("{}: {id}: {why}", object.origin)
    }

    fn health(&self, record: &RecordName, document: &DocumentState) -> Health {
        document.worst_health(record, self.unhealthy_entries(document, |_| true))
    }

    pub(super) fn hook_health(&self, record: &RecordName, document: &DocumentState) -> Health {
        document.worst_health(record, self.unhealthy_entries(document, |entry| entry.step.is_some()))
    }
}
