//! One clone: a folder of git packs that only grows. It is replaced whole when it is damaged or too big.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use aws_lc_rs::digest;
use git2::{Indexer, ObjectType, Odb, Oid};
use tempfile::TempDir;

use super::error::Failure;
use super::snapshot::{MAX_FILE_SIZE, ObjectStore};
use super::{ReadError, Snapshot};
use crate::model::lock;

pub(super) const MAX_FETCH_SIZE: u64 = 2 << 30;
/// libgit2 maps packs into memory, where reading one that was cut short kills the process. So reads look first.
const INSPECT_EVERY: Duration = Duration::from_millis(20);
const MAX_TAG_DEPTH: usize = 16;
const IN_USE: &str = "in-use";
const DAMAGED: &str = "damaged";

pub(super) struct Packs {
    folder: PathBuf,
    odb: Odb<'static>,
    /// A shared lock, which keeps every process from removing the folder while a snapshot reads it.
    _in_use: File,
    damaged: AtomicBool,
    inspected: Mutex<Inspected>,
    /// The clones whose objects it reads as its own.
    lenders: Vec<Arc<Packs>>,
    _temporary: Option<TempDir>,
}

/// The files found sound, with their lengths and times of change.
#[derive(Default)]
struct Inspected {
    files: BTreeMap<PathBuf, (u64, SystemTime)>,
    at: Option<Instant>,
}

/// How much a clone has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Growth {
    Small,
    /// The clone is worth replacing when no commit is waiting.
    Large,
    Excessive,
}

impl Packs {
    pub fn create(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(folder.join("objects/pack"))?;
        Self::open(folder)
    }

    /// One that holds only what its lenders lack, and is removed when dropped.
    pub fn borrowing(folder: TempDir, lenders: Vec<Arc<Self>>) -> io::Result<Self> {
        let lines: String = lenders.iter().map(|it| format!("{}\n", it.folder.join("objects").display())).collect();
        fs::create_dir_all(folder.path().join("objects/info"))?;
        fs::write(folder.path().join("objects/info/alternates"), lines)?;
        let mut packs = Self::create(folder.path().into())?;
        packs.lenders = lenders;
        packs._temporary = Some(folder);
        Ok(packs)
    }

    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let in_use = open_lock(&folder.join(IN_USE))?;
        in_use.lock_shared()?;
        let objects = folder.join("objects");
        let objects = objects.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        let odb = Odb::new().and_then(|odb| odb.add_disk_alternate(objects).map(|()| odb)).map_err(io::Error::other)?;
        let damaged = folder.join(DAMAGED).exists().into();
        Ok(Self {
            folder,
            odb,
            _in_use: in_use,
            damaged,
            inspected: Mutex::default(),
            lenders: Vec::new(),
            _temporary: None,
        })
    }

    /// Whether any process has this folder open.
    pub fn is_in_use(folder: &Path) -> bool {
        let held = |file: File| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
        open_lock(&folder.join(IN_USE)).is_ok_and(held)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Packs arrive whole or not at all, so a commit that is here has all its files here too.
    pub fn contains(&self, id: Oid) -> bool {
        self.odb.exists_ext(id, git2::OdbLookupFlags::NO_REFRESH)
    }

    /// Whether this is still all that was written, given that at least `files` files were.
    pub fn is_intact(&self, files: usize) -> bool {
        !self.damaged.load(Ordering::Relaxed) && self.inspect(Duration::ZERO).is_ok() && self.file_count() >= files
    }

    pub fn file_count(&self) -> usize {
        lock(&self.inspected).files.len()
    }

    pub fn growth(&self) -> Growth {
        // Listed anew, so that what killed processes left behind counts too.
        let entries = fs::read_dir(self.folder.join("objects/pack")).into_iter().flatten().flatten();
        let sizes: Vec<u64> = entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect();
        let allowance = 2 * sizes.iter().max().unwrap_or(&0) + (32 << 20);
        match (sizes.len() / 2, sizes.iter().sum::<u64>() / allowance) {
            (100.., _) | (_, 2..) => Growth::Excessive,
            (50.., _) | (_, 1) => Growth::Large,
            _ => Growth::Small,
        }
    }

    /// Indexes the pack that `feed` writes.
    pub fn add(&self, feed: impl FnOnce(&mut Sink<'_>) -> Result<(), Failure>) -> Result<(), Failure> {
        let indexer = Indexer::new(Some(&self.odb), &self.folder.join("objects/pack"), 0, false);
        let mut sink = Sink { indexer: indexer.map_err(Failure::store)?, room: MAX_FETCH_SIZE };
        feed(&mut sink)?;
        sink.indexer.commit().map(drop).map_err(Failure::store)
    }

    /// The commit that `tip` is or tags, and its files.
    pub fn snapshot(self: &Arc<Self>, tip: Oid) -> Result<(Oid, Snapshot), Failure> {
        self.inspect(Duration::ZERO).map_err(Failure::store)?;
        let mut id = tip;
        for _ in 0..MAX_TAG_DEPTH {
            let object = match self.odb.read(id) {
                Err(error) if error.code() == git2::ErrorCode::NotFound => break,
                read => read.map_err(Failure::store)?,
            };
            // A commit starts with `tree ID`, and a tag with `object ID`.
            let first = object.data().split(|byte| b" \n".contains(byte)).nth(1);
            match (object.kind(), first.and_then(|id| str::from_utf8(id).ok()?.parse().ok())) {
                (ObjectType::Commit, Some(tree)) => {
                    let mut snapshot = Snapshot::new(&id.to_string(), tree, self.clone());
                    snapshot.tag = (tip != id).then_some(tip);
                    return Ok((id, snapshot));
                }
                (ObjectType::Tag, Some(target)) => id = target,
                _ => break,
            }
        }
        Err(Failure::NoCommit(id.to_string()))
    }

    /// Verifies each file that is new or has changed, unless that was done within `max_age`.
    fn inspect(&self, max_age: Duration) -> io::Result<()> {
        for lender in &self.lenders {
            lender.inspect(max_age)?;
        }
        let mut inspected = lock(&self.inspected);
        if inspected.at.is_some_and(|at| at.elapsed() < max_age) {
            return Ok(());
        }
        inspected.at = None;
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.folder.join("objects/pack"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "pack" || extension == "idx") {
                let metadata = path.metadata()?;
                let stamp = (metadata.len(), metadata.modified()?);
                if inspected.files.get(&path) != Some(&stamp) {
                    verify(&path, metadata.len())?;
                }
                files.insert(path, stamp);
            }
        }
        if !inspected.files.keys().all(|path| files.contains_key(path)) {
            return Err(io::Error::other("a pack is missing"));
        }
        *inspected = Inspected { files, at: Some(Instant::now()) };
        Ok(())
    }

    fn mark_damaged(&self, why: impl ToString) -> ReadError {
        self.damaged.store(true, Ordering::Relaxed);
        // For the next process. If the folder cannot be written, that one finds the damage as this one did.
        let _ = File::create(self.folder.join(DAMAGED));
        ReadError::Damaged(why.to_string())
    }
}

