//! Which status to post next.
//!
//! A commit's state only ever rises, in the order of [`CommitState`]. So however a document flaps, a commit gets at
//! most four statuses, and one more for each step of a rollout, up to a limit.

use std::collections::VecDeque;

use crate::{github::CommitState, model::names::short_revision};

/// Commits that wait while GitHub is away. The oldest stays, since only it can have been left pending.
const LONGEST: usize = 20;
/// GitHub takes 1,000 statuses for a commit, and a stage that flaps must not use them up.
const MOST_REWORDINGS: usize = 100;
const APPLYING: &str = "Being applied";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommitStatus {
    pub commit: String,
    pub state: CommitState,
    pub description: String,
}

impl CommitStatus {
    pub fn pending(commit: &str) -> Self {
        Self { commit: commit.into(), state: CommitState::Pending, description: APPLYING.into() }
    }

    fn is_explained_wait(&self) -> bool {
        self.state == CommitState::Pending && self.description != APPLYING
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum StatusRequest {
    Ask(String),
    Post(CommitStatus),
}

struct CommitEntry {
    wanted: CommitStatus,
    /// An earlier process may have posted.
    must_ask: bool,
    posted: Option<CommitState>,
    /// How many more descriptions `wanted` has had while pending, and how many of them have been dealt with.
    rewordings: usize,
    posted_rewordings: usize,
}

/// Oldest first. The last is the commit in force.
pub(super) struct Backlog(VecDeque<CommitEntry>);

impl Backlog {
    /// `inherited` is the commit at which the last process left off.
    pub fn new(inherited: Option<&str>) -> Self {
        let entry = |commit| CommitEntry::new(CommitStatus::pending(commit), true);
        Self(inherited.map(entry).into_iter().collect())
    }

    /// Takes in the status that a commit should have. False if that changes nothing.
    pub fn handle(&mut self, status: CommitStatus) -> bool {
        if let Some(last) = self.0.back_mut().filter(|last| last.is_reworded_by(&status)) {
            last.wanted = status;
            last.rewordings += 1;
            return true;
        }
        match self.0.back_mut().map(|last| &mut last.wanted) {
            Some(last) if last.commit == status.commit => {
                let is_new = status.state > last.state;
                if is_new {
                    *last = status;
                }
                return is_new;
            }
            Some(last) if last.state == CommitState::Pending => {
                last.state = CommitState::Error;
                last.description = format!("Superseded by {} before it was ready", short_revision(&status.commit));
            }
            _ => {}
        }
        self.0.retain(|entry| entry.request().is_some());
        if self.0.len() >= LONGEST {
            self.0.remove(1);
        }
        self.0.push_back(CommitEntry::new(status, false));
        true
    }

    pub fn next(&self) -> Option<StatusRequest> {
        self.0.iter().find_map(CommitEntry::request)
    }

    /// What GitHub has, now that the [`Self::next`] request is done.
    pub fn done(&mut self, posted: Option<CommitState>) {
        if let Some(entry) = self.0.iter_mut().find(|entry| entry.request().is_some()) {
            if !entry.must_ask && entry.posted.is_some() {
                entry.posted_rewordings = entry.rewordings;
            }
            entry.must_ask = false;
            entry.posted = posted;
        }
    }
}

impl CommitEntry {
    fn new(wanted: CommitStatus, must_ask: bool) -> Self {
        let rewordings = usize::from(wanted.is_explained_wait());
        Self { wanted, must_ask, posted: None, rewordings, posted_rewordings: 0 }
    }

    /// Whether the commit is still pending, but waits for something else, such as the next stage.
    fn is_reworded_by(&self, status: &CommitStatus) -> bool {
        self.wanted.commit == status.commit
            && self.wanted.state == CommitState::Pending
            && status.is_explained_wait()
            && status.description != self.wanted.description
            && self.rewordings < MOST_REWORDINGS
    }

    fn request(&self) -> Option<StatusRequest> {
        match self.posted {
            _ if self.must_ask => Some(StatusRequest::Ask(self.wanted.commit.clone())),
            None if self.wanted.state == CommitState::Error => None,
            None => Some(StatusRequest::Post(CommitStatus::pending(&self.wanted.commit))),
            Some(CommitState::Pending) if self.rewordings > self.posted_rewordings => {
                Some(StatusRequest::Post(self.wanted.clone()))
            }
            Some(posted) => (self.wanted.state > posted).then(|| StatusRequest::Post(self.wanted.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CommitState::*, *};

    /// What is posted after each of these verdicts, when GitHub has `had` for the inherited commit `a`.
    fn posts(had: Option<CommitState>, sender: &[(&str, CommitState)]) -> String {
        let mut backlog = Backlog::new(Some("a"));
        let mut posts = Vec::new();
        for &(commit, state) in sender {
            backlog.handle(CommitStatus { state, ..CommitStatus::pending(commit) });
            while let Some(request) = backlog.next() {
                let StatusRequest::Post(CommitStatus { commit, state, .. }) = request else {
                    backlog.done(had);
                    continue;
                };
                posts.push(format!("{commit}:{state:?}"));
                backlog.done(Some(state));
            }
        }
        posts.join(" ")
    }

    #[test]
    fn flapping_posts_nothing_more() {
        let flaps = [("b", Failure), ("b", Pending), ("b", Success)].repeat(1000);
        assert_eq!(posts(None, &flaps), "b:Pending b:Failure b:Success");
    }

    #[test]
    fn a_pending_commit_says_each_new_wait_once_and_up_to_a_limit() {
        let mut backlog = Backlog::new(None);
        let mut posts = Vec::new();
        for description in ["soaks", APPLYING, "soaks"].into_iter().chain(["waits", "soaks"].repeat(1000)) {
            backlog.handle(CommitStatus { description: description.into(), ..CommitStatus::pending("a") });
            while let Some(StatusRequest::Post(status)) = backlog.next() {
                posts.push(status.description);
                backlog.done(Some(Pending));
            }
        }
        assert_eq!(posts[..3], [APPLYING, "soaks", "waits"]);
        assert_eq!(posts.len(), MOST_REWORDINGS + 1);
    }

    #[test]
    fn a_restart_repeats_nothing_and_finishes_what_was_pending() {
        let again = [("a", Pending), ("a", Success)];
        assert_eq!(posts(Some(Success), &again), "");
        assert_eq!(posts(Some(Pending), &again), "a:Success");
        assert_eq!(posts(None, &again), "a:Pending a:Success");
        assert_eq!(posts(Some(Pending), &[("b", Pending)]), "a:Error b:Pending");
        assert_eq!(posts(Some(Failure), &[("b", Pending)]), "b:Pending");
    }

    #[test]
    fn an_outage_leaves_a_short_backlog_that_still_closes_the_pending_commit() {
        let mut backlog = Backlog::new(None);
        backlog.handle(CommitStatus::pending("first"));
        backlog.done(Some(Pending));
        assert!(
            (0..100).all(|n| backlog.handle(CommitStatus { state: Success, ..CommitStatus::pending(&n.to_string()) }))
        );
        assert_eq!((backlog.0.len(), &*backlog.0[LONGEST - 1].wanted.commit), (LONGEST, "99"));
        assert!(
            matches!(backlog.next(), Some(StatusRequest::Post(CommitStatus { commit, state: Error, .. })) if commit == "first")
        );
    }
}
