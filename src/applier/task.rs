//! Rendering one document for one cluster, with as little work as its inputs allow.

use std::sync::{Arc, Mutex, Weak};

use crate::{
    cluster::Api,
    config::RepoConfig,
    document::{Document, Spec},
    model::{
        Destination, Digest, Fault, Object, RepoUrl, Version, Wanted, foreign_marks::is_not_for_clusters, lock,
        marks::ApplyRule,
    },
    publish::{Commission, Hydrated, hydrate},
    render::{Inputs, Job, Parts, Pinned, Pinner, Pins, Remotes, Workshop},
    source::Snapshot,
};

/// All that a render depends on.
pub(crate) struct Task {
    pub workshop: Arc<Workshop>,
    /// `None` when there is no cluster to ask.
    pub api: Option<Api>,
    pub document: Arc<Document>,
    pub destination: Destination,
    /// The commit that holds the document.
    pub own: Snapshot,
    /// That of its `sourceRepo`.
    pub source: Option<Snapshot>,
    pub remotes: Remotes,
    pub previous: Option<Arc<Rendition>>,
    pub shelf: Arc<Shelf>,
}

/// One document's yields, for its clusters to share.
#[derive(Debug, Default)]
pub(crate) struct Shelf {
    yields: Mutex<Vec<(Digest, Weak<Yield>)>>,
    /// Keeps a yield whose images could not be pinned, so that trying again runs no renderer.
    unpinned: Mutex<Option<Arc<Yield>>>,
}

/// What an applier made, and what from.
#[derive(Debug)]
struct Yield {
    objects: Arc<[Arc<Object>]>,
    /// They come from files, whose variables are still to be replaced.
    has_variables: bool,
    inputs: Inputs,
    parts: Parts,
}

/// What a document wants on one cluster.
#[derive(Debug)]
pub(crate) struct Rendition {
    pub wanted: Wanted,
    /// With its variables replaced.
    pub document: Arc<Document>,
    /// Of the document as it is written.
    pub digest: Digest,
    pub workshop: Arc<Workshop>,
    destination: Destination,
    made: Arc<Yield>,
    pins: Pins,
    hydrated: Option<Arc<Hydrated>>,
}

/// The other repository that a document reads for a cluster.
pub(crate) fn source_repo(
    document: &Arc<Document>,
    destination: &Destination,
    config: &RepoConfig,
) -> Result<Option<RepoUrl>, Vec<Fault>> {
    if document.item.value["spec"]["sourceRepo"].is_null() {
        return Ok(None);
    }
    let document = document.for_cluster(destination)?;
    let Spec::ManifestSync(spec) = &document.spec else { return Ok(None) };
    let url = spec
        .source_repo
        .as_ref()
        .map(|repo| repo.resolve(config.spec.repo.as_ref()).map(|url| config.mapped(url)))
        .transpose();
    url.map_err(|message| vec![document.fault("sourceRepo", format!("spec.sourceRepo: {message}"))])
}

impl Rendition {
    pub fn inputs(&self) -> &Inputs {
        &self.made.inputs
    }

    pub fn pinned(&self) -> &[Pinned] {
        &self.pins.pinned
    }

    /// Whether it is still right in another commit, as far as can be told from that alone.
    pub fn surely_holds_in(&self, own: &Snapshot) -> bool {
        !self.pins.are_volatile() && self.inputs().surely_hold_in(own)
    }

    /// What it proposes, if it has a `destRepo`.
    pub fn hydrated(&self) -> Option<&Arc<Hydrated>> {
        self.hydrated.as_ref()
    }

    pub fn commission(&self) -> Commission<'_> {
        Commission { document: &self.document, hydrated: self.hydrated() }
    }

    pub fn stand_in(&self) -> Option<&Arc<Object>> {
        self.wanted.objects.last().filter(|object| object.kind.is_stand_in())
    }
}

