//! An OpenPGP key in a home of its own.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Run, command, scratch, tool, write_script};

pub struct GpgKey {
    pub fingerprint: String,
    home: TempDir,
}

impl GpgKey {
    /// It signs, has a subkey that encrypts, and has no passphrase.
    pub fn new() -> Self {
        let mut key = Self { fingerprint: String::new(), home: scratch() };
        key.gpg(&["--passphrase=", "--quick-generate-key", "test@example.com", "future-default"]);
        let listed = key.gpg(&["--with-colons", "--list-keys"]);
        key.fingerprint = listed.lines().find_map(|line| line.strip_prefix("fpr:")).unwrap().trim_matches(':').into();
        let script = format!("GNUPGHOME='{}' exec '{}' \"$@\"", key.home().display(), tool("gpg").display());
        write_script(&key.program(), &script);
        key
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// A `gpg` that has this key.
    pub fn program(&self) -> PathBuf {
        self.home().join("gpg")
    }

    pub fn public(&self) -> String {
        self.gpg(&["--armor", "--export"])
    }

    pub fn private(&self) -> String {
        self.gpg(&["--armor", "--export-secret-keys"])
    }

    fn gpg(&self, args: &[&str]) -> String {
        Run::of(command(tool("gpg")).env("GNUPGHOME", self.home()).arg("--batch").args(args)).ok().stdout
    }
}

impl Drop for GpgKey {
    /// The agent has left the process group.
    fn drop(&mut self) {
        _ = command(tool("gpgconf")).env("GNUPGHOME", self.home()).args(["--kill", "all"]).status();
    }
}
