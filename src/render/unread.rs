//! Recognising the formats that towline does not read, to say why a folder yields nothing.

use std::collections::BTreeSet;

use crate::{
    document::{ManifestSync, tidy},
    source::{EntryKind, ReadError, Snapshot, join},
};

/// The search only improves a warning, so it gives up early.
const MOST_SEARCHED: usize = 10_000;

fn format_of(name: &str) -> Option<&'static str> {
    if name.ends_with(".jsonnet") || name.ends_with(".libsonnet") {
        Some("Jsonnet")
    } else if name.ends_with(".cue") {
        Some("CUE")
    } else if name.starts_with("helmfile.") {
        Some("helmfile")
    } else {
        None
    }
}

/// The names of such formats that have a file at or below `sourcePath`.
pub(crate) fn unread_formats(source: &Snapshot, spec: &ManifestSync) -> Result<BTreeSet<&'static str>, ReadError> {
    let mut formats = BTreeSet::new();
    if spec.helm.is_some() {
        return Ok(formats);
    }
    let excluded: Vec<_> = spec.exclude_dirs.iter().map(|path| tidy(path)).collect();
    let mut pending = Vec::from_iter(source.find(&spec.source_path)?.map(|found| (found.path, found.entry)));
    for _ in 0..MOST_SEARCHED {
        let Some((path, entry)) = pending.pop() else { break };
        formats.extend(path.rsplit('/').next().and_then(format_of));
        if entry.kind != EntryKind::Folder {
            continue;
        }
        for (name, entry) in source.list(entry)? {
            let path = join(&path, &name);
            if !name.starts_with('.') && !excluded.contains(&path) {
                pending.push((path, entry));
            }
        }
    }
    Ok(formats)
}
