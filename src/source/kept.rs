//! The commits that records name. A server may lose one after a force-push, so a clone that has one is not removed.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use git2::{Odb, Oid, Repository};

use super::{error::Failure, packs::Packs};

/// In the folder of all mirrors.
const KEPT: &str = "kept";
/// In a clone's folder: the commits that were fetched into it.
const COMMITS: &str = "commits";

pub(super) type Commits = BTreeSet<Oid>;

/// A list that is missing or torn has fewer commits, which are then fetched from their server.
fn read(file: &Path) -> Commits {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().filter_map(parse).collect()
}

/// `None` for a revision that is no commit.
pub(super) fn parse(revision: &str) -> Option<Oid> {
    if revision.len() == 40 { revision.parse().ok() } else { None }
}

fn lines(commits: &Commits) -> String {
    commits.iter().map(|commit| format!("{commit}\n")).collect()
}

pub(super) fn named(mirrors: &Path) -> Commits {
    read(&mirrors.join(KEPT))
}

/// The caller holds the mirrors' lock.
pub(super) fn set_named(mirrors: &Path, commits: &Commits) -> io::Result<()> {
    fs::write(mirrors.join(KEPT), lines(commits))
}

pub(super) fn held_by(clone: &Path) -> Commits {
    read(&clone.join(COMMITS))
}

/// The caller holds the mirrors' lock.
pub(super) fn note_held(clone: &Path, commits: &Commits) -> io::Result<()> {
    let new = commits - &held_by(clone);
    if new.is_empty() {
        return Ok(());
    }
    fs::File::options().create(true).append(true).open(clone.join(COMMITS))?.write_all(lines(&new).as_bytes())
}

/// The clone is then removed once nobody reads it.
pub(super) fn release(clone: &Path) -> io::Result<()> {
    fs::write(clone.join(COMMITS), "")
}

/// Copies those of `commits` that `clones` have, with their files, into one pack. Gives what it copied.
pub(super) fn copy(commits: &Commits, clones: &[Arc<Packs>], into: &Packs) -> Result<Commits, Failure> {
    let odb = Odb::new().map_err(Failure::store)?;
    for clone in clones {
        odb.add_disk_alternate(&clone.folder().join("objects").to_string_lossy()).map_err(Failure::store)?;
    }
    let repository = Repository::from_odb(odb).map_err(Failure::store)?;
    let mut pack = repository.packbuilder().map_err(Failure::store)?;
    let found: Commits = commits.iter().copied().filter(|id| clones.iter().any(|clone| clone.contains(*id))).collect();
    for commit in &found {
        pack.insert_commit(*commit).map_err(Failure::store)?;
    }
    into.add(|sink| {
        let mut written = Ok(());
        let built = pack.foreach(|bytes| {
            written = sink.write(bytes);
            written.is_ok()
        });
        written.and(built.map_err(Failure::store))
    })?;
    Ok(found)
}
