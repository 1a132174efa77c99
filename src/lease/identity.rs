//! The name under which a process holds a Lease.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use crate::model::Digest;

/// The name is the same after a restart on the same host and work folder.
/// Holding the lock proves that the earlier process is gone.
pub(super) struct Identity {
    pub name: String,
    _lock: Option<File>,
}

fn random() -> String {
    format!("{:032x}", fastrand::u128(..) ^ jiff::Timestamp::now().as_nanosecond().cast_unsigned())
}

fn lock_holder_file(work_dir: &Path, repo_config: &str) -> io::Result<(File, String)> {
    fs::create_dir_all(work_dir)?;
    let path = work_dir.join(format!("{repo_config}.holder"));
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut secret = Vec::new();
    file.try_lock()?;
    if (&file).take(64).read_to_end(&mut secret)? == 0 {
        secret = random().into();
        file.write_all(&secret)?;
    }
    // A copy of the folder has another lock, and so must have another name.
    let inode = file.metadata().map(|file| format!("{} {}", file.dev(), file.ino()))?;
    Ok((file, Digest::of([secret, inode.into()]).to_string()))
}

impl Identity {
    pub fn claim(work_dir: &Path, repo_config: &str) -> Self {
        let (_lock, suffix) = match lock_holder_file(work_dir, repo_config) {
            Ok((file, suffix)) => (Some(file), suffix),
            Err(error) => {
                tracing::debug!("a restart will have to wait for the Lease: {error}");
                (None, Digest::of([random()]).to_string())
            }
        };
        Self { name: format!("{}_{}", rustix::system::uname().nodename().to_string_lossy(), &suffix[..16]), _lock }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_holder_of_the_same_lock_gets_the_same_name() {
        let [work, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let first = Identity::claim(work.path(), "prod");
        fs::copy(work.path().join("prod.holder"), copy.path().join("prod.holder")).unwrap();
        assert_ne!(Identity::claim(work.path(), "prod").name, first.name);
        assert_ne!(Identity::claim(copy.path(), "prod").name, first.name);
        // Dropping it is not enough while another test's child, between fork and exec, shares the lock.
        first._lock.as_ref().unwrap().unlock().unwrap();
        assert_eq!(Identity::claim(work.path(), "prod").name, first.name);
    }
}
