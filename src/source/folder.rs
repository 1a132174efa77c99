//! A folder on disk as a snapshot, with the ids that git would give it.

use std::collections::{BTreeMap, HashMap};
use std::error::Error as StdError;
use std::ffi::OsStr;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use git2::{ObjectType, Oid, Repository};

use super::snapshot::{MAX_FILE_SIZE, ObjectStore};
use super::{Error, ReadError, Snapshot, tree};
use crate::sys::task::off_thread;

/// Small files stay in memory up to this total. The rest are read again when wanted, and checked against their ids.
const MEMORY_BUDGET: u64 = 16 << 20;
const SMALL_FILE: u64 = 256 << 10;

type Fallible<T> = Result<T, Box<dyn StdError>>;

/// Reads what `git add --all` would commit. The folder need not be in a git repository.
pub(crate) async fn read_folder(path: PathBuf) -> Result<Snapshot, Error> {
    off_thread(move || read(&path).map_err(|why| Error::Folder { why: why.to_string(), path })).await
}

fn read(path: &Path) -> Fallible<Snapshot> {
    let root = path.canonicalize()?;
    if !root.is_dir() {
        return Err("it is not a folder".into());
    }
    let repository = Repository::discover(&root).ok();
    let tracked = repository.as_ref().map(|repository| tracked(repository, &root)).unwrap_or_default();
    let mut folder = Builder::default();
    for (path, (_, id)) in tracked.iter().filter(|(_, (mode, _))| *mode == tree::SUBMODULE) {
        folder.leaves.insert(path.clone(), (tree::SUBMODULE, *id));
    }
    for path in unignored(&root)? {
        folder.add(&root, path.strip_prefix(&root)?)?;
    }
    // An ignore rule does not apply to a file that is tracked already.
    for path in tracked.keys() {
        let parent = root.join(path.parent().unwrap_or(path));
        if !folder.leaves.contains_key(path) && parent.canonicalize().is_ok_and(|real| real == parent) {
            folder.add(&root, path)?;
        }
    }
    let head = repository.as_ref().and_then(|repository| repository.head().ok()?.peel_to_commit().ok());
    folder.finish(head.map(|commit| (commit.id(), commit.tree_id())))
}