impl Task {
    /// Blocks. It gives the previous rendition back if nothing that it read has changed.
    pub fn render(&self) -> Result<Arc<Rendition>, Vec<Fault>> {
        let document = self.document.for_cluster(&self.destination)?;
        let made = self.find_or_make(&document)?;
        let is_same = |old: &&Arc<Rendition>| Arc::ptr_eq(&old.made, &made) && old.destination == self.destination;
        let commit = self.source.as_ref().unwrap_or(&self.own).revision();
        let pinner = Pinner { workshop: &self.workshop, document: &document, inputs: &made.inputs, commit };
        let holds = |old: &&Arc<Rendition>| old.digest == self.document.digest && old.pins.hold_for(&pinner);
        if let Some(previous) = self.previous.as_ref().filter(is_same).filter(holds) {
            return Ok(previous.clone());
        }
        let expand = |object: &Arc<Object>| object.for_cluster(&self.destination).map_err(|fault| vec![fault]);
        let objects = if made.has_variables {
            made.objects.iter().map(expand).collect::<Result<_, _>>()?
        } else {
            made.objects.clone()
        };
        let is_skipped = |object: &Arc<Object>| object.rules.apply == ApplyRule::Skip;
        let mut objects: Arc<[Arc<Object>]> = objects;
        let mut skipped: Arc<[Arc<Object>]> = objects.iter().filter(|object| is_skipped(object)).cloned().collect();
        if !skipped.is_empty() {
            // A hydrated folder keeps what only Flux is told to leave alone, for whatever applies it.
            let is_hydrated =
                |object: &Object| document.hydrates() && !is_not_for_clusters(&object.value()["metadata"]);
            objects = objects.iter().filter(|object| !is_skipped(object) || is_hydrated(object)).cloned().collect();
        }
        if document.hydrates() {
            skipped = Arc::default();
        }
        let pinned = pinner.pin(objects);
        *lock(&self.shelf.unpinned) = pinned.is_err().then(|| made.clone());
        let (objects, pins) = pinned.map_err(|fault| vec![fault])?;
        let job = Job::new(&self.workshop, &document, (&self.own, self.source.as_ref(), &self.remotes), None, None);
        let hydrated = hydrate(job, &made.inputs, &objects, &pins.pinned)?.map(Arc::new);
        let objects = match &hydrated {
            Some(hydrated) => [super::hydrating_stand_in(&document, hydrated.digest)?].into(),
            None => objects,
        };
        let namespace = if document.hydrates() { "default" } else { document.default_namespace() };
        let version = Arc::new(Version {
            commit: self.own.revision().into(),
            source_commit: self.source.as_ref().map(|source| source.revision().into()).unwrap_or_default(),
            path: self.document.item.path.to_string(),
            ..Version::of(&objects, namespace)
        });
        let wanted = Wanted { objects, default_namespace: namespace.into(), skipped, version };
        Ok(Arc::new(Rendition {
            wanted,
            document,
            digest: self.document.digest,
            workshop: self.workshop.clone(),
            destination: self.destination.clone(),
            made,
            pins,
            hydrated,
        }))
    }

    /// Like `render`, but it fetches each remote base and file that it turns out to need.
    pub fn fetch_and_render(&mut self) -> Result<Arc<Rendition>, Vec<Fault>> {
        loop {
            let rendered = self.render();
            let lacking = self.remotes.lacking();
            if lacking.is_empty() {
                return rendered;
            }
            for id in lacking {
                let fetched = self.workshop.fetch_now(&id);
                self.remotes.insert(id, fetched);
            }
        }
    }

    fn find_or_make(&self, document: &Document) -> Result<Arc<Yield>, Vec<Fault>> {
        // Held while rendering, so that clusters that would get the same wait for it.
        let mut shelf = lock(&self.shelf.yields);
        shelf.retain(|(_, made)| made.strong_count() > 0);
        let before = self.previous.as_ref().map(|previous| previous.made.clone()).or_else(|| shelf.last()?.1.upgrade());
        let cluster = self.api.as_ref().map(|api| (&self.destination.name, api));
        let job = Job::new(
            &self.workshop,
            document,
            (&self.own, self.source.as_ref(), &self.remotes),
            cluster,
            before.as_ref().map(|made| &made.parts),
        );
        let mut alike = shelf.iter().filter(|(key, _)| *key == document.digest).filter_map(|(_, made)| made.upgrade());
        if let Some(made) = alike.find(|made| made.inputs.hold_for(&job)) {
            return Ok(made);
        }
        let (objects, (inputs, parts)) = (super::objects(&job)?, job.finish());
        // What is hydrated keeps its variables, for whatever applies it.
        let has_variables = matches!(document.spec, Spec::ManifestSync(_))
            && !document.hydrates()
            && objects.iter().any(|object| object.has_variables());
        let made = Arc::new(Yield { objects: objects.into(), has_variables, inputs, parts });
        shelf.push((document.digest, Arc::downgrade(&made)));
        Ok(made)
    }
}
