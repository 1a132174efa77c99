//! All that one render can read. Each read is noted in its `Inputs`, which is what keeps the cache sound.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use super::{
    Inputs, LookupError, Lookups, Place, Remotes, RenderEnv,
    ignored::Ignored,
    inputs::{Names, folder_at, names_at},
};
use crate::{
    document::Document,
    model::{
        Capabilities, ChartRange, ClusterName, Diagnostic, Digest, Inventory, Object, ObjectId, RecordName, Release,
        Secrets, lock, release_secret::History,
    },
    source::Snapshot,
    yaml::Expansion,
};

pub(crate) type Rendered = Result<Vec<Arc<Object>>, Vec<Diagnostic>>;

/// The parts of an earlier render, so that a commit costs the files, kustomizations and charts that it changed.
#[derive(Debug, Default)]
pub(crate) struct Parts(HashMap<Digest, Arc<Part>>);

impl Parts {
    pub fn extend(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }
}

/// Where a render's objects go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Applied,
    /// They are committed to git, for any cluster and anyone to read. So no cluster is asked, and nothing is decrypted.
    Committed,
}

/// What a render is given.
#[derive(Clone, Copy)]
pub(crate) struct RenderSources<'a> {
    /// The commit that holds the document.
    pub own: &'a Snapshot,
    /// The commit of the document's `sourceRepo`.
    pub source: Option<&'a Snapshot>,
    pub remotes: &'a Remotes,
    pub lookups: &'a Lookups,
    /// `None` when there is no cluster to ask.
    pub cluster: Option<&'a ClusterName>,
    /// What the document's record says of that cluster.
    pub inventory: Option<&'a Inventory>,
    /// The releases may have changed in the cluster, so no earlier render of one holds.
    pub rereads_releases: bool,
    /// An earlier version is asked for, whose revision need not be a release's latest.
    pub is_recall: bool,
}

#[derive(Debug)]
struct Part {
    inputs: Inputs,
    objects: Vec<Arc<Object>>,
    /// It counts again when the part is reused, so that a limit does not depend on the commits before.
    expansion: Expansion,
}

pub(crate) struct RenderContext<'a> {
    pub env: &'a RenderEnv,
    /// With its variables replaced.
    pub document: &'a Document,
    pub(super) output: Output,
    pub(super) given: RenderSources<'a>,
    /// The parts that may be reused.
    earlier: Vec<&'a Parts>,
    /// What aliases have added to the files so far.
    pub(super) expansion: RefCell<Expansion>,
    pub(super) inputs: RefCell<Inputs>,
    parts: RefCell<Parts>,
    pub(super) ignored: Option<Ignored<'a>>,
    /// What the current part has decrypted.
    pub(super) secrets: RefCell<Secrets>,
}

impl<'a> RenderContext<'a> {
    pub fn new(env: &'a RenderEnv, document: &'a Document, output: Output, given: RenderSources<'a>) -> Self {
        Self {
            env,
            document,
            output,
            given,
            earlier: Vec::new(),
            expansion: RefCell::default(),
            inputs: RefCell::default(),
            parts: RefCell::default(),
            ignored: document.manifest_sync().and_then(|spec| spec.ignore_files.as_ref()).map(Ignored::new),
            secrets: document.secrets.clone().into(),
        }
    }

    pub fn reusing(mut self, parts: &'a Parts) -> Self {
        self.earlier.push(parts);
        self
    }

    /// Whether the render has asked for something that it was not given.
    pub fn is_void(&self) -> bool {
        !self.given.lookups.is_complete() || !self.given.remotes.lacking().is_empty()
    }

    /// Call this before running a program, whose output a void render would throw away.
    pub(super) fn require_complete(&self) -> Result<(), LookupError> {
        if self.is_void() { Err(LookupError::Missing) } else { Ok(()) }
    }

