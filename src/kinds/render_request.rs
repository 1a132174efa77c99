//! Rendering one document for one cluster, with as little work as its inputs allow.
//!
//! A render is a loop of attempts. An attempt holds a permit and does no network I/O. If it is missing a chart, a
//! fact of the cluster or an image's digest, it is void: those are looked up with no permit held, and the next
//! attempt is given them. So a server that hangs delays only the renders that need it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, Weak},
};

use futures::FutureExt;
use tokio::sync::{OwnedMutexGuard, Semaphore};

use super::{
    look_up,
    render_result::{RenderOutput, RenderResult},
    table::behavior_of,
    version_id::Identity,
    yielded::{Split, check_rights, split},
};
use crate::{
    cluster::Api,
    document::Document,
    model::{Definer, Destination, Diagnostic, Digest, Inventory, Kind, Object, Version, Wanted, lock, names},
    render::{
        ClusterInputs, Lookups, Parts, Pinner, Remotes, RenderContext, RenderEnv, RenderSources, SourceId, SourceTrees,
    },
    source::Snapshot,
};

/// Attempts at once, over all RepoConfigs.
static RENDERERS: Semaphore = Semaphore::const_new(4);
/// The same for plans, so that no pull request can delay what is applied.
static PLAN_RENDERERS: Semaphore = Semaphore::const_new(2);

pub(crate) struct RenderOutcome {
    /// `None` if the render asked for a remote base or file that it was not given.
    pub result: Option<Result<Arc<RenderResult>, Vec<Diagnostic>>>,
    /// The remote bases and files that the render asked for.
    pub asked: BTreeSet<SourceId>,
    /// Those of them that its source was made from, which its inputs do not show.
    pub origins: BTreeSet<SourceId>,
    pub cluster_inputs: ClusterInputs,
    /// What the render did not look up, since it is offline.
    pub skipped: Option<String>,
}

/// All that a render depends on.
pub(crate) struct RenderRequest {
    pub env: Arc<RenderEnv>,
    /// `None` when there is no cluster to ask.
    pub api: Option<Api>,
    /// Where Secrets and ConfigMaps are read, if not through `api` with the document's rights.
    pub logins: Option<Api>,
    pub document: Arc<Document>,
    pub destination: Destination,
    /// The commit that holds the document.
    pub own: Snapshot,
    /// The commit of the document's `sourceRepo`.
    pub source: Option<Snapshot>,
    pub remotes: Remotes,
    /// These three are as in `RenderSources`.
    pub inventory: Option<Inventory>,
    pub rereads_releases: bool,
    pub is_recall: bool,
    /// As in `Version`.
    pub definers: Vec<Definer>,
    /// Stands for the secret values that the document's definers may have put into it.
    pub inherited: Option<Digest>,
    /// It is given back if nothing that it read has changed.
    pub previous: Option<Arc<RenderResult>>,
    pub cache: Arc<RenderCache>,
}

/// One document's outputs, for its clusters to share.
#[derive(Debug, Default)]
pub(crate) struct RenderCache {
    /// Locked while an output is made, so that clusters that would get the same one wait for it.
    outputs: Arc<tokio::sync::Mutex<Outputs>>,
    /// Keeps an output whose images could not be pinned, so that trying again runs no renderer.
    unpinned: Mutex<Option<Arc<RenderOutput>>>,
}

#[derive(Debug, Default)]
struct Outputs {
    /// Each with the digest of the document that it was made from.
    finished: Vec<(Digest, Weak<RenderOutput>)>,
    /// The parts that void attempts got done, so that the next attempt does not build them again.
    unfinished: Parts,
}

impl RenderRequest {
    /// Renders with the remote bases and files that the request was given. A panic becomes the document's error.
    pub fn run(self) -> impl Future<Output = RenderOutcome> {
        Render::new(self).run().map(|ended| match ended {
            Ok((render, result)) => {
                let remotes = &render.request.remotes;
                RenderOutcome {
                    result: remotes.lacking().is_empty().then_some(result),
                    asked: remotes.asked(),
                    origins: render.trees.origins,
                    cluster_inputs: render.lookups.cluster_inputs(),
                    skipped: render.skipped,
                }
            }
            Err(panic) => RenderOutcome {
                result: Some(Err(vec![panic])),
                asked: BTreeSet::new(),
                origins: BTreeSet::new(),
                cluster_inputs: ClusterInputs::default(),
                skipped: None,
            },
        })
    }

