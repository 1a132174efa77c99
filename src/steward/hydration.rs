//! Keeps a ManifestSync's pull request. It asks nothing of the cluster.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{Bulletin, Duty, Orders, Post, Word};
use crate::{
    document::Branch,
    github::Waiting,
    model::{Backoff, Health, Membership},
    publish::{Problem, Publisher, Standing},
};

const RETRY: Backoff = Backoff::millis(1_000, 300_000);
/// How often a merge that is under way is looked at, beside each interval. `sync --wait` has no intervals.
const FOLLOW: Backoff = Backoff::millis(1_000, 60_000);
/// In the record's status. With the two branches, a pull request can be closed after its document has gone.
const DEST: &str = "destRepo";
const FORK: &str = "forkRepo";
const PULL_REQUEST: &str = "pullRequest";
const PAUSED_UNTIL: &str = "pausedUntil";

struct Desk {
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

pub(super) async fn run(post: Post) {
    let (mut desk, mut orders) = (Desk::new(&post), post.orders.clone());
    let (mut done, mut told) = (None::<Orders>, None);
    loop {
        let current = orders.borrow_and_update().clone();
        if current.duty == Duty::Observe {
            (done, desk.again_at, desk.failure) = (None, None, None);
        } else if desk.is_due(done.as_ref(), &current) {
            let mut watcher = orders.clone();
            let recalled = async { drop(watcher.wait_for(|new| new.duty != current.duty).await) };
            tokio::select! {
                biased;
                () = recalled => if orders.has_changed().is_ok() { done = None; continue } else { return },
                result = post.api.fence().guard(desk.work(&post, &current)) => {
                    desk.note(&post, result.unwrap_or_else(|fenced| Err(fenced.to_string().into())));
                }
            }
            done = Some(current.clone());
        }
        let bulletin = desk.bulletin(current.serial);
        if told.replace(bulletin.clone()).as_ref() != Some(&bulletin) {
            (post.tell)(Word::Bulletin(bulletin));
        }
        tokio::select! {
            changed = orders.changed() => if changed.is_err() { return },
            Some(()) = futures::future::OptionFuture::from(desk.again_at.map(sleep_until)) => {}
        }
    }
}

impl Desk {
    fn new(post: &Post) -> Self {
        let branch = |key| Branch::of(&post.stored.get(key)?.as_str()?.parse().ok()?).ok();
        Self {
            publisher: Publisher::new(post.workshop.clone()),
            ends: branch(DEST).zip(branch(FORK)),
            details: post.stored.clone(),
            health: Health::Progressing("its destination has not been looked at".into()),
            failure: None,
            tries: 0,
            again_at: None,
            is_backing_off: false,
        }
    }

    fn is_due(&mut self, done: Option<&Orders>, orders: &Orders) -> bool {
        let gist = |o: &Orders| (o.duty, o.retries, o.rendition.as_ref().and_then(|r| Some(r.stand_in()?.digest)));
        let Some(done) = done.filter(|done| gist(done) == gist(orders)) else {
            self.tries = 0;
            return true;
        };
        self.again_at.is_some_and(|at| at <= Instant::now()) || (done.round != orders.round && !self.is_backing_off)
    }

    /// `None` once it is removed.
    async fn work(&mut self, post: &Post, orders: &Orders) -> Result<Option<Standing>, Problem> {
        let config = &post.workshop.config;
        let route = orders.rendition.as_ref().map(|rendition| rendition.document.route(config.spec.repo.as_ref()));
        let ends =
            route.transpose().map_err(|fault| fault.to_string())?.flatten().map(|route| (route.dest, route.fork));
        let kept = orders.rendition.as_ref().filter(|_| orders.duty == Duty::Keep);
        if let Some((dest, fork)) = self.ends.as_ref().filter(|_| kept.is_none() || self.ends != ends) {
            match config.may_write(&dest.url) && config.may_write(&fork.url) {
                true => self.publisher.withdraw(dest, fork).await?,
                false => {
                    tracing::warn!("{}: any pull request from {fork} stays open, as writeRepos has changed", post.id)
                }
            }
            (self.ends, self.details) = Default::default();
        }
        let Some(rendition) = kept else { return Ok(None) };
        let standing = self.publisher.publish(rendition.commission()).await;
        // A document that was refused from the start has no claim on the branch's pull request.
        if standing.is_ok() || self.publisher.has_offered() {
            self.ends = ends;
        }
        standing.map(Some)
    }

