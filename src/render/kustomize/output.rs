//! The manifests in kustomize's output, and where Flux's own objects among them were written.

use std::cmp::Reverse;

use serde_json::Value;

use super::build::StagedFiles;
use crate::{
    document::{Item, items},
    model::{Diagnostic, Origin, json::text},
    render::overlay::Built,
};

fn is_of_flux(value: &Value) -> bool {
    let group = text(&value["apiVersion"]).split('/').next().unwrap_or_default();
    group.ends_with(".fluxcd.io") || group == "fluxcd.controlplane.io"
}

fn written_for_flux(staged: &StagedFiles) -> Vec<Item> {
    let mut written = Vec::new();
    for (path, name) in &staged.resources {
        if let Some(bytes) = staged.files.get(path).filter(|bytes| String::from_utf8_lossy(bytes).contains("fluxcd.")) {
            written.extend(items(name, bytes).into_iter().flatten().filter(|item| is_of_flux(&item.value)));
        }
    }
    written
}

/// The build may have changed its name, its namespace and its fields, so the most alike is taken.
fn origin_of(value: &Value, written: &[Item]) -> Option<Origin> {
    let name = text(&value["metadata"]["name"]);
    let name_of = |item: &Item| text(&item.value["metadata"]["name"]).to_owned();
    let likeness = |item: &&Item| {
        let fields = item.value["spec"].as_object().into_iter().flatten();
        let changed = fields.filter(|(key, field)| value["spec"][key] != **field).count();
        (name_of(item).len(), item.value["metadata"]["namespace"] == value["metadata"]["namespace"], Reverse(changed))
    };
    let candidates = written.iter().filter(|item| item.value["kind"] == value["kind"] && name.contains(&name_of(item)));
    candidates.max_by_key(likeness).map(|item| Origin { path: item.path.clone(), position: Some(item.position()) })
}

/// Any other object is put down to `origin`.
pub(super) fn manifests(output: &[u8], staged: &StagedFiles, origin: &Origin) -> Result<Vec<Built>, Diagnostic> {
    let written = written_for_flux(staged);
    let mut all = Vec::new();
    let output = String::from_utf8_lossy(output);
    for piece in output.split_inclusive("\n---\n") {
        let piece = if piece.ends_with("\n---\n") { &piece[..piece.len() - "---\n".len()] } else { piece };
        let found = items(&origin.path, piece.as_bytes());
        let is_alone = found.len() == 1;
        for item in found {
            let unreadable =
                |why: Diagnostic| Diagnostic::in_file(why.path, format!("kustomize's output: {}", why.message));
            let value = item.map_err(unreadable)?.value;
            let own = if is_of_flux(&value) { origin_of(&value, &written) } else { None };
            let text = is_alone.then(|| piece.into());
            all.push(Built { value, text, origin: own.unwrap_or_else(|| origin.clone()), piece: None });
        }
    }
    Ok(all)
}