    /// Whether all that an earlier render read is the same for this one.
    pub fn is_unchanged(&self, inputs: &Inputs) -> bool {
        let is_same_path = |((place, path), found): (&(Place, String), &Result<_, _>)| {
            found.is_ok() && self.snapshot(place).is_ok_and(|snapshot| snapshot.find(path) == *found)
        };
        let is_same_folder = |((place, path), folder): (&(Place, String), &Result<_, _>)| {
            folder.is_ok() && self.snapshot(place).is_ok_and(|snapshot| folder_at(&snapshot, path) == *folder)
        };
        let has_same_names = |((place, path), names): (&(Place, String), &Names)| {
            names.is_ok() && self.snapshot(place).is_ok_and(|snapshot| names_at(&snapshot, path) == *names)
        };
        let is_same_download = |(url, old): (&String, &Option<Digest>)| {
            self.given.remotes.file(url).is_ok_and(|(_, new)| *old == Some(new))
        };
        let is_same_version = |(chart, old): (&ChartRange, &Option<String>)| {
            self.given.remotes.chart_version(chart).is_ok_and(|new| *old == Some(new))
        };
        let is_same_data = |(id, old): (&ObjectId, &Digest)| self.has_cluster_data(id, *old);
        // A render that is reused pulls no chart, so this is where a plan learns that the branch still reads it.
        let is_admitted = |repo: &String| self.env.isolation.as_ref().is_none_or(|it| it.admit(repo).is_ok());
        let has_same_releases =
            inputs.cluster.is_none() || (inputs.cluster.as_ref() == self.given.cluster && !self.given.rereads_releases);
        has_same_releases
            && inputs.paths.iter().all(is_same_path)
            && inputs.folders.iter().all(is_same_folder)
            && inputs.names.iter().all(has_same_names)
            && inputs.downloads.iter().all(is_same_download)
            && inputs.chart_versions.iter().all(is_same_version)
            && inputs.allow_commit(self.given.own)
            && inputs.source_revision.as_ref().is_none_or(|old| old == self.source_revision())
            && inputs.revisions.iter().all(|(place, old)| self.snapshot(place).is_ok_and(|it| it.revision() == old))
            && inputs.sops_keys.is_none_or(|old| old == self.peek_sops_keys().1)
            && inputs.cluster_data.iter().all(is_same_data)
            && inputs.capabilities.as_ref().is_none_or(|old| self.peek_capabilities().as_ref() == Ok(old))
            && inputs.chart_repos.iter().all(is_admitted)
    }

    pub(super) fn snapshot(&self, place: &Place) -> Result<Snapshot, String> {
        match place {
            Place::Own => Ok(self.given.own.clone()),
            Place::Source => self.given.source.cloned().ok_or_else(|| "there is no sourceRepo".into()),
            Place::Remote(url) => self.given.remotes.repository(url),
        }
    }

    /// The revision of the commit that holds the document. The render is now repeated for every commit.
    pub fn whole_commit(&self) -> &str {
        self.inputs.borrow_mut().commit = Some(self.given.own.clone());
        self.given.own.revision()
    }

    /// The revision of the repository that holds `sourcePath`. The render is now repeated for each of its revisions.
    pub(super) fn whole_source(&self) -> &str {
        let Some(source) = self.given.source else { return self.whole_commit() };
        self.inputs.borrow_mut().source_revision = Some(source.revision().into());
        source.revision()
    }

    /// A public file, which is fetched again at each interval.
    pub(super) fn download(&self, url: &str) -> Result<bytes::Bytes, String> {
        let url = &self.env.config.mapped_file(url);
        let fetched = self.given.remotes.file(url);
        self.inputs.borrow_mut().downloads.insert(url.into(), fetched.as_ref().ok().map(|(_, digest)| *digest));
        fetched.map(|(bytes, _)| bytes)
    }

    /// The highest published version in a range, which is looked up again at each interval.
    pub(super) fn chart_version(&self, chart: ChartRange) -> Result<String, String> {
        let chart = super::source_trees::locate_chart(self, &chart.repo, &chart.name, &chart.range)?;
        let version = self.given.remotes.chart_version(&chart);
        self.inputs.borrow_mut().chart_versions.insert(chart, version.clone().ok());
        version
    }

    pub(super) fn note_renamed_images(&self, kustomization: &serde_json::Value) {
        self.inputs.borrow_mut().renamed_images.extend(super::pin::renamed_by(kustomization));
    }

    fn peek_capabilities(&self) -> Result<Option<Arc<Capabilities>>, LookupError> {
        match (self.output, self.given.cluster) {
            (Output::Applied, Some(cluster)) => {
                let capabilities = self.given.lookups.capabilities(self.env, cluster)?;
                lock(&self.given.lookups.cluster_inputs).capabilities = Some(capabilities.clone());
                Ok(Some(capabilities))
            }
            _ => Ok(None),
        }
    }

    /// The target cluster's version and APIs, if there is a cluster.
    pub(super) fn capabilities(&self) -> Result<Option<Arc<Capabilities>>, String> {
        let capabilities = self.peek_capabilities()?;
        self.inputs.borrow_mut().capabilities = Some(capabilities.clone());
        Ok(capabilities)
    }

    pub(super) fn has_cluster(&self) -> bool {
        self.output == Output::Applied && self.given.cluster.is_some()
    }

    pub(super) fn record(&self) -> RecordName {
        self.document.id.record(&self.env.config.name)
    }

    /// The cluster's version and APIs. The render is repeated when they change only if it `depends` on them.
    pub(super) fn cluster_capabilities(&self, depends: bool) -> Result<Arc<Capabilities>, String> {
        let cluster = self.given.cluster.ok_or("there is no cluster")?;
        if depends {
            self.capabilities()?;
        }
        Ok(self.given.lookups.capabilities(self.env, cluster)?)
    }

