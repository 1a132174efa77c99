//! All that a planner knows of one object: who wants it, what is live, and what was last applied.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::model::{Backoff, Cause, Digest, Failure, Live, Object, ObjectId, RecordName, Removal, marks::ApplyRule};

const QUICK_RETRY: Backoff = Backoff::millis(50, 30_000);
const SLOW_RETRY: Backoff = Backoff::millis(1_000, 120_000);
const FIGHT_BACKOFF: Backoff = Backoff::millis(250, 60_000);
/// This many repairs in a row, each undone within `FIGHT_WINDOW`, are a fight.
const FIGHT_ROUNDS: u32 = 10;
const FIGHT_WINDOW: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct ObjectState {
    pub live: Option<Live>,
    /// The newest version seen. Replies and watch events race, and the older must not overwrite the newer.
    newest_version: u64,
    /// Each document that wants the object, with the object's index among that document's entries.
    pub wanted_by: Vec<(RecordName, usize)>,
    pub baseline: Option<Baseline>,
    pub in_flight: Option<Box<InFlightRequest>>,
    /// The failures to apply a new version, or to remove the object.
    pub retry_state: Option<Box<RetryState>>,
    pub repair_retry_state: Option<Box<RetryState>>,
    pub fight: Option<Box<Fight>>,
    /// The manager that last edited it, since the baseline.
    pub editor: Option<Box<str>>,
    pub approved: Option<Removal>,
    pub may_recreate: bool,
    /// The object has been wanted, so it is watched whoever has marked it.
    pub is_of_interest: bool,
    /// The UID of a failed Job or Pod that someone asked to have run again.
    pub rerun: Option<Arc<str>>,
    /// When the object was first seen to have failed.
    pub failed_at: Option<Instant>,
}

/// What towline last wrote, and how the object looked then.
#[derive(Debug)]
pub(super) struct Baseline {
    pub record: RecordName,
    pub object: Arc<Object>,
    /// `None` for what an earlier process wrote, which may have been edited since.
    pub state: Option<u64>,
    /// What an earlier process may have written instead, newest first.
    pub older: Vec<Arc<Object>>,
    /// With `drift: report`, what the last dry run found.
    pub comparison: Option<Box<Comparison>>,
}

#[derive(Debug)]
pub(super) struct Comparison {
    /// `Live::state` at the time, or `None` if the object was missing.
    pub state: Option<u64>,
    pub differs: bool,
}

#[derive(Debug)]
pub(super) struct InFlightRequest {
    pub record: RecordName,
    pub purpose: Purpose,
    pub before: Option<Live>,
}

#[derive(Debug)]
pub(super) enum Purpose {
    Apply(Arc<Object>),
    Repair(Arc<Object>),
    /// A step that removes a hook.
    RemoveHook(Arc<Object>),
    Remove,
}

#[derive(Debug)]
pub(super) struct RetryState {
    /// The document and version that failed; `None` for a removal.
    pub subject: Option<(RecordName, Digest)>,
    pub failure: Failure,
    pub attempts: u32,
    pub retry_at: Instant,
}

impl RetryState {
    /// `spread` is a number that differs between objects, so that their retries do not come together.
    pub fn after(
        last: Option<Box<Self>>,
        subject: Option<(RecordName, Digest)>,
        failure: Failure,
        now: Instant,
        spread: u64,
    ) -> Box<Self> {
        let attempts = last.filter(|last| last.subject == subject).map_or(0, |last| last.attempts).saturating_add(1);
        let backoff = if matches!(failure.cause, Cause::Refused | Cause::Immutable) { SLOW_RETRY } else { QUICK_RETRY };
        let wait = backoff.after(attempts).mul_f64(1.0 - (spread % 256) as f64 / 1024.0);
        Box::new(Self { subject, failure, attempts, retry_at: now + wait })
    }

    /// A blip that a quick retry cures is not worth anyone's attention.
    pub fn is_reported(&self) -> bool {
        match self.failure.cause {
            Cause::Refused | Cause::Immutable => self.attempts >= 1,
            Cause::Unknown => self.attempts >= 2,
            Cause::Missing | Cause::Transient => self.attempts >= 5,
        }
    }
}

