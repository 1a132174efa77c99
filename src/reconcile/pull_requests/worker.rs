//! Keeping each open pull request's comment and status in line with its plan.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{
    Branch,
    comment::{self, Finding, Verdict},
    planning,
};
use crate::{
    config::RepoConfig,
    github::{Comment, KnownPulls, OpenPull, Reviews, Statuses},
    model::{Backoff, Digest, Fence, GitRef, RepoUrl},
    reconcile::{RenderedCommit, context::ReconcilerContext, documents::Seed, inspect::render_from},
    render::{Isolation, Purpose, Reached, RenderEnv},
    source::{Merged, Proposal, Repositories, Snapshot},
    sys::task::off_thread,
};

const RENDER_DEADLINE: Duration = Duration::from_secs(600);
const RETRY: Backoff = Backoff::millis(2_000, 3_600_000);
/// GitHub asks for a second between writes once there are many, and takes 80 a minute.
const WRITE_GAP: Duration = Duration::from_secs(1);
const WRITE_BURST: u32 = 10;

pub(super) struct Worker {
    config: Arc<RepoConfig>,
    work_dir: PathBuf,
    url: RepoUrl,
    /// The reconciler's own, whose mirror a pull request is fetched against.
    repositories: Arc<Repositories>,
    /// With an App of its own, so that no fetch waits behind a comment or for its rate limit.
    for_api: Repositories,
    fence: Fence,
    known: KnownPulls,
    pulls: BTreeMap<u64, PullState>,
    /// What the last render of the branch left. It is dropped while no pull request is open.
    seed: Arc<Seed>,
    reached: Arc<Reached>,
    /// When the gaps of all writes so far will have passed.
    writes_paid_at: Instant,
    last_error: String,
}

#[derive(Default)]
struct PullState {
    head: String,
    proposal: Option<Proposal>,
    /// The outer `None` holds until the comments have been searched.
    comment: Option<Option<Comment>>,
    /// What the comment and the status of `head` say.
    published: Option<Verdict>,
    /// Stands for the branch that this is up to date with.
    planned_for: Option<Digest>,
    failures: u32,
    retry_at: Option<Instant>,
}

struct Clients {
    reviews: Reviews,
    statuses: Statuses,
}

impl Worker {
    pub fn new(context: &ReconcilerContext, url: &RepoUrl, repositories: Arc<Repositories>, fence: Fence) -> Self {
        Self {
            config: context.config.clone(),
            work_dir: context.work_dir.clone(),
            url: url.clone(),
            repositories,
            for_api: context.config.repositories(&context.work_dir),
            fence,
            known: KnownPulls::default(),
            pulls: BTreeMap::new(),
            seed: Arc::default(),
            reached: Arc::default(),
            writes_paid_at: Instant::now(),
            last_error: String::new(),
        }
    }

    pub async fn run(mut self, mut rounds: watch::Receiver<Option<Branch>>) {
        while rounds.changed().await.is_ok() {
            let Some(branch) = rounds.borrow_and_update().clone() else { continue };
            let error = Box::pin(self.round(&branch, &rounds)).await.err().unwrap_or_default();
            if !error.is_empty() && error != self.last_error {
                tracing::warn!("cannot plan pull requests: {error}");
            }
            self.last_error = error;
        }
    }

    async fn round(&mut self, branch: &Branch, rounds: &watch::Receiver<Option<Branch>>) -> Result<(), String> {
        let credential = self.for_api.credential_for(&self.url).map_err(|error| error.to_string())?;
        let context = format!("towline/{}/plan", self.config.name);
        let clients = Clients {
            reviews: Reviews::new(credential.clone(), &self.url).map_err(|error| error.to_string())?,
            statuses: Statuses::new(credential, &self.url, context).map_err(|error| error.to_string())?,
        };
        let name = match self.url.reference() {
            GitRef::Named(name) => Some(name.trim_start_matches("refs/heads/")),
            _ => None,
        };
        let open = clients.reviews.open(name, &mut self.known).await.map_err(|error| error.to_string())?;
        self.follow(open);

        let key = Digest::of([format!("{} {:?}", branch.snapshot.revision(), branch.clusters)]);
        let is_due = |it: &PullState| it.planned_for != Some(key) && it.retry_at.is_none_or(|at| at <= Instant::now());
        let mut due: Vec<_> = self.pulls.iter().filter(|(_, state)| is_due(state)).collect();
        // Someone is waiting for those that have just been pushed.
        due.sort_by_key(|(number, state)| (state.published.is_some(), std::cmp::Reverse(**number)));
        let due: Vec<_> = due.into_iter().map(|(number, _)| *number).collect();
        if due.is_empty() {
            return Ok(());
        }
        self.reached.begin(&branch.fetched);
        let (before, seed) = self.render(branch, branch.snapshot.clone(), true).await?.ok_or(TOO_SLOW)?;
        self.seed = seed.into();
        let before = Arc::new(before);
        for number in due {
            let Some(mut state) = self.pulls.remove(&number) else { continue };
            let updated = self.update(number, &mut state, (branch, &before), &clients).await;
            state.note(number, updated.map(|()| key));
            self.pulls.insert(number, state);
            // A newer list goes first, and the rest are still due then.
            if rounds.has_changed().unwrap_or(true) {
                break;
            }
        }
        Ok(())
    }

    fn follow(&mut self, open: Vec<OpenPull>) {
        let mut old = std::mem::take(&mut self.pulls);
        for OpenPull { number, head_commit } in open {
            let mut state = old.remove(&number).unwrap_or_default();
            if state.head != head_commit {
                state = PullState { head: head_commit, comment: state.comment, ..PullState::default() };
            }
            self.pulls.insert(number, state);
        }
        if self.pulls.is_empty() {
            self.seed = Arc::default();
            self.reached = Arc::default();
        }
    }

