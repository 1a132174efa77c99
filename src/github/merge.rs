//! `merge: auto`. Every request that can lead to a merge names the commit that towline pushed.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::FailureReason;
use super::pull_request::{Proposal, Pull, State, Waiting};
use super::session::Session;
use super::{Error, Permissions};
use crate::sys::net;

/// GitHub works out in the background whether a pull request can merge. These are the pauses between asking.
const PAUSES_MS: [u64; 4] = [100, 400, 1000, 2000];

const QUEUE: &str = "query($id: ID!) { node(id: $id) { ... on PullRequest { isMergeQueueEnabled isInMergeQueue } } }";
const ENQUEUE: &str =
    "mutation($input: EnqueuePullRequestInput!) { enqueuePullRequest(input: $input) { clientMutationId } }";
const ENABLE: &str = "mutation($input: EnablePullRequestAutoMergeInput!) \
    { enablePullRequestAutoMerge(input: $input) { clientMutationId } }";
const DISABLE: &str = "mutation($input: DisablePullRequestAutoMergeInput!) \
    { disablePullRequestAutoMerge(input: $input) { clientMutationId } }";

#[derive(Deserialize)]
struct Settings {
    allow_squash_merge: Option<bool>,
    allow_merge_commit: Option<bool>,
    allow_auto_merge: Option<bool>,
}

impl Settings {
    /// The first that the repository and every ruleset allow.
    fn method(&self, rules: &[Value]) -> &'static str {
        let lists = rules.iter().filter_map(|rule| rule["parameters"]["allowed_merge_methods"].as_array());
        let is_linear = rules.iter().any(|rule| rule["type"] == "required_linear_history");
        [("squash", self.allow_squash_merge), ("merge", if is_linear { Some(false) } else { self.allow_merge_commit })]
            .into_iter()
            .find(|(method, setting)| {
                *setting != Some(false) && lists.clone().all(|list| list.contains(&json!(method)))
            })
            .map_or("rebase", |(method, _)| method)
    }
}

/// Takes the pull request as far towards its merge as it can go now.
pub(super) async fn advance(session: &Session, number: u64, proposal: &Proposal) -> Result<State, Error> {
    let mut pauses = PAUSES_MS.into_iter();
    loop {
        match (step(session, number, proposal).await?, pauses.next()) {
            (State::Open { waiting_for: Waiting::GitHub, .. }, Some(pause)) => {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            (state, _) => return Ok(state),
        }
    }
}

async fn step(session: &Session, number: u64, proposal: &Proposal) -> Result<State, Error> {
    let response = session.rest(Method::GET, &format!("/pulls/{number}"), Permissions::PROPOSE, None).await?;
    let pull: Pull = session.read("read the pull request", &response)?;
    let ours = pull.head.sha == proposal.head_commit && pull.base.name == proposal.base;
    let waiting_for = match pull.mergeable_state.as_deref() {
        _ if !ours => Waiting::GitHub,
        _ if pull.state == "closed" => return Ok(pull.closed_state()),
        _ if pull.draft => Waiting::Draft,
        // "unstable" is a check that the branch does not require.
        Some("clean" | "has_hooks" | "unstable") => return merge(session, pull).await,
        // Never tried directly: it would succeed for an App that may bypass the rules.
        Some("blocked") => merge_later(session, &pull).await?,
        Some("dirty" | "behind") => Waiting::Rebase,
        _ => Waiting::GitHub,
    };
    Ok(State::Open { url: pull.html_url, waiting_for })
}

async fn merge(session: &Session, pull: Pull) -> Result<State, Error> {
    let url = pull.html_url.clone();
    let queue = session.graphql("tell whether there is a merge queue", QUEUE, json!({"id": pull.node_id})).await?;
    if queue["node"]["isMergeQueueEnabled"] == true {
        if queue["node"]["isInMergeQueue"] != true {
            let input = json!({"pullRequestId": pull.node_id, "expectedHeadOid": pull.head.sha});
            session.graphql("queue the pull request", ENQUEUE, json!({"input": input})).await?;
        }
        return Ok(State::Open { url, waiting_for: Waiting::Queue });
    }
    let method = settings(session).await?.method(&rules(session, &pull.base.name).await?);
    let how = |method: &str| json!({"sha": pull.head.sha, "merge_method": method});
    let path = format!("/pulls/{}/merge", pull.number);
    let mut response = session.rest(Method::PUT, &path, Permissions::MERGE, Some(&how(method))).await?;
    // Unlike a ruleset, a branch's protection is shown only to an administrator.
    if method == "merge" && response.status == 405 && response.reason() == FailureReason::NoMergeCommits {
        response = session.rest(Method::PUT, &path, Permissions::MERGE, Some(&how("rebase"))).await?;
    }
    // One of the branches has moved since GitHub was asked. Only the text tells that from a lasting 405.
    if response.status == 409 || (response.status == 405 && response.reason() == FailureReason::BranchMoved) {
        return Ok(State::Open { url, waiting_for: Waiting::GitHub });
    }
    session.read::<Value>(&format!("merge {url}"), &response)?;
    Ok(State::Merged { url })
}

/// Where the repository has no auto-merge, a later call finds the pull request ready.
async fn merge_later(session: &Session, pull: &Pull) -> Result<Waiting, Error> {
    if pull.auto_merge.is_some() {
        return Ok(Waiting::Protection);
    }
    let settings = settings(session).await?;
    if settings.allow_auto_merge != Some(true) {
        return Ok(Waiting::Protection);
    }
    let method = settings.method(&rules(session, &pull.base.name).await?).to_uppercase();
    let input = json!({"pullRequestId": pull.node_id, "expectedHeadOid": pull.head.sha, "mergeMethod": method});
    match session.graphql("turn on auto-merge", ENABLE, json!({"input": input})).await {
        // The pull request has become ready in the meantime.
        Err(Error::Refused { reason: FailureReason::AlreadyMergeable, .. }) => Ok(Waiting::GitHub),
        result => result.map(|_| Waiting::Protection),
    }
}

/// Turns off an auto-merge that is left from `merge: auto`. One that somebody else turned on stays.
pub(super) async fn disable_auto_merge(session: &Session, pull: &Pull) -> Result<(), Error> {
    if pull.auto_merge.as_ref().is_some_and(|auto| auto.enabled_by == pull.user) {
        session.graphql("turn off auto-merge", DISABLE, json!({"input": {"pullRequestId": pull.node_id}})).await?;
    }
    Ok(())
}

/// GitHub shows these only to a token that may write.
async fn settings(session: &Session) -> Result<Settings, Error> {
    session.read("read the merge settings", &session.rest(Method::GET, "", Permissions::MERGE, None).await?)
}

async fn rules(session: &Session, branch: &str) -> Result<Vec<Value>, Error> {
    let path = format!("/rules/branches/{}?per_page=100", net::encode(branch));
    let response = session.rest(Method::GET, &path, Permissions::MERGE, None).await?;
    // A plan or a server that has no rulesets.
    if matches!(response.status.as_u16(), 403 | 404) {
        return Ok(Vec::new());
    }
    session.read("read the branch's rules", &response)
}