fn unignored(root: &Path) -> Fallible<Vec<PathBuf>> {
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false).ignore(false).parents(in_repository).require_git(in_repository).git_global(in_repository);
    let mut paths = Vec::new();
    for entry in walk.filter_entry(|entry| entry.file_name() != ".git").build() {
        match entry {
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {}
            Ok(entry) => paths.push(entry.into_path()),
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(paths)
}

/// The mode and id of all that git's index holds below `root`.
fn tracked(repository: &Repository, root: &Path) -> BTreeMap<PathBuf, (u32, Oid)> {
    let prefix = repository.workdir().and_then(|top| root.strip_prefix(top.canonicalize().ok()?).ok());
    let Some(prefix) = prefix else { return BTreeMap::new() };
    let Ok(index) = repository.index() else { return BTreeMap::new() };
    let below = |entry: git2::IndexEntry| {
        let path = Path::new(OsStr::from_bytes(&entry.path)).strip_prefix(prefix).ok()?;
        Some((path.to_owned(), (entry.mode, entry.id)))
    };
    index.iter().filter_map(below).collect()
}

enum Content {
    Held(Vec<u8>),
    OnDisk(PathBuf),
    TooLarge,
}

#[derive(Default)]
struct Builder {
    leaves: BTreeMap<PathBuf, (u32, Oid)>,
    contents: HashMap<Oid, Content>,
    held: u64,
}

impl Builder {
    fn add(&mut self, root: &Path, path: &Path) -> Fallible<()> {
        let in_submodule = path.ancestors().any(|folder| self.leaves.contains_key(folder));
        if in_submodule {
            return Ok(());
        }
        match self.hash(root.join(path)) {
            Ok(leaf) => self.leaves.extend(leaf.map(|leaf| (path.to_owned(), leaf))),
            // Deleted but still tracked, or an editor's file that came and went.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(format!("{}: {error}", path.display()).into()),
        }
        Ok(())
    }

    /// `None` for what git would not store, such as a socket.
    fn hash(&mut self, path: PathBuf) -> io::Result<Option<(u32, Oid)>> {
        let metadata = fs::symlink_metadata(&path)?;
        if metadata.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_vec();
            return Ok(Some((tree::SYMLINK, self.hold(ObjectType::Blob, target)?)));
        }
        if !metadata.is_file() {
            return Ok(None);
        }
        let mode = if metadata.permissions().mode() & 0o100 == 0 { tree::FILE } else { tree::EXECUTABLE };
        if metadata.len() <= SMALL_FILE && self.held < MEMORY_BUDGET {
            return Ok(Some((mode, self.hold(ObjectType::Blob, fs::read(path)?)?)));
        }
        let id = Oid::hash_file(ObjectType::Blob, &path).map_err(io::Error::other)?;
        let content = if metadata.len() > MAX_FILE_SIZE { Content::TooLarge } else { Content::OnDisk(path) };
        self.contents.entry(id).or_insert(content);
        Ok(Some((mode, id)))
    }

    fn hold(&mut self, kind: ObjectType, bytes: Vec<u8>) -> io::Result<Oid> {
        let id = Oid::hash_object(kind, &bytes).map_err(io::Error::other)?;
        self.held += bytes.len() as u64;
        self.contents.insert(id, Content::Held(bytes));
        Ok(id)
    }

    /// `head` is a commit and its tree.
    fn finish(mut self, head: Option<(Oid, Oid)>) -> Fallible<Snapshot> {
        let leaves = std::mem::take(&mut self.leaves);
        let leaves: Vec<_> = leaves.iter().map(|(path, leaf)| (path.iter().collect(), *leaf)).collect();
        let root = self.write_tree(&leaves, 0)?;
        let revision = match head {
            Some((commit, tree)) if tree == root => commit.to_string(),
            _ => format!("dir-{}", &root.to_string()[..12]),
        };
        Ok(Snapshot::new(&revision, root, Arc::new(self.contents)))
    }

    /// `leaves` are sorted, and share their first `depth` names.
    fn write_tree(&mut self, leaves: &[(Vec<&OsStr>, (u32, Oid))], depth: usize) -> io::Result<Oid> {
        let mut entries = Vec::new();
        for group in leaves.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
            let (names, leaf) = &group[0];
            let Some(name) = names.get(depth) else { continue };
            let is_leaf = names.len() == depth + 1;
            let (mode, id) = if is_leaf { *leaf } else { (tree::FOLDER, self.write_tree(group, depth + 1)?) };
            entries.push((name.as_bytes().to_vec(), mode, id));
        }
        self.hold(ObjectType::Tree, tree::encode(entries))
    }
}

impl ObjectStore for HashMap<Oid, Content> {
    fn load(&self, id: Oid) -> Result<Vec<u8>, ReadError> {
        match self.get(&id).ok_or(ReadError::NotA("part of this folder"))? {
            Content::Held(bytes) => Ok(bytes.clone()),
            Content::TooLarge => Err(ReadError::TooLarge),
            Content::OnDisk(path) => {
                let mut bytes = Vec::new();
                let read = fs::File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes));
                let same = read.is_ok() && Oid::hash_object(ObjectType::Blob, &bytes) == Ok(id);
                if same { Ok(bytes) } else { Err(ReadError::Changed) }
            }
        }
    }
}

#[cfg(test)]
impl Snapshot {
    /// A snapshot of these paths and texts. A text such as `-> target` makes a symlink.
    pub fn of(files: &[(&str, &str)]) -> Self {
        let mut folder = Builder::default();
        for (path, text) in files {
            let (mode, text) = text.strip_prefix("-> ").map_or((tree::FILE, *text), |target| (tree::SYMLINK, target));
            let id = folder.hold(ObjectType::Blob, text.into()).unwrap();
            folder.leaves.insert(path.into(), (mode, id));
        }
        folder.finish(None).unwrap()
    }
}
