//! Counting how far a `sync` has come, for its progress bar.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{
    clusters::Clusters,
    context::{Mode, Progress},
    pipeline::Pipeline,
    status_writer::{Activity, StatusWriter},
};
use crate::record::READY;

/// Counting walks over every object, so it is not done at every step.
const PACE: Duration = Duration::from_millis(100);

pub(super) struct ProgressCounter {
    sender: watch::Sender<Progress>,
    mode: Mode,
    counted_at: Option<Instant>,
    is_stale: bool,
}

impl ProgressCounter {
    pub fn new(sender: watch::Sender<Progress>, mode: Mode) -> Self {
        Self { sender, mode, counted_at: None, is_stale: false }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        if self.is_stale { self.counted_at.map(|at| at + PACE) } else { None }
    }

    pub fn update(&mut self, pipeline: &Pipeline, clusters: &Clusters, status: &StatusWriter, now: Instant) {
        self.is_stale = self.counted_at.is_some_and(|at| now < at + PACE);
        if self.is_stale {
            return;
        }
        self.counted_at = Some(now);
        let mut progress = Progress { note: self.note(pipeline, status), ..Progress::default() };
        for count in clusters.iter().flat_map(|(_, sync)| sync.planner().object_counts()) {
            progress.done += if self.mode == Mode::UntilReady { count.healthy } else { count.applied };
            progress.total += count.total;
        }
        self.sender.send_replace(progress);
    }

    /// What the sync is waiting for.
    fn note(&self, pipeline: &Pipeline, status: &StatusWriter) -> String {
        if pipeline.is_reading() {
            return "fetching".into();
        }
        let busiest = pipeline.documents().iter().min_by_key(|(record, _)| std::cmp::Reverse(status.activity(record)));
        let Some((record, document)) = busiest else { return String::new() };
        let activity = status.activity(record);
        if activity == Activity::Busy {
            return document.id().to_string();
        }
        if activity < awaited_activity(self.mode) {
            return String::new();
        }
        let ready = status.records().status(record).condition(READY);
        format!("{}: {}", document.id(), ready.and_then(|ready| ready.message.lines().next()).unwrap_or_default())
    }
}

/// A `sync` goes on while any document has this activity, or a greater one.
pub(super) fn awaited_activity(mode: Mode) -> Activity {
    if mode == Mode::UntilReady { Activity::MayRecover } else { Activity::Waiting }
}
