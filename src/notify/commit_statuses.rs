//! Telling GitHub how each commit fared. The reconciler only hands over statuses; a task of its own does the waiting.

use std::time::Duration;

use tokio::{sync::mpsc, time::Instant};

use super::backlog::{Backlog, CommitStatus, StatusRequest};
use crate::{
    config::{Location, RepoConfig},
    github::{App, CommitState, Credential, Error, Statuses, default_api_url},
    model::{Backoff, Fence, Scheme, names::short_revision},
    source::Auth,
    sys::task,
};
use tokio_util::task::AbortOnDropHandle;

const RETRY: Backoff = Backoff::millis(1_000, 300_000);
/// The wait after a refusal, unless a new status comes first: the App may have been given the permission.
const RETRY_REFUSED: Duration = Duration::from_secs(3600);
/// How long the last statuses may hold up the end of a `sync`.
const FLUSH_AFTER_SYNC: Duration = Duration::from_secs(5);
/// How long the last statuses may hold up a stop.
const FLUSH_AT_STOP: Duration = Duration::from_secs(1);

pub(crate) struct CommitStatusReporter {
    last: Option<CommitStatus>,
    sender: mpsc::UnboundedSender<CommitStatus>,
    task: AbortOnDropHandle<()>,
}

impl CommitStatusReporter {
    /// `None` if the RepoConfig has no App to post with. `revision` is the commit that the last leader had read.
    pub fn start(config: &RepoConfig, revision: &str, fence: Fence) -> Option<Self> {
        let statuses = statuses(config)?;
        // Fetching fails for the same reasons, and reports them.
        let statuses = statuses.inspect_err(|error| tracing::debug!("no commit statuses: {error}")).ok()?;
        let is_commit = revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (sender, inbox) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(task::spawn(post_statuses(
            statuses,
            fence,
            Backlog::new(is_commit.then_some(revision)),
            inbox,
        )));
        Some(Self { last: None, sender, task })
    }

    /// Waits a little for the last statuses to be posted, and less if the process is being stopped.
    pub async fn finish(self, is_stopping: bool) {
        drop(self.sender);
        let timeout = if is_stopping { FLUSH_AT_STOP } else { FLUSH_AFTER_SYNC };
        if tokio::time::timeout(timeout, self.task).await.is_err() {
            tracing::warn!("GitHub is slow to answer, so the last commit status may be missing");
        }
    }

    pub fn report(&mut self, status: Option<CommitStatus>) {
        if let Some(status) = status.filter(|status| self.last.as_ref() != Some(status)) {
            // The task outlives this sender.
            self.sender.send(self.last.insert(status).clone()).ok();
        }
    }
}

/// The client for statuses. It has an App of its own, so that no fetch waits behind a status or for its rate limit.
fn statuses(config: &RepoConfig) -> Option<Result<Statuses, Error>> {
    let Location::Git(repo) = &config.location else { return None };
    let Auth::App { app_id, key_file, api_url } = config.auth() else { return None };
    if repo.scheme() == Scheme::File {
        return None;
    }
    let app = App::new(&app_id, key_file, &api_url.unwrap_or_else(|| default_api_url(repo)));
    Some(app.and_then(|app| Statuses::new(Credential::App(app.into()), repo, format!("towline/{}", config.name))))
}

/// Ends once the sender is gone and nothing more can be posted without waiting.
async fn post_statuses(
    statuses: Statuses,
    fence: Fence,
    mut backlog: Backlog,
    mut inbox: mpsc::UnboundedReceiver<CommitStatus>,
) {
    // The inherited commit is left alone until a fetch has shown whether it is still in force.
    let Some(first) = inbox.recv().await else { return };
    backlog.handle(first);
    let mut failures = PostFailures::default();
    loop {
        while let Ok(status) = inbox.try_recv() {
            backlog.handle(status);
        }
        let pause = match backlog.next() {
            None => None,
            Some(request) => match fence.guard(run(&statuses, request)).await {
                Ok(Ok(posted)) => {
                    backlog.done(posted);
                    failures = PostFailures::default();
                    continue;
                }
                Ok(Err(error)) => Some(failures.note(&error)),
                // The Lease may yet be renewed, and has its own warning.
                Err(_) => Some(RETRY.first),
            },
        };
        if !wait(&mut backlog, &mut inbox, pause.map(|pause| Instant::now() + pause)).await {
            return;
        }
    }
}

/// The failures since the last success.
#[derive(Default)]
struct PostFailures {
    failures: u32,
    has_warned_of_refusal: bool,
    has_warned_of_outage: bool,
}

impl PostFailures {
    /// How long to wait.
    fn note(&mut self, error: &Error) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let (has_warned, wait) = match error {
            Error::NotGranted { .. } | Error::Refused { .. } => (&mut self.has_warned_of_refusal, RETRY_REFUSED),
            _ => (&mut self.has_warned_of_outage, RETRY.jittered(self.failures)),
        };
        if !std::mem::replace(has_warned, true) {
            tracing::warn!("cannot post commit statuses: {error}");
        }
        error.retry_after().unwrap_or(wait)
    }
}

/// Waits until a status changes or it is time to retry. `false` if no more can come.
async fn wait(
    backlog: &mut Backlog,
    inbox: &mut mpsc::UnboundedReceiver<CommitStatus>,
    retry_at: Option<Instant>,
) -> bool {
    loop {
        tokio::select! {
            status = inbox.recv() => match status.map(|status| backlog.handle(status)) {
                Some(true) => return true,
                Some(false) => {}
                None => return false,
            },
            () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => return true,
        }
    }
}

/// The state that the commit has afterwards.
async fn run(statuses: &Statuses, request: StatusRequest) -> Result<Option<CommitState>, Error> {
    match request {
        StatusRequest::Ask(commit) => statuses.latest(&commit).await,
        StatusRequest::Post(CommitStatus { commit, state, description }) => {
            let Some(why) = statuses.post(&commit, state, &description).await? else { return Ok(Some(state)) };
            tracing::warn!("GitHub takes no status for {}: {why}", short_revision(&commit));
            // Nothing follows a success.
            Ok(Some(CommitState::Success))
        }
    }
}
