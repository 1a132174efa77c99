//! One batch at a time, each only once the last has been seen.

use std::time::Duration;

use super::{
    Answer, Batch, CacheState, Counts, Goal, Member, MemberPhase, Verb,
    cache::MemberCache,
    census::Due,
    pace::{Crashes, Pace},
};
use crate::model::{Cause, Change, MemberKind};

/// A watch that has not shown a write by then is replaced.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
/// How long a write that got no answer is given to land, before a list is believed.
pub(super) const DOUBT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) enum Step {
    /// Carry it out, then call [`ReplicaPlanner::finish`].
    Write(Batch),
    /// Start the watches again, and pass on nothing more from the old ones.
    Relist,
    /// Writes or lists are under way. Ask again on any news, or at this time.
    Busy(Option<Duration>),
    /// Nothing can be done before this time, or before there is news.
    Rest(Option<Duration>),
}

#[derive(Debug, Default)]
enum Flight {
    #[default]
    None,
    Sent(Batch),
    Unseen(Unseen),
}

/// Writes that the watch has yet to show.
#[derive(Debug, Default)]
struct Unseen {
    created: Vec<Member>,
    /// As they were before.
    changed: Vec<Member>,
    /// A request got no answer, so only a list can tell.
    is_in_doubt: bool,
    deadline: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct ReplicaPlanner {
    goal: Goal,
    cache: MemberCache,
    flight: Flight,
    paces: [Pace; Verb::ALL.len()],
    crashes: Crashes,
}

impl ReplicaPlanner {
    pub fn mode(&mut self, goal: Goal) {
        let template = |goal: Goal| goal.shape.map(|shape| shape.template);
        if template(goal) != template(self.goal) {
            self.crashes = Crashes::default();
        }
        if goal != self.goal {
            (self.goal, self.paces) = (goal, Default::default());
        }
    }

    /// Ends every backoff.
    pub fn retry(&mut self) {
        self.paces.iter_mut().for_each(|pace| pace.not_before = Duration::ZERO);
        self.crashes.not_before = Duration::ZERO;
    }

    pub fn handle(&mut self, kind: MemberKind, change: Change<Member>, now: Duration) {
        let failed = self.cache.handle(kind, change);
        if let Some(first_version) = failed.filter(|_| self.goal.shape.is_some_and(|shape| shape.kind == kind)) {
            self.crashes.note(first_version, self.cache.newest(kind), now);
        }
    }

    pub fn hear_unserved(&mut self, kind: MemberKind) {
        self.cache.mark_unserved(kind);
    }

    /// The watches are starting again.
    pub fn await_lists(&mut self) {
        self.cache.mark_unlisted();
    }

    pub fn next(&mut self, now: Duration) -> Step {
        match &mut self.flight {
            Flight::None => {}
            Flight::Sent(_) => return Step::Busy(None),
            Flight::Unseen(unseen) => {
                unseen.created.retain(|member| member.version > self.cache.newest(member.kind));
                unseen.changed.retain(|member| self.cache.still_has(member));
                let is_shown = !unseen.is_in_doubt && unseen.created.is_empty() && unseen.changed.is_empty();
                if !is_shown && now < unseen.deadline {
                    return Step::Busy(Some(unseen.deadline));
                }
                self.flight = Flight::None;
                if !is_shown {
                    self.await_lists();
                    return Step::Relist;
                }
            }
        }
        if self.cache.is_current() { self.choose(now) } else { Step::Busy(None) }
    }

    fn choose(&mut self, now: Duration) -> Step {
        let (due, mut wake, mut lacks_record) = (Due::of(&self.cache, self.goal), None::<Duration>, false);
        for verb in Verb::ALL.into_iter().filter(|verb| due.count(*verb) == 0) {
            self.paces[verb as usize] = Pace::default();
        }
        for verb in Verb::ALL.into_iter().filter(|verb| due.count(*verb) > 0) {
            let pace = &self.paces[verb as usize];
            let start =
                pace.not_before.max(if verb == Verb::Create { self.crashes.not_before } else { Duration::ZERO });
            match verb {
                Verb::Create if self.unserved().is_some() => {}
                Verb::Create | Verb::Adopt if self.goal.record.is_none() => lacks_record = true,
                _ if now < start => wake = Some(wake.map_or(start, |wake| wake.min(start))),
                _ => {
                    let batch = Batch { verb, targets: due.first(verb, pace.batch_size()) };
                    self.flight = Flight::Sent(batch.clone());
                    return Step::Write(batch);
                }
            }
        }
        if lacks_record { Step::Busy(wake) } else { Step::Rest(wake) }
    }

    /// Takes an answer for each of the batch's targets, in their order.
    pub fn finish(&mut self, answers: Vec<Answer>, now: Duration) {
        let Flight::Sent(batch) = std::mem::take(&mut self.flight) else { return };
        let (mut unseen, mut failure) = (Unseen::default(), None);
        for (target, answer) in batch.targets.into_iter().zip(answers) {
            match answer {
                Answer::Created(member) => unseen.created.push(member),
                Answer::Done | Answer::Outdated => unseen.changed.extend(target),
                Answer::Skipped => {}
                Answer::Failed(refusal) => {
                    target.iter().for_each(|member| self.cache.note_refusal(member));
                    unseen.is_in_doubt |= refusal.cause == Cause::Unknown;
                    failure.get_or_insert(refusal.message);
                }
            }
        }
        let pace = &mut self.paces[batch.verb as usize];
        match failure {
            Some(message) => pace.fail(message, now),
            None if unseen.created.is_empty() && unseen.changed.is_empty() => {}
            None => pace.succeed(),
        }
        unseen.deadline = now + if unseen.is_in_doubt { DOUBT } else { WATCH_PATIENCE };
        self.flight = Flight::Unseen(unseen);
    }

    pub fn cache_state(&self, kind: MemberKind) -> &CacheState {
        self.cache.cache_state(kind)
    }

    /// The template's kind, if the cluster lacks it.
    pub fn unserved(&self) -> Option<MemberKind> {
        self.goal.shape.map(|shape| shape.kind).filter(|kind| *self.cache_state(*kind) == CacheState::Unserved)
    }

    pub fn counts(&self) -> Counts {
        Counts::of(&self.cache, self.goal.shape)
    }

    /// What a removal would affect.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let members = self.cache.entries().map(|entry| &entry.member);
        members.filter(|member| member.is_ours() && member.stage != MemberPhase::Terminating)
    }

    pub fn failure(&self, verb: Verb) -> Option<&str> {
        self.paces[verb as usize].failure.as_deref()
    }

    /// Whether replacements are waiting because members keep failing.
    pub fn is_crashing(&self, now: Duration) -> bool {
        now < self.crashes.not_before
    }
}
