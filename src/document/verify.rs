//! Whose signature a document's source must have.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Diagnostics, ManifestSync, data_kind::DataKind, overlay::check_namespace};
use crate::model::{Identity, SignedPart, Signers, names};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Verify {
    /// Public keys: SSH's or OpenPGP's for a commit, and cosign's for what is in a registry.
    #[serde(default)]
    pub keys: Vec<String>,
    /// More of them, in the document's cluster.
    pub keys_from: Option<KeysFrom>,
    /// For cosign's keyless signatures.
    #[serde(default)]
    pub identities: Vec<Identity>,
    /// What must be signed in a git repository.
    #[serde(default)]
    pub signed: SignedPart,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeysFrom {
    pub kind: DataKind,
    pub name: String,
    /// Default: `defaultNamespace`.
    pub namespace: Option<String>,
    /// The keys of its data that count. Default: all.
    #[serde(default)]
    pub only: Vec<String>,
}

impl Check for Verify {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let has_any = !self.keys.is_empty() || self.keys_from.is_some() || !self.identities.is_empty();
        diagnostics.require("", has_any, "give `keys`, `keysFrom` or `identities`");
        for (index, key) in self.keys.iter().enumerate() {
            diagnostics.note(&format!("keys/{index}"), Signers::default().add(key));
        }
        if let Some(from) = &self.keys_from {
            diagnostics.note("keysFrom/name", names::dns_subdomain(&from.name));
            check_namespace(diagnostics, "keysFrom/namespace", &from.namespace);
        }
    }
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    let Some(verify) = &spec.verify else { return };
    diagnostics.within("verify", |diagnostics| verify.check(diagnostics));
    let message = "a source that is made of copies cannot be verified; remove one of them";
    diagnostics.require("verify", spec.source_copies.is_empty(), message);
    let message = "only a chart in an OCI registry can be verified; use its oci:// URL";
    let chart_repo = spec.helm.as_ref().and_then(|helm| helm.repo.as_ref());
    diagnostics.require("verify", chart_repo.is_none_or(|repo| repo.starts_with("oci://")), message);
}
