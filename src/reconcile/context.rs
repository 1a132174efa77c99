//! What a command or the daemon gives a reconciler.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::choice::Choice;
use crate::{
    cluster::Members, config::RepoConfig, lease::Replica, metrics::RepoMetrics, model::RepoUrl, plan::NameOrigin,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Until stopped, fetching at this interval unless the RepoConfig has its own.
    Forever(Duration),
    /// Until everything is applied.
    UntilSynced,
    UntilReady,
    /// Until it is known what a sync would do. Nothing is written.
    Preview,
}

impl Mode {
    pub(super) fn is_daemon(self) -> bool {
        matches!(self, Self::Forever(_))
    }
}

#[derive(Clone)]
pub(crate) struct ReconcilerContext {
    pub config: Arc<RepoConfig>,
    pub name_origin: NameOrigin,
    pub mode: Mode,
    pub choice: Choice,
    pub metrics: Arc<RepoMetrics>,
    pub progress: Option<watch::Sender<Progress>>,
    pub work_dir: PathBuf,
    pub members: watch::Receiver<Members>,
    /// Fetch now, and retry whatever is backing off.
    pub trigger: Arc<Notify>,
    /// Asks the daemon to read its config again.
    pub reload: Arc<Notify>,
    pub following: Following,
    /// `None` unless a daemon is to share its RepoConfigs with others.
    pub replica: Option<Arc<Replica>>,
    /// Finish the requests in flight, and return.
    pub stop: CancellationToken,
}

/// The repositories that a reconciler reads, for webhooks to match. `None` while there is no reconciler.
pub(crate) type Following = watch::Sender<Option<BTreeSet<RepoUrl>>>;

/// How far a `sync` has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub done: usize,
    /// Objects, as far as they are rendered.
    pub total: usize,
    /// What the rest is waiting for. Empty once nothing is.
    pub note: String,
}

impl Progress {
    pub fn channel() -> (watch::Sender<Self>, watch::Receiver<Self>) {
        watch::channel(Self { note: "connecting".into(), ..Self::default() })
    }
}
