//! Keeps a ManifestSync's pull request. It asks nothing of the cluster.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    document::Branch,
    github::Waiting,
    kinds::hydration::publish::{PublishError, PublishState, Publisher},
    model::{Backoff, Health, Membership},
};

const RETRY: Backoff = Backoff::millis(1_000, 300_000);
/// How often a merge that is under way is looked at, beside each interval. `sync --wait` has no intervals.
const MERGE_POLL: Backoff = Backoff::millis(1_000, 60_000);
/// In the record's status. With the two branches, a pull request can be closed after its document has gone.
const DEST: &str = "destRepo";
const FORK: &str = "forkRepo";
const PULL_REQUEST: &str = "pullRequest";
const PAUSED_UNTIL: &str = "pausedUntil";

struct HydrationController {
    publisher: Publisher,
    /// The destination and fork branches of the pull request that may be open.
    branches: Option<(Branch, Branch)>,
    details: BTreeMap<String, Value>,
    health: Health,
    failure: Option<String>,
    /// Passes in a row that failed or ended in waiting.
    tries: u32,
    next_pass_at: Option<Instant>,
    is_backing_off: bool,
}

pub(crate) async fn run(context: ControllerContext) {
    let mut controller = HydrationController::new(&context);
    let mut input = context.input.clone();
    let mut last_input = None::<ControllerInput>;
    let mut last_status = None::<ControllerStatus>;
    loop {
        let current = input.borrow_and_update().clone();
        if current.mode == ControllerMode::Observe {
            last_input = None;
            controller.next_pass_at = None;
            controller.failure = None;
        } else if controller.is_due(last_input.as_ref(), &current) {
            let mut watcher = input.clone();
            let mode_changed = async { drop(watcher.wait_for(|new| new.mode != current.mode).await) };
            tokio::select! {
                biased;
                () = mode_changed => if input.has_changed().is_ok() { last_input = None; continue } else { return },
                result = context.api.fence().guard(controller.run_pass(&context, &current)) => {
                    controller.record_result(&context, result.unwrap_or_else(|fenced| Err(fenced.to_string().into())));
                }
            }
            last_input = Some(current.clone());
        }
        let status = controller.status(current.serial);
        if last_status.as_ref() != Some(&status) {
            last_status = Some(status.clone());
            (context.send)(ControllerEvent::ControllerStatus(status));
        }
        tokio::select! {
            changed = input.changed() => if changed.is_err() { return },
            Some(()) = futures::future::OptionFuture::from(controller.next_pass_at.map(sleep_until)) => {}
        }
    }
}

impl HydrationController {
    fn new(context: &ControllerContext) -> Self {
        let branch = |key| Branch::of(&context.stored.get(key)?.as_str()?.parse().ok()?).ok();
        Self {
            publisher: Publisher::new(context.env.clone()),
            branches: branch(DEST).zip(branch(FORK)),
            details: context.stored.clone(),
            health: Health::Progressing("its destination has not been looked at".into()),
            failure: None,
            tries: 0,
            next_pass_at: None,
            is_backing_off: false,
        }
    }

    fn is_due(&mut self, last_input: Option<&ControllerInput>, input: &ControllerInput) -> bool {
        let essentials = |input: &ControllerInput| {
            let version = input.render_result.as_ref().and_then(|result| Some(result.placeholder()?.digest));
            (input.mode, input.retries, version)
        };
        let Some(last_input) = last_input.filter(|last_input| essentials(last_input) == essentials(input)) else {
            self.tries = 0;
            return true;
        };
        self.next_pass_at.is_some_and(|at| at <= Instant::now())
            || (last_input.round != input.round && !self.is_backing_off)
    }

