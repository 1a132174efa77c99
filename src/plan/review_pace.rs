//! How often a planner reviews all of its documents.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::model::{Pace, RecordName};

/// So few documents are reviewed whenever something has changed.
const FEW: usize = 32;
const GAP_FOR_EACH_DOCUMENT: Duration = Duration::from_micros(200);

pub(super) struct ReviewPace {
    pace: Pace,
    /// Set while a review is due, and has to wait.
    pub put_off_until: Option<Instant>,
    /// The documents that have changed since the last review, and that need not wait for the next one to be applied.
    pub changed: BTreeSet<RecordName>,
    /// The documents whose reports were read while a review was put off.
    pub reported: BTreeSet<RecordName>,
}

impl ReviewPace {
    pub fn new(now: Instant) -> Self {
        let pace = Pace::new(FEW, GAP_FOR_EACH_DOCUMENT, now);
        Self { pace, put_off_until: None, changed: BTreeSet::new(), reported: BTreeSet::new() }
    }

    /// Lets a simulation with few documents meet the gaps.
    #[cfg(test)]
    pub fn for_any_number(now: Instant) -> Self {
        Self { pace: Pace::new(0, GAP_FOR_EACH_DOCUMENT, now), ..Self::new(now) }
    }

    /// Whether a review may begin now. If so, it is counted.
    pub fn admit(&mut self, documents: usize, now: Instant) -> bool {
        self.put_off_until = self.pace.admit(documents, now).err();
        self.put_off_until.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_review_of_many_documents_is_put_off_and_only_for_their_gap() {
        let now = Instant::now();
        let mut pace = ReviewPace::new(now);
        assert!((0..100).all(|_| pace.admit(FEW, now)));
        assert!(!(0..100).all(|_| pace.admit(1000, now)));
        let later = now + GAP_FOR_EACH_DOCUMENT * 1000;
        assert_eq!(pace.put_off_until, Some(later));
        assert!(pace.admit(1000, later));
        assert_eq!(pace.put_off_until, None);
    }
}
