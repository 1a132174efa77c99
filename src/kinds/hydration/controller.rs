//! Keeps a ManifestSync's pull request. It asks nothing of the cluster.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    document::Branch,
    github::Waiting,
    kinds::hydration::publish::{Problem, PublishState, Publisher},
    model::{Backoff, Health, Membership},
};

const RETRY: Backoff = Backoff::millis(1_000, 300_000);
/// How often a merge that is under way is looked at, beside each interval. `sync --wait` has no intervals.
const FOLLOW: Backoff = Backoff::millis(1_000, 60_000);
/// In the record's status. With the two branches, a pull request can be closed after its document has gone.
const DEST: &str = "destRepo";
const FORK: &str = "forkRepo";
const PULL_REQUEST: &str = "pullRequest";
const PAUSED_UNTIL: &str = "pausedUntil";

struct HydrationController {
    publisher: Publisher,
    /// The destination and fork branches of the pull request that may be open.
    ends: Option<(Branch, Branch)>,
    details: BTreeMap<String, Value>,
    health: Health,
    failure: Option<String>,
    /// Passes in a row that failed or ended in waiting.
    tries: u32,
    again_at: Option<Instant>,
    is_backing_off: bool,
}

pub(crate) async fn run(context: ControllerContext) {
    let (mut desk, mut input) = (HydrationController::new(&context), context.input.clone());
    let (mut done, mut told) = (None::<ControllerInput>, None);
    loop {
        let current = input.borrow_and_update().clone();
        if current.mode == ControllerMode::Observe {
            (done, desk.again_at, desk.failure) = (None, None, None);
        } else if desk.is_due(done.as_ref(), &current) {
            let mut watcher = input.clone();
            let recalled = async { drop(watcher.wait_for(|new| new.mode != current.mode).await) };
            tokio::select! {
                biased;
                () = recalled => if input.has_changed().is_ok() { done = None; continue } else { return },
                result = context.api.fence().guard(desk.work(&context, &current)) => {
                    desk.note(&context, result.unwrap_or_else(|fenced| Err(fenced.to_string().into())));
                }
            }
            done = Some(current.clone());
        }
        let status = desk.status(current.serial);
        if told.replace(status.clone()).as_ref() != Some(&status) {
            (context.tell)(ControllerEvent::ControllerStatus(status));
        }
        tokio::select! {
            changed = input.changed() => if changed.is_err() { return },
            Some(()) = futures::future::OptionFuture::from(desk.again_at.map(sleep_until)) => {}
        }
    }
}

impl HydrationController {
    fn new(context: &ControllerContext) -> Self {
        let branch = |key| Branch::of(&context.stored.get(key)?.as_str()?.parse().ok()?).ok();
        Self {
            publisher: Publisher::new(context.env.clone()),
            ends: branch(DEST).zip(branch(FORK)),
            details: context.stored.clone(),
            health: Health::Progressing("its destination has not been looked at".into()),
            failure: None,
            tries: 0,
            again_at: None,
            is_backing_off: false,
        }
    }

    fn is_due(&mut self, done: Option<&ControllerInput>, input: &ControllerInput) -> bool {
        let gist = |o: &ControllerInput| {
            (o.mode, o.retries, o.render_result.as_ref().and_then(|r| Some(r.placeholder()?.digest)))
        };
        let Some(done) = done.filter(|done| gist(done) == gist(input)) else {
            self.tries = 0;
            return true;
        };
        self.again_at.is_some_and(|at| at <= Instant::now()) || (done.round != input.round && !self.is_backing_off)
    }