    /// One pass. `None` once the document is removed.
    async fn run_pass(
        &mut self,
        context: &ControllerContext,
        input: &ControllerInput,
    ) -> Result<Option<PublishState>, PublishError> {
        let config = &context.env.config;
        let route = match &input.render_result {
            Some(result) => result.document.route(config.spec.repo.as_ref()).map_err(|error| error.to_string())?,
            None => None,
        };
        let branches = route.map(|route| (route.dest, route.fork));
        let to_publish = if input.mode == ControllerMode::Keep { input.render_result.as_ref() } else { None };
        if let Some((dest, fork)) = &self.branches
            && (to_publish.is_none() || self.branches != branches)
        {
            if config.may_write(&dest.url) && config.may_write(&fork.url) {
                self.publisher.close_pull_request(dest, fork).await?;
            } else {
                tracing::warn!("{}: any pull request from {fork} stays open, as writeRepos has changed", context.id);
            }
            self.branches = None;
            self.details.clear();
        }
        let Some(render_result) = to_publish else { return Ok(None) };
        let state = self.publisher.publish(render_result.request()).await;
        // A document that was refused from the start has no claim on the branch's pull request.
        if state.is_ok() || self.publisher.has_proposed() {
            self.branches = branches;
        }
        state.map(Some)
    }

    fn record_result(&mut self, context: &ControllerContext, result: Result<Option<PublishState>, PublishError>) {
        self.tries = self.tries.saturating_add(1);
        self.is_backing_off = result.is_err();
        let wait = match result {
            Err(PublishError { message, retry_after }) => {
                self.health = Health::Progressing(message.as_str().into());
                self.failure = Some(message);
                Some(RETRY.jittered(self.tries).max(retry_after.unwrap_or_default()))
            }
            Ok(state) => {
                self.failure = None;
                state.and_then(|state| self.record_state(context, state))
            }
        };
        if wait.is_none() {
            self.tries = 0;
        }
        self.next_pass_at = wait.and_then(|wait| Instant::now().checked_add(wait));
    }

    /// Records how a pass ended. Gives how soon to look again, if before the next interval.
    fn record_state(&mut self, context: &ControllerContext, state: PublishState) -> Option<Duration> {
        let progressing = |text: String| Health::Progressing(text.into());
        let soon = Some(MERGE_POLL.after(self.tries));
        self.details.remove(PAUSED_UNTIL);
        let old = self.details.remove(PULL_REQUEST).and_then(|url| url.as_str().map(String::from));
        // Not at every round: a fetch brings the next round.
        if let PublishState::Current(merged) = &state
            && (merged.is_some() || self.health != Health::Ready)
            && let Some((dest, _)) = &self.branches
        {
            (context.send)(ControllerEvent::Merged(dest.url.clone()));
        }
        let has_merged = matches!(state, PublishState::Current(Some(_)));
        let (health, url, wait) = match state {
            PublishState::Current(url) => (Health::Ready, url.or(old.clone()), None),
            PublishState::TakenOver(until) => {
                self.details.insert(PAUSED_UNTIL.into(), format!("{until:.0}").into());
                (progressing(format!("destPath is taken over until {until:.0}")), None, None)
            }
            PublishState::Open(url, waiting) => {
                let wait = if waiting == Waiting::Person { Some(MERGE_POLL.most) } else { soon };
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
        if let Some(url) = &url
            && Some(url) != old.as_ref()
        {
            tracing::info!("{}: proposed in {url}", context.id);
        }
        if has_merged || (url.is_some() && url != old) {
            (context.send)(ControllerEvent::Wrote);
        }
        self.health = health;
        self.details.extend(url.map(|url| (PULL_REQUEST.into(), url.into())));
        wait
    }

    fn status(&self, serial: u64) -> ControllerStatus {
        let mut details = self.details.clone();
        let branches = self.branches.iter().flat_map(|(dest, fork)| [(DEST, dest), (FORK, fork)]);
        details.extend(branches.map(|(key, branch)| (key.into(), branch.url.to_string().into())));
        let failure = self.failure.clone();
        let health = self.health.clone();
        let members = Ok(Membership::default());
        ControllerStatus { serial, is_busy: false, failure, health, members, details, conditions: Vec::new() }
    }
}
