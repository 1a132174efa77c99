//! One render's view of the world. Whatever it reads through this is noted, which is what keeps the cache sound.

use std::{cell::RefCell, collections::HashMap, io, sync::Arc};

use super::{Inputs, Place, Remotes, RenderEnv};
use crate::{
    cluster::Api,
    document::Document,
    model::{Capabilities, ClusterName, Diagnostic, Digest, Object, RepoUrl, Secrets},
    source::{Found, ReadError, Snapshot, TreeEntry},
};

pub(crate) type Rendered = Result<Vec<Arc<Object>>, Vec<Diagnostic>>;

/// The parts of an earlier render, so that a commit costs the files, kustomizations and charts that it changed.
#[derive(Debug, Default)]
pub(crate) struct Parts(HashMap<Digest, Arc<Part>>);

#[derive(Debug)]
struct Part {
    inputs: Inputs,
    objects: Vec<Arc<Object>>,
}

pub(crate) struct RenderContext<'a> {
    pub env: &'a RenderEnv,
    /// With its variables replaced.
    pub document: &'a Document,
    own: &'a Snapshot,
    source: Option<&'a Snapshot>,
    pub(super) remotes: &'a Remotes,
    /// `None` when there is no cluster to ask.
    cluster: Option<(&'a ClusterName, &'a Api)>,
    before: Option<&'a Parts>,
    inputs: RefCell<Inputs>,
    parts: RefCell<Parts>,
    /// What the part in hand has decrypted.
    pub(super) secrets: RefCell<Secrets>,
}

/// A repository whose lookups are noted.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    pub place: Place,
    snapshot: Snapshot,
    inputs: &'a RefCell<Inputs>,
}

impl<'a> RenderContext<'a> {
    pub fn new(
        env: &'a RenderEnv,
        document: &'a Document,
        (own, source, remotes): (&'a Snapshot, Option<&'a Snapshot>, &'a Remotes),
        cluster: Option<(&'a ClusterName, &'a Api)>,
        before: Option<&'a Parts>,
    ) -> Self {
        Self {
            env,
            document,
            own,
            source,
            remotes,
            // What is hydrated may go to any cluster.
            cluster: cluster.filter(|_| !document.hydrates()),
            before,
            inputs: RefCell::default(),
            parts: RefCell::default(),
            secrets: RefCell::default(),
        }
    }

    pub(super) fn snapshot(&self, place: &Place) -> Result<Snapshot, String> {
        match place {
            Place::Own => Ok(self.own.clone()),
            Place::Source => self.source.cloned().ok_or_else(|| "there is no sourceRepo".into()),
            Place::Remote(url) => self.remotes.repository(url),
        }
    }

    /// The commit that holds the document.
    pub fn own(&self) -> Reader<'_> {
        Reader { place: Place::Own, snapshot: self.own.clone(), inputs: &self.inputs }
    }

    /// Its revision. The render is now repeated for every commit.
    pub fn whole_commit(&self) -> &str {
        self.inputs.borrow_mut().commit = Some(self.own.clone());
        self.own.revision()
    }

