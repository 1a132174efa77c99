//! The one path that every request to GitHub's API takes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use octocrab::Octocrab;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::error::{Error, FailureReason};
use crate::{
    model::{Digest, RepoUrl, lock},
    sys::net,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// A page of 100 pull requests with the longest texts fits.
const MAX_ANSWER: usize = 32 << 20;

pub(super) struct Api {
    url: String,
    client: Octocrab,
    /// When the rate limit lifts. Held for the whole request, as GitHub asks for one at a time.
    quiet_until: Mutex<Instant>,
}

#[derive(Clone)]
pub(super) struct Request<'a> {
    pub method: Method,
    pub url: &'a str,
    pub body: Option<&'a Value>,
    /// The ETag of an earlier answer. If that still holds, the answer is a 304, which costs no quota.
    pub unless: Option<&'a str>,
}

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Bytes,
}

impl Api {
    pub fn new(url: &str) -> Result<Self, Error> {
        let unreachable = |why| Error::Unreachable { api: url.into(), why };
        let http = net::client().map_err(unreachable)?.clone();
        let origin = url::Url::parse(url).ok().map(|url| url.origin().ascii_serialization());
        let client = origin.and_then(|origin| Octocrab::builder().base_uri(origin).ok()?.build_with_reqwest(http).ok());
        let client = client.ok_or_else(|| unreachable("that is not a URL; correct apiURL".into()))?;
        Ok(Self { url: url.into(), client, quiet_until: Mutex::new(Instant::now()) })
    }

    /// All who use one personal token share its rate limit, so they share this too.
    pub fn of_token(url: &str, token: &SecretString) -> Result<Arc<Self>, Error> {
        static ALL: std::sync::Mutex<BTreeMap<Digest, Arc<Api>>> = std::sync::Mutex::new(BTreeMap::new());
        let mut all = lock(&ALL);
        let is_limited = |api: &Self| api.quiet_until.try_lock().is_ok_and(|until| *until > Instant::now());
        all.retain(|_, api| Arc::strong_count(api) > 1 || is_limited(api));
        let key = Digest::of([url, token.expose_secret()]);
        if let Some(api) = all.get(&key) {
            return Ok(api.clone());
        }
        Ok(all.entry(key).insert_entry(Arc::new(Self::new(url)?)).get().clone())
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// GitHub Enterprise Server has GraphQL beside `/api/v3`, not below.
    pub fn graphql_url(&self) -> String {
        format!("{}/graphql", self.url.strip_suffix("/v3").unwrap_or(&self.url))
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        bearer: &SecretString,
        body: Option<&Value>,
    ) -> Result<Response, Error> {
        self.send_to(&Request { method, url: &format!("{}{path}", self.url), body, unless: None }, None, bearer).await
    }

    /// While a rate limit lasts this fails at once and sends nothing. It never repeats a request.
    /// The request draws on the quota of the owner of `about`; one that an App signs itself, on nobody's.
    pub async fn send_to(
        &self,
        request: &Request<'_>,
        about: Option<&RepoUrl>,
        bearer: &SecretString,
    ) -> Result<Response, Error> {
        let mut quiet_until = self.quiet_until.lock().await;
        let wait = quiet_until.saturating_duration_since(Instant::now());
        if !wait.is_zero() {
            return Err(Error::RateLimited(wait));
        }
        let response = match tokio::time::timeout(DEADLINE, self.follow(request, bearer)).await {
            Ok(response) => response.map_err(|error| net::describe(&*error)),
            Err(elapsed) => Err(net::describe(&elapsed)),
        };
        let response = response.map_err(|why| Error::Unreachable { api: self.url.clone(), why })?;
        if let Some(repo) = about {
            super::quota::note(repo, &response.headers);
        }
        if let Some(wait) = response.rate_limit() {
            *quiet_until = Instant::now() + wait;
            return Err(Error::RateLimited(wait));
        }
        Ok(response)
    }

    /// The HTTP client follows a redirect only without a body. A write to a renamed repository gets one too.
    async fn follow(&self, request: &Request<'_>, bearer: &SecretString) -> Result<Response, BoxError> {
        let response = self.exchange(request, bearer).await?;
        let is_redirect = matches!(response.status.as_u16(), 307 | 308);
        let location = if is_redirect { response.header("location") } else { None };
        let asked = url::Url::parse(request.url)?;
        match location.and_then(|location| asked.join(location).ok()) {
            Some(url) if url.origin() == asked.origin() => {
                self.exchange(&Request { url: url.as_str(), ..request.clone() }, bearer).await
            }
            _ => Ok(response),
        }
    }

    async fn exchange(&self, request: &Request<'_>, bearer: &SecretString) -> Result<Response, BoxError> {
        let Request { method, url, body, unless } = request.clone();
        // octocrab's base is the bare origin, since GraphQL's address need not be below the API's.
        let url: http::Uri = url.parse()?;
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let client = self.client.user_access_token(bearer.clone())?;
        let mut request =
            http::Request::builder().method(method).uri(path).header("accept", "application/vnd.github+json");
        if let Some(tag) = unless {
            request = request.header("if-none-match", tag);
        }
        let request = client.build_request(request, body)?;
        let (head, body) = client.execute(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        Ok(Response { status: head.status, headers: head.headers, body })
    }

    /// The body of an answer that should be a success.
    pub fn parse<T: DeserializeOwned>(&self, response: &Response) -> Result<T, Error> {
        let unexpected = |what| Error::Unexpected { api: self.url.clone(), what };
        if !response.status.is_success() {
            return Err(unexpected(format!("{} {}", response.status, response.message()).trim_end().into()));
        }
        // serde's error could quote a token.
        serde_json::from_slice(&response.body).map_err(|_| unexpected("not the JSON that GitHub sends".into()))
    }
}

impl Response {
    /// GitHub's own words for a failure. For a 422 and for GraphQL, the cause is in `errors`.
    pub fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let cause = |error: &Value| match error["message"].as_str().or(error.as_str()) {
            Some(message) => message.to_owned(),
            None => ["field", "code"].map(|key| error[key].as_str().unwrap_or_default()).join(" "),
        };
        let causes = body["errors"].as_array().into_iter().flatten().map(cause);
        let parts: Vec<_> = body["message"].as_str().map(String::from).into_iter().chain(causes).collect();
        parts.join(": ").chars().filter(|c| !c.is_control()).take(300).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn reason(&self) -> FailureReason {
        FailureReason::of(&self.message())
    }

    pub fn has_next_page(&self) -> bool {
        self.headers.get_all("link").iter().any(|link| link.to_str().is_ok_and(|link| link.contains(r#"rel="next""#)))
    }

    /// How long a rate limit says to wait. GraphQL reports its rate limit with a 200.
    fn rate_limit(&self) -> Option<Duration> {
        let message = self.message();
        let disguised = self.status == StatusCode::OK && FailureReason::of(&message) == FailureReason::RateLimit;
        net::rate_limit(if disguised { StatusCode::FORBIDDEN } else { self.status }, &self.headers, &message)
    }
}
