//! The commits of a pull request, and what merging them would give.
//!
//! They are kept in folders of their own, which borrow the mirror's objects, and go when nothing reads them any more.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::{IndexConflict, MergeOptions, Oid, Repository, Signature, Time};

use super::{Snapshot, error::Failure, packs::Packs};

const MOST_CONFLICTS: usize = 20;

#[derive(Clone)]
pub(crate) struct Proposal {
    parent_folder: PathBuf,
    packs: Arc<Packs>,
    /// The newest commit that its branch and the base branch have in common.
    ancestor: Oid,
    head: Oid,
}

pub(crate) enum Merged {
    Clean(Snapshot),
    /// The first of the files that conflict.
    Conflicts(Vec<String>),
}

impl Proposal {
    /// It has nothing of its own until its commits are added to `packs`. This blocks.
    pub(super) fn upon(parent_folder: &Path, base: Arc<Packs>, ancestor: Oid, head: Oid) -> Result<Self, Failure> {
        let packs = borrowing(parent_folder, vec![base])?;
        Ok(Self { parent_folder: parent_folder.into(), packs, ancestor, head })
    }

    pub(super) fn packs(&self) -> &Arc<Packs> {
        &self.packs
    }

    /// `mirror` has the commit `base`. This blocks.
    pub(super) fn merge_into(&self, mirror: Arc<Packs>, base: Oid) -> Result<Merged, Failure> {
        if base == self.ancestor {
            return Ok(Merged::Clean(self.packs.snapshot(self.head)?.1));
        }
        let merged = borrowing(&self.parent_folder, vec![mirror, self.packs.clone()])?;
        let merge = || {
            let repository = Repository::init_bare(merged.folder())?;
            let tree = |commit| repository.find_commit(commit)?.tree();
            let ancestor = tree(self.ancestor)?;
            let ours = tree(base)?;
            let theirs = tree(self.head)?;
            let mut index = repository.merge_trees(&ancestor, &ours, &theirs, None)?;
            if index.has_conflicts() && index.conflicts()?.flatten().all(|it| is_agreed(&it)) {
                let mut without_renames = MergeOptions::new();
                without_renames.find_renames(false);
                index = repository.merge_trees(&ancestor, &ours, &theirs, Some(&without_renames))?;
            }
            if index.has_conflicts() {
                let sides = index.conflicts()?.flatten().filter_map(|it| it.our.or(it.their).or(it.ancestor));
                let paths = sides.take(MOST_CONFLICTS).map(|side| String::from_utf8_lossy(&side.path).into_owned());
                return Ok(Err(paths.collect()));
            }
            let tree = repository.find_tree(index.write_tree_to(&repository)?)?;
            // With no time in it, the same merge has the same id, which a render may put into its objects.
            let author = Signature::new("towline", "towline@localhost", &Time::new(0, 0))?;
            repository.commit(None, &author, &author, &format!("Merge {}", self.head), &tree, &[]).map(Ok)
        };
        match merge().map_err(|error: git2::Error| Failure::store(error.message()))? {
            Ok(commit) => Ok(Merged::Clean(merged.snapshot(commit)?.1)),
            Err(paths) => Ok(Merged::Conflicts(paths)),
        }
    }
}

/// Where both sides add the same file, and it looks like a rename on one of them, libgit2 sees a conflict and git none.
fn is_agreed(conflict: &IndexConflict) -> bool {
    let [ours, theirs] = [&conflict.our, &conflict.their].map(|side| side.as_ref().map(|it| (it.id, &it.path)));
    ours == theirs
        || conflict
            .ancestor
            .as_ref()
            .is_some_and(|it| ours.or(theirs) == Some((it.id, &it.path)) && ours.xor(theirs).is_some())
}

/// Also removes the folders that a killed process has left.
fn borrowing(parent_folder: &Path, lenders: Vec<Arc<Packs>>) -> Result<Arc<Packs>, Failure> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(parent_folder).map_err(Failure::store)?;
    for entry in fs::read_dir(parent_folder).map_err(Failure::store)?.flatten() {
        if !Packs::is_in_use(&entry.path()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    let folder = tempfile::tempdir_in(parent_folder).map_err(Failure::store)?;
    Packs::borrowing(folder, lenders).map(Arc::new).map_err(Failure::store)
}
