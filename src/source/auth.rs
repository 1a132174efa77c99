//! Credentials, as the files that hold them. Each use reads the file again, so a rotation needs no restart.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};

use super::Error;
use super::error::Failure;
use crate::github;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Auth {
    Anonymous,
    Password { username: String, password_file: PathBuf },
    Ssh { username: Option<String>, key_file: PathBuf, known_hosts_file: Option<PathBuf> },
    App { app_id: String, key_file: PathBuf, api_url: Option<String> },
}

impl Auth {
    /// Finds what can be found wrong without the network.
    pub fn check(&self) -> Result<(), Error> {
        let checked = match self {
            Self::Anonymous => Ok(()),
            Self::Password { password_file, .. } => read_password(password_file).map(drop),
            Self::Ssh { key_file, known_hosts_file, .. } => read_ssh_key(key_file)
                .and_then(|_| known_hosts_file.as_deref().map(read_known_hosts).transpose())
                .map(drop),
            Self::App { app_id, key_file, .. } => {
                github::Key::read(key_file).and_then(|key| key.sign(app_id)).map(drop).map_err(Failure::GitHub)
            }
        };
        checked.map_err(|failure| Error::Setup(failure.to_string()))
    }
}

pub(super) fn read_password(path: &Path) -> Result<SecretString, Failure> {
    read_secret("passwordFile", path)
}

pub(crate) fn read_webhook_secret(path: &Path) -> Result<SecretString, Error> {
    read_secret("webhookSecretFile", path).map_err(|failure| Error::Setup(failure.to_string()))
}

fn read_secret(field: &'static str, path: &Path) -> Result<SecretString, Failure> {
    let text = read(field, path)?;
    let secret = text.strip_suffix('\n').unwrap_or(&text);
    if secret.is_empty() {
        return Err(unusable(field, path, "it is empty"));
    }
    Ok(secret.into())
}

pub(super) fn read_ssh_key(path: &Path) -> Result<SecretString, Failure> {
    let key = SecretString::from(format!("{}\n", read("sshKeyFile", path)?.trim()));
    if !key.expose_secret().contains("PRIVATE KEY-----") || key.expose_secret().contains('\0') {
        return Err(unusable("sshKeyFile", path, "it holds no private key; name the key itself, not its .pub file"));
    }
    Ok(key)
}

pub(super) fn read_known_hosts(path: &Path) -> Result<String, Failure> {
    read("knownHostsFile", path)
}

pub(super) fn read(field: &'static str, path: &Path) -> Result<String, Failure> {
    crate::sys::credential_file::read(path).map_err(|error| unusable(field, path, &error.to_string()))
}

pub(super) fn unusable(field: &'static str, path: &Path, why: &str) -> Failure {
    Failure::CredentialFile { field, path: path.into(), why: why.into() }
}
