//! The controller of a ReplicaSet: it passes watch events to the planner, and sends the writes that the planner asks
//! for.

mod input;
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
    input::{goal, spec},
    marks::MemberReader,
    status::StatusBuilder,
    watches::{MemberEvent, MemberWatches},
    write::BatchWriter,
};
use crate::kinds::{ControllerContext, ControllerEvent, ControllerInput, ControllerMode, ControllerStatus};
use crate::{
    kinds::replica_set::planner::{Batch, CacheState, ReplicaPlanner, Step, WriteResult},
    model::MemberKind,
    record::Event,
};

/// While the controller is busy, counts change with every member, and each status costs a write to the record.
const BETWEEN_STATUSES: Duration = Duration::from_millis(500);

type Writing = BoxFuture<'static, (Vec<WriteResult>, Vec<Event>)>;

struct ReplicaSetController {
    context: ControllerContext,
    input: ControllerInput,
    planner: ReplicaPlanner,
    watches: MemberWatches,
    writing: Option<Writing>,
    cancel_batch: CancellationToken,
    /// The last status, and when it was sent.
    last_status: Option<(ControllerStatus, Duration)>,
    started: Instant,
}

pub(crate) async fn run(mut context: ControllerContext) {
    let input = context.input.borrow_and_update().clone();
    let watches = start_watches(&context, &input);
    let mut planner = ReplicaPlanner::default();
    planner.set_goal(goal(&input));
    let cancel_batch = CancellationToken::new();
    let started = Instant::now();
    let mut controller = ReplicaSetController {
        context,
        input,
        planner,
        watches,
        writing: None,
        cancel_batch,
        last_status: None,
        started,
    };
    loop {
        let wake = controller.step();
        if !controller.wait_for_event(wake).await {
            return;
        }
    }
}

fn reader(context: &ControllerContext, input: &ControllerInput) -> MemberReader {
    MemberReader {
        record: context.record.to_string(),
        predecessors: input.predecessors.clone(),
        selector: spec(input).map(|spec| spec.selector.clone()),
    }
}

fn start_watches(context: &ControllerContext, input: &ControllerInput) -> MemberWatches {
    MemberWatches::start(
        &context.api,
        &context.id.namespace,
        &reader(context, input),
        spec(input).map(|spec| spec.template.kind),
    )
}

impl ReplicaSetController {
    /// Gives the time at which to act again, if nothing happens first.
    fn step(&mut self) -> Option<Duration> {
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
            Step::Idle(wake) => (false, wake),
        };
        wake.into_iter().chain(self.report(is_busy, now)).min()
    }

    fn start(&mut self, batch: Batch) {
        self.cancel_batch = CancellationToken::new();
        let writer = BatchWriter {
            api: self.context.api.clone(),
            id: self.context.id.clone(),
            record: self.context.record.clone(),
            record_uid: self.input.record_uid.clone(),
            render_result: self.input.render_result.clone(),
            reader: reader(&self.context, &self.input),
            cancel_batch: self.cancel_batch.clone(),
        };
        self.writing = Some(writer.write(batch).boxed());
    }

    fn relist(&mut self) {
        self.planner.await_lists();
        self.watches = start_watches(&self.context, &self.input);
    }

    /// Gives a time if it has put the status off until then.
    fn report(&mut self, is_busy: bool, now: Duration) -> Option<Duration> {
        if let Some((last, at)) = &self.last_status
            && (is_busy && last.is_busy && last.serial == self.input.serial)
            && now < *at + BETWEEN_STATUSES
        {
            return Some(*at + BETWEEN_STATUSES);
        }
        let planner = &self.planner;
        let spec = spec(&self.input);
        let namespace = &self.context.id.namespace;
        let is_removing = matches!(self.input.mode, ControllerMode::Remove(_));
        let status = StatusBuilder { planner, spec, namespace, is_removing, is_busy, now }.status(self.input.serial)?;
        if self.last_status.as_ref().is_none_or(|(last, _)| *last != status) {
            (self.context.send)(ControllerEvent::ControllerStatus(status.clone()));
        }
        self.last_status = Some((status, now));
        None
    }

    /// Waits for anything to happen. False once no more input can come.
    async fn wait_for_event(&mut self, wake: Option<Duration>) -> bool {
        let written = futures::future::OptionFuture::from(self.writing.as_mut());
        tokio::select! {
            // Input comes first, so that a pause stops a batch before it sends more.
            biased;
            changed = self.context.input.changed() => match changed {
                Ok(()) => self.take_input(),
                Err(_) => return false,
            },
            Some((results, events)) = written => {
                self.writing = None;
                if results.iter().any(|result| matches!(result, WriteResult::Created(_) | WriteResult::Done)) {
                    (self.context.send)(ControllerEvent::Wrote);
                }
                self.planner.finish(results, self.started.elapsed());
                for event in events { (self.context.send)(ControllerEvent::Event(None, event)); }
            }
            Some(event) = self.watches.events.recv() => self.handle(event),
            () = tokio::time::sleep_until(self.started + wake.unwrap_or_default()), if wake.is_some() => {}
        }
        while let Ok(event) = self.watches.events.try_recv() {
            self.handle(event);
        }
        true
    }

    fn handle(&mut self, (kind, change): MemberEvent) {
        match change {
            Some(change) => self.planner.handle(kind, change, self.started.elapsed()),
            None => self.planner.mark_unserved(kind),
        }
    }

    fn take_input(&mut self) {
        let new = self.context.input.borrow_and_update().clone();
        let old = std::mem::replace(&mut self.input, new);
        let view = |input| spec(input).map(|spec| (&spec.selector, spec.template.kind));
        let has_new_view = view(&old) != view(&self.input) || old.predecessors != self.input.predecessors;
        let is_retry = old.retries != self.input.retries;
        if has_new_view || goal(&old) != goal(&self.input) {
            self.cancel_batch.cancel();
        }
        self.planner.set_goal(goal(&self.input));
        if is_retry {
            self.planner.retry();
        }
        let is_lost = MemberKind::ALL.iter().any(|kind| matches!(self.planner.cache_state(*kind), CacheState::Lost(_)));
        if has_new_view || (is_retry && (is_lost || self.planner.unserved().is_some())) {
            self.relist();
        }
    }
}
