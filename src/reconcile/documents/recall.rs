//! Rendering again the versions that an earlier process applied, so that they are repaired while a newer one waits.

use std::sync::Arc;

use crate::{
    cluster::Api,
    config::Location,
    document::{Document, parse_documents},
    kinds::{RenderRequest, RenderResult, source_repo},
    model::{
        AppliedVersion, ClusterName, Destination, DocumentId, Inventory, RecordName, RepoUrl, Version,
        names::short_revision, summarise,
    },
    render::{Remotes, RenderEnv},
    source::Snapshot,
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum RecallState {
    Running,
    /// It is tried again after the next fetch.
    Failed,
}

pub(in crate::reconcile) struct Recalled {
    pub record: RecordName,
    pub cluster: ClusterName,
    /// Newest first.
    pub render_results: Vec<Arc<RenderResult>>,
    /// Why the next version could not be rendered.
    pub failure: Option<String>,
}

/// All that rendering a document at another commit needs.
pub(super) struct RecallRequest {
    pub env: Arc<RenderEnv>,
    pub api: Api,
    /// As in `RenderRequest`.
    pub logins: Option<Api>,
    pub inventory: Inventory,
    pub id: DocumentId,
    /// For a child, which is in no file: its version in force, if it has one. That does unless it has changed since.
    pub child: Option<Option<Arc<Document>>>,
    pub destination: Destination,
    pub own: Snapshot,
    pub newest: Option<Arc<RenderResult>>,
}

impl RecallRequest {
    /// Stops at the first version that cannot be rendered.
    pub async fn run(self, record: RecordName, versions: Vec<AppliedVersion>) -> Recalled {
        let cluster = self.destination.name.clone();
        let mut recalled = Recalled { record, cluster, render_results: Vec::new(), failure: None };
        for AppliedVersion { version, .. } in &versions {
            match self.render(version).await {
                Ok(render_result) => recalled.render_results.push(render_result),
                Err(why) => {
                    let commit = short_revision(&version.commit);
                    recalled.failure = Some(format!("its version of {commit} cannot be had: {why}"));
                    break;
                }
            }
        }
        recalled
    }

    async fn render(&self, version: &Version) -> Result<Arc<RenderResult>, String> {
        if let Some(newest) = self.newest.as_ref().filter(|newest| newest.wanted.version.is_same_as(version)) {
            return Ok(newest.clone());
        }
        let rendered = Box::pin(self.render_from_git(version, true)).await;
        // With the old commit gone, the newest render is still right for all that holds no secret value.
        match self.newest.as_ref().filter(|newest| newest.wanted.version.digest == version.digest) {
            Some(newest) if rendered.is_err() => Ok(newest.clone()),
            _ => rendered,
        }
    }

    /// With `is_recall` it is what the cluster has, and otherwise it is about to be applied anew.
    pub async fn render_from_git(&self, version: &Version, is_recall: bool) -> Result<Arc<RenderResult>, String> {
        let config = &self.env.config;
        let own = match &config.location {
            _ if self.own.revision() == version.commit => self.own.clone(),
            Location::Git(url) => self.fetch_commit(url, &version.commit).await?,
            Location::Folder(_) => return Err("a folder has no earlier versions".into()),
        };
        let (snapshot, path, id) = (own.clone(), version.path.clone(), self.id.clone());
        let document = match &self.child {
            Some(in_force) => in_force.clone().ok_or("no render defines the document")?,
            None => {
                let read = tokio::task::spawn_blocking(move || read_document(&snapshot, &path, &id)).await;
                read.map_err(|_| "towline failed while reading it; please report it")??
            }
        };
        let source_repo = source_repo(&document, &self.destination, config).map_err(|found| summarise(&found))?;
        let source = match source_repo {
            Some(url) => Some(self.fetch_commit(&url, &version.source_commit).await?),
            None => None,
        };
        let request = RenderRequest {
            env: self.env.clone(),
            api: Some(self.api.clone()),
            logins: self.logins.clone(),
            document,
            destination: self.destination.clone(),
            own,
            source,
            remotes: Remotes::recalling(&version.source_commit),
            inventory: Some(self.inventory.clone()),
            rereads_releases: true,
            is_recall,
            previous: None,
            cache: Arc::default(),
        };
        let render_result = request.run_fetching().await.map_err(|diagnostics| summarise(&diagnostics))?;
        if is_recall && render_result.wanted.version.digest != version.digest {
            return Err("that commit now gives other objects".into());
        }
        Ok(render_result)
    }

    async fn fetch_commit(&self, url: &RepoUrl, commit: &str) -> Result<Snapshot, String> {
        self.env.repositories.fetch(&url.at_revision(commit)?).await.map_err(|error| error.to_string())
    }
}

fn read_document(snapshot: &Snapshot, path: &str, id: &DocumentId) -> Result<Arc<Document>, String> {
    let found = snapshot.find(path).map_err(|error| format!("{path}: {error}"))?.ok_or(format!("{path} is missing"))?;
    let bytes = snapshot.read(found.entry).map_err(|error| format!("{path}: {error}"))?;
    let parsed = parse_documents(path, &bytes).into_iter().find(|parsed| parsed.id.as_ref() == Some(id));
    parsed.ok_or(format!("{path} lacks the document"))?.read.map_err(|diagnostics| summarise(&diagnostics))
}
