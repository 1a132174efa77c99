//! Sparing kustomize the reading of Kubernetes' schema, which takes five times as long as a usual build.
//!
//! It reads it at the first strategic merge patch, to learn how that kind's lists merge. The schema says nothing of a
//! custom kind, so where only those are patched, an empty one gives the same objects.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    build::StagedFiles,
    folder::NAMES,
    references::{resolve, select},
};
use crate::{
    model::{
        Kind,
        json::{self, text},
    },
    yaml,
};

pub(super) const EMPTY: &str = r#"{"definitions": {}}"#;

/// These bring a schema of their own, or patches that are not looked at here.
const DOUBTFUL_FIELDS: [&str; 6] =
    ["openapi", "crds", "patchesStrategicMerge", "generators", "transformers", "validators"];

pub(super) fn is_custom(value: &Value) -> bool {
    Kind::versioned(text(&value["apiVersion"]), text(&value["kind"])).0.is_custom()
}

/// The kinds that strategic merge patches are for, if there are any and all seem custom. A target names a kind of any
/// group, so only the output can confirm that.
pub(super) fn patched_custom_kinds(staged: &StagedFiles) -> Option<BTreeSet<String>> {
    let mut kinds = BTreeSet::new();
    for (path, bytes) in &staged.files {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if !NAMES.contains(&name) {
            continue;
        }
        let kustomization: Value = json::parse(bytes).ok()?;
        if DOUBTFUL_FIELDS.iter().any(|field| !select(&kustomization, field).is_empty()) {
            return None;
        }
        for (_, patch) in select(&kustomization, "patches.*") {
            add_kinds(staged, folder, patch, &mut kinds)?;
        }
    }
    // An object may be left out of the output, and a comment may refer to the schema.
    let is_doubtful = |line: &str| {
        let comment = line.split_once('#').unwrap_or_default().1;
        line.contains("local-config") || comment.contains("$ref") || comment.contains("$openapi")
    };
    let has_doubts = || staged.files.values().any(|bytes| String::from_utf8_lossy(bytes).lines().any(is_doubtful));
    (!kinds.is_empty() && !has_doubts()).then_some(kinds)
}

fn add_kinds(staged: &StagedFiles, folder: &str, patch: &Value, kinds: &mut BTreeSet<String>) -> Option<()> {
    let field = |name| select(patch, name).pop().map(|(_, value)| value).filter(|value| !value.is_null());
    let body = match field("path").map(text).filter(|path| !path.is_empty()) {
        Some(path) => staged.files.get(&resolve(folder, path)?)?,
        None => text(field("patch")?).as_bytes(),
    };
    for document in yaml::read(body) {
        let value = document.ok()?.value;
        // A list is a JSON patch, which needs no schema.
        if value.is_array() {
            continue;
        }
        let kind = text(if field("target").is_some() { field("target.kind")? } else { &value["kind"] });
        // A target's kind is a regular expression.
        if !is_custom(&value) || kind.is_empty() || !kind.chars().all(|letter| letter.is_ascii_alphanumeric()) {
            return None;
        }
        kinds.insert(kind.into());
    }
    Some(())
}
