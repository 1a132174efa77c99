//! What every run of `helm` needs.

use crate::{
    model::Diagnostic,
    sys::tool::{self, Run, Scratch},
};

pub(in crate::render) const CHART_FILE: &str = "Chart.yaml";

/// A chart that lies ready in a scratch folder.
pub(super) struct Staged<'a> {
    pub scratch: &'a Scratch,
    /// Below the scratch folder's tree.
    pub path: &'a str,
    pub name: &'a str,
    pub diagnostic: &'a dyn Fn(String) -> Diagnostic,
}

pub(super) fn scratch() -> Result<Scratch, String> {
    Scratch::new().map_err(|error| format!("cannot make a scratch folder: {error}"))
}

pub(super) fn helm(scratch: &Scratch) -> Result<Run<'_>, tool::Error> {
    Ok(Run::new("helm", scratch)?.env("HELM_NO_PLUGINS", "1"))
}
