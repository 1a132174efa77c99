//! The figures of one RepoConfig.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};

use super::lock;
use crate::{
    model::{DocumentKind, RecordName},
    record::{READY, State, Status},
};

const FETCH_BUCKETS: [f64; 9] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];
const APPLY_BUCKETS: [f64; 9] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
const COMMIT_BUCKETS: [f64; 10] = [1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// Weak, so that a RepoConfig's series end with the last task that works for it.
static METERS: Mutex<BTreeMap<String, Weak<Meter>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Meter {
    pub fetches: Timings,
    pub applies: Timings,
    pub commit_to_applied: Histogram,
    pub drift_repairs: Counter,
    /// `None` in a standby.
    pub(super) view: Mutex<Option<View>>,
}

pub(crate) struct Timings {
    pub(super) durations: Histogram,
    pub(super) failures: Counter,
}

/// What only the leader knows.
#[derive(Default)]
pub(super) struct View {
    pub is_ready: bool,
    pub interval: Duration,
    pub fetched_at: Option<Timestamp>,
    pub documents: BTreeMap<RecordName, DocumentMetrics>,
}

pub(super) struct DocumentMetrics {
    pub kind: DocumentKind,
    pub state: State,
    pub held: usize,
}

/// A time of leading. The gauges end with it.
pub(crate) struct LeaderMetrics(Arc<Meter>);

impl Meter {
    /// A RepoConfig that is edited keeps its meter.
    pub fn of(repo_config: &str) -> Arc<Self> {
        let mut meters = lock(&METERS);
        meters.retain(|_, meter| meter.strong_count() > 0);
        let meter = meters.get(repo_config).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Self {
                fetches: Timings::new(FETCH_BUCKETS),
                applies: Timings::new(APPLY_BUCKETS),
                commit_to_applied: Histogram::new(COMMIT_BUCKETS),
                drift_repairs: Counter::default(),
                view: Mutex::default(),
            })
        });
        meters.insert(repo_config.into(), Arc::downgrade(&meter));
        meter
    }

    pub(super) fn all() -> Vec<(String, Arc<Self>)> {
        lock(&METERS).iter().filter_map(|(name, meter)| Some((name.clone(), meter.upgrade()?))).collect()
    }

    pub fn lead(self: &Arc<Self>) -> LeaderMetrics {
        *lock(&self.view) = Some(View::default());
        LeaderMetrics(self.clone())
    }

    /// `oldest` is the last good fetch of the repository that has gone longest without one.
    pub fn note_freshness(&self, oldest: Option<Timestamp>, interval: Duration) {
        lock(&self.view).iter_mut().for_each(|view| (view.fetched_at, view.interval) = (oldest, interval));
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
        let Some(view) = &mut *lock(&self.0.view) else { return };
        match (record.document(), status) {
            (None, _) => view.is_ready = status.is_some_and(|status| status.is(READY)),
            (Some(_), None) => drop(view.documents.remove(record)),
            (Some(id), Some(status)) => {
                let held = status.held.as_ref().map_or(0, |held| held.count);
                view.documents
                    .insert(record.clone(), DocumentMetrics { kind: id.kind, state: State::of(status), held });
            }
        }
    }
}

impl Drop for LeaderMetrics {
    fn drop(&mut self) {
        *lock(&self.0.view) = None;
    }
}
