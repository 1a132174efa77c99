//! Installation tokens: minted narrowly, cached, and renewed before they expire.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{Api, Response};
use super::{Error, Key, error::FailureReason, pull_request::Repository};
use crate::model::{RepoUrl, Scheme};
use crate::sys::net;

/// A token is renewed this long before it expires, so that it outlasts a slow fetch.
const RENEWAL_MARGIN: Duration = Duration::from_secs(10 * 60);

/// For so long, parts of GitHub may not know a new token yet.
const SPREADING: Duration = Duration::from_secs(8);
const SPREADING_PAUSE: Duration = Duration::from_secs(1);

/// What a token may do, as pairs of GitHub's permission and level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permissions(&'static [(&'static str, &'static str)]);

impl Permissions {
    pub const READ_CONTENTS: Self = Self(&[("contents", "read")]);
    pub const WRITE_CONTENTS: Self = Self(&[("contents", "write")]);
    /// GitHub opens a pull request only for a token that can read both branches.
    pub(super) const PROPOSE: Self = Self(&[("contents", "read"), ("pull_requests", "write")]);
    pub(super) const MERGE: Self = Self(&[("contents", "write"), ("pull_requests", "write")]);
    const READ_METADATA: Self = Self(&[("metadata", "read")]);
    pub(super) const WRITE_STATUSES: Self = Self(&[("statuses", "write")]);

    fn to_json(self) -> Value {
        self.0.iter().copied().collect()
    }
}

pub(crate) struct App {
    id: String,
    key_file: PathBuf,
    api: Arc<Api>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    key_fingerprint: [u8; 32],
    /// By repository, permissions and fork.
    tokens: BTreeMap<(String, Permissions, Option<String>), Token>,
}

struct Token {
    secret: SecretString,
    minted_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

#[derive(Deserialize)]
struct Minted {
    token: String,
    expires_at: jiff::Timestamp,
}

impl App {
    pub fn new(id: &str, key_file: PathBuf, api_url: &str) -> Result<Self, Error> {
        let api = Arc::new(Api::new(api_url.trim_end_matches('/'))?);
        Ok(Self { id: id.into(), key_file, api, cache: Mutex::default() })
    }

    pub(super) fn api(&self) -> Arc<Api> {
        self.api.clone()
    }

    /// The App's number or its client id, as the config has it.
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// A token that is good for this repository and these permissions alone.
    pub async fn token(&self, repo: &RepoUrl, permissions: Permissions) -> Result<SecretString, Error> {
        self.token_with(repo, None, permissions).await
    }

