//! The folder that holds all of one build: its context, buildah's storage and temporary files.

use std::{
    fs, io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::sys::tool::{self, ProcessGroup};

/// It is removed when dropped, or after a crash by the next build.
pub(super) struct BuildDir {
    pub root: PathBuf,
    lock: Option<fs::File>,
}

impl BuildDir {
    /// Blocks.
    pub fn new(place: &Path) -> Result<Self, String> {
        Self::make(place).map_err(|error| {
            format!("cannot make a folder in {} ({error}); check that --work-dir is writable", place.display())
        })
    }

    fn make(place: &Path) -> io::Result<Self> {
        fs::create_dir_all(place)?;
        // Taking turns keeps another build from removing a folder that is not locked yet.
        let turn = fs::File::open(place)?;
        turn.lock()?;
        for path in fs::read_dir(place)?.flatten().map(|entry| entry.path()) {
            if fs::File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                remove(&path);
            }
        }
        let private = fs::Permissions::from_mode(0o700);
        let root =
            tempfile::Builder::new().prefix("b").permissions(private).tempdir_in(place)?.keep().canonicalize()?;
        let lock = fs::File::open(&root)?;
        lock.lock()?;
        ["context", "tmp"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
        Ok(Self { root, lock: Some(lock) })
    }

    pub fn context(&self) -> PathBuf {
        self.root.join("context")
    }
}

impl Drop for BuildDir {
    fn drop(&mut self) {
        let root = self.root.clone();
        let lock = self.lock.take();
        crate::sys::task::spawn_thread(move || {
            remove(&root);
            drop(lock);
        });
    }
}

fn remove(path: &Path) {
    let Err(error) = fs::remove_dir_all(path) else { return };
    // Without root, an image's files belong to subordinate users, whom only buildah's user namespace reaches.
    if let Ok(buildah) = tool::locate("buildah")
        && let Ok(group) = ProcessGroup::new()
    {
        let mut command = Command::new(buildah);
        command.args(["unshare", "rm", "-rf", "--"]).arg(path).process_group(group.id());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok();
    }
    if path.exists() {
        tracing::warn!("cannot remove {} ({error}); the next build tries again", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_build_dir_sweeps_what_a_crash_left_and_spares_a_running_build() {
        let place = tempfile::tempdir().unwrap();
        let running = BuildDir::new(place.path()).unwrap();
        fs::create_dir_all(place.path().join("left/context")).unwrap();
        let _next = BuildDir::new(place.path()).unwrap();
        assert!(running.context().exists() && !place.path().join("left").exists());
    }
}
