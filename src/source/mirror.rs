//! The mirrors in a work folder, which several processes may share.
//!
//! ```text
//! mirrors/lock             held briefly, to open, publish or remove a clone; never across the network
//! mirrors/ID/current       names the clone and the tip last fetched
//! mirrors/ID/CLONE/        see `Packs`; there are several while older snapshots are still being read
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::Oid;
use sha2::{Digest, Sha256};

use super::Snapshot;
use super::error::Failure;
use super::packs::{Packs, open_lock};
use crate::model::RepoUrl;

const CURRENT: &str = "current";

/// The mirror of one ref of one repository. Its methods block.
#[derive(Clone, PartialEq)]
pub(super) struct Mirror {
    mirrors: PathBuf,
    folder: PathBuf,
}

#[derive(Clone)]
pub(super) struct Fetched {
    /// What the ref pointed to: a commit, or an annotated tag.
    pub tip: Oid,
    pub commit: Oid,
    pub packs: Arc<Packs>,
    pub snapshot: Snapshot,
}

impl Mirror {
    /// What was fetched with credentials is kept apart, so that unlisting a repository also shuts off its copy.
    pub fn of(mirrors: &Path, url: &RepoUrl, trusted: bool) -> Self {
        let login = url.login().map(|login| format!(" {login} {}", login.digest())).unwrap_or_default();
        // As it is printed, a part of it may be masked.
        let whole = String::from(url.clone());
        let id = hex::encode(&Sha256::digest(format!("{trusted} {whole}{login}"))[..12]);
        Self { mirrors: mirrors.into(), folder: mirrors.join(id) }
    }

    /// What was last fetched, if it is still sound: `known` if possible, else what any process left on disk.
    pub fn current(&self, known: Option<Fetched>) -> Option<Fetched> {
        known.filter(|known| known.packs.is_intact(0)).or_else(|| self.load())
    }

    fn load(&self) -> Option<Fetched> {
        let guard = lock_mirrors(&self.mirrors).ok()?;
        let (name, tip, files) = self.read_current()?;
        let packs = Arc::new(Packs::open(self.folder.join(name)).ok()?);
        drop(guard);
        if !packs.is_intact(files) {
            return None;
        }
        let (commit, snapshot) = packs.snapshot(tip).ok()?;
        Some(Fetched { tip, commit, packs, snapshot })
    }

    fn read_current(&self) -> Option<(String, Oid, usize)> {
        let text = fs::read_to_string(self.folder.join(CURRENT)).ok()?;
        let mut words = text.split_whitespace();
        let name = words.next().filter(|name| name.chars().all(|c| c.is_ascii_hexdigit()))?;
        Some((name.into(), words.next()?.parse().ok()?, words.next()?.parse().ok()?))
    }

    /// An empty clone, which nobody else reads until it is published.
    pub fn start_clone(&self) -> Result<Arc<Packs>, Failure> {
        let _guard = lock_mirrors(&self.mirrors).map_err(Failure::store)?;
        if self.folder.is_file() {
            remove(&self.folder);
        }
        // Clones that failed would otherwise pile up for as long as fetches do.
        self.remove_unused_clones();
        let folder = self.folder.join(format!("{:016x}", fastrand::u64(..)));
        Packs::create(folder).map(Arc::new).map_err(Failure::store)
    }

    /// Makes `tip` the last fetched. Nothing is synced to disk: what a crash tears fails its checksum.
    pub fn publish(&self, packs: Arc<Packs>, tip: Oid) -> Result<Fetched, Failure> {
        let (commit, snapshot) = packs.snapshot(tip)?;
        let name = packs.folder().file_name().unwrap_or_default().display();
        let text = format!("{name} {tip} {}\n", packs.file_count());
        let _guard = lock_mirrors(&self.mirrors).map_err(Failure::store)?;
        let draft = self.folder.join("draft");
        let current = self.folder.join(CURRENT);
        fs::write(&draft, text).map_err(Failure::store)?;
        // Renaming over a file makes ext4 flush it first. Readers hold the lock, so they never see the gap.
        remove(&current);
        fs::rename(draft, current).map_err(Failure::store)?;
        self.remove_unused_clones();
        Ok(Fetched { tip, commit, packs, snapshot })
    }

    /// Removes all but the current clone and those in use. The caller holds the lock.
    fn remove_unused_clones(&self) {
        let current = self.read_current().map(|(name, ..)| self.folder.join(name));
        let wanted =
            |path: &PathBuf| path.ends_with(CURRENT) || Some(path) == current.as_ref() || Packs::is_in_use(path);
        for path in children(&self.folder).filter(|path| !wanted(path)) {
            remove(&path);
        }
    }
}

/// Removes every mirror but these and those that some process is reading.
pub(super) fn keep_only(mirrors: &Path, wanted: &[Mirror]) {
    if !mirrors.exists() {
        return;
    }
    let Ok(_guard) = lock_mirrors(mirrors) else { return };
    for folder in children(mirrors).filter(|path| path.is_dir()) {
        let mirror = Mirror { mirrors: mirrors.into(), folder };
        if wanted.contains(&mirror) || children(&mirror.folder).any(|clone| Packs::is_in_use(&clone)) {
            mirror.remove_unused_clones();
        } else {
            remove(&mirror.folder);
        }
    }
}

fn lock_mirrors(mirrors: &Path) -> io::Result<File> {
    use std::os::unix::fs::DirBuilderExt;
    // Private repositories lie below.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(mirrors)?;
    let file = open_lock(&mirrors.join("lock"))?;
    file.lock()?;
    Ok(file)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn remove(path: &Path) {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!("cannot remove {} from the work folder: {error}", path.display());
    }
}
