//! Requests about one repository, each with a token that is just enough for it.

use std::sync::Arc;

use http::Method;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::{Api, Response};
use super::{App, Error, Permissions, default_api_url, error::FailureReason};
use crate::model::RepoUrl;

/// Ends a listing that a server never ends.
const MAX_PAGES: usize = 100;

#[derive(Clone)]
pub(crate) enum Credential {
    App(Arc<App>),
    /// A personal access token. The API is then where the repository's host has it by default.
    Token(SecretString),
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
            Credential::Token(_) => Arc::new(Api::new(&default_api_url(repo))?),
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
        self.send(method, &format!("{}/repos/{}{path}", self.api.url(), self.repo.path()), permissions, body).await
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
            let path = format!("{path_and_query}&per_page=30&page={page}");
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
        let response = self.send(Method::POST, &self.api.graphql_url(), Permissions::MERGE, Some(&body)).await?;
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

    /// A request that got a 401 did nothing, so it is safe to repeat with a new token.
    async fn send(
        &self,
        method: Method,
        url: &str,
        permissions: Permissions,
        body: Option<&Value>,
    ) -> Result<Response, Error> {
        let app = match &self.credential {
            Credential::Token(token) => return self.api.send_to(method, url, Some(&self.repo), token, body).await,
            Credential::App(app) => app,
        };
        let token = || app.token_with(&self.repo, self.fork.as_ref(), permissions);
        let response = self.api.send_to(method.clone(), url, Some(&self.repo), &token().await?, body).await?;
        if response.status != 401 {
            return Ok(response);
        }
        app.discard_token(&self.repo, permissions).await;
        self.api.send_to(method, url, Some(&self.repo), &token().await?, body).await
    }
}
