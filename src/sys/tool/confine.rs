//! A second line of defence. The first is that a program is given only files that were checked.

use std::{
    io,
    path::{Path, PathBuf},
};

#[cfg(not(target_os = "linux"))]
pub(super) fn this_thread(_scratch: &Path, _programs: &[PathBuf], _files: &[PathBuf]) -> io::Result<()> {
    Ok(())
}

/// Confines the thread to `scratch`, `programs`, `files`, libraries, name lookup and public certificates.
/// A kernel without Landlock enforces nothing.
#[cfg(target_os = "linux")]
pub(super) fn this_thread(scratch: &Path, programs: &[PathBuf], files: &[PathBuf]) -> io::Result<()> {
    use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
    const SYSTEM: &str = "/usr /lib /lib64 /bin /nix/store /etc/ld.so.cache /etc/ssl/certs /etc/pki/tls/certs /etc/pki/ca-trust \
                          /etc/resolv.conf /etc/hosts /etc/nsswitch.conf /etc/localtime /dev/urandom";
    let abi = ABI::V3;
    let mut readable: Vec<PathBuf> = SYSTEM.split_whitespace().map(PathBuf::from).collect();
    readable.extend(["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().filter_map(std::env::var_os).map(PathBuf::from));
    readable.extend(files.iter().filter(|file| file.is_file()).cloned());
    for program in programs.iter().filter_map(|program| program.canonicalize().ok()) {
        // A program from conda or Homebrew has its libraries beside it.
        readable.extend(program.ancestors().nth(2).map(|prefix| prefix.join("lib")));
        readable.push(program);
    }
    let restrict = || {
        Ruleset::default()
            .handle_access(AccessFs::from_all(abi))?
            .create()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(abi)))?
            .add_rules(path_beneath_rules(
                [scratch, Path::new("/dev/null")],
                AccessFs::from_all(abi) & !AccessFs::Execute,
            ))?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}

#[cfg(all(test, target_os = "linux"))]
pub(super) fn is_enforced() -> bool {
    use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::ReadFile).is_ok()
}
