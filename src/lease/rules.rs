//! When a Lease may be taken.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::DURATION;
use crate::model::json::text;

/// A standby changes it to have the leader fetch.
pub(super) const NUDGE: &str = "towline.dev/fetch-requested";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Lease {
    pub version: String,
    /// Empty once it is released.
    pub holder: String,
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
    pub transitions: u64,
    pub nudge: String,
}

impl Lease {
    pub fn read(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let seconds = spec["leaseDurationSeconds"].as_u64().map(|seconds| seconds.min(u32::MAX.into()));
        Self {
            version: text(&metadata["resourceVersion"]).into(),
            holder: text(&spec["holderIdentity"]).into(),
            renewed: text(&spec["renewTime"]).parse().ok(),
            duration: seconds.map_or(DURATION, Duration::from_secs),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or(0),
            nudge: text(&metadata["annotations"][NUDGE]).into(),
        }
    }

    /// Whether the holder is alive, if its clock agrees with ours. That is never reason enough to take it.
    pub fn looks_fresh(&self, now: Timestamp) -> bool {
        self.renewed.is_some_and(|renewed| renewed.checked_add(self.duration).map_or(true, |end| now < end))
    }
}

/// What a standby has seen of another holder.
#[derive(Default)]
pub(super) struct HolderWatch {
    last: Option<(Lease, Instant)>,
    /// The Lease was renewed while it watched.
    pub saw_life: bool,
}

impl HolderWatch {
    /// The Lease that is in the way and for how long, or `None` if `me` may take it now.
    pub fn look(&mut self, seen: Option<&Lease>, me: &str, now: (Instant, Timestamp)) -> Option<(&Lease, Duration)> {
        let sign = |lease: &Lease| (lease.holder.clone(), lease.renewed);
        match seen {
            Some(lease) if lease.holder.is_empty() || lease.holder == me => self.last = None,
            Some(lease) if self.last.as_ref().is_none_or(|(last, _)| sign(last) != sign(lease)) => {
                self.saw_life = self.last.replace((lease.clone(), now.0)).is_some();
            }
            // Deleting a Lease does not tell its holder.
            _ => {}
        }
        let (lease, since) = self.last.as_ref()?;
        let patience = if lease.looks_fresh(now.1) { lease.duration } else { lease.duration.min(DURATION) };
        patience.checked_sub(now.0 - *since).filter(|left| !left.is_zero()).map(|left| (lease, left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sighting is a second and a Lease. Gives the seconds left to wait after the last.
    fn wait(parse_documents: &[(u64, Option<Lease>)]) -> Option<u64> {
        let (start, mut holder_watch, mut left) = (Instant::now(), HolderWatch::default(), None);
        for (second, lease) in parse_documents {
            let now = (start + Duration::from_secs(*second), Timestamp::from_second(*second as i64).unwrap());
            left = holder_watch.look(lease.as_ref(), "me", now).map(|(_, left)| left.as_secs());
        }
        left
    }

    fn held(holder: &str, renewed: i64) -> Option<Lease> {
        let renewed = Timestamp::from_second(renewed).ok();
        Some(Lease { holder: holder.into(), renewed, duration: DURATION, ..Lease::default() })
    }

    #[test]
    fn a_missing_released_or_own_lease_is_taken_at_once() {
        for lease in [None, held("", 0), held("me", 0)] {
            assert_eq!(wait(&[(0, lease)]), None);
        }
        assert_eq!(wait(&[(0, held("other", 0)), (1, held("", 0))]), None);
    }

    #[test]
    fn only_our_own_clock_decides_that_a_holder_is_dead() {
        for skew in [-100_000, 0, 100_000] {
            assert_eq!(wait(&[(0, held("other", skew)), (14, held("other", skew))]), Some(1));
            assert_eq!(wait(&[(0, held("other", skew)), (15, held("other", skew))]), None);
            assert_eq!(wait(&[(0, held("other", skew)), (15, held("other", skew + 2))]), Some(15));
        }
    }

    #[test]
    fn a_nudge_is_no_sign_of_life() {
        let nudged = held("other", 0).map(|lease| Lease { nudge: "now".into(), version: "2".into(), ..lease });
        assert_eq!(wait(&[(0, held("other", 0)), (15, nudged)]), None);
    }

    #[test]
    fn a_deleted_lease_is_waited_out() {
        assert_eq!(wait(&[(0, held("other", 0)), (5, None)]), Some(10));
        assert_eq!(wait(&[(0, held("other", 0)), (15, None)]), None);
    }

    #[test]
    fn a_longer_duration_is_honoured_until_it_has_run_out() {
        let long = |renewed| held("other", renewed).map(|lease| Lease { duration: Duration::from_secs(600), ..lease });
        assert_eq!(wait(&[(0, long(0)), (100, long(0))]), Some(500));
        assert_eq!(wait(&[(0, long(-1000))]), Some(15));
    }
}