    /// The stored revisions of a release. The render is now for this cluster alone.
    pub(super) fn history(&self, release: &str) -> Result<Arc<History>, String> {
        self.inputs.borrow_mut().cluster = self.given.cluster.cloned();
        Ok(self.given.lookups.history(release)?)
    }

    pub(super) fn note_release(&self, release: Release) {
        self.inputs.borrow_mut().releases.insert(release.id.clone(), release.into());
    }

    /// `digest` is of the chart and its values.
    pub(super) fn note_chart(&self, release: &str, digest: Digest, may_have_secrets: bool) {
        let has_secrets = may_have_secrets || !self.secrets.borrow().is_empty();
        self.inputs.borrow_mut().charts.insert(release.into(), (digest, has_secrets));
    }

    /// Whether an earlier version is rendered to be applied anew.
    pub(super) fn is_rollback(&self) -> bool {
        self.given.remotes.earlier().is_some() && !self.given.is_recall
    }

    pub fn warn(&self, warning: String) {
        self.inputs.borrow_mut().warnings.insert(self.secrets.borrow().scrub(&warning));
    }

    /// A source that is made of copies has paths that no repository has.
    fn original_path(&self, path: &str) -> Option<String> {
        if path == &*self.document.item.path {
            return None;
        }
        self.given.source?.original_path(path)
    }

    pub(super) fn in_repository(&self, diagnostic: Diagnostic) -> Diagnostic {
        Diagnostic { path: self.original_path(&diagnostic.path).unwrap_or(diagnostic.path), ..diagnostic }
    }

    fn with_original_paths(&self, rendered: Rendered) -> Rendered {
        let mut objects = rendered.map_err(|all| Vec::from_iter(all.into_iter().map(|it| self.in_repository(it))))?;
        for object in &mut objects {
            if let Some(path) = self.original_path(&object.origin.path) {
                Arc::make_mut(object).origin.path = path.into();
            }
        }
        Ok(objects)
    }

    /// Marks the objects that hold a decrypted value, and masks such values in diagnostics.
    fn guard_secrets(&self, render: impl FnOnce() -> Rendered) -> Rendered {
        let outer = self.secrets.borrow().clone();
        let rendered = render();
        let secrets = self.secrets.replace(outer);
        let scrub = |diagnostic: Diagnostic| Diagnostic { message: secrets.scrub(&diagnostic.message), ..diagnostic };
        match rendered {
            Ok(objects) => Ok(objects.into_iter().map(|object| object.with_secrets(&secrets)).collect()),
            Err(diagnostics) => Err(diagnostics.into_iter().map(scrub).collect()),
        }
    }

    /// Renders one file, kustomization or chart, unless all that it read last time is unchanged. `key` must cover
    /// whatever else the part depends on.
    pub(super) fn part(&self, key: Digest, render: impl FnOnce() -> Rendered) -> Rendered {
        let key = self.key_with_document(key);
        let mut earlier = self.earlier.iter().filter_map(|parts| parts.0.get(&key));
        let before = *self.expansion.borrow();
        let found =
            earlier.find(|part| !before.plus(part.expansion).is_over_limit() && self.is_unchanged(&part.inputs));
        let part = match found {
            Some(part) => part.clone(),
            None => {
                let outer = self.inputs.take();
                let objects = self.with_original_paths(self.guard_secrets(render));
                let inputs = self.inputs.replace(outer);
                let expansion = self.expansion.borrow().beyond(before);
                Arc::new(Part { objects: objects?, inputs, expansion })
            }
        };
        *self.expansion.borrow_mut() = before.plus(part.expansion);
        self.inputs.borrow_mut().extend(&part.inputs);
        self.parts.borrow_mut().0.insert(key, part.clone());
        Ok(part.objects.clone())
    }

    /// Adds the document's fields that any part may depend on.
    fn key_with_document(&self, mut key: Digest) -> Digest {
        if let Some(spec) = self.document.manifest_sync() {
            if spec.decryption.is_some() || spec.ignore_files.is_some() || !spec.source_copies.is_empty() {
                let fields = (&spec.decryption, &spec.ignore_files, &spec.source_copies);
                key = Digest::of([format!("{key} {fields:?} {}", self.document.default_namespace())]);
            }
            if let Some(verify) = &spec.verify {
                key = Digest::of([format!("{key} {verify:?}")]);
            }
        }
        if self.document.yields_documents() {
            key = Digest::of([format!("{key} with documents")]);
        }
        key
    }

    pub fn having_read(self, inputs: &Inputs) -> Self {
        Self { inputs: inputs.clone().into(), ..self }
    }

    pub fn source_revision(&self) -> &str {
        self.given.source.unwrap_or(self.given.own).revision()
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
