//! How many requests may be in flight. One that hangs, as on a dead webhook, counts only against its own document.

use std::time::{Duration, Instant};

use crate::model::{ObjectId, RecordName};

/// For one RepoConfig on one cluster.
pub(crate) const CONCURRENCY: usize = 16;
/// Repairs may go beyond the limits, so that drift does not queue behind a large rollout.
const REPAIR_RESERVE: usize = 4;
/// A request that has had no answer for this long is slow.
const SLOW: Duration = Duration::from_secs(1);
/// For a document that has a slow request.
const SLOW_CONCURRENCY: usize = 4;
/// Slow requests included. It spares a server that is slow for everyone.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    Normal,
    Repair,
}

impl Priority {
    fn reserve(self) -> usize {
        if self == Self::Repair { REPAIR_RESERVE } else { 0 }
    }
}

#[derive(Debug)]
pub(super) struct RequestLimiter {
    /// Oldest first.
    in_flight: Vec<(Instant, ObjectId, RecordName)>,
    /// Below `MAX_IN_FLIGHT` while other clusters need the room.
    most: usize,
}

impl Default for RequestLimiter {
    fn default() -> Self {
        Self { in_flight: Vec::new(), most: MAX_IN_FLIGHT }
    }
}

impl RequestLimiter {
    pub fn start(&mut self, id: &ObjectId, record: &RecordName, now: Instant) {
        self.in_flight.push((now, id.clone(), record.clone()));
    }

    pub fn end(&mut self, id: &ObjectId) {
        self.in_flight.retain(|(_, other, _)| other != id);
    }

    pub fn len(&self) -> usize {
        self.in_flight.len()
    }

    pub fn allow_more(&mut self, count: usize) {
        self.most = self.len().saturating_add(count).min(MAX_IN_FLIGHT);
    }

    /// Those that are not slow.
    pub fn count_prompt(&self, now: Instant) -> usize {
        self.len() - self.count_slow(now)
    }

    fn count_slow(&self, now: Instant) -> usize {
        self.in_flight.partition_point(|(started, ..)| *started + SLOW <= now)
    }

    pub fn has_room(&self, priority: Priority, now: Instant) -> bool {
        self.count_prompt(now) < CONCURRENCY + priority.reserve() && self.len() < self.most + priority.reserve()
    }

    /// Only the document's own limit.
    pub fn has_room_for(&self, record: &RecordName, priority: Priority, now: Instant) -> bool {
        let is_its = |(.., owner): &&(Instant, ObjectId, RecordName)| owner == record;
        let has_slow = self.in_flight[..self.count_slow(now)].iter().any(|request| is_its(&request));
        !has_slow || self.in_flight.iter().filter(is_its).count() < SLOW_CONCURRENCY + priority.reserve()
    }

    /// When there will be room, if there is none now and no answer comes.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        if self.has_room(Priority::Normal, now) {
            return None;
        }
        self.in_flight.get(self.count_slow(now)).map(|(started, ..)| *started + SLOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_hang_make_room_for_other_documents_only() {
        let mut limiter = RequestLimiter::default();
        let start = Instant::now();
        let [hanging, other] = ["a", "b"].map(RecordName::from);
        for n in 0..CONCURRENCY {
            limiter.start(&ObjectId::new("ConfigMap".into(), "a", &n.to_string()), &hanging, start);
        }
        assert!(!limiter.has_room(Priority::Normal, start) && limiter.has_room(Priority::Repair, start));
        let later = limiter.wake_at(start).unwrap();
        assert!(limiter.has_room(Priority::Normal, later));
        assert!(limiter.has_room_for(&other, Priority::Normal, later));
        assert!(!limiter.has_room_for(&hanging, Priority::Normal, later));
        assert_eq!(limiter.wake_at(later), None);
    }
}
