//! Reading and rendering a RepoConfig with no cluster.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures::{StreamExt, TryStreamExt};

use super::warnings;
use crate::{
    applier::{Rendition, Shelf, Task, source_repo},
    config::{Config, Location, RepoConfig},
    document::Document,
    model::{ClusterName, Destination, DocumentId, Fault, HOME},
    render::{Purpose, Workshop},
    source::{Discovery, Lineup, Snapshot, no_documents, read_folder},
};

const AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct Inspection {
    pub documents: usize,
    pub renditions: Vec<(DocumentId, ClusterName, Arc<Rendition>)>,
    pub faults: Vec<Fault>,
    /// What is no fault, but is unlikely to be meant.
    pub warnings: Vec<String>,
}

/// `Err` if the repository itself cannot be had.
pub(crate) async fn inspect(config: &Config, repo: &Arc<RepoConfig>, work_dir: &Path) -> Result<Inspection, String> {
    let workshop = Arc::new(Workshop::new(repo.clone(), work_dir, Purpose::Inspect));
    let own = match &repo.location {
        Location::Git(url) => workshop.repositories.fetch(url).await,
        Location::Folder(path) => read_folder(path.clone()).await,
    };
    let (own, mut discovery) = (own.map_err(|error| error.to_string())?, Discovery::default());
    let files = discovery.update(&own, &repo.globs).map_err(|fault| fault.to_string())?;
    let mut lineup = Lineup::of(&own, files, &repo.spec.selectors, &BTreeMap::new());
    lineup.check_routes(repo.spec.repo.as_ref(), |_| false);
    let mut inspection =
        Inspection { documents: lineup.documents.len(), faults: lineup.faults.clone(), ..Default::default() };
    if lineup.is_empty() && lineup.faults.is_empty() {
        inspection.warnings.push(no_documents(lineup.unselected));
    }
    for document in lineup.valid() {
        inspection.warnings.extend(warnings::matches_no_cluster(config, repo, document).map(|it| it.to_string()));
    }
    inspection
        .faults
        .extend(lineup.valid().filter_map(|document| repo.forbids(document, &config.clusters[HOME].labels)));

    let tasks = lineup.valid().flat_map(|document| {
        let (shelf, workshop, own) = (Arc::<Shelf>::default(), &workshop, &own);
        destinations(config, repo, document).into_iter().map(move |to| task(workshop, own, document, to, &shelf))
    });
    let render = |task: Task| {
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
            Ok(rendition) => {
                inspection.renditions.extend(destination.labels.map(|_| (id, destination.name, rendition)))
            }
            Err(faults) => inspection.faults.extend(faults),
        }
    }
    inspection.faults.sort();
    inspection.faults.dedup();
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
    workshop: &Arc<Workshop>,
    own: &Snapshot,
    document: &Arc<Document>,
    destination: Destination,
    shelf: &Arc<Shelf>,
) -> Task {
    let (workshop, own, document, shelf) = (workshop.clone(), own.clone(), document.clone(), shelf.clone());
    Task {
        workshop,
        api: None,
        document,
        destination,
        own,
        source: None,
        remotes: Default::default(),
        previous: None,
        shelf,
    }
}

fn render(mut task: Task) -> Result<Arc<Rendition>, Vec<Fault>> {
    if let Some(url) = source_repo(&task.document, &task.destination, &task.workshop.config)? {
        let fetched = task.workshop.fetch_now(&(&url).into());
        task.source = fetched.map_err(|message| vec![task.document.fault("sourceRepo", message)])?.snapshot().cloned();
    }
    task.fetch_and_render()
}
