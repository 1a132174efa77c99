//! When a Lease must be renewed, and when it may be taken.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use crate::model::json::text;

pub(super) const RENEW_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const LEASE_DURATION: Duration = Duration::from_secs(15);

/// A standby changes this annotation to have the leader fetch.
pub(super) const FETCH_REQUESTED: &str = "towline.dev/fetch-requested";
/// The holder's `Replica::mark`, a space, and its identity. An earlier release leaves it as it finds it.
pub(super) const REPLICA: &str = "towline.dev/replica";
/// The identity of a standby that asks for the Lease.
pub(super) const HANDOVER_REQUESTED: &str = "towline.dev/handover-requested";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Lease {
    pub version: String,
    /// Empty once the Lease is released.
    pub holder: String,
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
    pub transitions: u64,
    pub fetch_request: String,
    /// The holder's `Replica::mark`, if it wrote one.
    pub replica: String,
    pub handover_request: String,
}

impl Lease {
    pub fn read(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let seconds = spec["leaseDurationSeconds"].as_u64().map(|seconds| seconds.min(u32::MAX.into()));
        let replica = text(&metadata["annotations"][REPLICA]).split_once(' ');
        let replica = replica.filter(|(_, holder)| spec["holderIdentity"] == *holder).map_or("", |(mark, _)| mark);
        Self {
            replica: replica.into(),
            handover_request: text(&metadata["annotations"][HANDOVER_REQUESTED]).into(),
            version: text(&metadata["resourceVersion"]).into(),
            holder: text(&spec["holderIdentity"]).into(),
            renewed: text(&spec["renewTime"]).parse().ok(),
            duration: seconds.map_or(LEASE_DURATION, Duration::from_secs),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or(0),
            fetch_request: text(&metadata["annotations"][FETCH_REQUESTED]).into(),
        }
    }

    /// Whether the holder is alive, if its clock agrees with ours. That is never reason enough to take it.
    pub fn looks_fresh(&self, now: Timestamp) -> bool {
        self.renewed.is_some_and(|renewed| renewed.checked_add(self.duration).map_or(true, |end| now < end))
    }
}

/// What a standby has seen of another holder.
#[derive(Default)]
pub(super) struct ObservedHolder {
    last: Option<(Lease, Instant)>,
    /// The Lease was renewed while the standby watched.
    pub saw_renewal: bool,
}

impl ObservedHolder {
    /// The Lease that is in the way and for how long, or `None` if `me` may take it now.
    pub fn observe(
        &mut self,
        seen: Option<&Lease>,
        me: &str,
        now: Instant,
        wall_clock: Timestamp,
    ) -> Option<(&Lease, Duration)> {
        let renewal = |lease: &Lease| (lease.holder.clone(), lease.renewed);
        match seen {
            Some(lease) if lease.holder.is_empty() || lease.holder == me => self.last = None,
            Some(lease) if self.last.as_ref().is_none_or(|(last, _)| renewal(last) != renewal(lease)) => {
                self.saw_renewal = self.last.replace((lease.clone(), now)).is_some();
            }
            // Deleting a Lease does not tell its holder.
            _ => {}
        }
        let (lease, since) = self.last.as_ref()?;
        let duration = if lease.looks_fresh(wall_clock) { lease.duration } else { lease.duration.min(LEASE_DURATION) };
        let left = duration.saturating_sub(now - *since);
        if left.is_zero() { None } else { Some((lease, left)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::fixtures::fixture;

    /// Each observation is a second and a Lease. Gives the seconds left to wait after the last.
    fn wait(observations: &[(u64, Option<Lease>)]) -> Option<u64> {
        let start = Instant::now();
        let mut observed = ObservedHolder::default();
        let mut left = None;
        for (second, lease) in observations {
            let now = start + Duration::from_secs(*second);
            let wall_clock = Timestamp::from_second(*second as i64).unwrap();
            left = observed.observe(lease.as_ref(), "me", now, wall_clock).map(|(_, left)| left.as_secs());
        }
        left
    }

    fn held(holder: &str, renewed: i64) -> Option<Lease> {
        let renewed = Timestamp::from_second(renewed).ok();
        Some(Lease { holder: holder.into(), renewed, duration: LEASE_DURATION, ..Lease::default() })
    }

    /// During an upgrade, the pods of two releases share their Leases.
    #[test]
    fn a_stored_lease_opens_whole() {
        let expected = Lease {
            version: "405".into(),
            holder: "vm_ff306f54ec430358".into(),
            renewed: Some("2026-12-31T09:40:12.235466Z".parse().unwrap()),
            duration: Duration::from_secs(15),
            transitions: 0,
            fetch_request: "2026-12-31T09:40:16.270245Z".into(),
            replica: "510456e62900087d/c3fbf3a2fec180a2".into(),
            handover_request: "vm_0b4927608c49cf4f".into(),
        };
        assert_eq!(Lease::read(&fixture("../v4/lease.json")), expected);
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
    fn a_fetch_request_is_no_sign_of_life() {
        let requested =
            held("other", 0).map(|lease| Lease { fetch_request: "now".into(), version: "2".into(), ..lease });
        assert_eq!(wait(&[(0, held("other", 0)), (15, requested)]), None);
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
