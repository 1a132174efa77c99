//! One pass of hydration. It starts from what the repositories hold, so it can be cut short at any point.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Hydrated,
    decide::{DestState, EMAIL, Step, Takeover, Tip},
    folder::Folder,
    lastsync::{self, LastSync},
    text,
};
use crate::{
    document::{Branch, Document, Merge, Route},
    github::{self, Proposal, Pulls, State, Waiting},
    render::RenderEnv,
    source::{self, NewCommit, Snapshot},
    sys::task::off_thread,
};

/// How a pass ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PublishState {
    /// With the pull request that this pass saw merged.
    Current(Option<String>),
    TakenOver(Timestamp),
    Open(String, Waiting),
    /// The pull request is merged, but the destination branch does not show that yet.
    Merged(String),
    Declined(String),
}

#[derive(Clone, Debug)]
pub(crate) struct PublishError {
    pub message: String,
    /// How long a rate limit says to wait.
    pub retry_after: Option<Duration>,
}

impl From<String> for PublishError {
    fn from(message: String) -> Self {
        Self { message, retry_after: None }
    }
}

impl From<source::Error> for PublishError {
    fn from(error: source::Error) -> Self {
        Self { message: error.to_string(), retry_after: error.retry_after() }
    }
}

impl From<github::Error> for PublishError {
    fn from(error: github::Error) -> Self {
        Self { message: error.to_string(), retry_after: error.retry_after() }
    }
}

pub(crate) struct Publisher {
    env: Arc<RenderEnv>,
    takeover: Takeover,
    /// The destination and fork branches between which no pull request is open, so that GitHub is not asked at rest.
    without_pull_request: Option<(Branch, Branch)>,
    has_proposed: bool,
}

/// A document, and its files unless it has no `destRepo`.
#[derive(Clone, Copy)]
pub(crate) struct HydrationRequest<'a> {
    pub document: &'a Document,
    pub hydrated: Option<&'a Arc<Hydrated>>,
}

/// What one pass is about.
struct Pass<'a> {
    document: &'a Document,
    hydrated: &'a Arc<Hydrated>,
    route: Route,
    base: Snapshot,
    dest: Folder,
}

impl Pass<'_> {
    fn dest_state(&self, takeover: Takeover) -> DestState<'_> {
        DestState { route: &self.route, files: &self.hydrated.files, dest: &self.dest, takeover, now: Timestamp::now() }
    }

    fn field_error(&self, (field, why): (&str, String)) -> PublishError {
        self.document.diagnostic(field, format!("spec.{field}: {why}")).to_string().into()
    }
}

impl Publisher {
    pub fn new(env: Arc<RenderEnv>) -> Self {
        let takeover = if env.config.spec.takeover().is_some() { Takeover::Claiming } else { Takeover::Off };
        Self { env, takeover, without_pull_request: None, has_proposed: false }
    }

    /// Whether the last pass got so far that a pull request may have been opened.
    pub fn has_proposed(&self) -> bool {
        self.has_proposed
    }

    pub async fn publish(&mut self, request: HydrationRequest<'_>) -> Result<PublishState, PublishError> {
        self.has_proposed = false;
        let pass = self.begin(request).await?;
        let dest_state = pass.dest_state(self.takeover);
        let branches = (pass.route.dest.clone(), pass.route.fork.clone());
        if self.takeover == Takeover::Claiming && dest_state.is_current() {
            self.takeover = Takeover::Holding;
        }
        let is_settled = dest_state.is_current() && self.without_pull_request.as_ref() == Some(&branches);
        let tip = if is_settled { None } else { self.tip(&pass.route).await? };
        let step = dest_state.step(tip.as_ref()).map_err(|error| pass.field_error(error))?;
        let state = match step {
            Step::Paused(_) if dest_state.is_current() => return Ok(PublishState::Current(None)),
            Step::Paused(until) => return Ok(PublishState::TakenOver(until)),
            Step::UpToDate => {
                // A branch that a person has written is theirs, and so is its pull request.
                if tip.is_some_and(|tip| tip.is_by_towline_or_hydros()) {
                    self.close_pull_request(&branches.0, &branches.1).await?;
                }
                self.without_pull_request = Some(branches);
                return Ok(PublishState::Current(None));
            }
            Step::Propose | Step::Push => {
                self.without_pull_request = None;
                self.has_proposed = true;
                self.propose(request, &pass, tip, step).await?
            }
        };
        Ok(match state {
            State::Open { url, waiting_for } => PublishState::Open(url, waiting_for),
            State::Declined { url } => PublishState::Declined(url),
            State::Merged { url } if self.is_current(request).await? => {
                self.without_pull_request = Some(branches);
                PublishState::Current(Some(url))
            }
            State::Merged { url } => PublishState::Merged(url),
        })
    }

    /// Closes the pull request between two branches, if there is one.
    pub async fn close_pull_request(&self, dest: &Branch, fork: &Branch) -> Result<(), PublishError> {
        Ok(self.pulls(dest)?.close(&fork.url, &fork.name, &dest.name).await?)
    }

