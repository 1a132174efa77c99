//! One pass of hydration. It starts from what the repositories hold, so it can be cut short at any point.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Hydrated,
    decide::{EMAIL, Role, Situation, Step, Tip},
    folder::Folder,
    lastsync::{self, LastSync},
    text,
};
use crate::{
    document::{Branch, Document, Merge, Route},
    github::{self, Proposal, Pulls, State, Waiting},
    render::RenderEnv,
    source::{self, Draft, Snapshot},
    sys::task::off_thread,
};

/// How a pass ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PublishState {
    /// With the pull request that this pass saw merged.
    Current(Option<String>),
    TakenOver(Timestamp),
    Open(String, Waiting),
    /// The destination branch does not show it yet.
    Merged(String),
    Declined(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub message: String,
    /// A rate limit's.
    pub retry_after: Option<Duration>,
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self { message, retry_after: None }
    }
}

impl From<source::Error> for Problem {
    fn from(error: source::Error) -> Self {
        Self { message: error.to_string(), retry_after: error.retry_after() }
    }
}

impl From<github::Error> for Problem {
    fn from(error: github::Error) -> Self {
        Self { message: error.to_string(), retry_after: error.retry_after() }
    }
}

pub(crate) struct Publisher {
    env: Arc<RenderEnv>,
    role: Role,
    /// The destination and fork branches between which no pull request is open, so that GitHub is not asked at rest.
    quiet: Option<(Branch, Branch)>,
    has_offered: bool,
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
    fn situation(&self, role: Role) -> Situation<'_> {
        Situation { route: &self.route, files: &self.hydrated.files, dest: &self.dest, role, now: Timestamp::now() }
    }

    fn refusal(&self, (field, why): (&str, String)) -> Problem {
        self.document.diagnostic(field, format!("spec.{field}: {why}")).to_string().into()
    }
}

impl Publisher {
    pub fn new(env: Arc<RenderEnv>) -> Self {
        let role = if env.config.spec.takeover().is_some() { Role::Claiming } else { Role::Ordinary };
        Self { env, role, quiet: None, has_offered: false }
    }

    /// Whether the last pass got as far as a pull request may have been opened.
    pub fn has_offered(&self) -> bool {
        self.has_offered
    }

    pub async fn publish(&mut self, request: HydrationRequest<'_>) -> Result<PublishState, Problem> {
        self.has_offered = false;
        let pass = self.begin(request).await?;
        let (situation, ends) = (pass.situation(self.role), (pass.route.dest.clone(), pass.route.fork.clone()));
        if self.role == Role::Claiming && situation.is_current() {
            self.role = Role::Holding;
        }
        let is_quiet = situation.is_current() && self.quiet.as_ref() == Some(&ends);
        let tip = if is_quiet { None } else { self.tip(&pass.route).await? };
        let step = situation.step(tip.as_ref()).map_err(|refusal| pass.refusal(refusal))?;
        let state = match step {
            Step::StandStill(_) if situation.is_current() => return Ok(PublishState::Current(None)),
            Step::StandStill(until) => return Ok(PublishState::TakenOver(until)),
            Step::Rest => {
                // A branch that a person has written is theirs, and so is its pull request.
                if tip.is_some_and(|tip| tip.is_a_tools()) {
                    self.withdraw(&ends.0, &ends.1).await?;
                }
                self.quiet = Some(ends);
                return Ok(PublishState::Current(None));
            }
            Step::Propose | Step::Push => {
                (self.quiet, self.has_offered) = (None, true);
                self.offer(request, &pass, tip, step).await?
            }
        };
        Ok(match state {
            State::Open { url, waiting_for } => PublishState::Open(url, waiting_for),
            State::Declined { url } => PublishState::Declined(url),
            State::Merged { url } if self.is_current(request).await? => {
                self.quiet = Some(ends);
                PublishState::Current(Some(url))
            }
            State::Merged { url } => PublishState::Merged(url),
        })
    }

    /// Closes the pull request between two branches, if there is one.
    pub async fn withdraw(&self, dest: &Branch, fork: &Branch) -> Result<(), Problem> {
        Ok(self.pulls(dest)?.close(&fork.url, &fork.name, &dest.name).await?)
    }

