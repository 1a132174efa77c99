//! The parts of a RepoConfig that are about other people and services: receivers, signers and SOPS keys.

use std::{collections::BTreeSet, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    document::{Check, Diagnostics},
    model::{EventKind, Service, names::is_loopback},
};

/// Where messages go.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct NotifySpec {
    #[serde(rename = "type")]
    pub service: Service,
    /// Holds the URL, which is a secret.
    pub url_file: PathBuf,
    /// Holds the secret with which a `webhook` is signed.
    pub secret_file: Option<PathBuf>,
    /// Default: all but `synced` and `drift`.
    pub events: Option<BTreeSet<EventKind>>,
}

/// Who may sign the commits of `repo`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct VerifySpec {
    /// SSH keys, as in git's `gpg.ssh.allowedSignersFile`.
    pub allowed_signers_file: Option<PathBuf>,
    /// OpenPGP keys, as `gpg --armor --export` writes them.
    pub gpg_keys_file: Option<PathBuf>,
}

/// The keys beside age's that open SOPS files. A service that is not named here is never asked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SopsSpec {
    /// OpenPGP keys with no passphrase, as `gpg --armor --export-secret-keys` writes them.
    pub gpg_keys_file: Option<PathBuf>,
    pub vault: Option<VaultSpec>,
    pub aws: Option<CloudSpec>,
    pub gcp: Option<CloudSpec>,
    pub azure: Option<CloudSpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct VaultSpec {
    /// The token goes only here, whatever address a file names.
    pub address: String,
    pub token_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct CloudSpec {
    /// Default: the identity that towline itself has in that cloud.
    pub credentials_file: Option<PathBuf>,
}

impl NotifySpec {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.url_file].into_iter().chain(&mut self.secret_file)
    }
}

impl VerifySpec {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.allowed_signers_file.iter_mut().chain(&mut self.gpg_keys_file)
    }
}

impl SopsSpec {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let clouds = [&mut self.aws, &mut self.gcp, &mut self.azure].into_iter().flatten();
        let others = self.gpg_keys_file.iter_mut().chain(self.vault.iter_mut().map(|vault| &mut vault.token_file));
        clouds.flat_map(|cloud| &mut cloud.credentials_file).chain(others)
    }
}

impl Check for NotifySpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let is_file = !self.url_file.to_string_lossy().contains("://");
        diagnostics.require("urlFile", is_file, "it must be a file's path; the URL is a secret, so put it in a file");
        let may_sign = self.secret_file.is_none() || self.service == Service::Webhook;
        diagnostics.require("secretFile", may_sign, "only a `webhook` is signed; remove it");
        let has_events = self.events.as_ref().is_none_or(|events| !events.is_empty());
        diagnostics.require("events", has_events, "nothing would be sent; list some, or remove the field");
    }
}

impl Check for VerifySpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let has_keys = self.allowed_signers_file.is_some() || self.gpg_keys_file.is_some();
        diagnostics.require("", has_keys, "give `allowedSignersFile`, `gpgKeysFile` or both");
    }
}

impl Check for SopsSpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let is_safe =
            |url: url::Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url.authority()));
        let is_usable = self.vault.as_ref().is_none_or(|vault| vault.address.parse().is_ok_and(is_safe));
        diagnostics.require("vault/address", is_usable, "write it as https://HOST; plain HTTP is only for loopback");
    }
}
