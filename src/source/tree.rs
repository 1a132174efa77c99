//! Git's ids, and its encoding of a folder.

use std::fmt;

use git2::Oid;

/// The limit on nested folders: deeper than any real repository, and shallow enough for the stack.
pub(crate) const MOST_FOLDERS: usize = 200;

/// The limit on entries in one walk. Trees can share subtrees, so a commit of a few bytes can list without end.
pub(crate) const MOST_ENTRIES: usize = 1_000_000;

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// A git object id. Equal ids mean equal content, all the way down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ContentId(pub(super) Oid);

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EntryKind {
    File,
    Folder,
    Symlink,
    Submodule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TreeEntry {
    pub kind: EntryKind,
    pub id: ContentId,
    pub is_executable: bool,
}

pub(super) const FILE: u32 = 0o100_644;
pub(super) const EXECUTABLE: u32 = 0o100_755;
pub(super) const FOLDER: u32 = 0o040_000;
pub(super) const SYMLINK: u32 = 0o120_000;
pub(super) const SUBMODULE: u32 = 0o160_000;

pub(super) fn mode(entry: TreeEntry) -> u32 {
    match entry.kind {
        EntryKind::File if entry.is_executable => EXECUTABLE,
        EntryKind::File => FILE,
        EntryKind::Folder => FOLDER,
        EntryKind::Symlink => SYMLINK,
        EntryKind::Submodule => SUBMODULE,
    }
}

/// A tree's entries sorted by name, less any that would be unsafe to write to disk. `None` if it is malformed.
pub(super) fn decode(mut bytes: &[u8]) -> Option<Vec<(String, TreeEntry)>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (head, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(20)?;
        let head = String::from_utf8_lossy(head);
        let (mode, name) = head.split_once(' ')?;
        let mode = u32::from_str_radix(mode, 8).ok()?;
        let kind = match mode & 0o170_000 {
            FOLDER => EntryKind::Folder,
            SYMLINK => EntryKind::Symlink,
            SUBMODULE => EntryKind::Submodule,
            _ => EntryKind::File,
        };
        if !matches!(name, "" | "." | "..") && !name.eq_ignore_ascii_case(".git") && !name.contains('/') {
            entries.push((
                name.to_owned(),
                TreeEntry { kind, id: ContentId(Oid::from_bytes(id).ok()?), is_executable: mode & 0o100 != 0 },
            ));
        }
        bytes = rest;
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.dedup_by(|a, b| a.0 == b.0);
    Some(entries)
}

/// The bytes that git would write for these names, modes and ids.
pub(super) fn encode(mut entries: Vec<(Vec<u8>, u32, Oid)>) -> Vec<u8> {
    entries.sort_by_cached_key(|(name, mode, _)| [&name[..], if *mode == FOLDER { &b"/"[..] } else { b"" }].concat());
    let line =
        |(name, mode, id): (Vec<u8>, u32, Oid)| [format!("{mode:o} ").as_bytes(), &name, b"\0", id.as_bytes()].concat();
    entries.into_iter().flat_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsafe_and_repeated_names_never_come_out() {
        let names = ["..", ".", "", ".GIT", "a/b", "ok", "ok"];
        let tree = encode(names.map(|name| (name.into(), FILE, Oid::from_bytes(&[1; 20]).unwrap())).into());
        assert_eq!(decode(&tree).unwrap().into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["ok"]);
        assert_eq!(decode(&tree[..tree.len() - 1]), None);
    }
}