    /// `None` once it is removed.
    async fn work(
        &mut self,
        context: &ControllerContext,
        input: &ControllerInput,
    ) -> Result<Option<PublishState>, Problem> {
        let config = &context.env.config;
        let route =
            input.render_result.as_ref().map(|render_result| render_result.document.route(config.spec.repo.as_ref()));
        let ends = route
            .transpose()
            .map_err(|diagnostic| diagnostic.to_string())?
            .flatten()
            .map(|route| (route.dest, route.fork));
        let kept = input.render_result.as_ref().filter(|_| input.mode == ControllerMode::Keep);
        if let Some((dest, fork)) = self.ends.as_ref().filter(|_| kept.is_none() || self.ends != ends) {
            match config.may_write(&dest.url) && config.may_write(&fork.url) {
                true => self.publisher.withdraw(dest, fork).await?,
                false => {
                    tracing::warn!("{}: any pull request from {fork} stays open, as writeRepos has changed", context.id)
                }
            }
            (self.ends, self.details) = Default::default();
        }
        let Some(render_result) = kept else { return Ok(None) };
        let standing = self.publisher.publish(render_result.request()).await;
        // A document that was refused from the start has no claim on the branch's pull request.
        if standing.is_ok() || self.publisher.has_offered() {
            self.ends = ends;
        }
        standing.map(Some)
    }

    fn note(&mut self, context: &ControllerContext, result: Result<Option<PublishState>, Problem>) {
        self.tries = self.tries.saturating_add(1);
        self.is_backing_off = result.is_err();
        let wait = match result {
            Err(Problem { message, retry_after }) => {
                (self.health, self.failure) = (Health::Progressing(message.as_str().into()), Some(message));
                Some(RETRY.jittered(self.tries).max(retry_after.unwrap_or_default()))
            }
            Ok(standing) => {
                self.failure = None;
                standing.and_then(|standing| self.stand(context, standing))
            }
        };
        if wait.is_none() {
            self.tries = 0;
        }
        self.again_at = wait.and_then(|wait| Instant::now().checked_add(wait));
    }

    /// Gives how soon to look again, if before the next interval.
    fn stand(&mut self, context: &ControllerContext, standing: PublishState) -> Option<Duration> {
        let (progressing, soon) = (|text: String| Health::Progressing(text.into()), Some(FOLLOW.after(self.tries)));
        self.details.remove(PAUSED_UNTIL);
        let old = self.details.remove(PULL_REQUEST).and_then(|url| url.as_str().map(String::from));
        // Not at every round: a fetch brings the next round.
        if let PublishState::Current(merged) = &standing
            && (merged.is_some() || self.health != Health::Ready)
            && let Some((dest, _)) = &self.ends
        {
            (context.tell)(ControllerEvent::Merged(dest.url.clone()));
        }
        let has_merged = matches!(standing, PublishState::Current(Some(_)));
        let (health, url, wait) = match standing {
            PublishState::Current(url) => (Health::Ready, url.or(old.clone()), None),
            PublishState::TakenOver(until) => {
                self.details.insert(PAUSED_UNTIL.into(), format!("{until:.0}").into());
                (progressing(format!("destPath is taken over until {until:.0}")), None, None)
            }
            PublishState::Open(url, waiting) => {
                let wait = if waiting == Waiting::Person { Some(FOLLOW.most) } else { soon };
                (progressing(format!("{url} waits for {waiting}")), Some(url), wait)
            }
            PublishState::Merged(url) => {
                (progressing(format!("{url} is merged, and not yet on the branch")), Some(url), soon)
            }
            PublishState::Declined(url) => {
                let message = format!("{url} was closed unmerged; reopen it, or change the source for a new one");
                self.failure = Some(message.clone());
                (Health::Failed(message.into()), Some(url), None)
            }
        };
        if let Some(url) = url.as_ref().filter(|_| url != old) {
            tracing::info!("{}: proposed in {url}", context.id);
        }
        if has_merged || (url.is_some() && url != old) {
            (context.tell)(ControllerEvent::Wrote);
        }
        self.health = health;
        self.details.extend(url.map(|url| (PULL_REQUEST.into(), url.into())));
        wait
    }

    fn status(&self, serial: u64) -> ControllerStatus {
        let mut details = self.details.clone();
        let ends = self.ends.iter().flat_map(|(dest, fork)| [(DEST, dest), (FORK, fork)]);
        details.extend(ends.map(|(key, branch)| (key.into(), branch.url.to_string().into())));
        let (failure, health, members) = (self.failure.clone(), self.health.clone(), Ok(Membership::default()));
        ControllerStatus { serial, is_busy: false, failure, health, members, details, conditions: Vec::new() }
    }
}
