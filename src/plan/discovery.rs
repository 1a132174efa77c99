//! When to read the list of API resources again, because a kind that is needed is not in it.

use std::{collections::BTreeSet, time::Instant};

use crate::model::{Backoff, Kind};

const REDISCOVERY: Backoff = Backoff::millis(50, 5_000);

/// A kind shows in the list of API resources a moment after its CRD is established, and after an API server starts.
pub(super) const DISCOVERY_ATTEMPTS: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Discovery {
    /// Kinds, some with a version, that are needed but not served.
    pub missing: BTreeSet<(Kind, Option<Box<str>>)>,
    /// Reads that began since something went missing.
    pub reads: u32,
    next_at: Option<Instant>,
    /// Whether the read in flight counts towards `reads`.
    in_flight: Option<bool>,
}

impl Discovery {
    pub fn restart(&mut self) {
        self.reads = 0;
        self.next_at = None;
        if self.in_flight.is_some() {
            self.in_flight = Some(false);
        }
    }

    pub fn skip_backoff(&mut self) {
        self.next_at = None;
    }

    pub fn wake_at(&self) -> Option<Instant> {
        if self.missing.is_empty() || self.in_flight.is_some() {
            return None;
        }
        self.next_at
    }

    pub fn start(&mut self, now: Instant) -> bool {
        let due = !self.missing.is_empty() && self.in_flight.is_none() && self.next_at.is_none_or(|at| at <= now);
        if due {
            self.in_flight = Some(true);
        }
        due
    }

    /// Notes that the read in flight has ended, with or without success.
    pub fn finish(&mut self, now: Instant) {
        if self.in_flight.take() == Some(true) {
            self.reads = self.reads.saturating_add(1);
            self.next_at = Some(now + REDISCOVERY.after(self.reads));
        }
    }
}
