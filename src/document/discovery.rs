//! Finding documents in a snapshot, at the cost of what changed since the last one.

use std::collections::BTreeMap;

use super::{Globs, ParsedDocument, may_hold_documents, read::parse_documents_among};
use crate::{
    model::Diagnostic,
    source::{EntryKind, Found, MOST_ENTRIES, MOST_FOLDERS, ReadError, Snapshot, TreeEntry, join},
    yaml::{Expansion, TOO_EXPANDED},
};

/// What the last snapshot held.
#[derive(Clone, Debug, Default)]
pub(crate) struct Discovery {
    last: Option<Snapshot>,
    files: BTreeMap<String, Vec<ParsedDocument>>,
    /// By file, where there is any. A commit is then over the limit whatever commits came before it.
    expansions: BTreeMap<String, Expansion>,
    /// Each symlink, and where it led. Its target can change while it does not.
    links: BTreeMap<String, Option<Found>>,
}

/// Compares two trees. `real` is the path that `path` has without symlinks.
struct Walk<'a> {
    discovery: &'a mut Discovery,
    old: &'a Snapshot,
    new: &'a Snapshot,
    globs: &'a Globs,
    entries: usize,
    /// Of the files of both snapshots. If that is over the limit, `update` tries the new one alone.
    expansion: Expansion,
}

impl Discovery {
    /// By path. It fails only if the snapshot itself cannot be read, or is over a limit.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        globs: &Globs,
    ) -> Result<&BTreeMap<String, Vec<ParsedDocument>>, Diagnostic> {
        // The older snapshot's files may be gone from the work folder.
        if self.last.is_none() || self.follow(snapshot, globs).is_err() {
            *self = Self::default();
            self.follow(snapshot, globs)?;
        }
        Ok(&self.files)
    }

    fn follow(&mut self, new: &Snapshot, globs: &Globs) -> Result<(), Diagnostic> {
        let old = self.last.take();
        let expansion = self.expansions.values().copied().fold(Expansion::default(), Expansion::plus);
        let mut walk = Walk { discovery: self, old: old.as_ref().unwrap_or(new), new, globs, entries: 0, expansion };
        walk.compare("", "", old.as_ref().map(Snapshot::root), Some(new.root()))?;
        for (path, before) in walk.discovery.links.clone() {
            let target = unless_absent(new.find(&path), &path)?.flatten();
            if target != before {
                walk.forget(&path);
                walk.compare(
                    &path,
                    target.as_ref().map_or("", |found| &found.path),
                    None,
                    target.as_ref().map(|found| found.entry),
                )?;
                walk.discovery.links.insert(path, target);
            }
        }
        self.last = Some(new.clone());
        Ok(())
    }
}

/// A file that can never be read holds no document. One that cannot be read just now might.
fn unless_absent<T>(read: Result<T, ReadError>, path: &str) -> Result<Option<T>, Diagnostic> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error @ (ReadError::Damaged(_) | ReadError::Changed)) => Err(Diagnostic::in_file(path, error.to_string())),
        Err(_) => Ok(None),
    }
}

impl Walk<'_> {
    fn forget(&mut self, path: &str) {
        let below = format!("{path}/");
        self.discovery.files.retain(|file, _| file != path && !file.starts_with(&below));
        self.discovery.expansions.retain(|file, _| file != path && !file.starts_with(&below));
    }

    fn compare(
        &mut self,
        path: &str,
        real: &str,
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<(), Diagnostic> {
        if old == new {
            return Ok(());
        }
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            return Err(Diagnostic::in_file(".", ReadError::TooMany.to_string()));
        }
        let of_kind = |entry: Option<TreeEntry>, kind| entry.filter(|entry| entry.kind == kind);
        if old.is_some() {
            self.discovery.files.remove(path);
            self.discovery.expansions.remove(path);
        }
        if of_kind(old, EntryKind::Symlink).is_some() {
            self.discovery.links.remove(path);
            self.forget(path);
        }
        self.compare_folders(path, real, of_kind(old, EntryKind::Folder), of_kind(new, EntryKind::Folder))?;
        match new {
            // A link inside a linked folder is not followed, which rules out loops.
            Some(TreeEntry { kind: EntryKind::Symlink, .. }) if path == real => {
                self.discovery.links.insert(path.into(), None);
            }
            Some(file @ TreeEntry { kind: EntryKind::File, .. }) => self.read(path, real, file)?,
            _ => {}
        }
        Ok(())
    }

    fn compare_folders(
        &mut self,
        path: &str,
        real: &str,
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<(), Diagnostic> {
        if old.or(new).is_none() || path.matches('/').count() >= MOST_FOLDERS {
            return Ok(());
        }
        let list = |snapshot: &Snapshot, folder: Option<TreeEntry>| match folder {
            Some(folder) => {
                snapshot.list(folder).map_err(|error| Diagnostic::in_file(join(".", path), error.to_string()))
            }
            None => Ok(Vec::new()),
        };
        let mut before: BTreeMap<_, _> = list(self.old, old)?.into_iter().collect();
        for (name, entry) in list(self.new, new)? {
            let old = before.remove(&name);
            if old != Some(entry) {
                self.compare(&join(path, &name), &join(real, &name), old, Some(entry))?;
            }
        }
        before
            .into_iter()
            .try_for_each(|(name, old)| self.compare(&join(path, &name), &join(real, &name), Some(old), None))
    }

    fn read(&mut self, path: &str, real: &str, file: TreeEntry) -> Result<(), Diagnostic> {
        let is_found_anyway = path != real && self.globs.matches(real);
        if !self.globs.matches(path) || is_found_anyway || path.rsplit('/').next() == Some(".lastsync.yaml") {
            return Ok(());
        }
        let Some(bytes) = unless_absent(self.new.read(file), path)?.filter(|bytes| may_hold_documents(bytes)) else {
            return Ok(());
        };
        let before = self.expansion;
        let found = parse_documents_among(path, &bytes, &mut self.expansion);
        if self.expansion.is_over_limit() {
            return Err(Diagnostic::in_file(path, TOO_EXPANDED));
        }
        if self.expansion != before {
            self.discovery.expansions.insert(path.into(), self.expansion.beyond(before));
        }
        if !found.is_empty() {
            self.discovery.files.insert(path.into(), found);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_aliases_of_a_commit_count_together_whatever_came_before_it() {
        // Each file comes to 50 MB.
        let text = format!("# towline.dev\na: &a {}\nb: [{}]\n", "a".repeat(50_000), ["*a"; 1000].join(", "));
        let mut discovery = Discovery::default();
        let globs = Globs::new(&[]).unwrap();
        let mut error_of = |paths: &[&str]| {
            let files = Vec::from_iter(paths.iter().map(|path| (*path, text.as_str())));
            discovery.update(&Snapshot::of(&files), &globs).err()
        };
        assert_eq!(error_of(&["a.yaml", "b.yaml"]), None);
        assert_eq!(error_of(&["b.yaml", "c.yaml"]), None);
        assert_eq!(error_of(&["b.yaml", "c.yaml", "d.yaml"]), Some(Diagnostic::in_file("d.yaml", TOO_EXPANDED)));
    }
}
