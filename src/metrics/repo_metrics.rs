//! The figures of one RepoConfig.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};

use crate::{
    model::{DocumentKind, RecordName, lock},
    record::{READY, RolloutSummary, State, Status},
};

const FETCH_BUCKETS: [f64; 9] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];
const APPLY_BUCKETS: [f64; 9] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
const COMMIT_BUCKETS: [f64; 10] = [1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// Weak, so that a RepoConfig's series end with the last task that works for it.
static METERS: Mutex<BTreeMap<String, Weak<RepoMetrics>>> = Mutex::new(BTreeMap::new());

pub(super) static IS_CONFIG_LOADED: AtomicBool = AtomicBool::new(true);

/// Whether the config on disk is the one in force.
pub(crate) fn note_config(is_loaded: bool) {
    IS_CONFIG_LOADED.store(is_loaded, Ordering::Relaxed);
}

pub(crate) struct RepoMetrics {
    pub fetches: Timings,
    pub applies: Timings,
    pub commit_to_applied: Histogram,
    pub drift_repairs: Counter,
    pub notification_failures: Counter,
    /// `None` in a standby.
    pub(super) leader_state: Mutex<Option<LeaderState>>,
}

pub(crate) struct Timings {
    pub(super) durations: Histogram,
    pub(super) failures: Counter,
}

/// What only the leader knows.
#[derive(Default)]
pub(super) struct LeaderState {
    pub is_ready: bool,
    pub interval: Duration,
    pub fetched_at: Option<Timestamp>,
    pub documents: BTreeMap<RecordName, DocumentMetrics>,
}

pub(super) struct DocumentMetrics {
    pub kind: DocumentKind,
    pub state: State,
    /// Why it is not Ready.
    pub reason: Option<String>,
    pub held: usize,
    pub rollout: Option<RolloutSummary>,
}

/// Held while this process leads a RepoConfig. Dropping it ends the gauges that only the leader has.
pub(crate) struct LeaderMetrics(Arc<RepoMetrics>);

impl RepoMetrics {
    /// A RepoConfig that is edited keeps its meter.
    pub fn of(repo_config: &str) -> Arc<Self> {
        let mut all_metrics = lock(&METERS);
        all_metrics.retain(|_, metrics| metrics.strong_count() > 0);
        let metrics = all_metrics.get(repo_config).and_then(Weak::upgrade).unwrap_or_else(Self::unlisted);
        all_metrics.insert(repo_config.into(), Arc::downgrade(&metrics));
        metrics
    }

    /// One that no scrape shows.
    pub fn unlisted() -> Arc<Self> {
        Arc::new(Self {
            fetches: Timings::new(FETCH_BUCKETS),
            applies: Timings::new(APPLY_BUCKETS),
            commit_to_applied: Histogram::new(COMMIT_BUCKETS),
            drift_repairs: Counter::default(),
            notification_failures: Counter::default(),
            leader_state: Mutex::default(),
        })
    }

    pub(super) fn all() -> Vec<(String, Arc<Self>)> {
        lock(&METERS).iter().filter_map(|(name, metrics)| Some((name.clone(), metrics.upgrade()?))).collect()
    }

    pub fn lead(self: &Arc<Self>) -> LeaderMetrics {
        *lock(&self.leader_state) = Some(LeaderState::default());
        LeaderMetrics(self.clone())
    }

    /// `oldest` is the last good fetch of the repository that has gone longest without one.
    pub fn note_freshness(&self, oldest: Option<Timestamp>, interval: Duration) {
        if let Some(leader_state) = &mut *lock(&self.leader_state) {
            leader_state.fetched_at = oldest;
            leader_state.interval = interval;
        }
    }
}

impl Timings {
    fn new(buckets: impl IntoIterator<Item = f64>) -> Self {
        Self { durations: Histogram::new(buckets), failures: Counter::default() }
    }

    pub fn note(&self, took: Duration, has_failed: bool) {
        self.durations.observe(took.as_secs_f64());
        self.failures.inc_by(has_failed.into());
    }
}

impl LeaderMetrics {
    /// With no status, the record is gone.
    pub fn note(&self, record: &RecordName, status: Option<&Status>) {
        let Some(leader_state) = &mut *lock(&self.0.leader_state) else { return };
        match (record.document(), status) {
            (None, _) => leader_state.is_ready = status.is_some_and(|status| status.is(READY)),
            (Some(_), None) => {
                leader_state.documents.remove(record);
            }
            (Some(id), Some(status)) => {
                let held = status.held.as_ref().map_or(0, |held| held.count);
                leader_state.documents.insert(
                    record.clone(),
                    DocumentMetrics {
                        kind: id.kind,
                        state: State::of(status),
                        reason: if status.is(READY) {
                            None
                        } else {
                            status.condition(READY).map(|it| it.reason.clone())
                        },
                        held,
                        rollout: status.rollout_summary(record),
                    },
                );
            }
        }
    }
}

impl Drop for LeaderMetrics {
    fn drop(&mut self) {
        *lock(&self.0.leader_state) = None;
    }
}
