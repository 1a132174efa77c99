//! Taking in the outcome of an apply or a removal.

use std::time::{Duration, Instant};

use super::{
    object_state::{Baseline, Fight, InFlightRequest, Purpose, RetryState},
    output::Notice,
    planner::Planner,
};
use crate::model::{Cause, Failure, Kind, Live, ObjectId, Outcome, marks::PruneRule};

/// Longer than an API server works on a request.
const UNANSWERED_WRITE_TIMEOUT: Duration = Duration::from_secs(90);

impl Planner {
    pub fn finished(&mut self, id: &ObjectId, outcome: Outcome, now: Instant) {
        self.now = now;
        let Some(request) = self.objects.get_mut(id).and_then(|state| state.in_flight.take()) else { return };
        self.limiter.end(id);
        self.has_applies_to_review |=
            matches!(request.purpose, Purpose::Apply(_)) && !self.is_refused_again(id, &request, &outcome);
        match (&request.purpose, outcome) {
            (_, Outcome::Failed(failure)) => self.failed(id, &request, failure),
            (Purpose::Apply(_) | Purpose::Repair(_), Outcome::Applied { live, changed, is_created }) => {
                self.note_takeover(id, &request, &live, is_created);
                self.applied(id, &request, *live, changed)
            }
            (_, Outcome::Marked(live)) => {
                self.note_takeover(id, &request, &live, false);
                self.applied(id, &request, *live, Some(false));
                // What it holds is not known to be the manifest, so it is compared next.
                if let Some(baseline) = self.objects.get_mut(id).and_then(|state| state.baseline.as_mut()) {
                    baseline.state = None;
                }
            }
            (_, Outcome::Compared { differs }) => self.compared(id, &request, differs),
            (_, outcome) => self.removed(id, &request, &outcome),
        }
        let removal = matches!(request.purpose, Purpose::Remove);
        self.removals_in_flight -= usize::from(removal);
        self.prune_due |= match removal {
            true => self.removals.is_empty() && self.removals_in_flight == 0,
            // The last apply to end may free the documents that its objects moved from.
            false => {
                let is_last = self.limiter.len() == 0 && std::mem::take(&mut self.has_applies_to_review);
                is_last || self.objects[id].wanted_by.is_empty()
            }
        };
        if id.kind.as_str() == Kind::CRD {
            self.expect_new_kinds();
        }
        // Another document may be waiting to claim it.
        self.is_invalidated |= self.objects[id].wanted_by.len() > 1;
        self.refresh(id);
    }

    /// That changes nothing. If it called for a prune decision, a thousand refused objects would never be at rest.
    fn is_refused_again(&self, id: &ObjectId, request: &InFlightRequest, outcome: &Outcome) -> bool {
        let (Purpose::Apply(object), Outcome::Failed(failure)) = (&request.purpose, outcome) else { return false };
        let last = self.objects[id].retry_state_with(&request.record, object);
        failure.cause == Cause::Refused && last.is_some_and(|last| last.failure == *failure)
    }

    fn applied(&mut self, id: &ObjectId, request: &InFlightRequest, live: Live, changed: Option<bool>) {
        let Some(state) = self.objects.get_mut(id) else { return };
        let InFlightRequest { record, before, .. } = request;
        let editor = state.editor.take();
        let (Purpose::Apply(object) | Purpose::Repair(object)) = &request.purpose else { return };
        let notice = if matches!(request.purpose, Purpose::Repair(_)) {
            let changed =
                changed.unwrap_or_else(|| before.as_ref().is_none_or(|before| before.managed != live.managed));
            let editor = editor.or_else(|| state.fight.as_ref()?.opponent.clone());
            changed.then(|| {
                state.fight = Some(Fight::after(state.fight.take(), editor.clone(), self.now));
                Notice::Repaired { id: id.clone(), editor, recreated: before.is_none() }
            })
        } else {
            state.retry_state = None;
            state.may_recreate = false;
            state.approved = None;
            state.fight = None;
            state.rerun = None;
            if let Some(document) = self.documents.get_mut(record) {
                document.needs_fingerprint = true;
            }
            let differs = state.baseline.is_some() || before.as_ref().is_none_or(|before| before.state != live.state);
            changed.unwrap_or(differs).then(|| Notice::Applied(id.clone()))
        };
        state.baseline = Some(Baseline {
            record: record.clone(),
            object: object.clone(),
            state: Some(live.state),
            older: Vec::new(),
            comparison: None,
        });
        state.repair_retry_state = None;
        state.see(live, true);
        if !state.has_drifted() {
            state.editor = None;
        }
        self.notices.extend(notice.map(|notice| (record.clone(), notice)));
        if id.kind.contains_objects() {
            self.reset_backoffs(|failure| failure.cause == Cause::Missing);
        }
    }

