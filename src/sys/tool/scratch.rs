//! A private folder for one render.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    sync::Once,
};

use tempfile::TempDir;

const PREFIX: &str = "towline-render-";
const IN_MEMORY: &str = "/dev/shm";

/// The folder is in memory where the system offers that, since it may hold decrypted files. It is removed when dropped,
/// or after a crash by the next towline to render.
#[derive(Debug)]
pub(crate) struct Scratch {
    /// Without symlinks, as programs print it.
    root: PathBuf,
    _folder: TempDir,
    _lock: fs::File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        static CLEANUP: Once = Once::new();
        let places = [IN_MEMORY.into(), std::env::temp_dir()];
        CLEANUP.call_once(|| {
            for place in &places {
                remove_abandoned(place);
            }
        });
        let make = |place: &PathBuf| {
            tempfile::Builder::new().prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700)).tempdir_in(place)
        };
        let folder = make(&places[0]).or_else(|_| make(&places[1]))?;
        let root = folder.path().canonicalize()?;
        let lock = fs::File::open(&folder)?;
        lock.lock()?;
        for name in ["home", "tree"] {
            fs::create_dir(root.join(name))?;
        }
        Ok(Self { root, _folder: folder, _lock: lock })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// For a program's settings and caches.
    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// Stands for the repository's root.
    pub fn tree(&self) -> PathBuf {
        self.root.join("tree")
    }

    /// Writes a plain file below `tree`. A git tree can hold any name, `..` included.
    pub fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        if !Path::new(path).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other("the path leads outside the repository"));
        }
        let path = self.tree().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, bytes)
    }

    pub(super) fn strip_paths(&self, text: &str) -> String {
        let tree = self.tree().display().to_string();
        text.replace(&format!("{tree}/"), "").replace(&tree, ".").replace(&self.root.display().to_string(), "")
    }
}

/// Removes the scratch folders of processes that died: those that have their `tree` and are not locked.
fn remove_abandoned(place: &Path) {
    let ours = fs::read_dir(place)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    for path in ours.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()) {
        if path.join("tree").exists() && fs::File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(path).ok();
        }
    }
}
