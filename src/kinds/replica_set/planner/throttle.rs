//! How fast a ReplicaSet writes: slowly at first, and slower after a refusal or a crash.

use std::time::Duration;

use super::batch::LARGEST_BATCH;
use crate::model::Backoff;

const REFUSED: Backoff = Backoff::millis(250, 30_000);
const CRASHED: Backoff = Backoff::millis(1000, 300_000);
/// A member that fails this long after the last one starts a new count.
const CRASH_RESET: Duration = Duration::from_secs(600);

/// The batch size and the backoff of one verb.
#[derive(Clone, Debug, Default)]
pub(super) struct Throttle {
    /// Batches in a row that went through.
    successes: u32,
    failures: u32,
    pub not_before: Duration,
    pub failure: Option<String>,
}

impl Throttle {
    pub fn batch_size(&self) -> usize {
        2usize.saturating_pow(self.successes).min(LARGEST_BATCH)
    }

    pub fn succeed(&mut self) {
        *self = Self { successes: self.successes.saturating_add(1), ..Self::default() };
    }

    pub fn fail(&mut self, message: String, now: Duration) {
        let failures = self.failures.saturating_add(1);
        *self = Self { successes: 0, failures, not_before: now + REFUSED.after(failures), failure: Some(message) };
    }
}

/// Members that fail, and whose replacements fail too.
#[derive(Debug, Default)]
pub(super) struct CrashBackoff {
    rounds: u32,
    last: Duration,
    /// Members first seen up to this version are of a round that has been counted.
    counted: u64,
    pub not_before: Duration,
}

impl CrashBackoff {
    /// Many that fail together, as on a broken node, are one round, and the first round costs no wait.
    pub fn note(&mut self, first_version: u64, newest: u64, now: Duration) {
        if now >= self.last + CRASH_RESET {
            *self = Self::default();
        }
        if first_version > self.counted {
            let wait = if self.rounds == 0 { Duration::ZERO } else { CRASHED.after(self.rounds) };
            *self = Self { rounds: self.rounds.saturating_add(1), last: now, counted: newest, not_before: now + wait };
        }
    }
}
