//! The logins in a Docker config.json.

use std::{collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

use super::Error;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    auths: BTreeMap<String, RegistryLogin>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistryLogin {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

/// Finds what is wrong with the file as a whole.
pub(crate) fn check(path: &Path) -> Result<(), Error> {
    with_file(path, |_| Ok(()))
}

pub(super) fn find(path: &Path, registry: &str) -> Result<RegistryAuth, Error> {
    with_file(path, |file| file.login(registry))
}

/// An error follows the name of what held the text.
pub(super) fn find_in(text: &str, registry: &str) -> Result<RegistryAuth, String> {
    File::parse(text.as_bytes())?.login(registry)
}

fn with_file<T>(path: &Path, read: impl FnOnce(File) -> Result<T, String>) -> Result<T, Error> {
    let text = crate::sys::credential_file::read(path).map_err(|error| format!("cannot be read: {error}"));
    let found = text.and_then(|text| File::parse(text.as_bytes())).and_then(read);
    found.map_err(|why| Error::ConfigFile { path: path.display().to_string(), why })
}

/// Keys may be URLs, and Docker Hub has several names. A key with a path is for less than a whole registry.
fn registry_of(key: &str) -> String {
    let url = key.strip_prefix("https://").or(key.strip_prefix("http://"));
    match &*url.and_then(|url| url.split('/').next()).unwrap_or(key).to_lowercase() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        other => other.into(),
    }
}

impl File {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        // serde's own words may quote a value.
        serde_json::from_slice(bytes).map_err(|error| {
            format!("is not a Docker config.json (line {}); write it with `docker login`", error.line())
        })
    }

    fn login(&self, registry: &str) -> Result<RegistryAuth, String> {
        let is_for = |key: &String| registry_of(key) == registry_of(registry);
        let helped = |field: &str, helper: &str| {
            format!(
                "leaves {registry} to the credential helper docker-credential-{helper} (`{field}`), and towline runs \
                 none; put the login under `auths`"
            )
        };
        if let Some((_, helper)) = self.cred_helpers.iter().find(|(key, _)| is_for(key)) {
            return Err(helped("credHelpers", helper));
        }
        let entry = self.auths.get(registry).or_else(|| Some(self.auths.iter().find(|(key, _)| is_for(key))?.1));
        match entry.map(RegistryLogin::login).transpose().map_err(|why| format!("has an entry for {registry} {why}"))? {
            Some(RegistryAuth::Anonymous) if !self.creds_store.is_empty() => {
                Err(helped("credsStore", &self.creds_store))
            }
            login => Ok(login.unwrap_or(RegistryAuth::Anonymous)),
        }
    }
}

impl RegistryLogin {
    fn login(&self) -> Result<RegistryAuth, &'static str> {
        if !self.identitytoken.is_empty() {
            Err("with an `identitytoken`, which is not supported; use a user name and a password")
        } else if !self.registrytoken.is_empty() {
            Ok(RegistryAuth::Bearer(self.registrytoken.clone()))
        } else if !self.auth.is_empty() {
            let text = BASE64_STANDARD.decode(&self.auth).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = text.as_ref().and_then(|text| text.split_once(':'));
            let (user, password) = pair.ok_or("whose `auth` is not the base64 of user:password")?;
            Ok(RegistryAuth::Basic(user.into(), password.into()))
        } else if self.username.is_empty() && self.password.is_empty() {
            Ok(RegistryAuth::Anonymous)
        } else {
            Ok(RegistryAuth::Basic(self.username.clone(), self.password.clone()))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn login(file: &str, registry: &str) -> Result<RegistryAuth, String> {
        File::parse(file.as_bytes())?.login(registry)
    }

    #[test]
    fn a_login_is_for_exactly_its_registry() {
        let file = r#"{"auths": {"r.example": {"auth": "YTpiOmM="},
            "https://index.docker.io/v1/": {"username": "u", "password": "p"}}}"#;
        assert_eq!(login(file, "r.example"), Ok(RegistryAuth::Basic("a".into(), "b:c".into())));
        assert_eq!(login(file, "docker.io"), Ok(RegistryAuth::Basic("u".into(), "p".into())));
        for other in ["r.example:5000", "a.r.example", "r.example.test"] {
            assert_eq!(login(file, other), Ok(RegistryAuth::Anonymous));
        }
    }

    #[test]
    fn helpers_are_refused_by_name_and_no_value_is_quoted() {
        let file = r#"{"auths": {"a.example": {}}, "credsStore": "pass", "credHelpers": {"b.example": "gcloud"}}"#;
        assert!(login(file, "a.example").unwrap_err().contains("docker-credential-pass"));
        assert!(login(file, "b.example").unwrap_err().contains("docker-credential-gcloud"));
        for file in [r#"{"auths": {"a.example": "hunter2"}}"#, r#"{"auths": {"a.example": {"auth": "hunter2"}}}"#] {
            assert!(!login(file, "a.example").unwrap_err().contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_password_is_quoted_or_given_to_another_registry(
            file in mutated(&[
                r#"{"auths": {"https://r.example/": {"username": "u", "password": "correct-horse-battery-staple"}}}"#,
                r#"{"auths": {"r.example": {"auth": "YTpiOmM="}, "b.example": {}}, "credsStore": "pass"}"#,
            ]),
        ) {
            prop_assert!(
                login(&file, "r.example").err().is_none_or(|why| !why.contains("correct-horse-battery-staple"))
            );
            prop_assert!(login(&file, "elsewhere.test").ok().is_none_or(|login| login == RegistryAuth::Anonymous));
        }
    }
}
