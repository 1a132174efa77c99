//! `file://`. libgit2's own transport would copy all history, so this copies just what a commit adds.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use git2::{ErrorCode, ObjectType, Oid, PackBuilder, Repository};

use super::{Failure, Packs, Refs};
use crate::model::RepoUrl;
use crate::sys::task::off_thread;

#[derive(Clone)]
pub(in crate::source) struct Local {
    /// Without and with `.git`, as git tries them.
    paths: Vec<PathBuf>,
}

impl Local {
    pub fn new(url: &RepoUrl) -> Result<Self, Failure> {
        let spellings = [url.location().to_owned(), format!("{}.git", url.canonical()), url.canonical()];
        let path = |text: &String| url::Url::parse(text).ok()?.to_file_path().ok();
        Ok(Self { paths: spellings.iter().map(path).collect::<Option<_>>().ok_or(Failure::NoRepository)? })
    }

    fn open(&self) -> Result<Repository, Failure> {
        for path in &self.paths {
            match Repository::open(path) {
                Err(error) if error.code() == ErrorCode::NotFound => {}
                opened => return opened.map_err(unreadable),
            }
        }
        Err(Failure::Network("no git repository is at that path; for a plain folder, use --dir".into()))
    }

    pub(super) async fn list(&self, mut names: Vec<String>) -> Result<Refs, Failure> {
        let this = self.clone();
        off_thread(move || {
            let repository = this.open()?;
            let mut refs = Refs::new();
            if names == [super::refs::TAGS] {
                names.clear();
                for tag in repository.references_glob("refs/tags/*").map_err(unreadable)? {
                    names.push(String::from_utf8_lossy(tag.map_err(unreadable)?.name_bytes()).into());
                }
            }
            for name in names {
                match repository.refname_to_id(&name) {
                    Ok(id) => refs.extend([(name, id)]),
                    Err(error) if matches!(error.code(), ErrorCode::NotFound | ErrorCode::InvalidSpec) => {}
                    Err(error) => return Err(unreadable(error)),
                }
            }
            Ok(refs)
        })
        .await
    }

    pub(super) async fn download(&self, want: Oid, packs: Arc<Packs>) -> Result<(), Failure> {
        let this = self.clone();
        off_thread(move || {
            let repository = this.open()?;
            if !repository.odb().map_err(unreadable)?.exists(want) {
                return Err(Failure::NoCommit(want.to_string()));
            }
            let mut pack = missing_objects(&repository, want, &packs).map_err(unreadable)?;
            packs.add(|sink| {
                let mut written = Ok(());
                let built = pack.foreach(|bytes| {
                    written = sink.write(bytes);
                    written.is_ok()
                });
                written.and(built.map_err(unreadable))
            })
        })
        .await
    }
}

fn missing_objects<'a>(repository: &'a Repository, want: Oid, packs: &Packs) -> Result<PackBuilder<'a>, git2::Error> {
    let mut pack = repository.packbuilder()?;
    let mut queue = vec![(want, None)];
    let mut seen = HashSet::new();
    while let Some((id, kind)) = queue.pop() {
        if kind == Some(ObjectType::Commit) || !seen.insert(id) || packs.contains(id) {
            continue;
        }
        pack.insert_object(id, None)?;
        if kind == Some(ObjectType::Blob) {
            continue;
        }
        let object = repository.find_object(id, None)?;
        queue.extend(object.as_tag().map(|tag| (tag.target_id(), None)));
        queue.extend(object.as_commit().map(|commit| (commit.tree_id(), None)));
        // A commit within a tree is a submodule, which the test above skips.
        queue.extend(object.as_tree().into_iter().flatten().map(|entry| (entry.id(), entry.kind())));
    }
    Ok(pack)
}

fn unreadable(error: git2::Error) -> Failure {
    Failure::Network(format!("{}; check the repository with `git fsck`", error.message()))
}
