//! Commit statuses.

use std::collections::BTreeMap;

use super::{Answer, State, Token, error, invalid_because, invalid_field, reply};
use crate::harness::{Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub repo: String,
    pub sha: String,
    pub context: String,
    pub state: String,
    pub description: Option<String>,
    pub target_url: Option<String>,
}

impl State {
    /// Oldest first.
    pub fn statuses_of(&self, repo: &str, sha: &str, context: &str) -> Vec<&Status> {
        let same = |status: &&Status| status.repo == repo && status.sha == sha;
        self.statuses.iter().filter(same).filter(|status| status.context.eq_ignore_ascii_case(context)).collect()
    }

    /// The newest of each context.
    pub(super) fn combined_status(&self, token: &Token, repo: &str, sha: &str) -> Answer {
        self.allow(token, repo, "statuses", "read")?;
        let all = self.statuses.iter().filter(|status| status.repo == repo && status.sha == sha);
        let newest: BTreeMap<_, _> = all.map(|status| (status.context.to_lowercase(), status)).collect();
        let statuses = newest.values().map(|status| json!({"context": status.context, "state": status.state}));
        Ok(reply(200, &json!({"sha": sha, "statuses": statuses.collect::<Vec<_>>()})))
    }

    pub(super) fn add_status(&mut self, token: &Token, repo: &str, sha: &str, body: &Value) -> Answer {
        self.allow(token, repo, "statuses", "write")?;
        let commit = self.repos[repo].git(&["rev-parse", "--verify", &format!("{sha}^{{commit}}")]);
        commit.filter(|commit| commit == sha).ok_or(error(422, &format!("No commit found for SHA: {sha}")))?;
        let text = |field: &str| body[field].as_str().map(String::from);
        let state = text("state").filter(|state| ["error", "failure", "pending", "success"].contains(&&**state));
        let state = state.ok_or(invalid_field("state"))?;
        let (context, description, target_url) =
            (text("context").unwrap_or("default".into()), text("description"), text("target_url"));
        if description.as_ref().is_some_and(|text| text.chars().count() > 140) {
            return Err(invalid_because("description is too long (maximum is 140 characters)"));
        }
        if self.statuses_of(repo, sha, &context).len() >= 1000 {
            return Err(invalid_because("This SHA and context has reached the maximum number of statuses."));
        }
        let created = json!({
            "id": self.statuses.len() + 1, "state": state, "context": context, "description": description,
            "target_url": target_url,
        });
        self.statuses.push(Status { repo: repo.into(), sha: sha.into(), context, state, description, target_url });
        Ok(reply(201, &created))
    }
}
