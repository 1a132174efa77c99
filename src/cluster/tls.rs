//! Accepting the client certificates that kubectl accepts.
//!
//! rustls parses a client certificate only to see that it fits its key, and refuses X.509 version 1, which MicroK8s
//! makes. It leaves that check to the server if the key does not tell its public half.

use std::sync::Arc;

use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, aws_lc_rs},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

/// Call it before any TLS client is built.
pub(crate) fn install_provider() {
    CryptoProvider { key_provider: &UncheckedKeys, ..aws_lc_rs::default_provider() }.install_default().ok();
}

#[derive(Debug)]
struct UncheckedKeys;

impl KeyProvider for UncheckedKeys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncheckedKey(aws_lc_rs::sign::any_supported_type(&key)?)))
    }
}

#[derive(Debug)]
struct UncheckedKey(Arc<dyn SigningKey>);

impl SigningKey for UncheckedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