/// Recent repairs of one object.
#[derive(Debug)]
pub(super) struct Fight {
    rounds: u32,
    pub opponent: Option<Box<str>>,
    pub resume_at: Instant,
}

impl Fight {
    pub fn after(last: Option<Box<Self>>, opponent: Option<Box<str>>, now: Instant) -> Box<Self> {
        let rounds = last.map_or(0, |last| last.rounds).saturating_add(1);
        let wait = rounds.checked_sub(FIGHT_ROUNDS).map_or(Duration::ZERO, |over| FIGHT_BACKOFF.after(over + 1));
        Box::new(Self { rounds, opponent, resume_at: now + wait })
    }

    pub fn is_reported(&self) -> bool {
        self.rounds >= FIGHT_ROUNDS
    }

    pub fn ends_at(&self) -> Instant {
        self.resume_at + FIGHT_WINDOW
    }
}

impl ObjectState {
    /// Takes in a version of the object, or with `exists` false its removal, unless a newer one is known.
    pub fn see(&mut self, live: Live, exists: bool) {
        if self.knows(&live) && (exists || live.age() != Some(self.newest_version)) {
            return;
        }
        self.newest_version = live.age().unwrap_or(0);
        let known = self.live.as_ref().map_or(&[][..], |old| &old.editors);
        if let Some((name, _)) = live.editors.iter().find(|editor| !known.contains(editor)) {
            self.editor = Some(name.clone());
        }
        self.live = exists.then_some(live);
    }

    /// Whether this version, or a newer one, has been taken in.
    pub fn knows(&self, live: &Live) -> bool {
        live.age().is_some_and(|age| age <= self.newest_version)
    }

    /// A list is believed whatever its versions, since they go backwards when a cluster is restored.
    pub fn reset(&mut self, live: Option<Live>) {
        self.newest_version = 0;
        match live {
            Some(live) => self.see(live, true),
            None => self.live = None,
        }
    }

    pub fn is_wanted_by(&self, record: &RecordName) -> bool {
        self.wanted_by.iter().any(|(wanting, _)| wanting == record)
    }

    pub fn has_applied(&self, record: &RecordName, object: &Object) -> bool {
        self.baseline.as_ref().is_some_and(|last| last.record == *record && last.object.digest == object.digest)
    }

    pub fn reported_drift(&self) -> Option<&Comparison> {
        self.baseline.as_ref()?.comparison.as_deref().filter(|comparison| comparison.differs)
    }

    /// Whether the object may have changed since it was last applied or compared.
    pub fn has_drifted(&self) -> bool {
        if let Some(comparison) = self.baseline.as_ref().and_then(|baseline| baseline.comparison.as_ref()) {
            return self.live.as_ref().map(|live| live.state) != comparison.state;
        }
        match (&self.baseline, &self.live) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(last), Some(live)) if last.object.rules.apply == ApplyRule::Once => live.owner.is_none(),
            (Some(last), Some(live)) => Some(live.state) != last.state,
        }
    }

    /// Some towline has written the object, and it is not being deleted.
    pub fn is_marked(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.owner.is_some() && !live.terminating)
    }

    pub fn is_suspended(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.suspended_by.is_some())
    }

    /// Has the watch report this object from now on, whoever has marked it.
    pub fn note_interest(&mut self, id: &ObjectId, interests: &mut Vec<(ObjectId, bool)>) {
        if !self.is_of_interest {
            self.is_of_interest = true;
            interests.push((id.clone(), true));
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.terminating)
    }

    pub fn retry_state_with(&self, record: &RecordName, object: &Object) -> Option<&RetryState> {
        let about = |(who, digest): &(RecordName, Digest)| who == record && *digest == object.digest;
        self.retry_state.as_deref().filter(|retry_state| retry_state.subject.as_ref().is_some_and(about))
    }

    pub fn weight(&self) -> usize {
        self.live.as_ref().map_or(1, Live::weight)
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_none() && self.wanted_by.is_empty() && self.in_flight.is_none() && self.baseline.is_none()
    }
}
