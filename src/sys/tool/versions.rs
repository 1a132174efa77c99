//! The oldest version of each program that towline works with.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, OnceLock},
    time::SystemTime,
};

use regex::Regex;

use super::{Error, Run, Scratch};
use crate::model::lock;

/// A program, the arguments that make it print its version, and the least. `docs/install.md` has the same list.
const LEAST: [(&str, &[&str], [u32; 2]); 6] = [
    ("helm", &["version", "--short"], [3, 13]),
    ("kustomize", &["version"], [5, 0]),
    ("sops", &["--version", "--disable-version-check"], [3, 9]),
    ("jsonnet", &["--version"], [0, 18]),
    ("cosign", &["version"], [3, 0]),
    ("gpg", &["--version"], [2, 2]),
];

type Verdicts = BTreeMap<(PathBuf, Option<SystemTime>), Arc<OnceLock<Option<[u32; 2]>>>>;

/// A program is asked once, and again if its file changes. One that tells no version, such as a build from source, is
/// taken as it is.
pub(super) fn check(name: &'static str, program: &Path) -> Result<(), Error> {
    static KNOWN: Mutex<Verdicts> = Mutex::new(BTreeMap::new());
    let Some((_, args, least)) = LEAST.iter().find(|(known, ..)| *known == name) else { return Ok(()) };
    let changed_at = program.metadata().and_then(|about| about.modified()).ok();
    let known = lock(&KNOWN).entry((program.into(), changed_at)).or_default().clone();
    let ask = || {
        let scratch = Scratch::new().ok()?;
        parse(&String::from_utf8_lossy(&Run::of(name, program.into(), &scratch).args(*args).confined().ok()?))
    };
    match *known.get_or_init(ask) {
        Some(found) if found < *least => Err(Error::TooOld { program: program.into(), found, least: *least }),
        _ => Ok(()),
    }
}

fn parse(printed: &str) -> Option<[u32; 2]> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\d+)\.(\d+)\.\d+").expect("it is valid"));
    // Some builds tell only the version of Go.
    let own = printed.lines().filter(|line| !line.starts_with("GoVersion"));
    let found = own.filter_map(|line| VERSION.captures(line)).next()?;
    Some([found[1].parse().ok()?, found[2].parse().ok()?]).filter(|version| *version != [0, 0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_as_each_program_prints_it() {
        for (printed, version) in [
            ("v4.2.0+conda-forge+g3e5ed4b", Some([4, 2])),
            ("{Version:kustomize/v4.5.7 GitCommit:56d82a8}", Some([4, 5])),
            ("gpg (GnuPG) 2.2.40\nlibgcrypt 1.10.1", Some([2, 2])),
            ("GitVersion:    devel\nGoVersion:     go1.25.5", None),
            ("v0.0.0-master", None),
        ] {
            assert_eq!(parse(printed), version, "{printed}");
        }
    }

    #[test]
    fn the_manual_has_each_least_version() {
        for (name, _, [major, minor]) in LEAST {
            assert!(
                include_str!("../../../docs/install.md").contains(&format!("| `{name}` | {major}.{minor} |")),
                "{name}"
            );
        }
    }
}