    /// Like `run`, but it fetches each remote base and file that the render turns out to need.
    pub async fn run_fetching(self) -> Result<Arc<RenderResult>, Vec<Diagnostic>> {
        let mut next = Render::new(self);
        loop {
            let (mut render, result) = next.run().await.map_err(|panic| vec![panic])?;
            let lacking = render.request.remotes.lacking();
            if lacking.is_empty() {
                return result;
            }
            render.output = None;
            for id in lacking {
                let RenderRequest { env, remotes, .. } = &render.request;
                let fetched = match remotes.earlier() {
                    Some(earlier) => earlier.fetch(env, &id).await,
                    None => env.fetch(&id).await,
                };
                render.request.remotes.insert(id, fetched);
            }
            next = render;
        }
    }
}

/// What an attempt gives. It means nothing if the attempt was void.
type Attempted = Result<Arc<RenderResult>, Vec<Diagnostic>>;

/// What a void attempt stops with. `Render::run` goes by what is missing, and never reports it.
const VOID: Vec<Diagnostic> = Vec::new();

/// A request, and what its attempts have gathered so far.
struct Render {
    request: RenderRequest,
    lookups: Lookups,
    trees: SourceTrees,
    /// The paths of the submodules that have been in the way.
    submodules: BTreeSet<String>,
    /// Keeps the output in the cache while its images are looked up.
    output: Option<Arc<RenderOutput>>,
    skipped: Option<String>,
}

impl Render {
    /// Boxed, since thousands may wait for a permit, and a future keeps several copies of what it moves.
    fn new(mut request: RenderRequest) -> Box<Self> {
        let in_force = request.remotes.earlier().and_then(|earlier| earlier.account.as_ref());
        let account = in_force.map_or(request.document.service_account(), Option::as_deref);
        request.api = request.api.map(|api| api.acting_as(account));
        let trees = SourceTrees::given(&request.own, request.source.as_ref());
        let lookups = Lookups::default();
        Box::new(Self { request, lookups, trees, submodules: BTreeSet::new(), output: None, skipped: None })
    }

