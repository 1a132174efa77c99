//! Reading one repository in a render. Each lookup is noted in the render's `Inputs`.

use std::cell::RefCell;

use super::{
    Inputs, Place, RenderContext,
    ignored::Ignored,
    inputs::{Names, folder_at, names_at},
};
use crate::{
    model::RepoUrl,
    source::{EntryKind, Found, ReadError, Snapshot, TreeEntry},
};

/// A repository whose lookups are noted.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    pub place: Place,
    snapshot: Snapshot,
    inputs: &'a RefCell<Inputs>,
    ignored: Option<&'a Ignored<'a>>,
}

impl RenderContext<'_> {
    /// The commit that holds the document.
    pub fn own(&self) -> Reader<'_> {
        Reader { place: Place::Own, snapshot: self.given.own.clone(), inputs: &self.inputs, ignored: None }
    }

    /// The repository that holds `sourcePath`.
    pub fn source(&self) -> Reader<'_> {
        let reader = self.given.source.map_or(self.own(), |source| Reader {
            place: Place::Source,
            snapshot: source.clone(),
            ..self.own()
        });
        Reader { ignored: self.ignored.as_ref(), ..reader }
    }

    /// Fetched with the RepoConfig's credentials only if it lists the repository.
    pub fn remote(&self, url: &RepoUrl) -> Result<Reader<'_>, String> {
        self.reader_at(&self.env.config.mapped(url.clone())?)
    }

    /// `url` has been through `repoMappings` already.
    pub(super) fn reader_at(&self, url: &RepoUrl) -> Result<Reader<'_>, String> {
        Ok(Reader { place: Place::Remote(url.clone()), snapshot: self.given.remotes.repository(url)?, ..self.own() })
    }
}

impl Reader<'_> {
    /// The render now depends on all that is at this path, and below it.
    pub fn find(&self, path: &str) -> Result<Option<Found>, ReadError> {
        let found = self.snapshot.find(path);
        self.inputs.borrow_mut().paths.insert((self.place.clone(), path.into()), found.clone());
        match found? {
            Some(found) if found.entry.kind == EntryKind::File && self.hides(&found.path, false)? => Ok(None),
            found => Ok(found),
        }
    }

    /// The render is now repeated for each revision of this repository.
    pub(super) fn revision(&self) -> String {
        let revision = self.snapshot.revision().to_owned();
        self.inputs.borrow_mut().revisions.insert(self.place.clone(), revision.clone());
        revision
    }

    /// Whether `ignoreFiles` names it. `find` gives no such file, but `list` does.
    pub(super) fn hides(&self, path: &str, is_folder: bool) -> Result<bool, ReadError> {
        let Some(ignored) = self.ignored else { return Ok(false) };
        ignored.hides(&Self { ignored: None, ..self.clone() }, path, is_folder)
    }

    /// A folder's entries, without the files that `ignoreFiles` names.
    pub(super) fn list_visible(&self, folder: &Found) -> Result<Vec<(String, TreeEntry)>, ReadError> {
        let mut visible = Vec::new();
        for (name, entry) in self.list(folder.entry)? {
            if entry.kind == EntryKind::Folder || !self.hides(&crate::source::join(&folder.path, &name), false)? {
                visible.push((name, entry));
            }
        }
        Ok(visible)
    }

    /// The path without symlinks, if it is a folder. The render does not come to depend on what is in it.
    pub(super) fn folder(&self, path: &str) -> Result<Option<String>, ReadError> {
        let folder = folder_at(&self.snapshot, path);
        self.inputs.borrow_mut().folders.insert((self.place.clone(), path.into()), folder.clone());
        folder
    }

    /// What a folder holds, by name and kind. The render does not come to depend on more than that.
    pub(super) fn names(&self, folder: &str) -> Names {
        let mut inputs = self.inputs.borrow_mut();
        let known = inputs.names.entry((self.place.clone(), folder.into()));
        known.or_insert_with(|| names_at(&self.snapshot, folder)).clone()
    }

    /// Only for an entry at or below one that `find` gave.
    pub(super) fn list(&self, folder: TreeEntry) -> Result<Vec<(String, TreeEntry)>, ReadError> {
        self.inputs.borrow_mut().opened.push(folder.id);
        self.snapshot.list(folder)
    }

    pub(super) fn read(&self, file: TreeEntry) -> Result<Vec<u8>, ReadError> {
        self.inputs.borrow_mut().opened.push(file.id);
        self.snapshot.read(file)
    }
}