    fn note_takeover(&mut self, id: &ObjectId, request: &InFlightRequest, live: &Live, is_created: bool) {
        let Some(document) = self.documents.get_mut(&request.record) else { return };
        let was_anothers = match &request.before {
            Some(before) => !document.has_marked(before),
            // No watch shows an object without marks.
            None => !is_created,
        };
        let is_later_version = matches!(request.purpose, Purpose::Apply(_)) && document.inventory.versions.len() > 1;
        if was_anothers && is_later_version && !id.kind.is_placeholder() {
            document.inventory.taken_over.insert(id.key());
        }
        let loses_mark = |before: &Live| before.prune == PruneRule::Never && live.prune != PruneRule::Never;
        let is_exposed = was_anothers || request.before.as_ref().is_some_and(loses_mark);
        if is_exposed && document.controls.is_pinned && !id.kind.is_placeholder() {
            document.inventory.exposed.insert(id.key());
        }
    }

    fn removed(&mut self, id: &ObjectId, request: &InFlightRequest, outcome: &Outcome) {
        let Some(state) = self.objects.get_mut(id) else { return };
        state.retry_state = None;
        state.approved = None;
        let same = |live: &mut Live| request.before.as_ref().is_some_and(|before| before.uid == live.uid);
        if let (Outcome::Deleted, Some(live)) = (outcome, state.live.take_if(same)) {
            // The watch says when it is really gone.
            state.live = Some(Live { terminating: true, ..live });
        }
        if matches!(request.purpose, Purpose::RemoveHook(_)) {
            state.baseline = None;
            // The watch may be slow to show it, and the step would be taken again.
            if !matches!(outcome, Outcome::Deleted) {
                state.live.take_if(same);
            }
            self.prune_due = true;
            return;
        }
        let notice = match outcome {
            Outcome::Deleted => Notice::Deleted(id.clone()),
            Outcome::Orphaned => Notice::Orphaned(id.clone()),
            _ => return,
        };
        self.notices.push((request.record.clone(), notice));
    }

    fn failed(&mut self, id: &ObjectId, request: &InFlightRequest, failure: Failure) {
        let Some(state) = self.objects.get_mut(id) else { return };
        let cause = failure.cause;
        // The message is not logged, since the server may quote the object in it.
        tracing::debug!(record = %request.record, object = %id, ?cause, "a request failed");
        if cause == Cause::Refused
            && matches!(request.purpose, Purpose::Repair(_))
            && state.live.is_none()
            && let Some(baseline) = state.baseline.as_mut().filter(|baseline| !baseline.older.is_empty())
        {
            // The server may never have accepted this version, so the one before it is tried.
            baseline.object = baseline.older.remove(0);
            return;
        }
        let (last, subject) = match &request.purpose {
            Purpose::Apply(object) | Purpose::RemoveHook(object) => {
                (&mut state.retry_state, Some((request.record.clone(), object.digest)))
            }
            Purpose::Repair(_) => (&mut state.repair_retry_state, None),
            Purpose::Remove => (&mut state.retry_state, None),
        };
        *last = Some(RetryState::after(last.take(), subject, failure, self.now, id.key()));
        if matches!(request.purpose, Purpose::Apply(_)) && matches!(cause, Cause::Unknown | Cause::Transient) {
            // The new version may have landed, and must not be "repaired" back to the old one.
            state.baseline = None;
        }
        if cause == Cause::Unknown
            && let Some(document) = self.documents.get_mut(&request.record)
        {
            document.unanswered_write_until = Some(self.now + UNANSWERED_WRITE_TIMEOUT);
            self.has_unanswered_writes = true;
        }
        self.prune_due |= cause == Cause::Immutable;
        self.is_invalidated |= id.kind.as_str() == Kind::CRD;
    }
}
