//! Reading a chart's folder out of a snapshot, with its symlinks resolved.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;

use super::{limits::ChartLimits, package::Package};
use crate::{
    model::{Diagnostic, json},
    render::Reader,
    source::{EntryKind, Found, MOST_FOLDERS, ReadError, TreeEntry, join},
};

/// Symlinks can multiply a small tree, and the scratch folder is in memory.
pub(super) const MOST_ENTRIES: usize = 20_000;
pub(super) const MOST_BYTES: usize = 100 << 20;

const SCHEMA: &str = "values.schema.json";

struct Copy<'a> {
    reader: &'a Reader<'a>,
    package: Package,
    ignored: Gitignore,
    /// The folders being copied, without symlinks.
    open: Vec<String>,
    entries: usize,
    bytes: usize,
    limits: ChartLimits,
}

/// `None` if there is no such file.
pub(super) fn read(reader: &Reader, path: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
    let bytes = reader.find(path).and_then(|found| found.map(|found| reader.read(found.entry)).transpose());
    bytes.map_err(|error| Diagnostic::in_file(path, error.to_string()))
}

pub(super) fn copy(reader: &Reader, root: &str) -> Result<Package, Diagnostic> {
    let mut ignored = GitignoreBuilder::new("");
    for line in String::from_utf8_lossy(&read(reader, &join(root, ".helmignore"))?.unwrap_or_default()).lines() {
        let added = ignored.add_line(None, line.trim_start_matches('\u{feff}').trim());
        added.map_err(|error| Diagnostic::in_file(join(root, ".helmignore"), error.to_string()))?;
    }
    let ignored = ignored.build().map_err(|error| Diagnostic::in_file(join(root, ".helmignore"), error.to_string()))?;
    let folder = reader.find(root).and_then(|found| found.ok_or(ReadError::NotA("folder")));
    let folder = folder.map_err(|error| Diagnostic::in_file(root, error.to_string()))?;
    let limits = ChartLimits::default();
    let mut copy =
        Copy { reader, package: Package::default(), ignored, open: Vec::new(), entries: 0, bytes: 0, limits };
    copy.folder("", &folder)?;
    Ok(copy.package)
}

impl Copy<'_> {
    /// `path` is from the chart's root.
    fn folder(&mut self, path: &str, folder: &Found) -> Result<(), Diagnostic> {
        let listing =
            self.reader.list_visible(folder).map_err(|error| Diagnostic::in_file(&folder.path, error.to_string()))?;
        self.open.push(folder.path.clone());
        for (name, entry) in listing {
            let path = join(path, &name);
            if !self.ignored.matched(&path, entry.kind != EntryKind::File).is_ignore() {
                self.entry(&path, join(&folder.path, &name), entry)?;
            }
        }
        self.open.pop();
        Ok(())
    }

    fn is_too_large(&self) -> bool {
        self.entries > MOST_ENTRIES || self.bytes > MOST_BYTES || self.open.len() > MOST_FOLDERS
    }

    fn entry(&mut self, path: &str, real: String, entry: TreeEntry) -> Result<(), Diagnostic> {
        self.entries += 1;
        if self.is_too_large() {
            let limit = format!("20,000 files, 100 MiB or {MOST_FOLDERS} levels");
            return Err(Diagnostic::in_file(
                real,
                format!("the chart is over the limit of {limit}; move other files out"),
            ));
        }
        let diagnostic = |error: ReadError| Diagnostic::in_file(&real, error.to_string());
        let found = match entry.kind {
            EntryKind::File | EntryKind::Folder => Some(Found { path: real.clone(), entry }),
            EntryKind::Symlink | EntryKind::Submodule => self.reader.find(&real).map_err(diagnostic)?,
        };
        let found = found.ok_or_else(|| diagnostic(ReadError::NotA("file")))?;
        if found.entry.kind != EntryKind::Folder {
            let bytes = self.reader.read(found.entry).map_err(diagnostic)?;
            self.bytes += bytes.len();
            if path.rsplit('/').next() == Some(SCHEMA)
                && json::parse(&bytes).is_ok_and(|schema| names_a_file(&schema, false))
            {
                return Err(Diagnostic::in_file(
                    &real,
                    "a reference in it names a local file; put that part into the schema",
                ));
            }
            self.limits.file(path, &real, &bytes)?;
            return self.package.add(path, bytes).map_err(|why| Diagnostic::in_file(&real, why));
        }
        let is_around = |open: &String| format!("{open}/").starts_with(&format!("{}/", found.path));
        if found.path.is_empty() || (entry.kind == EntryKind::Symlink && self.open.iter().any(is_around)) {
            return Err(diagnostic(ReadError::SymlinkLoop(real.clone())));
        }
        self.folder(path, &found)
    }
}

/// Helm opens whatever a reference names, and one with no scheme and no web address above it is a path from `/`.
fn names_a_file(schema: &Value, is_on_web: bool) -> bool {
    let is_web = |uri: &str| ["http://", "https://", "urn:"].iter().any(|scheme| uri.starts_with(scheme));
    let is_on_web = schema["$id"].as_str().map_or(is_on_web, |id| is_web(id) || (is_on_web && !id.contains(':')));
    let is_file = |uri: &str| !uri.starts_with('#') && !is_web(uri) && (!is_on_web || uri.contains(':'));
    let mut references =
        ["$ref", "$dynamicRef", "$recursiveRef", "$schema"].into_iter().filter_map(|key| schema[key].as_str());
    let mut inside = schema.as_object().into_iter().flat_map(|map| map.values()).chain(json::items(schema));
    references.any(is_file) || inside.any(|inner| names_a_file(inner, is_on_web))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_values_schema_may_not_refer_to_a_local_file() {
        let refers = |id: Value, to: &str| names_a_file(&json!({"$id": id, "anyOf": [{"$ref": to}]}), false);
        assert!(refers(Value::Null, "file:///a.json") && refers(Value::Null, "a.json"));
        assert!(refers(json!("https://example.com/s"), "file:///a.json"));
        assert!(!refers(Value::Null, "#/$defs/a") && !refers(json!("https://example.com/s"), "a.json"));
    }
}
