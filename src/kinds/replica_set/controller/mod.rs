//! The controller of a ReplicaSet: it feeds the planner, and does what that asks.

mod marks;
mod status;
mod watches;
mod write;

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::marks::record_of;
use self::{
    marks::MemberReader,
    status::StatusBuilder,
    watches::{MemberEvent, MemberWatches},
    write::Writer,
};
use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    document::{ReplicaSet, Spec},
    kinds::{
        RenderResult,
        replica_set::planner::{Answer, Batch, CacheState, DesiredReplicas, Goal, ReplicaMode, ReplicaPlanner, Step},
    },
    model::MemberKind,
    record::Event,
};

/// While it is busy, counts change with every member, and each status costs a write to the record.
const BETWEEN_STATUSES: Duration = Duration::from_millis(500);

type Writing = BoxFuture<'static, (Vec<Answer>, Vec<Event>)>;

struct ReplicaSetController {
    context: ControllerContext,
    input: ControllerInput,
    planner: ReplicaPlanner,
    feed: MemberWatches,
    writing: Option<Writing>,
    halt: CancellationToken,
    /// The last status, and when it was sent.
    told: Option<(ControllerStatus, Duration)>,
    started: Instant,
}

pub(crate) async fn run(mut context: ControllerContext) {
    let input = context.input.borrow_and_update().clone();
    let (feed, mut planner) = (start_feed(&context, &input), ReplicaPlanner::default());
    planner.mode(goal(&input));
    let (halt, started) = (CancellationToken::new(), Instant::now());
    let mut controller =
        ReplicaSetController { context, input, planner, feed, writing: None, halt, told: None, started };
    loop {
        let wake = controller.act();
        if !controller.listen(wake).await {
            return;
        }
    }
}

fn spec_of(render_result: Option<&RenderResult>) -> Option<&ReplicaSet> {
    match &render_result?.document.spec {
        Spec::ReplicaSet(spec) => Some(spec),
        _ => None,
    }
}

fn spec(input: &ControllerInput) -> Option<&ReplicaSet> {
    spec_of(input.render_result.as_deref())
}

fn goal(input: &ControllerInput) -> Goal {
    let mode = match input.mode {
        ControllerMode::Observe => ReplicaMode::Observe,
        ControllerMode::Keep => ReplicaMode::Keep,
        ControllerMode::Remove(removal) => ReplicaMode::Remove(removal),
    };
    let shape = spec(input).map(|spec| DesiredReplicas {
        replicas: spec.replicas(),
        kind: spec.template.kind,
        template: marks::template_hash(spec),
        max_unavailable: spec.max_unavailable(),
    });
    Goal { mode, shape, record: input.record_uid.as_deref().map(marks::hash) }
}

fn reader(context: &ControllerContext, input: &ControllerInput) -> MemberReader {
    MemberReader {
        record: context.record.to_string(),
        predecessors: input.predecessors.clone(),
        selector: spec(input).map(|spec| spec.selector.clone()),
    }
}

fn start_feed(context: &ControllerContext, input: &ControllerInput) -> MemberWatches {
    MemberWatches::start(
        &context.api,
        &context.id.namespace,
        &reader(context, input),
        spec(input).map(|spec| spec.template.kind),
    )
}

impl ReplicaSetController {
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
            api: self.context.api.clone(),
            id: self.context.id.clone(),
            record: self.context.record.clone(),
            record_uid: self.input.record_uid.clone(),
            render_result: self.input.render_result.clone(),
            reader: reader(&self.context, &self.input),
            halt: self.halt.clone(),
        };
        self.writing = Some(writer.write(batch).boxed());
    }

    fn relist(&mut self) {
        self.planner.await_lists();
        self.feed = start_feed(&self.context, &self.input);
    }

    /// Gives a time if it has put the status off until then.
    fn report(&mut self, is_busy: bool, now: Duration) -> Option<Duration> {
        if let Some((last, at)) = &self.told
            && (is_busy && last.is_busy && last.serial == self.input.serial)
            && now < *at + BETWEEN_STATUSES
        {
            return Some(*at + BETWEEN_STATUSES);
        }
        let (planner, spec, namespace) = (&self.planner, spec(&self.input), &self.context.id.namespace);
        let is_removing = matches!(self.input.mode, ControllerMode::Remove(_));
        let status = StatusBuilder { planner, spec, namespace, is_removing, is_busy, now }.status(self.input.serial)?;
        if self.told.as_ref().is_none_or(|(last, _)| *last != status) {
            (self.context.tell)(ControllerEvent::ControllerStatus(status.clone()));
        }
        self.told = Some((status, now));
        None
    }

    /// Waits for anything to happen. False once no more orders can come.
    async fn listen(&mut self, wake: Option<Duration>) -> bool {
        let written = futures::future::OptionFuture::from(self.writing.as_mut());
        tokio::select! {
            // Orders come first, so that a pause stops a batch before it sends more.
            biased;
            changed = self.context.input.changed() => match changed {
                Ok(()) => self.take_input(),
                Err(_) => return false,
            },
            Some((answers, events)) = written => {
                self.writing = None;
                if answers.iter().any(|answer| matches!(answer, Answer::Created(_) | Answer::Done)) {
                    (self.context.tell)(ControllerEvent::Wrote);
                }
                self.planner.finish(answers, self.started.elapsed());
                events.into_iter().for_each(|event| (self.context.tell)(ControllerEvent::Event(None, event)));
            }
            Some(news) = self.feed.news.recv() => self.handle(news),
            () = tokio::time::sleep_until(self.started + wake.unwrap_or_default()), if wake.is_some() => {}
        }
        while let Ok(news) = self.feed.news.try_recv() {
            self.handle(news);
        }
        true
    }

    fn handle(&mut self, (kind, change): MemberEvent) {
        match change {
            Some(change) => self.planner.handle(kind, change, self.started.elapsed()),
            None => self.planner.hear_unserved(kind),
        }
    }

    fn take_input(&mut self) {
        let new = self.context.input.borrow_and_update().clone();
        let old = std::mem::replace(&mut self.input, new);
        let view = |input| spec(input).map(|spec| (&spec.selector, spec.template.kind));
        let has_new_view = view(&old) != view(&self.input) || old.predecessors != self.input.predecessors;
        let is_retry = old.retries != self.input.retries;
        if has_new_view || goal(&old) != goal(&self.input) {
            self.halt.cancel();
        }
        self.planner.mode(goal(&self.input));
        if is_retry {
            self.planner.retry();
        }
        let is_lost = MemberKind::ALL.iter().any(|kind| matches!(self.planner.cache_state(*kind), CacheState::Lost(_)));
        if has_new_view || (is_retry && (is_lost || self.planner.unserved().is_some())) {
            self.relist();
        }
    }
}
