//! Rendering one document for one cluster, with as little work as its inputs allow.

use std::sync::{Arc, Mutex, Weak};

use crate::{
    cluster::Api,
    config::RepoConfig,
    document::{Document, Spec},
    kinds::hydration::publish::{Hydrated, HydrationRequest, hydrate},
    model::{
        Destination, Diagnostic, Digest, Object, RepoUrl, Version, Wanted, foreign_marks::is_not_for_clusters, lock,
        marks::ApplyRule,
    },
    render::{Inputs, Parts, Pinned, Pinner, Pins, Remotes, RenderContext, RenderEnv},
    source::Snapshot,
};

/// Renders at once, over all RepoConfigs.
static RENDERERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

pub(crate) struct RenderOutcome {
    /// `None` if it asked for a source that it was not given.
    pub result: Option<Result<Arc<RenderResult>, Vec<Diagnostic>>>,
    /// The remote bases and files that it asked for.
    pub asked: std::collections::BTreeSet<crate::render::SourceId>,
}

/// All that a render depends on.
pub(crate) struct RenderRequest {
    pub env: Arc<RenderEnv>,
    /// `None` when there is no cluster to ask.
    pub api: Option<Api>,
    pub document: Arc<Document>,
    pub destination: Destination,
    /// The commit that holds the document.
    pub own: Snapshot,
    /// That of its `sourceRepo`.
    pub source: Option<Snapshot>,
    pub remotes: Remotes,
    pub previous: Option<Arc<RenderResult>>,
    pub cache: Arc<RenderCache>,
}

/// One document's yields, for its clusters to share.
#[derive(Debug, Default)]
pub(crate) struct RenderCache {
    yields: Mutex<Vec<(Digest, Weak<RenderOutput>)>>,
    /// Keeps a yield whose images could not be pinned, so that trying again runs no renderer.
    unpinned: Mutex<Option<Arc<RenderOutput>>>,
}

/// What an applier made, and what from.
#[derive(Debug)]
struct RenderOutput {
    objects: Arc<[Arc<Object>]>,
    /// They come from files, whose variables are still to be replaced.
    has_variables: bool,
    inputs: Inputs,
    parts: Parts,
}

/// What a document wants on one cluster.
#[derive(Debug)]
pub(crate) struct RenderResult {
    pub wanted: Wanted,
    /// With its variables replaced.
    pub document: Arc<Document>,
    /// Of the document as it is written.
    pub digest: Digest,
    pub env: Arc<RenderEnv>,
    destination: Destination,
    made: Arc<RenderOutput>,
    pins: Pins,
    hydrated: Option<Arc<Hydrated>>,
}

/// The other repository that a document reads for a cluster.
pub(crate) fn source_repo(
    document: &Arc<Document>,
    destination: &Destination,
    config: &RepoConfig,
) -> Result<Option<RepoUrl>, Vec<Diagnostic>> {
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
    url.map_err(|message| vec![document.diagnostic("sourceRepo", format!("spec.sourceRepo: {message}"))])
}

impl RenderResult {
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

    pub fn request(&self) -> HydrationRequest<'_> {
        HydrationRequest { document: &self.document, hydrated: self.hydrated() }
    }

    pub fn placeholder(&self) -> Option<&Arc<Object>> {
        self.wanted.objects.last().filter(|object| object.kind.is_placeholder())
    }
}

impl RenderRequest {
    /// A panic in the render becomes the document's error.
    pub async fn run(self) -> RenderOutcome {
        let _permit = RENDERERS.acquire().await;
        let document = self.document.clone();
        let render = move || {
            let result = self.render();
            let is_complete = self.remotes.lacking().is_empty();
            RenderOutcome { result: is_complete.then_some(result), asked: self.remotes.asked() }
        };
        tokio::task::spawn_blocking(render).await.unwrap_or_else(|_| {
            let diagnostic = document.item.diagnostic(&[], "towline failed while rendering this; please report it");
            RenderOutcome { result: Some(Err(vec![diagnostic])), asked: Default::default() }
        })
    }

    /// Blocks. It gives the previous render result back if nothing that it read has changed.
    pub fn render(&self) -> Result<Arc<RenderResult>, Vec<Diagnostic>> {
        let document = self.document.for_cluster(&self.destination)?;
        let made = self.find_or_make(&document)?;
        let is_same = |old: &&Arc<RenderResult>| Arc::ptr_eq(&old.made, &made) && old.destination == self.destination;
        let commit = self.source.as_ref().unwrap_or(&self.own).revision();
        let pinner = Pinner { env: &self.env, document: &document, inputs: &made.inputs, commit };
        let holds = |old: &&Arc<RenderResult>| old.digest == self.document.digest && old.pins.hold_for(&pinner);
        if let Some(previous) = self.previous.as_ref().filter(is_same).filter(holds) {
            return Ok(previous.clone());
        }
        let expand =
            |object: &Arc<Object>| object.for_cluster(&self.destination).map_err(|diagnostic| vec![diagnostic]);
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
        *lock(&self.cache.unpinned) = pinned.is_err().then(|| made.clone());
        let (objects, pins) = pinned.map_err(|diagnostic| vec![diagnostic])?;
        let context =
            RenderContext::new(&self.env, &document, (&self.own, self.source.as_ref(), &self.remotes), None, None);
        let hydrated = hydrate(context, &made.inputs, &objects, &pins.pinned)?.map(Arc::new);
        let objects = match &hydrated {
            Some(hydrated) => [super::objects::hydrating_placeholder(&document, hydrated.digest)?].into(),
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
        Ok(Arc::new(RenderResult {
            wanted,
            document,
            digest: self.document.digest,
            env: self.env.clone(),
            destination: self.destination.clone(),
            made,
            pins,
            hydrated,
        }))
    }

    /// Like `render`, but it fetches each remote base and file that it turns out to need.
    pub fn fetch_and_render(&mut self) -> Result<Arc<RenderResult>, Vec<Diagnostic>> {
        loop {
            let rendered = self.render();
            let lacking = self.remotes.lacking();
            if lacking.is_empty() {
                return rendered;
            }
            for id in lacking {
                let fetched = self.env.fetch_now(&id);
                self.remotes.insert(id, fetched);
            }
        }
    }

    fn find_or_make(&self, document: &Document) -> Result<Arc<RenderOutput>, Vec<Diagnostic>> {
        // Held while rendering, so that clusters that would get the same wait for it.
        let mut cache = lock(&self.cache.yields);
        cache.retain(|(_, made)| made.strong_count() > 0);
        let before = self.previous.as_ref().map(|previous| previous.made.clone()).or_else(|| cache.last()?.1.upgrade());
        let cluster = self.api.as_ref().map(|api| (&self.destination.name, api));
        let context = RenderContext::new(
            &self.env,
            document,
            (&self.own, self.source.as_ref(), &self.remotes),
            cluster,
            before.as_ref().map(|made| &made.parts),
        );
        let mut alike = cache.iter().filter(|(key, _)| *key == document.digest).filter_map(|(_, made)| made.upgrade());
        if let Some(made) = alike.find(|made| made.inputs.hold_for(&context)) {
            return Ok(made);
        }
        let (objects, (inputs, parts)) = (super::objects::objects(&context)?, context.finish());
        // What is hydrated keeps its variables, for whatever applies it.
        let has_variables = matches!(document.spec, Spec::ManifestSync(_))
            && !document.hydrates()
            && objects.iter().any(|object| object.has_variables());
        let made = Arc::new(RenderOutput { objects: objects.into(), has_variables, inputs, parts });
        cache.push((document.digest, Arc::downgrade(&made)));
        Ok(made)
    }
}
