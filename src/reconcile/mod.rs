//! Keeping one RepoConfig, for `run` and `sync` alike.
//!
//! One reconciler owns all of a RepoConfig's state and never waits for I/O. Fetches, renders, watches and requests run as
//! tasks, and come back as messages. After each batch of those it takes one step: it tells each cluster's planner what
//! the documents want (`update_desired`), starts what the planners ask for (`site`), and brings the records in line (`report`).

mod changes;
mod commit_status;
mod controllers;
mod counts;
mod document;
mod drive;
mod earlier;
mod fetcher;
mod gates;
mod mailbox;
mod progress;
mod reading;
mod reconciler;
mod records;
mod report;
mod requests;
mod site;
mod sources;
mod status;
mod stored;
mod strays;
mod summary;
mod update_desired;
mod watches;

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use counts::ChangeCounts;
pub(crate) use drive::run;
pub(crate) use fetcher::Following;
pub(crate) use progress::Progress;
pub(crate) use summary::Summary;

use crate::{cluster::Members, config::RepoConfig, metrics::Meter};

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

#[derive(Clone)]
pub(crate) struct ReconcilerContext {
    pub config: Arc<RepoConfig>,
    pub mode: Mode,
    pub meter: Arc<Meter>,
    pub progress: Option<watch::Sender<Progress>>,
    pub work_dir: PathBuf,
    pub members: watch::Receiver<Members>,
    /// Fetch now, and retry whatever is backing off.
    pub trigger: Arc<Notify>,
    /// Asks the daemon to read its config again.
    pub reload: Arc<Notify>,
    pub following: Following,
    /// Finish the requests in flight, and return.
    pub stop: CancellationToken,
}