impl ObjectStore for Packs {
    fn load(&self, id: Oid) -> Result<Vec<u8>, ReadError> {
        self.inspect(INSPECT_EVERY).map_err(|error| self.mark_damaged(error))?;
        let (size, _) = self.odb.read_header(id).map_err(|error| self.mark_damaged(error.message()))?;
        if size as u64 > MAX_FILE_SIZE {
            return Err(ReadError::TooLarge);
        }
        Ok(self.odb.read(id).map_err(|error| self.mark_damaged(error.message()))?.data().to_vec())
    }
}

/// Takes the bytes of one pack, up to the limit of a fetch.
pub(super) struct Sink<'a> {
    indexer: Indexer<'a>,
    room: u64,
}

impl Sink<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(Failure::TooLarge)?;
        self.indexer.write_all(bytes).map_err(Failure::store)
    }
}

pub(super) fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// A pack and its index each end with the SHA-1 of all that comes before.
fn verify(path: &Path, length: u64) -> io::Result<()> {
    let mut body = File::open(path)?.take(length.saturating_sub(20));
    let mut hash = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = body.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    let mut trailer = [0; 20];
    body.into_inner().read_exact(&mut trailer)?;
    if hash.finish().as_ref() == trailer { Ok(()) } else { Err(io::Error::other("a pack fails its checksum")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pack_over_the_limit_is_refused_and_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let packs = Packs::create(folder.path().into()).unwrap();
        let added = packs.add(|sink| {
            sink.room = 7;
            sink.write(b"PACK")?;
            sink.write(&[0, 0, 0, 2])
        });
        assert!(added.unwrap_err().to_string().contains("2 GiB"));
        assert_eq!(fs::read_dir(folder.path().join("objects/pack")).unwrap().count(), 0);
    }
}
