//! A login that a document has read from a Secret.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::Digest;

/// It is part of the identity of whatever is fetched with it. So only a document that has read the same Secret, with
/// the same values, can ask for that again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SecretLogin(Arc<Secret>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Secret {
    name: String,
    data: BTreeMap<String, String>,
}

impl SecretLogin {
    pub fn new(name: &str, data: BTreeMap<String, String>) -> Self {
        Self(Arc::new(Secret { name: name.into(), data }))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.data.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn username_and_password(&self) -> Option<(&str, &str)> {
        Some((self.get("username")?.trim_end(), self.get("password")?.trim_end_matches(['\r', '\n'])))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.0.data.iter().flat_map(|(key, value)| [key, value]))
    }
}

impl fmt::Display for SecretLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}", self.0.name)
    }
}

impl fmt::Debug for SecretLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
