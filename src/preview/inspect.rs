//! Reading and rendering a RepoConfig with no cluster.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures::{StreamExt, TryStreamExt};

use super::warnings;
use crate::{
    config::{Config, Location, RepoConfig},
    document::{Discovery, Document, DocumentSet, no_documents},
    kinds::{RenderCache, RenderRequest, RenderResult, source_repo},
    model::{ClusterName, Destination, Diagnostic, DocumentId, HOME},
    render::{Purpose, RenderEnv},
    source::{Snapshot, read_folder},
};

const AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct Inspection {
    pub documents: usize,
    pub render_results: Vec<(DocumentId, ClusterName, Arc<RenderResult>)>,
    pub diagnostics: Vec<Diagnostic>,
    /// What is no fault, but is unlikely to be meant.
    pub warnings: Vec<String>,
}

/// `Err` if the repository itself cannot be had.
pub(crate) async fn inspect(config: &Config, repo: &Arc<RepoConfig>, work_dir: &Path) -> Result<Inspection, String> {
    let env = Arc::new(RenderEnv::new(repo.clone(), work_dir, Purpose::Inspect));
    let own = match &repo.location {
        Location::Git(url) => env.repositories.fetch(url).await,
        Location::Folder(path) => read_folder(path.clone()).await,
    };
    let (own, mut discovery) = (own.map_err(|error| error.to_string())?, Discovery::default());
    let files = discovery.update(&own, &repo.globs).map_err(|diagnostic| diagnostic.to_string())?;
    let mut document_set = DocumentSet::of(&own, files, &repo.spec.selectors, &BTreeMap::new());
    document_set.check_routes(repo.spec.repo.as_ref(), |_| false);
    let mut inspection = Inspection {
        documents: document_set.documents.len(),
        diagnostics: document_set.diagnostics.clone(),
        ..Default::default()
    };
    if document_set.is_empty() && document_set.diagnostics.is_empty() {
        inspection.warnings.push(no_documents(document_set.unselected));
    }
    for document in document_set.valid() {
        inspection.warnings.extend(warnings::matches_no_cluster(config, repo, document).map(|it| it.to_string()));
    }
    inspection
        .diagnostics
        .extend(document_set.valid().filter_map(|document| repo.forbids(document, &config.clusters[HOME].labels)));

    let tasks = document_set.valid().flat_map(|document| {
        let (cache, env, own) = (Arc::<RenderCache>::default(), &env, &own);
        destinations(config, repo, document).into_iter().map(move |to| task(env, own, document, to, &cache))
    });
    let render = |task: RenderRequest| {
        let own = own.clone();
        tokio::task::spawn_blocking(move || {
            let (id, destination) = (task.document.id.clone(), task.destination.clone());
            let result = render(task);
            let warning = result.as_ref().ok().and_then(|made| warnings::yields_no_object(made, &destination, &own));
            (id, destination, result, warning)
        })
    };
    let rendered: Vec<_> =
        futures::stream::iter(tasks).map(render).buffered(AT_ONCE).try_collect().await.map_err(|e| e.to_string())?;
    for (id, destination, result, warning) in rendered {
        inspection.warnings.extend(warning.map(|it| it.to_string()));
        match result {
            Ok(render_result) => {
                inspection.render_results.extend(destination.labels.map(|_| (id, destination.name, render_result)))
            }
            Err(diagnostics) => inspection.diagnostics.extend(diagnostics),
        }
    }
    inspection.diagnostics.sort();
    inspection.diagnostics.dedup();
    Ok(inspection)
}

/// A document that no configured cluster matches is still checked, unless its own spec depends on the cluster.
fn destinations(config: &Config, repo: &RepoConfig, document: &Document) -> Vec<Destination> {
    let matching = config.clusters.iter().filter(|(name, cluster)| repo.sends(document, name, &cluster.labels));
    let found: Vec<_> = matching
        .map(|(name, cluster)| Destination { name: name.clone(), labels: Some(cluster.labels.clone()) })
        .collect();
    let is_fixed = !crate::model::has_variables(&document.item.value["spec"].to_string());
    if found.is_empty() && is_fixed { vec![Destination::any()] } else { found }
}

fn task(
    env: &Arc<RenderEnv>,
    own: &Snapshot,
    document: &Arc<Document>,
    destination: Destination,
    cache: &Arc<RenderCache>,
) -> RenderRequest {
    let (env, own, document, cache) = (env.clone(), own.clone(), document.clone(), cache.clone());
    RenderRequest {
        env,
        api: None,
        document,
        destination,
        own,
        source: None,
        remotes: Default::default(),
        previous: None,
        cache,
    }
}

fn render(mut task: RenderRequest) -> Result<Arc<RenderResult>, Vec<Diagnostic>> {
    if let Some(url) = source_repo(&task.document, &task.destination, &task.env.config)? {
        let fetched = task.env.fetch_now(&(&url).into());
        task.source =
            fetched.map_err(|message| vec![task.document.diagnostic("sourceRepo", message)])?.snapshot().cloned();
    }
    task.env.clone().block_on(task.run_fetching())
}
