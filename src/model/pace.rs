//! Spacing out work that nearly every event calls for, and that costs as much as there are documents or clusters.
//!
//! With gaps that grow with that number, the cost of a sync stays in line with its size.

use std::time::{Duration, Instant};

/// After a quiet time, so many turns have no gap. That is enough for a small commit.
const BURST: u32 = 8;
/// Up to so many clusters, neither steps nor reports nor record writes are spaced out by their number.
pub(crate) const FEW_CLUSTERS: usize = 16;

pub(crate) struct Pace {
    /// With no more than so many, there are no gaps.
    few: usize,
    gap_for_each: Duration,
    /// When the gaps of all turns so far will have passed.
    gaps_end_at: Instant,
}

impl Pace {
    pub fn new(few: usize, gap_for_each: Duration, now: Instant) -> Self {
        Self { few, gap_for_each, gaps_end_at: now }
    }

    /// Counts a turn that covers `count` things, or gives the time until which it must wait.
    pub fn admit(&mut self, count: usize, now: Instant) -> Result<(), Instant> {
        if count <= self.few {
            return Ok(());
        }
        let gap = self.gap_for_each.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        let left = self.gaps_end_at.saturating_duration_since(now);
        if left > gap * BURST {
            return Err(now + (left - gap * BURST));
        }
        self.gaps_end_at = now + left + gap;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_turns_are_a_gap_apart() {
        let now = Instant::now();
        let gap = Duration::from_millis(100);
        let mut pace = Pace::new(10, gap / 100, now);
        assert!((0..100).all(|_| pace.admit(10, now).is_ok()));
        assert_eq!((0..100).filter(|_| pace.admit(100, now).is_ok()).count(), 9);
        assert_eq!(pace.admit(100, now), Err(now + gap));
        assert_eq!([(); 2].map(|()| pace.admit(100, now + gap)), [Ok(()), Err(now + 2 * gap)]);
    }
}
