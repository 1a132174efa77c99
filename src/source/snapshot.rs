//! Reading files by path or by id, with no checkout.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use git2::Oid;

use super::{ContentId, EntryKind, ReadError, TreeEntry, tree};
use crate::model::{lock, names::clipped};

pub(super) const MAX_FILE_SIZE: u64 = 32 << 20;
/// As many symlinks as Linux follows for one path.
const MAX_SYMLINKS: usize = 40;
const MAX_SYMLINK_LENGTH: usize = 4096;
/// In bytes, since records keep these.
const LONGEST_AUTHOR: usize = 60;
const LONGEST_SUBJECT: usize = 100;

/// Where a snapshot's bytes are.
pub(super) trait ObjectStore: Send + Sync {
    /// Refuses an object over [`MAX_FILE_SIZE`] before loading it.
    fn load(&self, id: Oid) -> Result<Vec<u8>, ReadError>;
}

type FolderEntries = Arc<Vec<(String, TreeEntry)>>;

/// The files of one commit or folder. It never changes and is cheap to clone. Its methods block.
#[derive(Clone)]
pub(crate) struct Snapshot {
    revision: Arc<str>,
    root: Oid,
    /// The annotated tag that it was fetched by.
    pub(super) tag: Option<Oid>,
    objects: Arc<dyn ObjectStore>,
    /// The folders that `find` has passed through.
    visited: Arc<Mutex<HashMap<ContentId, FolderEntries>>>,
    /// The submodules that `find` has run into, if they are noted.
    submodules_met: Option<Arc<Mutex<BTreeSet<String>>>>,
    /// The copies that it was made of, in order.
    pub(super) copies: Arc<[Copied]>,
    summary: Arc<OnceLock<Option<Arc<CommitSummary>>>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CommitSummary {
    /// The name, without the address.
    pub author: String,
    pub subject: String,
}

pub(super) struct Copied {
    pub source: Snapshot,
    pub from: String,
    pub to: String,
}

/// What a path leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    /// The path with no symlink in it; empty for the root.
    pub path: String,
    /// A file or a folder.
    pub entry: TreeEntry,
}

impl Snapshot {
    pub(super) fn new(revision: &str, root: Oid, objects: Arc<dyn ObjectStore>) -> Self {
        Self {
            revision: revision.into(),
            root,
            tag: None,
            objects,
            visited: Arc::default(),
            submodules_met: None,
            copies: Arc::default(),
            summary: Arc::default(),
        }
    }

    pub fn noting_submodules(self) -> Self {
        Self { submodules_met: Some(Arc::default()), ..self }
    }

    pub fn submodules_met(&self) -> BTreeSet<String> {
        self.submodules_met.iter().flat_map(|met| lock(met).clone()).collect()
    }

