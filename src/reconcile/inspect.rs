//! Running the pipeline once with no cluster, for `validate`, `render` and the plans of pull requests.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Instant};

use super::{
    choice::{Choice, Outline},
    context::Following,
    documents::{ClusterLabels, DocumentEntry, RenderTarget, Seed},
    pipeline::Pipeline,
    queue::WorkQueue,
    tasks::{self, now},
};
use crate::{
    config::RepoConfig,
    document::Document,
    kinds::RenderResult,
    metrics::RepoMetrics,
    model::{Destination, Diagnostic, RecordName},
    render::{Assumed, Purpose, RenderEnv},
    source::Snapshot,
};

pub(crate) struct RenderedCommit {
    /// Valid or not.
    pub document_count: usize,
    /// How many documents the selectors passed over.
    pub unselected: usize,
    /// The faults that reading found.
    pub diagnostics: Vec<Diagnostic>,
    /// As `Documents::setting_errors`.
    pub setting_errors: Vec<Diagnostic>,
    /// What is left out of a tree, has no effect, or was skipped.
    pub warnings: Vec<Diagnostic>,
    /// The valid documents, by id.
    pub documents: Vec<(Arc<Document>, Vec<FinishedRender>)>,
    pub outline: Outline,
    /// Each document's file, and those of `diagnostics` that are about it.
    origins: BTreeMap<RecordName, (String, Vec<Diagnostic>)>,
}

impl RenderedCommit {
    /// Drops the faults and warnings of the documents that are left out. Their renders stay.
    pub fn narrow(&mut self, choice: &Choice) {
        if !choice.is_partial() {
            return;
        }
        self.origins.retain(|record, _| choice.has(record));
        self.document_count = self.origins.len();
        self.diagnostics = self.origins.values().flat_map(|(_, faults)| faults).cloned().collect();
        self.setting_errors.clear();
        self.warnings.retain(|warning| self.origins.values().any(|(path, _)| *path == warning.path));
    }
}

pub(crate) struct FinishedRender {
    pub destination: Destination,
    /// The commit that `spec.sourcePath` is in. `None` if it could not be fetched.
    pub source: Option<Snapshot>,
    pub result: Result<Arc<RenderResult>, Vec<Diagnostic>>,
}

/// `Err` if the repository itself cannot be fetched or read, or has too many documents.
pub(crate) async fn render_commit(
    config: &Arc<RepoConfig>,
    clusters: ClusterLabels,
    assumed: Assumed,
    work_dir: &Path,
) -> Result<RenderedCommit, String> {
    let mut env = RenderEnv::new(config.clone(), work_dir, Purpose::Inspect);
    env.assumed = assumed;
    render_from(env, clusters, Arc::default()).await.map(|(rendered, _)| rendered)
}

/// The same, with what an earlier call gave.
pub(super) async fn render_from(
    env: RenderEnv,
    clusters: ClusterLabels,
    seed: Arc<Seed>,
) -> Result<(RenderedCommit, Seed), String> {
    let (tasks, mut inbox) = tasks::channel();
    let mut pipeline = Pipeline::new(env.into(), None, Following::default(), RepoMetrics::unlisted(), &tasks, now());
    pipeline.documents_mut().start_from(seed);
    let mut queue = WorkQueue::default();
    pipeline.documents_mut().set_clusters(clusters, &mut queue);
    loop {
        step(&mut pipeline, &mut queue, now());
        if !pipeline.is_reading() {
            if let Some(error) = pipeline.source_error() {
                return Err(error.clone());
            }
            // Each of the thousands of documents within the limit may yield more, so they are not waited for.
            if let Some(fault) = pipeline.documents().too_many() {
                return Err(fault.to_string());
            }
            if pipeline.documents().are_rendered()
                && let Some(rendered) = collect(&pipeline)
            {
                return Ok((rendered, pipeline.documents().as_seed()));
            }
        }
        let event = inbox.events.recv().await.expect("`tasks` keeps the channel open");
        pipeline.handle(event, &mut queue, now());
    }
}

/// Starts every fetch, read and render that is due.
pub(super) fn step(pipeline: &mut Pipeline, queue: &mut WorkQueue, now: Instant) {
    loop {
        pipeline.documents_mut().update_children(queue, now);
        pipeline.follow_sources(now);
        for record in queue.take(pipeline.documents().records(), now) {
            let Some(document) = pipeline.documents().get(&record) else { continue };
            for cluster in document.targets().cloned().collect::<Vec<_>>() {
                let target = RenderTarget { record: &record, cluster: &cluster, connected: None, is_deferred: false };
                pipeline.render(target, queue, now);
            }
        }
        if queue.is_empty() {
            break;
        }
    }
    pipeline.start_work(now);
}

/// `None` before a commit has been read.
fn collect(pipeline: &Pipeline) -> Option<RenderedCommit> {
    let commit = pipeline.documents().commit()?;
    let mut documents = Vec::new();
    let mut warnings = pipeline.documents().tree_warnings().to_vec();
    for (_, entry) in pipeline.documents().iter() {
        let Some(document) = entry.in_force() else { continue };
        let mut renders = Vec::new();
        for (destination, source_repo) in entry.destinations() {
            if let Some(what) = entry.skipped(&destination.name) {
                let message = format!("skipped {}, which needs {what}", document.id);
                warnings.push(Diagnostic::in_file(entry.path(), message));
                continue;
            }
            let Some(result) = entry.result(&destination.name) else { continue };
            let source = match source_repo {
                Some(url) => pipeline.sources().snapshot(&url.into()),
                None => Some(&commit.snapshot),
            };
            renders.push(FinishedRender { destination: destination.clone(), source: source.cloned(), result });
        }
        documents.push((document.clone(), renders));
    }
    documents.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
    let origin = |entry: &DocumentEntry| (entry.path().into(), pipeline.documents().faults_of(entry));
    Some(RenderedCommit {
        outline: pipeline.documents().outline(),
        origins: pipeline.documents().iter().map(|(record, entry)| (record.clone(), origin(entry))).collect(),
        document_count: pipeline.documents().iter().filter(|(_, it)| it.removal_reason().is_none()).count(),
        warnings,
        setting_errors: pipeline.documents().setting_errors().to_vec(),
        unselected: commit.unselected,
        diagnostics: commit.diagnostics.clone(),
        documents,
    })
}
