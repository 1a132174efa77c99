//! The mirrors in a work folder, which several processes may share.
//!
//! ```text
//! mirrors/lock             held briefly, to open, publish or remove a clone; never across the network
//! mirrors/kept             the commits that records name
//! mirrors/ID/current       names the clone and the tip last fetched
//! mirrors/ID/CLONE/        see `Packs`; there are several while older snapshots are being read or kept
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::Oid;
use sha2::{Digest, Sha256};

use super::Snapshot;
use super::error::Failure;
use super::kept::{self, Commits};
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
        // An earlier release listed no commits. If this fails, the commit is only not kept.
        lock_mirrors(&self.mirrors).and_then(|_guard| kept::note_held(packs.folder(), &[commit].into())).ok();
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
        kept::note_held(packs.folder(), &[commit].into()).map_err(Failure::store)?;
        let draft = self.folder.join("draft");
        let current = self.folder.join(CURRENT);
        fs::write(&draft, text).map_err(Failure::store)?;
        // Renaming over a file makes ext4 flush it first. Readers hold the lock, so they never see the gap.
        remove(&current);
        fs::rename(draft, current).map_err(Failure::store)?;
        self.remove_unused_clones();
        Ok(Fetched { tip, commit, packs, snapshot })
    }

    fn open(&self, clone: PathBuf) -> Option<Arc<Packs>> {
        let packs = lock_mirrors(&self.mirrors).and_then(|_guard| Packs::open(clone)).ok()?;
        packs.is_intact(0).then(|| Arc::new(packs))
    }

    /// A commit that was fetched before, whatever the ref names now. `known` saves checking the packs again.
    pub fn find(&self, commit: Oid, known: Option<Fetched>) -> Option<Snapshot> {
        let known = known.map(|known| known.packs).filter(|packs| packs.is_intact(0) && packs.contains(commit));
        let holders = children(&self.folder).filter(|clone| kept::held_by(clone).contains(&commit));
        let mut clones = known.into_iter().chain(holders.filter_map(|clone| self.open(clone)));
        clones.find_map(|packs| packs.snapshot(commit).ok()).map(|(_, snapshot)| snapshot)
    }

    /// The former clones that alone have a commit which a record names, and those commits. The caller holds the lock.
    fn kept_clones(&self) -> (Vec<PathBuf>, Commits) {
        let current = self.read_current().map(|(name, ..)| self.folder.join(name));
        let is_former = |path: &PathBuf| path.is_dir() && Some(path) != current.as_ref();
        let mut clones: Vec<_> = children(&self.folder).filter(is_former).collect();
        if clones.is_empty() {
            return (clones, Commits::new());
        }
        let lacking = &kept::named(&self.mirrors) - &current.map(|it| kept::held_by(&it)).unwrap_or_default();
        clones.retain(|clone| !kept::held_by(clone).is_disjoint(&lacking));
        (clones, lacking)
    }

    /// Each clone has a whole copy of the files, so several that are kept are replaced with one.
    fn merge_kept_clones(&self) -> Result<(), Failure> {
        let (folders, commits) =
            lock_mirrors(&self.mirrors).map(|_guard| self.kept_clones()).map_err(Failure::store)?;
        if folders.len() < 2 {
            return Ok(());
        }
        let clones: Vec<_> = folders.iter().filter_map(|folder| self.open(folder.clone())).collect();
        let held: Commits = folders.iter().flat_map(|folder| kept::held_by(folder)).collect();
        let merged = self.start_clone()?;
        let copied = kept::copy(&(&commits & &held), &clones, &merged)?;
        drop(clones);
        let _guard = lock_mirrors(&self.mirrors).map_err(Failure::store)?;
        kept::note_held(merged.folder(), &copied).map_err(Failure::store)?;
        for folder in folders.iter().filter(|folder| folder.exists()) {
            kept::release(folder).map_err(Failure::store)?;
        }
        self.remove_unused_clones();
        Ok(())
    }

    /// Removes all but the current clone, those in use and those that are kept. The caller holds the lock.
    fn remove_unused_clones(&self) {
        let current = self.read_current().map(|(name, ..)| self.folder.join(name));
        let (kept, _) = self.kept_clones();
        let wanted = |path: &PathBuf| {
            path.ends_with(CURRENT) || Some(path) == current.as_ref() || kept.contains(path) || Packs::is_in_use(path)
        };
        for path in children(&self.folder).filter(|path| !wanted(path)) {
            remove(&path);
        }
    }
}

/// From now on, no process removes the last copy of one of these.
pub(super) fn keep_commits(mirrors: &Path, commits: &Commits) {
    if !mirrors.exists() || kept::named(mirrors) == *commits {
        return;
    }
    if let Err(error) = lock_mirrors(mirrors).and_then(|_guard| kept::set_named(mirrors, commits)) {
        tracing::warn!("cannot note in the work folder which commits to keep: {error}");
    }
}

/// Removes every mirror but these, those that some process is reading, and those with a commit that is kept.
pub(super) fn keep_only(mirrors: &Path, wanted: &[Mirror]) {
    if !mirrors.exists() {
        return;
    }
    let Ok(guard) = lock_mirrors(mirrors) else { return };
    let named = kept::named(mirrors);
    let is_needed = |clone: PathBuf| Packs::is_in_use(&clone) || !kept::held_by(&clone).is_disjoint(&named);
    for folder in children(mirrors).filter(|path| path.is_dir()) {
        let mirror = Mirror { mirrors: mirrors.into(), folder };
        if wanted.contains(&mirror) || children(&mirror.folder).any(is_needed) {
            mirror.remove_unused_clones();
        } else {
            remove(&mirror.folder);
        }
    }
    drop(guard);
    for mirror in wanted {
        if let Err(error) = mirror.merge_kept_clones() {
            tracing::warn!("cannot merge the former clones in {}: {error}", mirror.folder.display());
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
