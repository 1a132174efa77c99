//! How often a planner reviews all of its documents.
//!
//! A review costs as much as there are documents, and nearly every event calls for one. So in a busy time they are
//! spaced by the number of documents, which keeps the cost of a sync in line with its size.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::model::RecordName;

/// So few documents are reviewed whenever something has changed.
const FEW: usize = 32;
const GAP_FOR_EACH_DOCUMENT: Duration = Duration::from_micros(50);
/// After a quiet time, so many reviews have no gap. That is enough for a small commit.
const BURST: u32 = 8;

pub(super) struct ReviewPace {
    few: usize,
    /// When the gaps of all reviews so far will have passed.
    paid_at: Instant,
    /// Set while a review is due, and has to wait.
    pub put_off_until: Option<Instant>,
    /// The documents that have changed since the last review, and that need not wait for the next one to be applied.
    pub changed: BTreeSet<RecordName>,
    /// The documents whose reports were read while a review was put off.
    pub reported: BTreeSet<RecordName>,
}

impl ReviewPace {
    pub fn new(now: Instant) -> Self {
        Self { few: FEW, paid_at: now, put_off_until: None, changed: BTreeSet::new(), reported: BTreeSet::new() }
    }

    /// Lets a simulation with few documents meet the gaps.
    #[cfg(test)]
    pub fn for_any_number(now: Instant) -> Self {
        Self { few: 0, ..Self::new(now) }
    }

    /// Whether a review may begin now. If so, it is counted.
    pub fn admit(&mut self, documents: usize, now: Instant) -> bool {
        self.put_off_until = None;
        if documents <= self.few {
            return true;
        }
        let gap = GAP_FOR_EACH_DOCUMENT.saturating_mul(documents.try_into().unwrap_or(u32::MAX));
        let owed = self.paid_at.saturating_duration_since(now);
        if owed > gap * BURST {
            self.put_off_until = Some(now + (owed - gap * BURST));
            return false;
        }
        self.paid_at = now + owed + gap;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_times_the_documents_for_ten_times_as_long_get_as_many_reviews() {
        let reviews = |documents: usize| {
            let start = Instant::now();
            let mut pace = ReviewPace::new(start);
            (0..documents as u64).filter(|n| pace.admit(documents, start + Duration::from_millis(*n))).count()
        };
        assert_eq!([reviews(FEW), reviews(1_000), reviews(10_000)], [FEW, 28, 28]);
    }
}
