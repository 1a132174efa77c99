//! The App's private key, and the JWTs that it signs.

use std::path::Path;

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::SecretString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Error;

pub(crate) struct Key<'a> {
    path: &'a Path,
    pem: Vec<u8>,
}

impl<'a> Key<'a> {
    pub fn read(path: &'a Path) -> Result<Self, Error> {
        let pem = crate::sys::credential_file::read(path)
            .map(String::into_bytes)
            .map_err(|cause| Error::KeyUnreadable { path: path.into(), cause })?;
        Ok(Self { path, pem })
    }

    /// Tells one key from the next without keeping either.
    pub(super) fn fingerprint(&self) -> [u8; 32] {
        Sha256::digest(&self.pem).into()
    }

    /// Only signing proves a key: a public key parses just as well.
    pub fn sign(&self, app_id: &str) -> Result<SecretString, Error> {
        let now = jiff::Timestamp::now().as_second();
        let issuer = app_id.parse::<u64>().map_or_else(|_| Value::from(app_id), Value::from);
        // GitHub allows ten minutes ahead. Both ends leave room for a clock that is a little off.
        let claims = json!({"iss": issuer, "iat": now - 60, "exp": now + 8 * 60});
        EncodingKey::from_rsa_pem(&self.pem)
            .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
            .map(SecretString::from)
            .map_err(|_| Error::KeyInvalid(self.path.into()))
    }
}
