//! Telling libgit2 which type of host key to ask a server for.
//!
//! A server has several keys, and a `knownHostsFile` often lists only one. libgit2 picks the type by
//! `~/.ssh/known_hosts` alone, so it gets a home of its own, where that file lists the hosts being connected to.
//! The file decides no trust: every key is checked against the user's own file.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use crate::model::lock;

static HOME: OnceLock<PathBuf> = OnceLock::new();
static HINTS: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

/// # Safety
/// libgit2 must have started, and no other thread may be using it.
pub(in crate::source) unsafe fn init() -> Result<(), git2::Error> {
    let home = HOME.get_or_init(|| std::env::temp_dir().join(format!("towline-ssh-{:032x}", fastrand::u128(..))));
    let home = CString::new(home.as_os_str().as_bytes())?;
    // SAFETY: this option takes one C string, which it copies.
    match unsafe { libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as c_int, home.as_ptr()) } {
        0 => Ok(()),
        code => Err(git2::Error::last_error(code)),
    }
}

/// Keeps lines in that file until it is dropped. The last one to go removes the folder.
pub(super) struct Hint(u64);

impl Hint {
    pub fn new(lines: String) -> Self {
        let id = fastrand::u64(..);
        let mut hints = lock(&HINTS);
        hints.insert(id, lines);
        if let Err(error) = write(&hints) {
            tracing::warn!("cannot write to TMPDIR ({error}), so known_hosts must list every key type of a host");
        }
        Self(id)
    }
}

impl Drop for Hint {
    fn drop(&mut self) {
        let mut hints = lock(&HINTS);
        hints.remove(&self.0);
        if hints.is_empty()
            && let Some(home) = HOME.get()
        {
            let _ = fs::remove_dir_all(home);
        }
    }
}

fn write(hints: &BTreeMap<u64, String>) -> io::Result<()> {
    let Some(home) = HOME.get() else { return Ok(()) };
    if hints.len() == 1 {
        // Fails if someone else has made the folder meanwhile.
        fs::DirBuilder::new().mode(0o700).create(home)?;
        fs::create_dir(home.join(".ssh"))?;
    }
    let mut draft = tempfile::NamedTempFile::new_in(home)?;
    for lines in hints.values() {
        io::Write::write_all(&mut draft, lines.as_bytes())?;
    }
    draft.persist(home.join(".ssh/known_hosts")).map(drop).map_err(|error| error.error)
}
