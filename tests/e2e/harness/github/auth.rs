//! The App, its installations and their tokens.

use std::sync::LazyLock;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};

use super::pulls::BOT;
use super::{Answer, State, error, not_found, owner, reply};
use crate::harness::git_http::{Request, Response};
use crate::harness::{Run, Value, command, json, scratch, tool};

pub const APP_ID: u64 = 384_797;
pub const CLIENT_ID: &str = "Iv23liTestClientId";
/// What every token starts with, and no log may hold.
pub const TOKEN_PREFIX: &str = "ghs_";

/// In PKCS#1, as GitHub issues them.
pub struct KeyPair {
    pub private: String,
    pub public: String,
}

/// The first is the App's, until a test says otherwise.
pub static KEYS: LazyLock<[KeyPair; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| {
        let dir = scratch();
        let keygen = |args: &[&str]| {
            Run::of(command(tool("ssh-keygen")).current_dir(&dir).args(["-m", "PEM", "-f", "key"]).args(args))
                .ok()
                .stdout
        };
        keygen(&["-t", "rsa", "-b", "2048", "-N", ""]);
        KeyPair { public: keygen(&["-e"]), private: std::fs::read_to_string(dir.path().join("key")).unwrap() }
    })
});

#[derive(Clone)]
pub struct Token {
    secret: String,
    /// Whose installation it is from. A personal token has none.
    owner: Option<String>,
    known_from: Timestamp,
    pub expires_at: Timestamp,
    /// The body of the request that minted it.
    pub scope: Value,
}

impl Token {
    pub(super) fn login(&self) -> &'static str {
        if self.owner.is_some() { BOT } else { "machine-user" }
    }

    pub(super) fn user(&self) -> Answer {
        match self.owner {
            Some(_) => Err(error(403, "Resource not accessible by integration")),
            None => Ok(reply(200, &json!({"login": self.login()}))),
        }
    }

    pub(super) fn covers(&self, repo: &str) -> bool {
        let name = repo.split_once('/').unwrap().1;
        self.owner.as_ref().is_none_or(|ours| ours == owner(repo))
            && self.scope["repositories"].as_array().is_none_or(|names| names.contains(&name.into()))
    }
}

impl State {
    /// A personal access token that may do all that the App may, in every repository.
    pub fn personal_token(&mut self) -> String {
        let secret = format!("ghp_{}", noise(36));
        self.tokens.push(Token {
            secret: secret.clone(),
            owner: None,
            known_from: Timestamp::MIN,
            expires_at: Timestamp::MAX,
            scope: json!({}),
        });
        secret
    }

    pub fn expire_tokens(&mut self) {
        for token in &mut self.tokens {
            token.expires_at = Timestamp::UNIX_EPOCH;
        }
    }

    /// The request's token, as git or the API takes it, unless it has expired.
    pub(super) fn token(&self, request: &Request) -> Option<Token> {
        let bearer = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let login = request.login().unwrap_or_default();
        let presented = |token: &&Token| match login.split_once(':') {
            Some((user, password)) => password == token.secret && (user == "x-access-token" || token.owner.is_none()),
            None => bearer == Some(&token.secret),
        };
        self.tokens
            .iter()
            .find(presented)
            .filter(|token| (token.known_from..token.expires_at).contains(&self.now()))
            .cloned()
    }

    /// A repository that the token does not cover is not even there.
    pub(super) fn allow(&self, token: &Token, repo: &str, permission: &str, level: &str) -> Result<(), Response> {
        self.repos.get(repo).filter(|hosted| hosted.installed && token.covers(repo)).ok_or_else(not_found)?;
        let held = &token.scope.get("permissions").unwrap_or(&self.granted)[permission];
        let allowed = permission == "metadata" || held == "write" || held == level;
        allowed.then_some(()).ok_or(error(403, "Resource not accessible by integration"))
    }

    pub(super) fn installation(&self, request: &Request, repo: &str) -> Answer {
        self.verify_jwt(request)?;
        self.repos.get(repo).filter(|repo| repo.installed).ok_or_else(not_found)?;
        let (id, suspended_at) = (installation_id(owner(repo)), self.suspended.then(|| self.now()));
        Ok(reply(200, &json!({"id": id, "app_id": APP_ID, "suspended_at": suspended_at})))
    }

    fn verify_jwt(&self, request: &Request) -> Result<(), Response> {
        let jwt = request.header("authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let mut validation = Validation::new(Algorithm::RS256);
        validation.validate_exp = false;
        let key = DecodingKey::from_rsa_pem(self.public_key.as_bytes()).unwrap();
        let decoded = jsonwebtoken::decode::<Value>(jwt, &key, &validation);
        let claims = decoded.map_err(|_| error(401, "A JSON web token could not be decoded"))?.claims;
        let from_now = |claim: &str| claims[claim].as_i64().unwrap() - self.now().as_second();
        match (from_now("iat"), from_now("exp")) {
            _ if claims["iss"] != APP_ID && claims["iss"] != CLIENT_ID => Err(error(404, "Integration not found")),
            (_, 601..) => Err(error(401, "'Expiration time' claim ('exp') is too far in the future")),
            (_, ..=0) => {
                Err(error(401, "'Expiration time' claim ('exp') must be a numeric value representing the future"))
            }
            (1.., _) => Err(error(401, "'Issued at' claim ('iat') must be an Integer representing the time of issue")),
            _ => Ok(()),
        }
    }

    pub(super) fn mint(&mut self, request: &Request, installation: &str, scope: Value) -> Answer {
        self.verify_jwt(request)?;
        let mut owners = self.repos.keys().map(|repo| owner(repo).to_owned());
        let owner = owners.find(|owner| installation_id(owner).to_string() == installation).ok_or_else(not_found)?;
        let granted = |(name, level): (&String, &Value)| self.granted[name] == "write" || self.granted[name] == *level;
        if !scope["permissions"].as_object().into_iter().flatten().all(granted) {
            return Err(error(422, "The permissions requested are not granted to this installation."));
        }
        let hosted = |name: &Value| self.repos.get(&format!("{owner}/{}", name.as_str().unwrap()));
        if !scope["repositories"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|name| hosted(name).is_some_and(|repo| repo.installed))
        {
            return Err(error(422, "There is at least one repository that does not exist or is not accessible"));
        }
        let secret = format!("{TOKEN_PREFIX}{APP_ID}_{}.{}-.{}", noise(168), noise(168), noise(168));
        let expires_at = Timestamp::from_second((self.now() + self.token_life).as_second()).unwrap();
        let response = reply(201, &json!({"token": secret, "expires_at": expires_at}));
        self.tokens.push(Token {
            secret,
            owner: Some(owner),
            known_from: self.now() + self.token_lag,
            expires_at,
            scope,
        });
        Ok(response)
    }
}

/// Each owner has an installation of its own.
fn installation_id(owner: &str) -> u32 {
    owner.bytes().fold(0, |id, byte| (id * 257 + u32::from(byte)) % 1_000_003)
}

fn noise(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}
