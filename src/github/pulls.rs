//! One pull request for a branch. Each call starts from what GitHub holds, so a crash between two steps loses nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use http::Method;
use serde_json::{Value, json};

use super::merge;
use super::pull_request::{MAX_BODY, Proposal, Pull, State, WITHDRAWN, Waiting, clip};
use super::session::{Credential, Session};
use super::{Error, Permissions};
use crate::model::RepoUrl;

pub(super) const LIST: &str = "list pull requests";

/// The pull requests of one destination repository.
pub(crate) struct Pulls(Session);

/// What tells one series of pull requests from another.
#[derive(Clone, Copy)]
struct BranchPair<'a> {
    fork: &'a RepoUrl,
    branch: &'a str,
    base: &'a str,
}

impl Pulls {
    pub fn new(credential: Credential, dest: &RepoUrl) -> Result<Self, Error> {
        Session::new(credential, dest).map(Self)
    }

    /// Brings the pull request in line with a branch that is already pushed. Writes nothing if nothing differs.
    pub async fn ensure(&self, proposal: &Proposal) -> Result<State, Error> {
        let branches = BranchPair { fork: &proposal.fork, branch: &proposal.head_branch, base: &proposal.base };
        let session = self.0.with_fork(branches.fork);
        let pull = match branches.open(&session).await?.pop() {
            Some(pull) => pull,
            None => match branches.outcome(&session, &proposal.head_commit).await? {
                Some(state) => return Ok(state),
                None => branches.create(&session, proposal).await?,
            },
        };
        update(&session, &pull, proposal).await?;
        if proposal.merge {
            return merge::advance(&session, pull.number, proposal).await;
        }
        merge::disable_auto_merge(&session, &pull).await?;
        Ok(State::Open { url: pull.html_url, waiting_for: Waiting::Person })
    }

    /// Closes the branch's pull request, if one is open.
    pub async fn close(&self, fork: &RepoUrl, head_branch: &str, base: &str) -> Result<(), Error> {
        let session = self.0.with_fork(fork);
        for pull in (BranchPair { fork, branch: head_branch, base }).open(&session).await? {
            let body = clip(&format!("{WITHDRAWN}\n\n{}", pull.body.unwrap_or_default()), MAX_BODY);
            let path = format!("/pulls/{}", pull.number);
            let change = json!({"state": "closed", "body": body});
            let response = session.rest(Method::PATCH, &path, Permissions::PROPOSE, Some(&change)).await?;
            session.read::<Value>("close the pull request", &response)?;
        }
        Ok(())
    }
}

impl BranchPair<'_> {
    fn head(self) -> String {
        format!("{}:{}", self.fork.path().split('/').next().unwrap_or_default(), self.branch)
    }

    /// Newest first, and only as far as the first page that holds any: a branch gains one with each release.
    ///
    /// GitHub filters by the fork's owner, who may have several forks, and ignores a filter that it cannot resolve.
    async fn list(self, session: &Session, state: &str) -> Result<Vec<Pull>, Error> {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("state", state), ("head", &self.head()), ("base", self.base)])
            .extend_pairs([("sort", "created"), ("direction", "desc")])
            .finish();
        let path = format!("/pulls?{query}");
        let has_branches = |pull: &Pull| pull.head.name == self.branch && pull.base.name == self.base;
        // GitHub gives a repository's present name, which may not be the one in the document.
        if session.is_about(self.fork) {
            return session.search(LIST, &path, |pull: &Pull| has_branches(pull) && !pull.is_from_fork()).await;
        }
        let has_other_fork = AtomicBool::new(false);
        let is_from = |pull: &Pull, fork: &str| {
            let is_it = pull.head.repo.as_ref().is_some_and(|repo| repo.full_name.eq_ignore_ascii_case(fork));
            has_other_fork.fetch_or(has_branches(pull) && !is_it, Ordering::Relaxed);
            has_branches(pull) && is_it
        };
        let found = session.search(LIST, &path, |pull| is_from(pull, self.fork.path())).await?;
        if !found.is_empty() || !has_other_fork.load(Ordering::Relaxed) {
            return Ok(found);
        }
        let name = session.present_name(self.fork).await?;
        session.search(LIST, &path, |pull| is_from(pull, &name)).await
    }

    /// GitHub allows at most one.
    async fn open(self, session: &Session) -> Result<Vec<Pull>, Error> {
        self.list(session, "open").await
    }

    /// What became of this commit, if it was the last to be proposed.
    async fn outcome(self, session: &Session, commit: &str) -> Result<Option<State>, Error> {
        let last = self.list(session, "closed").await?.into_iter().next();
        Ok(last.filter(|pull| pull.head.sha == commit && !pull.withdrawn()).map(Pull::closed_state))
    }

    async fn create(self, session: &Session, proposal: &Proposal) -> Result<Pull, Error> {
        let (title, body) = proposal.text();
        // Only a person can let maintainers push to a fork, and GitHub's default is to try.
        let mut new = json!({
            "title": title, "body": body, "head": self.head(), "base": self.base, "maintainer_can_modify": false,
        });
        if session.is_sibling(self.fork) {
            new["head_repo"] = self.fork.path().into();
        }
        let response = session.rest(Method::POST, "/pulls", Permissions::PROPOSE, Some(&new)).await?;
        // An earlier request, whose answer was lost, may have got there first.
        if response.status == 422
            && let Some(pull) = self.open(session).await?.pop()
        {
            return Ok(pull);
        }
        session.read(&format!("open a pull request from {} to {}", self.head(), self.base), &response)
    }
}

/// Labels are only ever added, since people and bots put their own there.
async fn update(session: &Session, pull: &Pull, proposal: &Proposal) -> Result<(), Error> {
    let (title, body) = proposal.text();
    if pull.title != title || clip(pull.body.as_deref().unwrap_or_default(), MAX_BODY) != body {
        let path = format!("/pulls/{}", pull.number);
        let change = json!({"title": title, "body": body});
        let response = session.rest(Method::PATCH, &path, Permissions::PROPOSE, Some(&change)).await?;
        session.read::<Value>("update the pull request", &response)?;
    }
    let has = |name: &str| pull.labels.iter().any(|label| label.name.to_lowercase() == name.to_lowercase());
    let missing: Vec<_> = proposal.labels.iter().map(|name| name.trim()).filter(|name| !has(name)).collect();
    if !missing.is_empty() {
        let path = format!("/issues/{}/labels", pull.number);
        let labels = json!({"labels": missing});
        let response = session.rest(Method::POST, &path, Permissions::PROPOSE, Some(&labels)).await?;
        session.read::<Value>("label the pull request", &response)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_counts_characters_and_is_stable() {
        for (text, clipped) in [(" a\r\nb\n", "a\nb"), ("ééééé", "éééé"), ("abc def", "abc")] {
            assert_eq!(clip(text, 4), clipped);
            assert_eq!(clip(clipped, 4), clipped);
        }
    }
}
