//! Kubernetes Events: which a change of status gives, and the queue of those that are yet to be published.

use std::collections::VecDeque;

use super::{
    progress::{Activity, DocumentProgress},
    records::Records,
};
use crate::{
    model::{ClusterName, HOME, RecordName, StageState, names::short_revision},
    plan::Notice,
    record::{Event, FAILURES, HeldStatus, PAUSED, READY, SYNCED, Severity, Status, Subject, Truth},
};

const MOST_PUBLISHING: usize = 2;
/// Beyond this, Events are only logged.
const MOST_QUEUED: usize = 1024;

#[derive(Default)]
pub(super) struct EventQueue {
    queued: VecDeque<(RecordName, Option<Subject>, Event)>,
    publishing: usize,
}

impl EventQueue {
    /// Logs the event now, and has it published once its record exists. With no subject, it is about the record.
    pub fn add(&mut self, record: &RecordName, subject: Option<Subject>, event: Event) {
        log(record, &event);
        if self.queued.len() < MOST_QUEUED {
            self.queued.push_back((record.clone(), subject, event));
        }
    }

    /// The next Event to publish. It must be answered through `finish`.
    pub fn start_next(&mut self, records: &Records) -> Option<(Subject, Event)> {
        while self.publishing < MOST_PUBLISHING {
            let can_decide = |name| records.stored(name).is_some() || records.is_written(name);
            let place = self.queued.iter().position(|(name, ..)| can_decide(name))?;
            let (name, subject, event) = self.queued.remove(place)?;
            // An Event about a record that is gone is dropped.
            let about_record = || records.stored(&name).map(|record| Subject::record(&name, &record.uid));
            if let Some(subject) = subject.or_else(about_record) {
                self.publishing += 1;
                return Some((subject, event));
            }
        }
        None
    }

    pub fn finish(&mut self) {
        self.publishing -= 1;
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.publishing == 0
    }
}

pub(super) fn log(record: &RecordName, Event { severity, reason, note }: &Event) {
    match severity {
        Severity::Normal => tracing::info!(%record, reason = %reason, "{note}"),
        Severity::Warning => tracing::warn!(%record, reason = %reason, "{note}"),
    }
}

/// `None` for a notice that is only counted.
pub(super) fn of_notice(cluster: &ClusterName, notice: &Notice) -> Option<Event> {
    let place = if &**cluster == HOME { String::new() } else { format!(" on {cluster}") };
    match notice {
        Notice::Repaired { id, recreated: true, .. } => {
            Some(Event::normal("DriftRepaired", format!("{id}{place} was deleted; created it again")))
        }
        Notice::Repaired { id, editor, .. } => {
            let by = editor.as_ref().map_or(String::new(), |editor| format!(" by {editor}"));
            Some(Event::normal("DriftRepaired", format!("undid an edit of {id}{place}{by}")))
        }
        Notice::Drifted { id, editor, is_deleted } => {
            let what = match editor {
                _ if *is_deleted => "deleted".into(),
                Some(editor) => format!("edited by {editor}"),
                None => "edited".into(),
            };
            Some(Event::warning("DriftDetected", format!("{id}{place} was {what}; the next version undoes that")))
        }
        Notice::ApprovalVoid => {
            Some(Event::warning("ApprovalVoid", format!("the held deletions{place} changed after they were approved")))
        }
        Notice::Applied(_) | Notice::Deleted(_) | Notice::Orphaned(_) => None,
    }
}

/// What is wrong, if anything.
pub(super) fn warnings(status: &Status) -> Vec<Event> {
    let mut warnings = Vec::new();
    if let Some(ready) = status.condition(READY).filter(|ready| ready.status == Truth::False)
        && let Some(reason) = FAILURES.iter().find(|reason| **reason == ready.reason)
    {
        warnings.push(Event::warning(reason, ready.message.clone()));
    }
    if let Some(held @ HeldStatus { command, .. }) = &status.held {
        let way_out = if command.is_empty() { String::new() } else { format!(" To go ahead, run: {command}") };
        let note = format!("{}.{way_out}", held.summary());
        warnings.push(Event::warning("DeletionHeld", note));
    }
    warnings
}

/// The Events that the step from one status to the next gives.
pub(super) fn of_change(old: &Status, new: &Status) -> Vec<Event> {
    let known = warnings(old);
    let mut events = warnings(new);
    events.retain(|event| !known.contains(event));
    if let Some(paused) = new.condition(PAUSED) {
        if new.is(PAUSED) && !old.is(PAUSED) {
            events.push(Event::normal("SuccessfulPaused", paused.message.clone()));
        } else if old.is(PAUSED) && !new.is(PAUSED) {
            events.push(Event::normal("SuccessfulResumed", "resumed".into()));
        }
    }
    events
}

/// At rest, this uses up the document's recent changes.
pub(super) fn of_document(
    record: &RecordName,
    progress: &mut DocumentProgress,
    old: &Status,
    new: &Status,
) -> Vec<Event> {
    let is_busy = progress.activity == Activity::Busy;
    let revision = short_revision(&new.revision);
    let mut events = of_change(old, new);
    if !is_busy && !progress.recent.is_empty() {
        let changes = std::mem::take(&mut progress.recent);
        let applied = gone_back_to(new).map_or(revision.clone(), short_revision);
        events.insert(0, Event::normal(SYNCED, format!("{} at {applied}", changes.in_full())));
    } else if new.is(READY) && !old.is(READY) {
        events.push(Event::normal(READY, format!("ready at {revision}")));
    }
    events.extend(of_rollout(record, old, new));
    if !is_busy && !progress.is_logged {
        progress.is_logged = true;
        log_standing_warnings(record, new, &events);
    }
    events
}

/// The commit that a rollback applies in place of the newest.
fn gone_back_to(status: &Status) -> Option<&str> {
    let rollout = status.rollout.as_ref().filter(|it| it.failure.is_some() || it.rollback.is_some())?;
    let version = rollout.clusters.keys().find_map(|cluster| rollout.pinned(cluster))?;
    Some(version.revision())
}

/// The Event for a rollout's step. A failure, and a block, are among the `warnings`.
fn of_rollout(record: &RecordName, old: &Status, new: &Status) -> Option<Event> {
    let rollout = new.rollout.as_ref()?;
    let Some(summary) = new.rollout_summary(record) else {
        let was_under_way = old.rollout.as_ref().is_some_and(|old| !old.is_done);
        let has_ended = was_under_way && rollout.is_done && !rollout.stages.is_empty();
        return has_ended.then(|| Event::normal("RolloutDone", "the new version has passed every stage".into()));
    };
    let reason = match summary.state {
        StageState::Progressing => "StageStarted",
        StageState::Soaking => "StageSoaking",
        StageState::AwaitingPromotion => "AwaitingPromotion",
        StageState::OutsideWindow => "OutsideWindow",
        _ => return None,
    };
    (old.rollout_summary(record).as_ref() != Some(&summary)).then(|| Event::normal(reason, summary.sentence()))
}

/// A new process logs once what is still wrong, although that gives no new Event.
pub(super) fn log_standing_warnings(record: &RecordName, status: &Status, new_events: &[Event]) {
    for warning in warnings(status) {
        if !new_events.contains(&warning) {
            log(record, &warning);
        }
    }
}
