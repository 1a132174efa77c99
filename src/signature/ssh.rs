//! An SSH signature, checked as git checks it.

use std::path::Path;

use super::{Verdict, ran, scratch_with};
use crate::sys::tool::Run;

/// Unlike git, this goes by the present time and not by the commit's, which whoever has a retired key can choose.
pub(super) fn check(payload: &[u8], signature: &[u8], allowed: &str) -> Verdict {
    let scratch = scratch_with(&[("signature", signature), ("allowed", allowed.as_bytes())])?;
    let keygen = |args: &[&str]| {
        // It does not start unless it finds its user.
        let run = Run::new("ssh-keygen", &scratch).map(|run| run.may_read(Path::new("/etc/passwd")));
        ran(run.and_then(|run| run.args(["-s", "signature", "-Y"]).args(args).input(payload.into()).output()))
    };
    let key = match keygen(&["check-novalidate", "-n", "git"])? {
        Ok(printed) => printed.split_whitespace().last().unwrap_or_default().to_owned(),
        Err(complaint) if complaint.contains("No user exists") || complaint.contains("usage:") => {
            return Err(complaint);
        }
        Err(_) => return Ok(Err("has an SSH signature that does not fit its content".into())),
    };
    for principal in keygen(&["find-principals", "-f", "allowed"])?.unwrap_or_default().lines() {
        if keygen(&["verify", "-n", "git", "-f", "allowed", "-I", principal])?.is_ok() {
            return Ok(Ok(()));
        }
    }
    Ok(Err(format!("is signed by the SSH key {key}, which is not listed or not valid now")))
}
