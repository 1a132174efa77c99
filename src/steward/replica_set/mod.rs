//! The steward of a ReplicaSet: it feeds the planner, and does what that asks.

mod bulletin;
mod feed;
mod marks;
mod write;

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::marks::record_of;
use self::{
    bulletin::Standing,
    feed::{Feed, News},
    marks::Lens,
    write::Writer,
};
use super::{Bulletin, Duty, Orders, Post, Word};
use crate::{
    applier::Rendition,
    document::{ReplicaSet, Spec},
    model::MemberKind,
    plan::replicas::{Aim, Answer, Batch, Goal, Planner, Shape, Sight, Step},
    record::Event,
};

/// While it is busy, counts change with every member, and each bulletin costs a write to the record.
const BETWEEN_BULLETINS: Duration = Duration::from_millis(500);

type Writing = BoxFuture<'static, (Vec<Answer>, Vec<Event>)>;

struct Steward {
    post: Post,
    orders: Orders,
    planner: Planner,
    feed: Feed,
    writing: Option<Writing>,
    halt: CancellationToken,
    /// The last bulletin, and when it was sent.
    told: Option<(Bulletin, Duration)>,
    started: Instant,
}

pub(super) async fn run(mut post: Post) {
    let orders = post.orders.borrow_and_update().clone();
    let (feed, mut planner) = (start_feed(&post, &orders), Planner::default());
    planner.aim(goal(&orders));
    let (halt, started) = (CancellationToken::new(), Instant::now());
    let mut steward = Steward { post, orders, planner, feed, writing: None, halt, told: None, started };
    loop {
        let wake = steward.act();
        if !steward.listen(wake).await {
            return;
        }
    }
}

fn spec_of(rendition: Option<&Rendition>) -> Option<&ReplicaSet> {
    match &rendition?.document.spec {
        Spec::ReplicaSet(spec) => Some(spec),
        _ => None,
    }
}

fn spec(orders: &Orders) -> Option<&ReplicaSet> {
    spec_of(orders.rendition.as_deref())
}

fn goal(orders: &Orders) -> Goal {
    let aim = match orders.duty {
        Duty::Observe => Aim::Observe,
        Duty::Keep => Aim::Keep,
        Duty::Remove(removal) => Aim::Remove(removal),
    };
    let shape = spec(orders).map(|spec| Shape {
        replicas: spec.replicas(),
        kind: spec.template.kind,
        template: marks::template_hash(spec),
        max_unavailable: spec.max_unavailable(),
    });
    Goal { aim, shape, record: orders.record_uid.as_deref().map(marks::hash) }
}

fn lens(post: &Post, orders: &Orders) -> Lens {
    Lens {
        record: post.record.to_string(),
        predecessors: orders.predecessors.clone(),
        selector: spec(orders).map(|spec| spec.selector.clone()),
    }
}

fn start_feed(post: &Post, orders: &Orders) -> Feed {
    Feed::start(&post.api, &post.id.namespace, &lens(post, orders), spec(orders).map(|spec| spec.template.kind))
}

impl Steward {
    /// Gives the time at which to act again, if nothing happens first.
    fn act(&mut self) -> Option<Duration> {
        let now = self.started.elapsed();
        let (is_busy, wake) = match self.planner.next(now) {
            Step::Write(batch) => {
                self.start(batch);
                (true, None)
            }
            Step::Relist => {
                self.relist();
                (true, None)
            }
            Step::Busy(wake) => (true, wake),
            Step::Rest(wake) => (false, wake),
        };
        wake.into_iter().chain(self.report(is_busy, now)).min()
    }

    fn start(&mut self, batch: Batch) {
        self.halt = CancellationToken::new();
        let writer = Writer {
            api: self.post.api.clone(),
            id: self.post.id.clone(),
            record: self.post.record.clone(),
            record_uid: self.orders.record_uid.clone(),
            rendition: self.orders.rendition.clone(),
            lens: lens(&self.post, &self.orders),
            halt: self.halt.clone(),
        };
        self.writing = Some(writer.write(batch).boxed());
    }

    fn relist(&mut self) {
        self.planner.await_lists();
        self.feed = start_feed(&self.post, &self.orders);
    }

    /// Gives a time if it has put the bulletin off until then.
    fn report(&mut self, is_busy: bool, now: Duration) -> Option<Duration> {
        if let Some((last, at)) = &self.told
            && (is_busy && last.is_busy && last.serial == self.orders.serial)
            && now < *at + BETWEEN_BULLETINS
        {
            return Some(*at + BETWEEN_BULLETINS);
        }
        let (planner, spec, namespace) = (&self.planner, spec(&self.orders), &self.post.id.namespace);
        let is_removing = matches!(self.orders.duty, Duty::Remove(_));
        let bulletin = Standing { planner, spec, namespace, is_removing, is_busy, now }.bulletin(self.orders.serial)?;
        if self.told.as_ref().is_none_or(|(last, _)| *last != bulletin) {
            (self.post.tell)(Word::Bulletin(bulletin.clone()));
        }
        self.told = Some((bulletin, now));
        None
    }

    /// Waits for anything to happen. False once no more orders can come.
    async fn listen(&mut self, wake: Option<Duration>) -> bool {
        let written = futures::future::OptionFuture::from(self.writing.as_mut());
        tokio::select! {
            // Orders come first, so that a pause stops a batch before it sends more.
            biased;
            changed = self.post.orders.changed() => match changed {
                Ok(()) => self.take_orders(),
                Err(_) => return false,
            },
            Some((answers, events)) = written => {
                self.writing = None;
                if answers.iter().any(|answer| matches!(answer, Answer::Created(_) | Answer::Done)) {
                    (self.post.tell)(Word::Wrote);
                }
                self.planner.finish(answers, self.started.elapsed());
                events.into_iter().for_each(|event| (self.post.tell)(Word::Event(None, event)));
            }
            Some(news) = self.feed.news.recv() => self.hear(news),
            () = tokio::time::sleep_until(self.started + wake.unwrap_or_default()), if wake.is_some() => {}
        }
        while let Ok(news) = self.feed.news.try_recv() {
            self.hear(news);
        }
        true
    }

    fn hear(&mut self, (kind, change): News) {
        match change {
            Some(change) => self.planner.hear(kind, change, self.started.elapsed()),
            None => self.planner.hear_unserved(kind),
        }
    }

    fn take_orders(&mut self) {
        let new = self.post.orders.borrow_and_update().clone();
        let old = std::mem::replace(&mut self.orders, new);
        let view = |orders| spec(orders).map(|spec| (&spec.selector, spec.template.kind));
        let has_new_view = view(&old) != view(&self.orders) || old.predecessors != self.orders.predecessors;
        let is_retry = old.retries != self.orders.retries;
        if has_new_view || goal(&old) != goal(&self.orders) {
            self.halt.cancel();
        }
        self.planner.aim(goal(&self.orders));
        if is_retry {
            self.planner.retry();
        }
        let is_lost = MemberKind::ALL.iter().any(|kind| matches!(self.planner.sight(*kind), Sight::Lost(_)));
        if has_new_view || (is_retry && (is_lost || self.planner.unserved().is_some())) {
            self.relist();
        }
    }
}
