//! The planner asks for one batch at a time, and only once the watch has shown the last one.

use std::time::Duration;

use super::{
    Batch, CacheState, Counts, Goal, Member, MemberPhase, Verb, WriteResult,
    cache::MemberCache,
    needed_writes::NeededWrites,
    throttle::{CrashBackoff, Throttle},
};
use crate::model::{Cause, Change, MemberKind};

/// A watch that has not shown a write by then is replaced.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a write that got no answer is given to land, before a list is believed.
pub(super) const UNANSWERED_WRITE_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) enum Step {
    /// Send the batch, then call [`ReplicaPlanner::finish`].
    Write(Batch),
    /// Start the watches again, and pass on nothing more from the old ones.
    Relist,
    /// Writes or lists are under way. Ask again on any event, or at this time.
    Busy(Option<Duration>),
    /// Nothing can be done before this time, or before an event arrives.
    Idle(Option<Duration>),
}

#[derive(Debug, Default)]
enum BatchState {
    #[default]
    None,
    Sent(Batch),
    Unobserved(Unobserved),
}

/// Writes that the watch has yet to show.
#[derive(Debug, Default)]
struct Unobserved {
    created: Vec<Member>,
    /// The members that were patched or deleted, as they were before.
    changed: Vec<Member>,
    /// A request got no answer, so only a list can tell.
    has_unanswered: bool,
    deadline: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct ReplicaPlanner {
    goal: Goal,
    cache: MemberCache,
    batch_state: BatchState,
    throttles: [Throttle; Verb::ALL.len()],
    crashes: CrashBackoff,
}

impl ReplicaPlanner {
    pub fn set_goal(&mut self, goal: Goal) {
        let template = |goal: Goal| goal.desired.map(|desired| desired.template);
        if template(goal) != template(self.goal) {
            self.crashes = CrashBackoff::default();
        }
        if goal != self.goal {
            self.goal = goal;
            self.throttles = Default::default();
        }
    }

    /// Ends every backoff.
    pub fn retry(&mut self) {
        for throttle in &mut self.throttles {
            throttle.not_before = Duration::ZERO;
        }
        self.crashes.not_before = Duration::ZERO;
    }

    pub fn handle(&mut self, kind: MemberKind, change: Change<Member>, now: Duration) {
        let failed = self.cache.handle(kind, change);
        if let Some(first_version) = failed
            && self.goal.desired.is_some_and(|desired| desired.kind == kind)
        {
            self.crashes.note(first_version, self.cache.newest(kind), now);
        }
    }

    pub fn mark_unserved(&mut self, kind: MemberKind) {
        self.cache.mark_unserved(kind);
    }

    /// The watches are starting again.
    pub fn await_lists(&mut self) {
        self.cache.mark_unlisted();
    }

    pub fn next(&mut self, now: Duration) -> Step {
        match &mut self.batch_state {
            BatchState::None => {}
            BatchState::Sent(_) => return Step::Busy(None),
            BatchState::Unobserved(unobserved) => {
                unobserved.created.retain(|member| member.version > self.cache.newest(member.kind));
                unobserved.changed.retain(|member| self.cache.still_has(member));
                let is_shown =
                    !unobserved.has_unanswered && unobserved.created.is_empty() && unobserved.changed.is_empty();
                if !is_shown && now < unobserved.deadline {
                    return Step::Busy(Some(unobserved.deadline));
                }
                self.batch_state = BatchState::None;
                if !is_shown {
                    self.await_lists();
                    return Step::Relist;
                }
            }
        }
        if self.cache.is_current() { self.choose(now) } else { Step::Busy(None) }
    }

    fn choose(&mut self, now: Duration) -> Step {
        let needed = NeededWrites::of(&self.cache, self.goal);
        let mut wake: Option<Duration> = None;
        let mut lacks_record = false;
        for verb in Verb::ALL.into_iter().filter(|verb| needed.count(*verb) == 0) {
            self.throttles[verb as usize] = Throttle::default();
        }
        for verb in Verb::ALL.into_iter().filter(|verb| needed.count(*verb) > 0) {
            let throttle = &self.throttles[verb as usize];
            let start =
                throttle.not_before.max(if verb == Verb::Create { self.crashes.not_before } else { Duration::ZERO });
            match verb {
                Verb::Create if self.unserved().is_some() => {}
                Verb::Create | Verb::Adopt if self.goal.record.is_none() => lacks_record = true,
                _ if now < start => wake = Some(wake.map_or(start, |wake| wake.min(start))),
                _ => {
                    let batch = Batch { verb, targets: needed.first(verb, throttle.batch_size()) };
                    self.batch_state = BatchState::Sent(batch.clone());
                    return Step::Write(batch);
                }
            }
        }
        if lacks_record { Step::Busy(wake) } else { Step::Idle(wake) }
    }

    /// Takes an answer for each of the batch's targets, in their order.
    pub fn finish(&mut self, results: Vec<WriteResult>, now: Duration) {
        let BatchState::Sent(batch) = std::mem::take(&mut self.batch_state) else { return };
        let mut unobserved = Unobserved::default();
        let mut failure = None;
        for (target, result) in batch.targets.into_iter().zip(results) {
            match result {
                WriteResult::Created(member) => unobserved.created.push(member),
                WriteResult::Done | WriteResult::Outdated => unobserved.changed.extend(target),
                WriteResult::Skipped => {}
                WriteResult::Failed(api_error) => {
                    if let Some(member) = &target {
                        self.cache.note_refusal(member);
                    }
                    unobserved.has_unanswered |= api_error.cause == Cause::Unknown;
                    failure.get_or_insert(api_error.message);
                }
            }
        }
        let throttle = &mut self.throttles[batch.verb as usize];
        match failure {
            Some(message) => throttle.fail(message, now),
            None if unobserved.created.is_empty() && unobserved.changed.is_empty() => {}
            None => throttle.succeed(),
        }
        unobserved.deadline = now + if unobserved.has_unanswered { UNANSWERED_WRITE_WAIT } else { WATCH_TIMEOUT };
        self.batch_state = BatchState::Unobserved(unobserved);
    }

    pub fn cache_state(&self, kind: MemberKind) -> &CacheState {
        self.cache.cache_state(kind)
    }

    /// The template's kind, if the cluster lacks it.
    pub fn unserved(&self) -> Option<MemberKind> {
        self.goal.desired.map(|desired| desired.kind).filter(|kind| *self.cache_state(*kind) == CacheState::Unserved)
    }

    pub fn counts(&self) -> Counts {
        Counts::of(&self.cache, self.goal.desired)
    }

    /// What a removal would affect.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let members = self.cache.entries().map(|entry| &entry.member);
        members.filter(|member| member.is_ours() && member.phase != MemberPhase::Terminating)
    }

    pub fn failure(&self, verb: Verb) -> Option<&str> {
        self.throttles[verb as usize].failure.as_deref()
    }

    /// Whether replacements are waiting because members keep failing.
    pub fn is_crashing(&self, now: Duration) -> bool {
        now < self.crashes.not_before
    }
}