    /// `None` if it takes too long.
    async fn render(
        &self,
        branch: &Branch,
        own: Snapshot,
        is_branch: bool,
    ) -> Result<Option<(RenderedCommit, Seed)>, String> {
        let mut env = RenderEnv::new(self.config.clone(), &self.work_dir, Purpose::Inspect);
        env.repositories = self.repositories.clone();
        env.isolation = Some(Isolation { own, is_branch, reached: self.reached.clone() }.into());
        let rendering = Box::pin(render_from(env, branch.clusters.clone(), self.seed.clone()));
        tokio::time::timeout(RENDER_DEADLINE, rendering).await.ok().transpose()
    }

    async fn update(
        &mut self,
        number: u64,
        state: &mut PullState,
        (branch, before): (&Branch, &Arc<RenderedCommit>),
        clients: &Clients,
    ) -> Result<(), String> {
        let finding = match self.merge(state, branch.snapshot.revision(), clients).await? {
            Err(finding) => finding,
            Ok(merged) => match self.render(branch, merged, false).await {
                Ok(Some((after, _))) => {
                    let before = before.clone();
                    let branch = branch.clone();
                    let config = self.config.clone();
                    Finding::Plan(off_thread(move || planning::plan(&before, &after, &branch, &config)).await)
                }
                Ok(None) => Finding::Unplannable(TOO_SLOW),
                Err(unreadable) => Finding::Plan(planning::Plan::failed(unreadable)),
            },
        };
        let name = self.config.name.clone();
        let head = state.head.clone();
        let verdict = off_thread(move || comment::verdict(&name, &head, &finding)).await;
        if state.published.as_ref() != Some(&verdict) {
            self.publish(number, state, &verdict, clients).await?;
            state.published = Some(verdict);
        }
        Ok(())
    }

    /// The branch with the pull request merged in, or why there is no such thing.
    async fn merge(
        &self,
        state: &mut PullState,
        base: &str,
        clients: &Clients,
    ) -> Result<Result<Snapshot, Finding>, String> {
        loop {
            let is_fresh = state.proposal.is_none();
            let proposal = match state.proposal.take() {
                Some(proposal) => proposal,
                None => {
                    let ancestor = clients.reviews.merge_base(base, &state.head).await.map_err(|it| it.to_string())?;
                    let Some(ancestor) = ancestor else {
                        return Ok(Err(Finding::Unplannable("it has no history in common with the branch")));
                    };
                    match self.repositories.fetch_proposal(&self.url, &ancestor, &state.head).await {
                        Err(error) if error.is_too_large() => {
                            return Ok(Err(Finding::Unplannable("it is over the limit of 2 GiB")));
                        }
                        fetched => fetched.map_err(|error| error.to_string())?,
                    }
                }
            };
            match self.repositories.merge(&self.url, base, proposal.clone()).await.map_err(|error| error.to_string())? {
                // The branch may have gained some of its commits since, so that their common one is newer.
                Merged::Conflicts(_) if !is_fresh => {}
                Merged::Conflicts(paths) => return Ok(Err(Finding::Conflicts(paths))),
                Merged::Clean(snapshot) => {
                    state.proposal = Some(proposal);
                    return Ok(Ok(snapshot));
                }
            }
        }
    }

    /// Writes only what differs from what is there, which an earlier process may have written.
    async fn publish(
        &mut self,
        number: u64,
        state: &mut PullState,
        verdict: &Verdict,
        clients: &Clients,
    ) -> Result<(), String> {
        // After a write whose answer is lost, the comments are searched again.
        let old = match state.comment.take() {
            Some(known) => known,
            None => {
                let marker = comment::marker(&self.config.name);
                clients.reviews.find_comment(number, &marker).await.map_err(|error| error.to_string())?
            }
        };
        let is_current = old.as_ref().is_some_and(|old| old.says(&verdict.comment));
        state.comment = Some(match is_current {
            true => old,
            false => Some(self.write(clients.reviews.write_comment(number, old.as_ref(), &verdict.comment)).await?),
        });
        let has_status = match &state.published {
            Some(old) => (old.state, &old.description) == (verdict.state, &verdict.description),
            None if is_current && state.failures == 0 => {
                clients.statuses.latest(&state.head).await.map_err(|error| error.to_string())? == Some(verdict.state)
            }
            None => false,
        };
        if !has_status {
            self.write(clients.statuses.post(&state.head, verdict.state, &verdict.description)).await?;
        }
        Ok(())
    }

    async fn write<T>(&mut self, request: impl Future<Output = Result<T, crate::github::Error>>) -> Result<T, String> {
        let owed = self.writes_paid_at.saturating_duration_since(Instant::now());
        self.writes_paid_at = Instant::now() + owed + WRITE_GAP;
        tokio::time::sleep(owed.saturating_sub(WRITE_GAP * WRITE_BURST)).await;
        let written = self.fence.guard(request).await.map_err(|_| "this process may have lost the Lease")?;
        written.map_err(|error| error.to_string())
    }
}

const TOO_SLOW: &str = "rendering takes over the limit of 10 minutes";

impl PullState {
    fn note(&mut self, number: u64, planned_for: Result<Digest, String>) {
        match planned_for {
            Ok(key) => {
                self.planned_for = Some(key);
                self.failures = 0;
                self.retry_at = None;
            }
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                self.retry_at = Some(Instant::now() + RETRY.jittered(self.failures));
                if self.failures == 1 {
                    tracing::warn!("cannot plan the pull request {number}, and will try again: {error}");
                }
            }
        }
    }
}
