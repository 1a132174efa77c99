//! Requests about one repository, each with a token that is just enough for it.

use std::sync::Arc;

use http::Method;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::{Api, Request, Response};
use super::{
    App, Error, Permissions, default_api_url,
    error::FailureReason,
    pull_request::{Repository, User},
};
use crate::model::RepoUrl;

/// Ends a listing that a server never ends.
pub(super) const MAX_PAGES: usize = 100;

#[derive(Clone)]
pub(crate) enum Credential {
    App(Arc<App>),
    /// A personal access token. The API is then where the repository's host has it by default.
    Token(SecretString),
}

/// Whom GitHub shows as the writer of what a credential writes.
pub(super) enum Author {
    /// By its number or client id.
    App(String),
    User(User),
}

#[derive(Clone)]
pub(super) struct Session {
    credential: Credential,
    api: Arc<Api>,
    repo: RepoUrl,
    /// A fork with the same owner, which the token must cover for GitHub to read its branch.
    fork: Option<RepoUrl>,
}

impl Session {
    pub fn new(credential: Credential, repo: &RepoUrl) -> Result<Self, Error> {
        if repo.path().split('/').count() != 2 {
            return Err(Error::NoPullRequests(repo.path().into()));
        }
        let api = match &credential {
            Credential::App(app) => app.api(),
            Credential::Token(token) => Api::of_token(&default_api_url(repo), token)?,
        };
        Ok(Self { credential, api, repo: repo.clone(), fork: None })
    }

    pub fn with_fork(&self, fork: &RepoUrl) -> Self {
        Self { fork: self.is_sibling(fork).then(|| fork.clone()), ..self.clone() }
    }

    /// Whether that is another repository of the same owner.
    pub fn is_sibling(&self, other: &RepoUrl) -> bool {
        let ours = self.repo.path().to_lowercase();
        let theirs = other.path().to_lowercase();
        ours != theirs && ours.split('/').next() == theirs.split('/').next()
    }

    /// `path` is below the repository's own.
    pub async fn rest(
        &self,
        method: Method,
        path: &str,
        permissions: Permissions,
        body: Option<&Value>,
    ) -> Result<Response, Error> {
        self.send(&Request { method, url: &self.url_of(path), body, unless: None }, permissions).await
    }

    /// A GET whose answer is a 304 if it would still have the ETag `known`.
    pub async fn get_unless(&self, path: &str, known: Option<&str>) -> Result<Response, Error> {
        let request = Request { method: Method::GET, url: &self.url_of(path), body: None, unless: known };
        self.send(&request, Permissions::PROPOSE).await
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}/repos/{}{path}", self.api.url(), self.repo.path())
    }

    pub fn is_about(&self, repo: &RepoUrl) -> bool {
        self.repo.path().eq_ignore_ascii_case(repo.path())
    }

    /// `OWNER/NAME` of another repository, which may have been renamed.
    pub async fn present_name(&self, other: &RepoUrl) -> Result<String, Error> {
        let session = Self { repo: other.clone(), fork: None, ..self.clone() };
        let response = session.rest(Method::GET, "", Permissions::READ_CONTENTS, None).await?;
        session.read::<Repository>("read the repository's name", &response).map(|repo| repo.full_name)
    }

    pub async fn author(&self) -> Result<Author, Error> {
        let token = match &self.credential {
            Credential::App(app) => return Ok(Author::App(app.id().into())),
            Credential::Token(token) => token,
        };
        let response = self.api.send(Method::GET, "/user", token, None).await?;
        self.read("say whose token this is", &response).map(Author::User)
    }

    /// The items that are `wanted`, from the first page that has any.
    pub async fn search<T: DeserializeOwned>(
        &self,
        action: &str,
        path_and_query: &str,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>, Error> {
        for page in 1..=MAX_PAGES {
            // Counted here, so that the token never goes to an address that an answer named.
            let joint = if path_and_query.contains('?') { '&' } else { '?' };
            let path = format!("{path_and_query}{joint}per_page=30&page={page}");
            let response = self.rest(Method::GET, &path, Permissions::PROPOSE, None).await?;
            let found: Vec<T> = self.read::<Vec<T>>(action, &response)?.into_iter().filter(&wanted).collect();
            if !found.is_empty() || !response.has_next_page() {
                return Ok(found);
            }
        }
        Err(Error::Unexpected { api: self.api.url().into(), what: format!("a list of over {MAX_PAGES} pages") })
    }

    /// The answer's `data`. GraphQL refuses with a 200.
    pub async fn graphql(&self, action: &str, query: &str, variables: Value) -> Result<Value, Error> {
        let body = json!({"query": query, "variables": variables});
        let request = Request { method: Method::POST, url: &self.api.graphql_url(), body: Some(&body), unless: None };
        let response = self.send(&request, Permissions::MERGE).await?;
        let mut reply: Value = self.read(action, &response)?;
        match reply.get("errors") {
            Some(_) => Err(self.refusal(action, &response)),
            None => Ok(reply.get_mut("data").map(Value::take).unwrap_or_default()),
        }
    }

    /// The body of a success. `action` completes "GitHub refused to".
    pub fn read<T: DeserializeOwned>(&self, action: &str, response: &Response) -> Result<T, Error> {
        // Without GitHub's JSON, it is some other server that refuses.
        if response.status.is_client_error() && !response.message().is_empty() {
            return Err(self.refusal(action, response));
        }
        self.api.parse(response)
    }

    fn refusal(&self, action: &str, response: &Response) -> Error {
        let message = response.message();
        let reason = response.reason();
        let advice = match response.status.as_u16() {
            401 => "; check that the token is still valid",
            403 | 404 => "; check that the credentials have the permission for that",
            422 if reason == FailureReason::UnreadableHead => {
                "; check that forkRepo is a fork of destRepo, and public if it has another owner"
            }
            _ => "",
        };
        Error::Refused {
            action: action.into(),
            repo: self.repo.path().into(),
            why: format!("{message}{advice}"),
            reason,
        }
    }

    /// A request that got a 401 did nothing, so it is safe to repeat.
    async fn send(&self, request: &Request<'_>, permissions: Permissions) -> Result<Response, Error> {
        let app = match &self.credential {
            Credential::Token(token) => return self.api.send_to(request, Some(&self.repo), token).await,
            Credential::App(app) => app,
        };
        let mut is_replaced = false;
        loop {
            let token = app.token_with(&self.repo, self.fork.as_ref(), permissions).await?;
            let response = self.api.send_to(request, Some(&self.repo), &token).await?;
            if response.status != 401 {
                return Ok(response);
            }
            if app.wait_for_new_token(&self.repo, permissions).await {
                continue;
            }
            app.discard_token(&self.repo, permissions).await;
            if std::mem::replace(&mut is_replaced, true) {
                return Ok(response);
            }
        }
    }
}
