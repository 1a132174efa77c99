//! What to sign in with at one host, and what to say if the host refuses.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use oci_client::secrets::RegistryAuth;
use serde_json::json;

use super::credentials;
use crate::model::SecretLogin;

/// It has no `Debug`, which would show the secret.
#[derive(Clone)]
pub(crate) struct Login {
    pub(super) auth: RegistryAuth,
    refusal: String,
}

impl Login {
    /// `place` says where the user keeps this login, or would add one.
    pub fn new(host: &str, auth: RegistryAuth, place: &str) -> Self {
        let refusal = match auth {
            RegistryAuth::Anonymous => {
                format!("{host} refused anonymous access; check the name, or add a login for {host} to {place}")
            }
            _ => format!("{host} refused the login in {place}; check it, its rights and the name"),
        };
        Self { auth, refusal }
    }

    /// From a Docker config.json. What is public needs no login, so one that cannot be used is an error only once the
    /// host has refused to do without.
    pub fn from_config(config_file: Option<&Path>, host: &str) -> Self {
        match config_file.map_or(Ok(RegistryAuth::Anonymous), |path| credentials::find(path, host)) {
            Ok(auth) => Self::new(host, auth, "the RepoConfig's registryConfigFile"),
            Err(why) => {
                Self { auth: RegistryAuth::Anonymous, refusal: format!("{host} refused anonymous access, and {why}") }
            }
        }
    }

    pub fn from_secret(secret: &SecretLogin, host: &str) -> Result<Self, String> {
        let auth = match (secret.get(".dockerconfigjson"), secret.username_and_password()) {
            (Some(text), _) => credentials::find_in(text, host).map_err(|why| format!("{secret} {why}"))?,
            (None, Some((user, password))) => RegistryAuth::Basic(user.into(), password.into()),
            _ => return Err(format!("{secret} needs the keys `username` and `password`, or `.dockerconfigjson`")),
        };
        Ok(Self::new(host, auth, &secret.to_string()))
    }

    /// The value of `Authorization`. `None` for no login.
    pub fn header(&self) -> Option<HeaderValue> {
        header(&self.auth)
    }

    /// A Docker config.json with only this login, for another program.
    pub fn docker_config(&self, host: &str) -> String {
        let entry = match &self.auth {
            RegistryAuth::Anonymous => return "{}".into(),
            RegistryAuth::Basic(user, password) => {
                json!({"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))})
            }
            RegistryAuth::Bearer(token) => json!({"registrytoken": token}),
        };
        let host = if ["docker.io", "index.docker.io"].contains(&host) { "https://index.docker.io/v1/" } else { host };
        json!({"auths": {host: entry}}).to_string()
    }

    /// The error for a host that refuses, with the way out.
    pub fn refusal(&self) -> String {
        self.refusal.clone()
    }
}

/// `None` also for a token with a character that no header can hold.
pub(super) fn header(auth: &RegistryAuth) -> Option<HeaderValue> {
    let text = match auth {
        RegistryAuth::Anonymous => return None,
        RegistryAuth::Basic(user, password) => {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
        }
        RegistryAuth::Bearer(token) => format!("Bearer {token}"),
    };
    let mut header = HeaderValue::try_from(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
