//! The signature of an artifact in an OCI registry.

use super::{ran, scratch_with};
use crate::{
    model::{Signers, names::clipped, sanitize::one_line},
    registry::Login,
    sys::tool::Run,
};

/// A key needs no authority and no log. With none given, cosign would still download Sigstore's.
const NO_AUTHORITIES: &[u8] = br#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#;

/// `repository` is `oci://HOST/PATH`. It takes a digest, since a tag could move between the download and the check.
pub(crate) fn check_artifact(repository: &str, digest: &str, login: &Login, signers: &Signers) -> Result<(), String> {
    let address = repository.trim_start_matches("oci://");
    let logins = login.docker_config(address.split('/').next().unwrap_or_default());
    let scratch = scratch_with(&[("config.json", logins.as_bytes()), ("root.json", NO_AUTHORITIES)])?;
    let mut tries = Vec::new();
    for (index, key) in signers.cosign.iter().enumerate() {
        scratch.write(&format!("{index}.pub"), key.as_bytes()).map_err(|error| error.to_string())?;
        tries.push(vec![
            format!("--key={index}.pub"),
            "--trusted-root=root.json".into(),
            "--insecure-ignore-tlog".into(),
        ]);
    }
    for identity in &signers.identities {
        tries.push(vec![
            format!("--certificate-oidc-issuer-regexp={}", identity.issuer),
            format!("--certificate-identity-regexp={}", identity.subject),
        ]);
    }
    let mut why = "`verify` has no cosign key and no identity".to_owned();
    for flags in tries {
        let run = Run::new("cosign", &scratch).map(|run| run.env("DOCKER_CONFIG", scratch.tree()).args(["verify"]));
        match ran(run.and_then(|run| run.args(flags).args(["--", &format!("{address}@{digest}")]).output()))? {
            Ok(_) => return Ok(()),
            Err(complaint) => {
                let error = complaint.lines().find_map(|line| line.strip_prefix("Error: "));
                why = format!("cosign: {}", clipped(&one_line(error.unwrap_or(&complaint)), 300));
            }
        }
    }
    Err(format!("{address}@{digest} has no signature that `verify` accepts ({why}); sign it, or list its signer"))
}
