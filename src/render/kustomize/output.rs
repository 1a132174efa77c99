//! The manifests in kustomize's output, and where they were written.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde_json::Value;

use super::build::StagedFiles;
use crate::{
    document::{Item, items},
    model::{Diagnostic, Origin, json::text},
    render::overlay::Built,
};

/// The objects in the staged files, by kind and then by name.
type Written = HashMap<String, BTreeMap<String, Vec<Item>>>;

fn written(staged: &StagedFiles) -> Written {
    let mut written = Written::new();
    for (path, name) in &staged.resources {
        for item in staged.files.get(path).into_iter().flat_map(|bytes| items(name, bytes)).flatten() {
            let kind = text(&item.value["kind"]).into();
            let name = text(&item.value["metadata"]["name"]).into();
            written.entry(kind).or_default().entry(name).or_default().push(item);
        }
    }
    written
}

/// The build may have changed its name, its namespace and its fields, so the most alike is taken.
fn source_of<'a>(value: &Value, written: &'a Written) -> Option<&'a Item> {
    let name = text(&value["metadata"]["name"]);
    let of_kind = written.get(text(&value["kind"]))?;
    let renamed = || of_kind.iter().filter(|(old, _)| name.contains(*old)).max_by_key(|(old, _)| old.len());
    let (old_name, candidates) = of_kind.get_key_value(name).or_else(renamed)?;
    // A generator's object is in no file, but its name may hold that of another.
    let has_its_keys = |item: &&Item| {
        let mut old = item.value["data"].as_object().into_iter().flatten();
        old_name == name || old.all(|(key, _)| value["data"].get(key).is_some())
    };
    candidates.iter().filter(has_its_keys).max_by_key(|item| {
        let fields = item.value["spec"].as_object().into_iter().flatten();
        let changed = fields.filter(|(key, field)| value["spec"][key] != **field).count();
        (item.value["metadata"]["namespace"] == value["metadata"]["namespace"], Reverse(changed))
    })
}

/// An object that is in no file is put down to `origin`.
pub(super) fn manifests(output: &[u8], staged: &StagedFiles, origin: &Origin) -> Result<Vec<Built>, Diagnostic> {
    let written = written(staged);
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
            let source = source_of(&value, &written).map(Item::without_value);
            let origin = source.as_ref().map_or_else(|| origin.clone(), Item::origin);
            let text = is_alone.then(|| piece.into());
            all.push(Built { value, text, origin, source, piece: None });
        }
    }
    Ok(all)
}