    /// Where `sourcePath` is.
    pub fn source(&self) -> Reader<'_> {
        self.source.map_or(self.own(), |source| Reader {
            place: Place::Source,
            snapshot: source.clone(),
            inputs: &self.inputs,
        })
    }

    /// Fetched with the RepoConfig's credentials only if it lists the repository.
    pub fn remote(&self, url: &RepoUrl) -> Result<Reader<'_>, String> {
        Ok(Reader { place: Place::Remote(url.clone()), snapshot: self.remotes.repository(url)?, inputs: &self.inputs })
    }

    /// A public file, which is fetched again at each interval.
    pub(super) fn download(&self, url: &str) -> Result<bytes::Bytes, String> {
        let fetched = self.remotes.file(url);
        self.inputs.borrow_mut().downloads.insert(url.into(), fetched.as_ref().ok().map(|(_, digest)| *digest));
        fetched.map(|(bytes, _)| bytes)
    }

    pub(super) fn note_renamed_images(&self, kustomization: &serde_json::Value) {
        self.inputs.borrow_mut().renamed_images.extend(super::pin::renamed_by(kustomization));
    }

    pub(super) fn peek_capabilities(&self) -> Result<Option<Arc<Capabilities>>, String> {
        self.cluster.map(|(name, api)| self.env.capabilities(name, api)).transpose()
    }

    /// The target cluster's version and APIs, if there is a cluster.
    pub fn capabilities(&self) -> Result<Option<Arc<Capabilities>>, String> {
        self.peek_capabilities().inspect(|found| self.inputs.borrow_mut().capabilities = Some(found.clone()))
    }

    pub(super) fn peek_age_key(&self) -> (Option<io::Result<String>>, Digest) {
        let key = self.env.config.spec.sops_age_key_file.as_ref();
        let key = key.filter(|_| !self.document.hydrates()).map(|path| crate::sys::credential_file::read(path));
        let digest = Digest::of(key.iter().flatten());
        (key, digest)
    }

    /// `None` if the RepoConfig names none, and for hydration, whose output is committed. This is a render's only way to it.
    pub(super) fn age_key(&self) -> Option<io::Result<String>> {
        let (key, digest) = self.peek_age_key();
        self.inputs.borrow_mut().age_key = Some(digest);
        key
    }

    /// Marks the objects that hold a decrypted value, and masks such values in faults.
    fn guard_secrets(&self, render: impl FnOnce() -> Rendered) -> Rendered {
        let outer = self.secrets.borrow().clone();
        let scrub = |diagnostic: Diagnostic| Diagnostic {
            message: super::sops::scrub(self, &diagnostic.message),
            ..diagnostic
        };
        let rendered = render().map_err(|diagnostics| diagnostics.into_iter().map(scrub).collect::<Vec<_>>());
        let secrets = self.secrets.replace(outer);
        Ok(rendered?.into_iter().map(|object| object.holding(&secrets)).collect())
    }

    /// Renders one part, unless what that read last time is unchanged. `key` must cover whatever else it depends on.
    pub(super) fn part(&self, key: Digest, render: impl FnOnce() -> Rendered) -> Rendered {
        let part = match self.before.and_then(|before| before.0.get(&key)).filter(|part| part.inputs.hold_for(self)) {
            Some(part) => part.clone(),
            None => {
                let outer = self.inputs.take();
                let (objects, inputs) = (self.guard_secrets(render), self.inputs.replace(outer));
                Arc::new(Part { objects: objects?, inputs })
            }
        };
        self.inputs.borrow_mut().absorb(&part.inputs);
        self.parts.borrow_mut().0.insert(key, part.clone());
        Ok(part.objects.clone())
    }

    pub fn having_read(self, inputs: &Inputs) -> Self {
        Self { inputs: inputs.clone().into(), ..self }
    }

    pub fn source_revision(&self) -> &str {
        self.source.unwrap_or(self.own).revision()
    }

    /// Each path that has been looked up so far, as it was asked for and without symlinks.
    pub fn paths_read(&self) -> Vec<(Place, String)> {
        let inputs = self.inputs.borrow();
        let both = inputs.paths.iter().flat_map(|((place, path), found)| {
            let real = found.iter().flatten().map(|found| found.path.clone());
            real.chain([crate::document::tidy(path)]).map(|path| (place.clone(), path))
        });
        both.collect()
    }

    /// The source's file at `first`, and then each file that has been looked up by name.
    pub fn files_read(&self, first: &str) -> impl Iterator<Item = Vec<u8>> {
        [(self.source().place, first.to_owned())].into_iter().chain(self.paths_read()).filter_map(|(place, path)| {
            let snapshot = self.snapshot(&place).ok()?;
            snapshot.read(snapshot.find(&path).ok()??.entry).ok()
        })
    }

    pub fn finish(self) -> (Inputs, Parts) {
        (self.inputs.into_inner(), self.parts.into_inner())
    }
}

impl Reader<'_> {
    /// The render now depends on all that is at this path, and below it.
    pub fn find(&self, path: &str) -> Result<Option<Found>, ReadError> {
        let found = self.snapshot.find(path);
        self.inputs.borrow_mut().paths.insert((self.place.clone(), path.into()), found.clone());
        found
    }

    /// The path without symlinks, if it is a folder. The render does not come to depend on what is in it.
    pub(super) fn folder(&self, path: &str) -> Result<Option<String>, ReadError> {
        let folder = super::inputs::folder_at(&self.snapshot, path);
        self.inputs.borrow_mut().folders.insert((self.place.clone(), path.into()), folder.clone());
        folder
    }

    /// Only for an entry at or below one that `find` gave.
    pub(super) fn list(&self, folder: TreeEntry) -> Result<Vec<(String, TreeEntry)>, ReadError> {
        self.snapshot.list(folder)
    }

    pub(super) fn read(&self, file: TreeEntry) -> Result<Vec<u8>, ReadError> {
        self.snapshot.read(file)
    }
}
