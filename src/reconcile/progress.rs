//! How far a `sync` has come, for whoever watches it.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Mode, document::Activity, reconciler::Reconciler};
use crate::record::READY;

/// Counting walks over every object, so it is not done at every step.
const PACE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub done: usize,
    /// Objects, as far as they are rendered.
    pub total: usize,
    /// What the rest is waiting for. Empty once nothing is.
    pub note: String,
    counted_at: Option<Instant>,
}

impl Progress {
    pub fn channel() -> (watch::Sender<Self>, watch::Receiver<Self>) {
        watch::channel(Self { note: "connecting".into(), ..Self::default() })
    }
}

impl Reconciler {
    pub fn report_progress(&mut self) {
        let Some(watcher) = &self.context.progress else { return };
        let counted_at = watcher.borrow().counted_at;
        if let Some(next) = counted_at.map(|at| at + PACE).filter(|next| self.now < *next) {
            return self.wake_by(next);
        }
        let mut progress = Progress { note: self.holdup(), counted_at: Some(self.now), ..Progress::default() };
        for count in self.sites.values().flat_map(|site| site.planner.object_counts()) {
            progress.done += if self.context.mode == Mode::UntilReady { count.healthy } else { count.applied };
            progress.total += count.total;
        }
        watcher.send_replace(progress);
    }

    fn holdup(&self) -> String {
        let patience = if self.context.mode == Mode::UntilReady { Activity::Hopeful } else { Activity::Waiting };
        let open = self.documents.iter().filter(|(_, document)| document.activity >= patience);
        match open.min_by_key(|(_, document)| std::cmp::Reverse(document.activity)) {
            _ if self.is_reading() => "fetching".into(),
            None => String::new(),
            Some((_, document)) if document.activity == Activity::Busy => document.id.to_string(),
            Some((record, document)) => {
                let why = self.records.status(record).condition(READY).and_then(|ready| ready.message.lines().next());
                format!("{}: {}", document.id, why.unwrap_or_default())
            }
        }
    }
}