    /// A token that also covers a fork with the same owner.
    pub(super) async fn token_with(
        &self,
        repo: &RepoUrl,
        fork: Option<&RepoUrl>,
        permissions: Permissions,
    ) -> Result<SecretString, Error> {
        let fork = fork.map(RepoUrl::path);
        let key = Key::read(&self.key_file)?;
        let mut cache = self.cache.lock().await;
        if cache.key_fingerprint != key.fingerprint() {
            *cache = Cache { key_fingerprint: key.fingerprint(), tokens: BTreeMap::new() };
        }
        cache.tokens.retain(|_, token| Instant::now() < token.expires_at);
        let slot = (repo.path().to_owned(), permissions, fork.map(String::from));
        if let Some(token) = cache.tokens.get(&slot).filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.secret.clone());
        }
        match (self.mint(&key, repo.path(), fork, permissions).await, cache.tokens.get(&slot)) {
            (Ok(token), _) => Ok(cache.tokens.entry(slot).insert_entry(token).get().secret.clone()),
            (Err(error), Some(old)) => {
                tracing::warn!("cannot renew the token for {}, so the old one stays in use: {error}", repo.path());
                Ok(old.secret.clone())
            }
            (Err(error), None) => Err(error),
        }
    }

    /// Call it when GitHub has refused a token. If that is so new that it may only be unknown yet, this waits a
    /// moment and gives `true`: the same token is worth another try, and another token would be newer still.
    pub async fn wait_for_new_token(&self, repo: &RepoUrl, permissions: Permissions) -> bool {
        let cache = self.cache.lock().await;
        let mut tokens = cache.tokens.iter().filter(|(slot, _)| (&*slot.0, slot.1) == (repo.path(), permissions));
        let is_new = tokens.any(|(_, token)| token.minted_at.elapsed() < SPREADING);
        drop(cache);
        if is_new {
            tokio::time::sleep(SPREADING_PAUSE).await;
        }
        is_new
    }

    /// Forgets a token that GitHub has refused, so that the next call of [`Self::token`] mints another.
    pub async fn discard_token(&self, repo: &RepoUrl, permissions: Permissions) {
        self.cache.lock().await.tokens.retain(|slot, _| (&*slot.0, slot.1) != (repo.path(), permissions));
    }

    async fn mint(
        &self,
        key: &Key<'_>,
        repo: &str,
        fork: Option<&str>,
        permissions: Permissions,
    ) -> Result<Token, Error> {
        let repos: Vec<_> = std::iter::once(repo).chain(fork).collect();
        let names = repos.iter().map(|repo| short_name(repo)).collect::<Result<Vec<_>, _>>()?;
        let jwt = key.sign(&self.id)?;
        let path = format!("/app/installations/{}/access_tokens", self.installation(&jwt, repo).await?);
        let scope = |names: Value| json!({"repositories": names, "permissions": permissions.to_json()});
        let asked_at = Instant::now();
        let mut response = self.api.send(Method::POST, &path, &jwt, Some(&scope(json!(names)))).await?;
        // GitHub redirects what is asked about a renamed repository, but gives no token for its old name.
        if response.status == 422 && response.reason() == FailureReason::UnknownRepository {
            let names = self.present_names(&path, &jwt, &repos).await?;
            response = self.api.send(Method::POST, &path, &jwt, Some(&scope(json!(names)))).await?;
        }
        if response.status == 422 {
            let permissions = permissions.to_json().to_string();
            return Err(Error::NotGranted { repo: repo.into(), permissions, message: response.message() });
        }
        self.check(&response, repo)?;
        let minted: Minted = self.api.parse(&response)?;
        let life = minted.expires_at.duration_since(net::server_time(&response.headers));
        let life = Duration::try_from(life).unwrap_or(Duration::ZERO);
        let expires_at = asked_at + life;
        let renew_at = expires_at - RENEWAL_MARGIN.min(life / 2);
        Ok(Token { secret: minted.token.into(), minted_at: Instant::now(), renew_at, expires_at })
    }

    /// What the repositories are called now, without their owner. Only a token can ask, so one is minted at `path`
    /// that reads nothing but names and settings.
    async fn present_names(&self, path: &str, jwt: &SecretString, repos: &[&str]) -> Result<Vec<String>, Error> {
        let scope = json!({"permissions": Permissions::READ_METADATA.to_json()});
        let minted: Minted = self.api.parse(&self.api.send(Method::POST, path, jwt, Some(&scope)).await?)?;
        let token = SecretString::from(minted.token);
        let minted_at = Instant::now();
        let mut names = Vec::new();
        for repo in repos {
            let path = format!("/repos/{repo}");
            let mut response = self.api.send(Method::GET, &path, &token, None).await?;
            while response.status == 401 && minted_at.elapsed() < SPREADING {
                tokio::time::sleep(SPREADING_PAUSE).await;
                response = self.api.send(Method::GET, &path, &token, None).await?;
            }
            if response.status == 404 {
                return Err(Error::NotInstalled { app: self.id.clone(), repo: (*repo).into() });
            }
            let Repository { full_name, .. } = self.api.parse(&response)?;
            if !full_name.eq_ignore_ascii_case(repo) {
                tracing::warn!(
                    "{repo} was renamed to {full_name}; use that name before another repository takes the old one"
                );
            }
            names.push(short_name(&full_name)?.into());
        }
        Ok(names)
    }

    /// The installation's id. It is looked up for each token, since installing the App again changes it.
    async fn installation(&self, jwt: &SecretString, repo: &str) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
            suspended_at: Option<String>,
        }
        let response = self.api.send(Method::GET, &format!("/repos/{repo}/installation"), jwt, None).await?;
        self.check(&response, repo)?;
        match self.api.parse(&response)? {
            Installation { id, suspended_at: None } => Ok(id),
            Installation { .. } => Err(Error::Suspended { app: self.id.clone(), repo: repo.into() }),
        }
    }

    /// Tells apart the ways in which GitHub refuses a JWT.
    fn check(&self, response: &Response, repo: &str) -> Result<(), Error> {
        let app = self.id.clone();
        let message = response.message();
        match response.status.as_u16() {
            401 if response.reason() == FailureReason::ClockSkew => {
                let ahead = jiff::Timestamp::now().duration_since(net::server_time(&response.headers)).as_secs();
                Err(Error::ClockSkew(describe_skew(ahead)))
            }
            401 => Err(Error::KeyRejected { app, message }),
            404 if response.reason() == FailureReason::UnknownApp => Err(Error::KeyRejected { app, message }),
            // Without GitHub's JSON, it is some other server's 404.
            404 if !message.is_empty() => Err(Error::NotInstalled { app, repo: repo.into() }),
            _ => Ok(()),
        }
    }
}

fn short_name(repo: &str) -> Result<&str, Error> {
    let name = repo.split_once('/').map(|(_, name)| name).filter(|name| !name.contains('/'));
    name.ok_or_else(|| Error::NotARepository(repo.into()))
}

/// In whole minutes, so that the message holds still from one try to the next.
fn describe_skew(seconds_ahead: i64) -> String {
    match (seconds_ahead.abs() + 30) / 60 {
        0 => "wrong".into(),
        minutes if seconds_ahead > 0 => format!("about {minutes} min ahead of GitHub's"),
        minutes => format!("about {minutes} min behind GitHub's"),
    }
}

/// Where the API of a repository's host is.
pub(crate) fn default_api_url(repo: &RepoUrl) -> String {
    match (repo.scheme(), repo.authority()) {
        (_, "github.com" | "www.github.com") => "https://api.github.com".into(),
        (_, host) if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        (Scheme::Http, host) => format!("http://{host}/api/v3"),
        (_, host) => format!("https://{host}/api/v3"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_derived_from_the_host() {
        for (repo, api) in [
            ("https://GitHub.com/a/b", "https://api.github.com"),
            ("https://acme.ghe.com/a/b", "https://api.acme.ghe.com"),
            ("https://git.acme.test:8443/a/b", "https://git.acme.test:8443/api/v3"),
        ] {
            assert_eq!(default_api_url(&repo.parse().unwrap()), api);
        }
    }
}
