//! What a commit has at `destPath`.

use std::collections::BTreeMap;

use super::lastsync::{self, LastSync};
use crate::source::{ContentId, EntryKind, MOST_ENTRIES, ReadError, Snapshot, TreeEntry, join};

#[derive(Debug, Default)]
pub(super) struct Folder {
    /// `None` if it does not exist.
    pub id: Option<ContentId>,
    /// All that is in it and below it, but for folders and its `.lastsync.yaml`.
    pub files: BTreeMap<String, TreeEntry>,
    pub last_sync: Option<LastSync>,
    /// The `.lastsync.yaml` of a folder that holds this one, or is in it.
    pub overlapping: Option<String>,
}

impl Folder {
    /// It follows no symlink: what is replaced must be what was looked at.
    pub fn read(commit: &Snapshot, path: &str) -> Result<Self, String> {
        let unreadable = |error: ReadError| format!("cannot read {path}: {error}");
        let mut folder = Self::default();
        let mut here = commit.root();
        let mut reached = String::new();
        for name in path.split('/') {
            let entries: BTreeMap<_, _> = commit.list(here).map_err(unreadable)?.into_iter().collect();
            folder.overlapping =
                folder.overlapping.or(entries.get(lastsync::NAME).map(|_| join(&reached, lastsync::NAME)));
            reached = join(&reached, name);
            match entries.get(name) {
                Some(entry) if entry.kind == EntryKind::Folder => here = *entry,
                Some(_) => return Err(format!("{reached} is a file, a symlink or a submodule; name a folder")),
                None => return Ok(folder),
            }
        }
        folder.id = Some(here.id);
        folder.files = files(commit, here).map_err(unreadable)?;
        if let Some(entry) = folder.files.remove(lastsync::NAME) {
            let read = commit.read(entry).map_err(|error| error.to_string()).and_then(|bytes| LastSync::read(&bytes));
            folder.last_sync = Some(read.map_err(|why| format!("{path}/{}: {why}; correct it", lastsync::NAME))?);
        }
        let inner = folder.files.keys().find(|file| file.rsplit('/').next() == Some(lastsync::NAME));
        folder.overlapping = folder.overlapping.or(inner.map(|file| join(path, file)));
        Ok(folder)
    }

    pub fn holds(&self, files: &BTreeMap<String, Vec<u8>>) -> bool {
        let file = |bytes| TreeEntry { is_executable: false, kind: EntryKind::File, id: ContentId::of_file(bytes) };
        self.files.len() == files.len() && files.iter().all(|(path, bytes)| self.files.get(path) == Some(&file(bytes)))
    }
}

fn files(commit: &Snapshot, folder: TreeEntry) -> Result<BTreeMap<String, TreeEntry>, ReadError> {
    let mut files = BTreeMap::new();
    let mut queue = vec![(String::new(), folder)];
    let mut count = 0;
    while let Some((path, folder)) = queue.pop() {
        for (name, entry) in commit.list(folder)? {
            count += 1;
            match entry.kind {
                _ if count > MOST_ENTRIES => return Err(ReadError::TooMany),
                EntryKind::Folder => queue.push((join(&path, &name), entry)),
                _ => {
                    files.insert(join(&path, &name), entry);
                }
            }
        }
    }
    Ok(files)
}
