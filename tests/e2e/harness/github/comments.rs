//! Comments on pull requests.

use super::pulls::BOT;
use super::{APP_ID, Answer, CLIENT_ID, State, Token, invalid_because, invalid_field, not_found, reply};
use crate::harness::git_http::{Request, Response};
use crate::harness::{Value, json};

#[derive(Clone, Debug)]
pub struct Comment {
    /// The pull request's number.
    pub pull: usize,
    pub author: String,
    pub body: String,
}

impl State {
    /// Oldest first.
    pub fn comments_on(&self, number: usize) -> Vec<String> {
        self.comments.iter().filter(|comment| comment.pull == number).map(|comment| comment.body.clone()).collect()
    }

    pub(super) fn list_comments(&self, token: &Token, repo: &str, number: &str, request: &Request) -> Answer {
        self.allow(token, repo, "pull_requests", "read")?;
        let pull = self.index_of(repo, number)? + 1;
        let all: Vec<_> = (0..self.comments.len()).filter(|&index| self.comments[index].pull == pull).collect();
        Ok(self.page_of(request, &all, |&index| self.comment(index)))
    }

    pub(super) fn add_comment(&mut self, token: &Token, repo: &str, number: &str, new: &Value) -> Answer {
        self.allow(token, repo, "pull_requests", "write")?;
        let pull = self.index_of(repo, number)? + 1;
        self.comments.push(Comment { pull, author: token.login().into(), body: body_of(new)? });
        Ok(reply(201, &self.comment(self.comments.len() - 1)))
    }

    /// Whoever may write can change anyone's comment.
    pub(super) fn update_comment(&mut self, token: &Token, repo: &str, id: &str, change: &Value) -> Answer {
        self.allow(token, repo, "pull_requests", "write")?;
        let index = id.parse::<usize>().ok().and_then(|id| id.checked_sub(1)).ok_or_else(not_found)?;
        self.comments.get_mut(index).ok_or_else(not_found)?.body = body_of(change)?;
        Ok(reply(200, &self.comment(index)))
    }

    fn comment(&self, index: usize) -> Value {
        let Comment { author, body, .. } = &self.comments[index];
        let app = (author == BOT).then(|| json!({"id": APP_ID, "client_id": CLIENT_ID}));
        json!({"id": index + 1, "body": body, "user": {"login": author}, "performed_via_github_app": app})
    }
}

fn body_of(given: &Value) -> Result<String, Response> {
    let body = given["body"].as_str().ok_or(invalid_field("body"))?;
    if body.chars().count() > 65_536 {
        return Err(invalid_because("Body is too long (maximum is 65536 characters)"));
    }
    Ok(body.trim().into())
}
