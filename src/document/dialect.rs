//! The API groups whose documents towline reads.

use serde_json::Value;

use super::Item;
use crate::model::{Diagnostic, json::text};

pub(crate) const API_VERSION: &str = "towline.dev/v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Towline,
    Hydros,
}

impl Dialect {
    /// By the group alone, so that a wrong version is an error and not a stranger's document.
    pub fn of(value: &Value) -> Option<Self> {
        match text(&value["apiVersion"]).split('/').next() {
            Some("towline.dev") => Some(Self::Towline),
            Some("hydros.dev") => Some(Self::Hydros),
            _ => None,
        }
    }

    pub fn check_version(item: &Item) -> Result<(), Diagnostic> {
        match text(&item.value["apiVersion"]) {
            API_VERSION | "hydros.dev/v1alpha1" => Ok(()),
            other => {
                Err(item.diagnostic(&["apiVersion".into()], format!("unknown apiVersion `{other}`; use {API_VERSION}")))
            }
        }
    }
}