    /// Makes attempts until one is complete, or lacks a remote base or file. `Err` if one panics.
    async fn run(mut self: Box<Self>) -> Result<(Box<Self>, Attempted), Diagnostic> {
        let document = self.request.document.clone();
        loop {
            // The lock comes first, so that clusters that wait for one another hold no permit.
            let outputs = self.request.cache.outputs.clone().lock_owned().await;
            let renderers = if self.request.env.isolation.is_some() { &PLAN_RENDERERS } else { &RENDERERS };
            let permit = renderers.acquire().await;
            let attempt = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                let mut result = self.attempt(outputs);
                // Any error may quote a field, which the document's parent may have taken from a Secret.
                for diagnostic in result.as_mut().err().into_iter().flatten() {
                    diagnostic.message = self.request.document.secrets.scrub(&diagnostic.message);
                    diagnostic.path = self.request.document.secrets.scrub(&diagnostic.path);
                }
                (self, result)
            });
            let Ok((render, result)) = attempt.await else {
                return Err(document.item.diagnostic(&[], "towline failed while rendering this; please report it"));
            };
            self = render;
            if self.lookups.is_complete() || !self.request.remotes.lacking().is_empty() {
                return Ok((self, result));
            }
            if self.request.env.assumed.is_offline {
                let missing = self.lookups.take_missing();
                let charts = missing.charts.iter().map(|chart| format!("the chart {} of {}", chart.name, chart.repo));
                self.skipped = Some(charts.chain(missing.images).collect::<Vec<_>>().join(", "));
                return Ok((self, Err(VOID)));
            }
            let RenderRequest { env, destination, api, logins, .. } = &self.request;
            // Boxed, since its future is so large that moving a render into its task would overflow the stack.
            Box::pin(look_up::missing(env, &destination.name, api.as_ref(), logins.as_ref(), &mut self.lookups)).await;
        }
    }

    fn attempt(&mut self, mut outputs: OwnedMutexGuard<Outputs>) -> Attempted {
        self.lookups.take_missing();
        self.check_account()?;
        let document = self.request.document.for_cluster(&self.request.destination)?;
        let output = loop {
            self.trees = SourceTrees::given(&self.request.own, self.request.source.as_ref());
            self.trees = SourceTrees::gather(&self.context(&document), &self.submodules).map_err(|why| vec![why])?;
            let output = self.find_or_make_output(&document, &mut outputs);
            let met = self.trees.submodules_met();
            if output.is_ok() || met.is_subset(&self.submodules) {
                break output?;
            }
            self.submodules.extend(met);
        };
        drop(outputs);
        self.output = Some(output.clone());
        self.result_for_cluster(document, output)
    }

    fn check_account(&self) -> Result<(), Vec<Diagnostic>> {
        let RenderRequest { document, env, .. } = &self.request;
        match (document.service_account(), env.config.spec.user()) {
            (Some(account), Some(user)) if names::service_account_user(account) != user => {
                let message =
                    format!("spec.serviceAccount: the RepoConfig has every document act as {user}; remove it");
                Err(vec![document.diagnostic("serviceAccount", message)])
            }
            _ => Ok(()),
        }
    }

    fn context<'a>(&'a self, document: &'a Document) -> RenderContext<'a> {
        let request = &self.request;
        let given = RenderSources {
            own: &self.trees.own,
            source: self.trees.source.as_ref(),
            remotes: &request.remotes,
            lookups: &self.lookups,
            cluster: request.api.is_some().then_some(&request.destination.name),
            inventory: request.inventory.as_ref(),
            rereads_releases: request.rereads_releases,
            is_recall: request.is_recall,
        };
        RenderContext::new(&request.env, document, behavior_of(document).output(), given)
    }

    fn find_or_make_output(
        &self,
        document: &Document,
        outputs: &mut Outputs,
    ) -> Result<Arc<RenderOutput>, Vec<Diagnostic>> {
        outputs.finished.retain(|(_, output)| output.strong_count() > 0);
        if let Some(output) = &self.output {
            return Ok(output.clone());
        }
        let context = self.context(document);
        for (digest, output) in &outputs.finished {
            if *digest == document.digest
                && let Some(output) = output.upgrade()
                && context.is_unchanged(&output.inputs)
            {
                return Ok(output);
            }
        }
        if !self.lookups.is_complete() {
            // An output may turn out to fit once the cluster's capabilities are known.
            return Err(VOID);
        }

        let earlier = match &self.request.previous {
            Some(previous) => Some(previous.output.clone()),
            None => outputs.finished.last().and_then(|(_, output)| output.upgrade()),
        };
        let mut context = context.reusing(&outputs.unfinished);
        if let Some(earlier) = &earlier {
            context = context.reusing(&earlier.parts);
        }
        let behavior = behavior_of(document);
        let objects = behavior.objects(&context);
        let is_void = context.is_void();
        let has_secrets = context.has_charts() || objects.iter().flatten().any(|object| Version::hides(object));
        let files_read = (has_secrets && !is_void).then(|| context.digest_of_files_read());
        let (inputs, parts) = context.finish();
        if is_void {
            outputs.unfinished.extend(parts);
            return Err(VOID);
        }
        tracing::debug!(document = %document.id, "rendered a document");
        // `validate` and `render`, which have no cluster, list them at the end.
        if self.request.api.is_some() {
            for warning in inputs.warnings().iter() {
                tracing::warn!(document = %document.id, "{warning}");
            }
        }
        outputs.unfinished = Parts::default();
        let objects = objects?;
        let is_native = !document.has_flux_layout() && !document.id.kind.is_imported() && document.for_each().is_none();
        let has_variables =
            is_native && behavior.replaces_variables() && objects.iter().any(|object| object.has_variables());
        let output = Arc::new(RenderOutput { objects: objects.into(), has_variables, inputs, files_read, parts });
        outputs.finished.push((document.digest, Arc::downgrade(&output)));
        Ok(output)
    }

    /// Replaces the variables in `output` and pins its images.
    fn result_for_cluster(&self, document: Arc<Document>, output: Arc<RenderOutput>) -> Attempted {
        let request = &self.request;
        let pinner = Pinner {
            env: &request.env,
            lookups: &self.lookups,
            document: &document,
            inputs: &output.inputs,
            commit: self.trees.source.as_ref().unwrap_or(&request.own).revision(),
            earlier: request.remotes.earlier().and_then(|earlier| earlier.sources.as_ref()),
        };
        if let Some(previous) = &request.previous
            && Arc::ptr_eq(&previous.output, &output)
            && previous.destination == request.destination
            && previous.digest == request.document.digest
            && previous.inherited == request.inherited
            && previous.pins.hold_for(&pinner)
        {
            return Ok(previous.clone());
        }

        let mut objects = output.objects.clone();
        if output.has_variables {
            let replaced = objects.iter().map(|object| object.for_cluster(&request.destination));
            objects = replaced.collect::<Result<_, _>>().map_err(|diagnostic| vec![diagnostic])?;
        }
        let behavior = behavior_of(&document);
        let Split { ordinary, yielded, left_out } = split(objects, &document, &request.env.config);
        document.check_allowed(
            ordinary.iter().chain(yielded.iter().filter(|it| !ordinary.iter().any(|other| Arc::ptr_eq(it, other)))),
        )?;
        if request.api.is_some() {
            let refusals = check_rights(&yielded, &document, &self.lookups);
            if !refusals.is_empty() {
                return Err(refusals);
            }
        }
        let (objects, mut skipped) = behavior.split_skipped(ordinary);
        if !yielded.is_empty() || !left_out.is_empty() {
            // They may have been applied as ordinary objects, and must not be deleted now that they are not.
            let is_applied = |object: &Object| matches!(object.kind.as_str(), Kind::SECRET | Kind::CONFIG_MAP);
            let foreign = yielded.iter().filter(|object| !object.kind.is_towlines() && !is_applied(object));
            skipped = skipped.iter().chain(foreign).chain(left_out.iter()).cloned().collect();
        }
        let pinned = pinner.pin(document.with_rules(objects));
        if !self.lookups.is_complete() {
            return Err(VOID);
        }
        *lock(&request.cache.unpinned) = pinned.is_err().then(|| output.clone());
        let (objects, pins) = pinned.map_err(|diagnostic| vec![diagnostic])?;
        let desired = behavior.desired(self.context(&document), &output.inputs, objects, &pins.pinned)?;

        let identity = Identity {
            document: &document,
            destination: &request.destination,
            output: &output,
            objects: &desired.objects,
            yielded: &yielded,
            default_namespace: &desired.default_namespace,
            images: &pins.revisions,
            inherited: request.inherited,
        };
        let (id, hidden) = identity.id();
        let mut version = request.version_of(self.trees.source.as_ref(), &desired.objects, &desired.default_namespace);
        version.id = id;
        version.sources.extend(pins.revisions.clone());
        let releases = output.inputs.releases();
        let default_namespace = desired.default_namespace.as_str().into();
        Ok(Arc::new(RenderResult {
            wanted: Wanted {
                objects: desired.objects,
                default_namespace,
                skipped,
                releases,
                version: version.into(),
                policy: document.policy().into(),
            },
            yielded,
            left_out,
            document,
            digest: request.document.digest,
            hidden,
            inherited: request.inherited,
            env: request.env.clone(),
            own_commit: request.own.commit_summary(),
            source_commit: request.source.as_ref().and_then(Snapshot::commit_summary),
            destination: request.destination.clone(),
            output,
            pins,
            hydrated: desired.hydrated,
        }))
    }
}