    /// Where a file or folder was copied from, if it was.
    pub fn original_path(&self, path: &str) -> Option<String> {
        self.copies.iter().rev().find_map(|Copied { source, from, to }| {
            let rest =
                path.strip_prefix(to).filter(|rest| to.is_empty() || rest.is_empty() || rest.starts_with('/'))?;
            Some(source.find(&format!("{from}/{rest}")).ok()??.path).filter(|path| !path.is_empty())
        })
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// The commit as git stores it. A folder has none.
    pub fn commit_text(&self) -> Result<String, ReadError> {
        let id = self.revision.parse().map_err(|_| ReadError::NotA("commit"))?;
        Ok(String::from_utf8_lossy(&self.load(id)?).into())
    }

    /// `None` for what is no commit, such as a folder.
    pub fn commit_summary(&self) -> Option<Arc<CommitSummary>> {
        let read = || {
            let text = self.commit_text().ok()?;
            let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
            let author = headers.lines().find_map(|line| line.strip_prefix("author ")?.split('<').next());
            let plain =
                |text: Option<&str>, most| clipped(&text.unwrap_or("").trim().replace(char::is_control, " "), most);
            let subject = plain(message.trim_start().lines().next(), LONGEST_SUBJECT);
            Some(Arc::new(CommitSummary { author: plain(author, LONGEST_AUTHOR), subject }))
        };
        self.summary.get_or_init(read).clone()
    }

    /// When the commit was made, by the committer's clock. `None` if the commit has no valid time.
    pub fn committed_at(&self) -> Option<jiff::Timestamp> {
        let text = self.commit_text().ok()?;
        let committer = text.lines().find(|line| line.starts_with("committer "))?;
        jiff::Timestamp::from_second(committer.rsplit(' ').nth(1)?.parse().ok()?).ok()
    }

    pub(super) fn load(&self, id: Oid) -> Result<Vec<u8>, ReadError> {
        self.objects.load(id)
    }

    pub fn root(&self) -> TreeEntry {
        TreeEntry { kind: EntryKind::Folder, id: ContentId(self.root), is_executable: false }
    }

    /// A folder's entries, sorted by name. Symlinks are not followed.
    pub fn list(&self, folder: TreeEntry) -> Result<Vec<(String, TreeEntry)>, ReadError> {
        if folder.kind != EntryKind::Folder {
            return Err(ReadError::NotA("folder"));
        }
        tree::decode(&self.objects.load(folder.id.0)?).ok_or(ReadError::NotA("well-formed git tree"))
    }

    /// A file's bytes, or a symlink's target.
    pub fn read(&self, file: TreeEntry) -> Result<Vec<u8>, ReadError> {
        if !matches!(file.kind, EntryKind::File | EntryKind::Symlink) {
            return Err(ReadError::NotA("file"));
        }
        let bytes = self.objects.load(file.id.0)?;
        if bytes.len() < 1024 && bytes.starts_with(b"version https://git-lfs.github.com/spec/") {
            return Err(ReadError::LfsPointer);
        }
        Ok(bytes)
    }

    /// Resolves a path from the root as a file system would, following symlinks that stay inside.
    pub fn find(&self, path: &str) -> Result<Option<Found>, ReadError> {
        let mut trail = Vec::new();
        if !self.walk(&mut trail, path, &mut 0)? {
            return Ok(None);
        }
        Ok(Some(Found { path: join(&trail, None), entry: self.end_of(&trail) }))
    }

    /// Extends `trail` along `path`, and says whether all of it exists.
    fn walk(&self, trail: &mut Vec<(String, TreeEntry)>, path: &str, followed: &mut usize) -> Result<bool, ReadError> {
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let here = self.end_of(trail);
            if here.kind != EntryKind::Folder {
                return Ok(false);
            }
            if name == ".." {
                trail.pop().ok_or(ReadError::Outside)?;
                continue;
            }
            let Some(entry) = self.child(here, name)? else { return Ok(false) };
            match entry.kind {
                EntryKind::File | EntryKind::Folder => trail.push((name.into(), entry)),
                EntryKind::Submodule => {
                    let path = join(trail, Some(name));
                    if let Some(met) = &self.submodules_met {
                        lock(met).insert(path.clone());
                    }
                    return Err(ReadError::Submodule(path));
                }
                EntryKind::Symlink => self.follow(trail, name, entry, followed)?,
            }
        }
        Ok(true)
    }

    fn follow(
        &self,
        trail: &mut Vec<(String, TreeEntry)>,
        name: &str,
        link: TreeEntry,
        followed: &mut usize,
    ) -> Result<(), ReadError> {
        let path = join(trail, Some(name));
        *followed += 1;
        if *followed > MAX_SYMLINKS {
            return Err(ReadError::SymlinkLoop(path));
        }
        let target = self.objects.load(link.id.0)?;
        if target.starts_with(b"/") {
            return Err(ReadError::Outside);
        }
        let plausible = (1..=MAX_SYMLINK_LENGTH).contains(&target.len());
        if plausible && self.walk(trail, &String::from_utf8_lossy(&target), followed)? {
            return Ok(());
        }
        Err(ReadError::DanglingSymlink(path))
    }

    fn end_of(&self, trail: &[(String, TreeEntry)]) -> TreeEntry {
        trail.last().map_or(self.root(), |(_, entry)| *entry)
    }

    fn child(&self, folder: TreeEntry, name: &str) -> Result<Option<TreeEntry>, ReadError> {
        let known = lock(&self.visited).get(&folder.id).cloned();
        let listing = match known {
            Some(listing) => listing,
            None => {
                let listing = Arc::new(self.list(folder)?);
                lock(&self.visited).insert(folder.id, listing.clone());
                listing
            }
        };
        Ok(listing.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok().map(|index| listing[index].1))
    }
}

fn join(trail: &[(String, TreeEntry)], last: Option<&str>) -> String {
    trail.iter().map(|(name, _)| name.as_str()).chain(last).collect::<Vec<_>>().join("/")
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.revision).finish()
    }
}