    fn note(&mut self, post: &Post, result: Result<Option<Standing>, Problem>) {
        self.tries = self.tries.saturating_add(1);
        self.is_backing_off = result.is_err();
        let wait = match result {
            Err(Problem { message, retry_after }) => {
                (self.health, self.failure) = (Health::Progressing(message.as_str().into()), Some(message));
                Some(RETRY.jittered(self.tries).max(retry_after.unwrap_or_default()))
            }
            Ok(standing) => {
                self.failure = None;
                standing.and_then(|standing| self.stand(post, standing))
            }
        };
        if wait.is_none() {
            self.tries = 0;
        }
        self.again_at = wait.and_then(|wait| Instant::now().checked_add(wait));
    }

    /// Gives how soon to look again, if before the next interval.
    fn stand(&mut self, post: &Post, standing: Standing) -> Option<Duration> {
        let (progressing, soon) = (|text: String| Health::Progressing(text.into()), Some(FOLLOW.after(self.tries)));
        self.details.remove(PAUSED_UNTIL);
        let old = self.details.remove(PULL_REQUEST).and_then(|url| url.as_str().map(String::from));
        // Not at every round: a fetch brings the next round.
        if let Standing::Current(merged) = &standing
            && (merged.is_some() || self.health != Health::Ready)
            && let Some((dest, _)) = &self.ends
        {
            (post.tell)(Word::Merged(dest.url.clone()));
        }
        let has_merged = matches!(standing, Standing::Current(Some(_)));
        let (health, url, wait) = match standing {
            Standing::Current(url) => (Health::Ready, url.or(old.clone()), None),
            Standing::TakenOver(until) => {
                self.details.insert(PAUSED_UNTIL.into(), format!("{until:.0}").into());
                (progressing(format!("destPath is taken over until {until:.0}")), None, None)
            }
            Standing::Open(url, waiting) => {
                let wait = if waiting == Waiting::Person { Some(FOLLOW.most) } else { soon };
                (progressing(format!("{url} waits for {waiting}")), Some(url), wait)
            }
            Standing::Merged(url) => {
                (progressing(format!("{url} is merged, and not yet on the branch")), Some(url), soon)
            }
            Standing::Declined(url) => {
                let message = format!("{url} was closed unmerged; reopen it, or change the source for a new one");
                self.failure = Some(message.clone());
                (Health::Failed(message.into()), Some(url), None)
            }
        };
        if let Some(url) = url.as_ref().filter(|_| url != old) {
            tracing::info!("{}: proposed in {url}", post.id);
        }
        if has_merged || (url.is_some() && url != old) {
            (post.tell)(Word::Wrote);
        }
        self.health = health;
        self.details.extend(url.map(|url| (PULL_REQUEST.into(), url.into())));
        wait
    }

    fn bulletin(&self, serial: u64) -> Bulletin {
        let mut details = self.details.clone();
        let ends = self.ends.iter().flat_map(|(dest, fork)| [(DEST, dest), (FORK, fork)]);
        details.extend(ends.map(|(key, branch)| (key.into(), branch.url.to_string().into())));
        let (failure, health, members) = (self.failure.clone(), self.health.clone(), Ok(Membership::default()));
        Bulletin { serial, is_busy: false, failure, health, members, details, conditions: Vec::new() }
    }
}
