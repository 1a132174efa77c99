//! What a document keeps in memory about its Helm releases.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use super::entries::Teardown;
use crate::model::{Backoff, Object, ObjectId, Release, ReleaseStatus, Storage};

const RETRY: Backoff = Backoff::millis(100, 30_000);
/// A failure that a quick retry cures is not reported.
const REPORTED_ATTEMPTS: u32 = 3;

/// A release that the document wants.
#[derive(Debug)]
pub(super) struct WantedRelease {
    pub release: Arc<Release>,
    /// `None` until its Secret is written.
    pub stored: Option<ReleaseStatus>,
    /// Why its Secret cannot be written. Its objects are applied all the same.
    pub refusal: Option<String>,
    /// The cluster has another revision of this number, so the chart must be rendered again.
    pub is_stale: bool,
    pub request: RequestState,
}

/// A release that the document no longer wants.
#[derive(Debug, Default)]
pub(super) struct Uninstall {
    /// `None` until its Secret has been read.
    pub loaded: Option<LoadedRelease>,
    pub teardown: Option<Teardown>,
    /// Its `pre-delete` hooks are done, so its objects may go.
    pub is_deleting: bool,
    pub request: RequestState,
}

#[derive(Debug)]
pub(super) struct LoadedRelease {
    pub namespace: Arc<str>,
    /// Without hooks, Namespaces and CRDs, which may outlast a release or be shared.
    pub members: BTreeSet<ObjectId>,
    pub hooks: Vec<Arc<Object>>,
}

/// The one request at a time that is about a release's Secrets.
#[derive(Debug, Default)]
pub(super) struct RequestState {
    pub is_in_flight: bool,
    attempts: u32,
    failure: Option<String>,
    backoff_until: Option<Instant>,
}

impl WantedRelease {
    pub fn new(release: Arc<Release>) -> Self {
        let (stored, refusal) = match &release.storage {
            Storage::Stored(status) => (Some(*status), None),
            Storage::New { .. } => (None, None),
            Storage::Impossible(why) => (None, Some(why.clone())),
        };
        Self { release, stored, refusal, is_stale: false, request: RequestState::default() }
    }
}

impl RequestState {
    /// Whether a request may start now. If so, it counts as in flight.
    pub fn start(&mut self, now: Instant) -> bool {
        if self.is_in_flight || self.retry_at().is_some_and(|at| at > now) {
            return false;
        }
        self.is_in_flight = true;
        true
    }

    pub fn fail(&mut self, message: String, now: Instant) {
        self.is_in_flight = false;
        self.attempts = self.attempts.saturating_add(1);
        self.failure = Some(message);
        self.backoff_until = Some(now + RETRY.after(self.attempts));
    }

    /// `true` once for each backoff that has run out, whether or not the request is then made again.
    pub fn end_backoff(&mut self, now: Instant) -> bool {
        self.backoff_until.take_if(|until| *until <= now).is_some()
    }

    pub fn skip_backoff(&mut self) {
        self.failure = None;
        self.backoff_until = None;
        self.attempts = 0;
    }

    pub fn retry_at(&self) -> Option<Instant> {
        if self.is_in_flight { None } else { self.backoff_until }
    }

    pub fn reported_failure(&self) -> Option<&str> {
        if self.attempts >= REPORTED_ATTEMPTS { self.failure.as_deref() } else { None }
    }
}

#[derive(Debug, Default)]
pub(super) struct Prerequisites {
    pub objects: Vec<Arc<Object>>,
    /// Some of them are not known to exist.
    pub is_due: bool,
    pub request: RequestState,
}