    /// The files that a pass would change, each with its text before and after. It writes nothing.
    pub async fn plan(
        &self,
        request: HydrationRequest<'_>,
    ) -> Result<Vec<(String, [Option<Vec<u8>>; 2])>, PublishError> {
        let pass = self.begin(request).await?;
        let step = pass.dest_state(self.takeover).step(self.tip(&pass.route).await?.as_ref());
        if matches!(step.map_err(|error| pass.field_error(error))?, Step::UpToDate | Step::Paused(_)) {
            return Ok(Vec::new());
        }
        let old = &pass.dest.files;
        let new = &pass.hydrated.files;
        let mut changes = Vec::new();
        for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
            let path = format!("{}/{name}", pass.route.path);
            let before = old.get(name).map(|entry| pass.base.read(*entry)).transpose();
            let sides = [before.map_err(|error| format!("{path}: {error}"))?, new.get(name).cloned()];
            if sides[0] != sides[1] {
                changes.push((path, sides));
            }
        }
        Ok(changes)
    }

    async fn begin<'a>(&self, request: HydrationRequest<'a>) -> Result<Pass<'a>, PublishError> {
        let document = request.document;
        let route = document.route(self.env.config.spec.repo.as_ref()).map_err(|diagnostic| diagnostic.to_string())?;
        let (route, hydrated) = route.zip(request.hydrated).ok_or_else(|| "it has no destRepo".to_owned())?;
        let base = self.env.destinations.fetch(&route.dest.url).await?;
        let commit = base.clone();
        let path = route.path.clone();
        let diagnostic =
            |why| document.diagnostic("destPath", format!("spec.destPath: on {}, {why}", route.dest)).to_string();
        let dest = off_thread(move || Folder::read(&commit, &path)).await.map_err(diagnostic)?;
        Ok(Pass { document, hydrated, route, base, dest })
    }

    async fn is_current(&self, request: HydrationRequest<'_>) -> Result<bool, PublishError> {
        Ok(self.begin(request).await?.dest_state(self.takeover).is_current())
    }

    async fn tip(&self, route: &Route) -> Result<Option<Tip>, PublishError> {
        let commit = match self.env.destinations.fetch(&route.fork.url).await {
            Err(error) if error.is_missing_ref() => return Ok(None),
            fetched => fetched?,
        };
        let Route { fork, path, .. } = route.clone();
        off_thread(move || {
            let text = commit.commit_text().map_err(|error| format!("cannot read {fork}: {error}"))?;
            Ok(Some(Tip { id: commit.revision().into(), text, folder: Folder::read(&commit, &path).ok() }))
        })
        .await
    }

    /// Proposes the fork branch as it is if that will do, and otherwise a new commit.
    async fn propose(
        &self,
        request: HydrationRequest<'_>,
        pass: &Pass<'_>,
        tip: Option<Tip>,
        step: Step,
    ) -> Result<State, PublishError> {
        let pulls = self.pulls(&pass.route.dest)?;
        let sync = tip.as_ref().and_then(|tip| tip.folder.as_ref()?.last_sync.as_ref());
        if step == Step::Propose
            && let Some((tip, sync)) = tip.as_ref().zip(sync)
        {
            let state = pulls.ensure(&proposal(pass, tip.id.clone(), sync)).await?;
            let is_outdated = match &state {
                State::Open { waiting_for, .. } => *waiting_for == Waiting::Rebase,
                // It has been reverted since.
                State::Merged { .. } => !self.is_current(request).await?,
                State::Declined { .. } => false,
            };
            if !is_outdated || tip.is_child_of(pass.base.revision()) {
                return Ok(state);
            }
        }
        let sync = self.last_sync(pass.hydrated);
        let draft = self.draft(pass, &sync).await?;
        let commit = draft.id();
        self.env.destinations.push(&pass.route.fork.url, tip.as_ref().map(|tip| &*tip.id), draft).await?;
        tracing::info!("{}: pushed {} to {}", pass.document.id, &commit[..7], pass.route.fork);
        Ok(pulls.ensure(&proposal(pass, commit, &sync)).await?)
    }

    fn last_sync(&self, hydrated: &Hydrated) -> LastSync {
        let until = |period| Timestamp::now().checked_add(period).unwrap_or(Timestamp::MAX);
        LastSync { paused_until: self.env.config.spec.takeover().map(until), ..hydrated.provenance.clone() }
    }

    async fn draft(&self, pass: &Pass<'_>, sync: &LastSync) -> Result<NewCommit, PublishError> {
        let base = pass.base.clone();
        let path = pass.route.path.clone();
        let hydrated = pass.hydrated.clone();
        let message =
            format!("{}\n\n{}", text::title(&pass.document.id.name, sync), pass.dest_state(self.takeover).trailer());
        let author = format!("towline <{EMAIL}> {} +0000", Timestamp::now().as_second());
        let mark = sync.write(&pass.document.item.value);
        let drafted = off_thread(move || {
            let files = hydrated.files.iter().map(|(path, bytes)| (&**path, &**bytes));
            NewCommit::new(&base, &path, files.chain([(lastsync::NAME, mark.as_bytes())]).collect(), &author, &message)
        });
        drafted.await.map_err(|error| pass.field_error(("destPath", error.to_string())))
    }

    fn pulls(&self, dest: &Branch) -> Result<Pulls, PublishError> {
        Ok(Pulls::new(self.env.destinations.api_credential(&dest.url)?, &dest.url)?)
    }
}

fn proposal(pass: &Pass, head_commit: String, sync: &LastSync) -> Proposal {
    let Route { dest, fork, path, labels, merge } = pass.route.clone();
    Proposal {
        base: dest.name,
        fork: fork.url,
        head_branch: fork.name,
        head_commit,
        title: text::title(&pass.document.id.name, sync),
        body: text::body(&path, sync, pass.dest.last_sync.as_ref()),
        labels,
        merge: merge == Merge::Auto,
    }
}
