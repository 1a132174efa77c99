//! Rendering again the versions that an earlier process applied, so that they are repaired while a newer one waits.

use std::{collections::BTreeSet, sync::Arc};

use super::{mailbox::Message, reconciler::Reconciler};
use crate::model::names::short_revision;
use crate::{
    cluster::Api,
    config::Location,
    document::parse_documents,
    kinds::{RenderRequest, RenderResult, source_repo},
    model::{AppliedVersion, ClusterName, Destination, DocumentId, GitRef, RecordName, RepoUrl, Version, summarise},
    render::RenderEnv,
    source::Snapshot,
};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Recall {
    #[default]
    Idle,
    Running,
    Failed,
}

impl Recall {
    /// Whether there is a failure to try again.
    pub fn allow_retry(&mut self) -> bool {
        let has_failed = *self == Self::Failed;
        if has_failed {
            *self = Self::Idle;
        }
        has_failed
    }
}

pub(super) struct Recalled {
    record: RecordName,
    cluster: ClusterName,
    /// Newest first.
    render_results: Vec<Arc<RenderResult>>,
    /// Why the next version could not be rendered.
    failure: Option<String>,
}

/// All that rendering a document at another commit needs.
struct EarlierRender {
    env: Arc<RenderEnv>,
    api: Api,
    id: DocumentId,
    destination: Destination,
    own: Snapshot,
    newest: Option<Arc<RenderResult>>,
}

impl Reconciler {
    pub fn recall_versions(&mut self, records: &BTreeSet<RecordName>) {
        let Some(commit) = &self.commit else { return };
        for (cluster, site) in &self.sites {
            for record in records {
                let Some(versions) = site.planner.versions_to_recall(record).map(<[_]>::to_vec) else { continue };
                let Some(document) = self.documents.get_mut(record) else { continue };
                let Some(render) = document.renders.get_mut(cluster) else { continue };
                let Some(destination) = render.destination.clone() else { continue };
                if render.recall != Recall::Idle {
                    continue;
                }
                render.recall = Recall::Running;
                let earlier = EarlierRender {
                    env: self.env.clone(),
                    api: site.connection.api.clone(),
                    id: document.id.clone(),
                    destination,
                    own: commit.snapshot.clone(),
                    newest: render.last.clone(),
                };
                self.mailbox.spawn(earlier.render_all(record.clone(), versions));
            }
        }
    }

    pub fn recalled(&mut self, Recalled { record, cluster, render_results, failure }: Recalled) {
        let Some(render) = self.documents.get_mut(&record).and_then(|it| it.renders.get_mut(&cluster)) else { return };
        render.recall = if failure.is_some() { Recall::Failed } else { Recall::Idle };
        if let Some(site) = self.sites.get_mut(&cluster) {
            site.recall(&record, render_results, failure);
        }
        self.dirty.insert(record);
    }
}

impl EarlierRender {
    async fn render_all(self, record: RecordName, versions: Vec<AppliedVersion>) -> Message {
        let cluster = self.destination.name.clone();
        let mut recalled = Recalled { record, cluster, render_results: Vec::new(), failure: None };
        let failure = Some("towline failed while rendering its version in force; please report it".into());
        let crashed = Recalled {
            record: recalled.record.clone(),
            cluster: recalled.cluster.clone(),
            render_results: Vec::new(),
            failure,
        };
        let work = move || {
            for AppliedVersion { version, .. } in &versions {
                match self.render(version) {
                    Ok(render_result) => recalled.render_results.push(render_result),
                    Err(why) => {
                        recalled.failure =
                            Some(format!("its version of {} cannot be had: {why}", short_revision(&version.commit)));
                        break;
                    }
                }
            }
            recalled
        };
        Message::Recalled(Box::new(tokio::task::spawn_blocking(work).await.unwrap_or(crashed)))
    }

    fn render(&self, version: &Version) -> Result<Arc<RenderResult>, String> {
        if let Some(newest) = self.newest.as_ref().filter(|newest| newest.wanted.version.is_same_as(version)) {
            return Ok(newest.clone());
        }
        let rendered = self.render_from_git(version);
        // With the old commit gone, the newest render is still right for all that holds no secret value.
        match self.newest.as_ref().filter(|newest| newest.wanted.version.digest == version.digest) {
            Some(newest) if rendered.is_err() => Ok(newest.clone()),
            _ => rendered,
        }
    }

    fn render_from_git(&self, version: &Version) -> Result<Arc<RenderResult>, String> {
        let config = &self.env.config;
        let own = match &config.location {
            _ if self.own.revision() == version.commit => self.own.clone(),
            Location::Git(url) => self.fetch_commit(url, &version.commit)?,
            Location::Folder(_) => return Err("a folder has no earlier versions".into()),
        };
        let path = &version.path;
        let found = own.find(path).map_err(|error| format!("{path}: {error}"))?.ok_or(format!("{path} is missing"))?;
        let bytes = own.read(found.entry).map_err(|error| format!("{path}: {error}"))?;
        let parsed = parse_documents(path, &bytes).into_iter().find(|parsed| parsed.id.as_ref() == Some(&self.id));
        let document =
            parsed.ok_or(format!("{path} lacks the document"))?.read.map_err(|diagnostics| summarise(&diagnostics))?;
        let source =
            match source_repo(&document, &self.destination, config).map_err(|diagnostics| summarise(&diagnostics))? {
                Some(url) => Some(self.fetch_commit(&url, &version.source_commit)?),
                None => None,
            };
        let task = RenderRequest {
            env: self.env.clone(),
            api: Some(self.api.clone()),
            document,
            destination: self.destination.clone(),
            own,
            source,
            remotes: Default::default(),
            previous: None,
            cache: Arc::default(),
        };
        let render_result = self.env.block_on(task.run_fetching()).map_err(|diagnostics| summarise(&diagnostics))?;
        if render_result.wanted.version.digest != version.digest {
            return Err("that commit now gives other objects".into());
        }
        Ok(render_result)
    }

    fn fetch_commit(&self, url: &RepoUrl, commit: &str) -> Result<Snapshot, String> {
        let url: RepoUrl = format!("{}?sha={commit}", url.with_reference(GitRef::Head)).parse()?;
        self.env.block_on(self.env.repositories.fetch(&url)).map_err(|error| error.to_string())
    }
}