    /// The files that a pass would change, each with its text before and after. It writes nothing.
    pub async fn plan(&self, request: HydrationRequest<'_>) -> Result<Vec<(String, [Option<Vec<u8>>; 2])>, Problem> {
        let pass = self.begin(request).await?;
        let step = pass.situation(self.role).step(self.tip(&pass.route).await?.as_ref());
        if matches!(step.map_err(|refusal| pass.refusal(refusal))?, Step::Rest | Step::StandStill(_)) {
            return Ok(Vec::new());
        }
        let (old, new, mut changes) = (&pass.dest.files, &pass.hydrated.files, Vec::new());
        for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
            let path = format!("{}/{name}", pass.route.path);
            let before = old.get(name).map(|entry| pass.base.read(*entry)).transpose();
            let sides = [before.map_err(|error| format!("{path}: {error}"))?, new.get(name).cloned()];
            changes.extend((sides[0] != sides[1]).then_some((path, sides)));
        }
        Ok(changes)
    }

    async fn begin<'a>(&self, request: HydrationRequest<'a>) -> Result<Pass<'a>, Problem> {
        let document = request.document;
        let route = document.route(self.env.config.spec.repo.as_ref()).map_err(|diagnostic| diagnostic.to_string())?;
        let (route, hydrated) = route.zip(request.hydrated).ok_or_else(|| "it has no destRepo".to_owned())?;
        let base = self.env.destinations.fetch(&route.dest.url).await?;
        let (commit, path) = (base.clone(), route.path.clone());
        let diagnostic =
            |why| document.diagnostic("destPath", format!("spec.destPath: on {}, {why}", route.dest)).to_string();
        let dest = off_thread(move || Folder::read(&commit, &path)).await.map_err(diagnostic)?;
        Ok(Pass { document, hydrated, route, base, dest })
    }

    async fn is_current(&self, request: HydrationRequest<'_>) -> Result<bool, Problem> {
        Ok(self.begin(request).await?.situation(self.role).is_current())
    }

    async fn tip(&self, route: &Route) -> Result<Option<Tip>, Problem> {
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
    async fn offer(
        &self,
        request: HydrationRequest<'_>,
        pass: &Pass<'_>,
        tip: Option<Tip>,
        step: Step,
    ) -> Result<State, Problem> {
        let pulls = self.pulls(&pass.route.dest)?;
        let sync = tip.as_ref().and_then(|tip| tip.folder.as_ref()?.last_sync.as_ref());
        if let Some((tip, sync)) = tip.as_ref().zip(sync).filter(|_| step == Step::Propose) {
            let state = pulls.ensure(&proposal(pass, tip.id.clone(), sync)).await?;
            let is_spent = match &state {
                State::Open { waiting_for, .. } => *waiting_for == Waiting::Rebase,
                // It has been reverted since.
                State::Merged { .. } => !self.is_current(request).await?,
                State::Declined { .. } => false,
            };
            if !is_spent || tip.is_child_of(pass.base.revision()) {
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

    async fn draft(&self, pass: &Pass<'_>, sync: &LastSync) -> Result<Draft, Problem> {
        let (base, path, hydrated) = (pass.base.clone(), pass.route.path.clone(), pass.hydrated.clone());
        let message =
            format!("{}\n\n{}", text::title(&pass.document.id.name, sync), pass.situation(self.role).trailer());
        let author = format!("towline <{EMAIL}> {} +0000", Timestamp::now().as_second());
        let mark = sync.write(&pass.document.item.value);
        let drafted = off_thread(move || {
            let files = hydrated.files.iter().map(|(path, bytes)| (&**path, &**bytes));
            Draft::new(&base, &path, files.chain([(lastsync::NAME, mark.as_bytes())]).collect(), &author, &message)
        });
        drafted.await.map_err(|error| pass.refusal(("destPath", error.to_string())))
    }

    fn pulls(&self, dest: &Branch) -> Result<Pulls, Problem> {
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
