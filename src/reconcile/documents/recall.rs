//! Rendering again the versions that an earlier process applied, so that they are repaired while a newer one waits.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    remembered::{Definition, Remembered},
    state::DocumentEvent,
};
use crate::{
    cluster::Api,
    config::Location,
    document::Document,
    kinds::{RenderRequest, RenderResult, source_repo},
    model::{
        AppliedVersion, ClusterName, Destination, DocumentId, Inventory, Labels, RecordName, Version,
        names::short_revision, summarise,
    },
    reconcile::tasks::Tasks,
    render::{Earlier, Remotes, RenderEnv, SourceId},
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
    /// For a child, which is in no file: its version in force, if it has one.
    pub child: Option<Option<Arc<Document>>>,
    /// As in `Earlier`.
    pub account: Option<Option<String>>,
    pub destination: Destination,
    pub own: Snapshot,
    pub newest: Option<Arc<RenderResult>>,
    pub remembered: Vec<Remembered>,
    /// The rest is for rendering the documents that defined it.
    pub newest_definers: BTreeMap<RecordName, Arc<RenderResult>>,
    pub root: Option<DocumentId>,
    pub home: Option<Api>,
    pub home_labels: Labels,
    pub tasks: Tasks<DocumentEvent>,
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
                    let way_out = "it is frozen until that can be had again, or until the new version is applied";
                    recalled.failure = Some(format!("{}; {way_out}", cannot_be_had(version, &why)));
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
        // Of a version that an earlier release stored, no more is known than its digest.
        match self.newest.as_ref().filter(|newest| newest.wanted.version.digest == version.digest) {
            Some(newest) if rendered.is_err() && !version.is_complete() => Ok(newest.clone()),
            _ => rendered,
        }
    }

    /// With `is_recall` it is what the cluster has, and otherwise it is about to be applied anew.
    pub async fn render_from_git(&self, version: &Version, is_recall: bool) -> Result<Arc<RenderResult>, String> {
        // This cluster may have had at another commit what another cluster had at that one.
        let is_of_another = version.is_complete() && version.cluster != *self.destination.name;
        let fits = |known: &Version| known.id == version.id && (!is_of_another || known.has_same_commits(version));
        let remembered = self.remembered.iter().find(|known| fits(&known.version));
        let from = remembered.map_or(version, |known| &known.version);
        let own = self.own_at(&from.commit).await?;
        let definition = match remembered.and_then(|known| known.definition.clone()) {
            Some(definition) => definition,
            None => Box::pin(self.definition(from, &own)).await?,
        };
        let earlier = Earlier {
            sources: from.is_complete().then(|| from.sources.clone()),
            source_commit: from.source_commit.clone(),
            cluster_values: remembered.map(|known| known.cluster_values.clone()).unwrap_or_default(),
            account: self.account.clone(),
        };
        let request = self.request(definition, self.destination.clone(), own, earlier).await?;
        let request = RenderRequest { is_recall, definers: from.definers.clone(), ..request };
        let render = Box::pin(request.run_fetching()).await.map_err(|diagnostics| summarise(&diagnostics))?;
        if !is_as_stored(&render.wanted.version, version, is_recall) {
            return Err("that commit now gives other objects, since something outside git has changed".into());
        }
        Ok(render)
    }

    /// The RepoConfig's own repository.
    pub(super) async fn own_at(&self, commit: &str) -> Result<Snapshot, String> {
        match &self.env.config.location {
            _ if self.own.revision() == commit => Ok(self.own.clone()),
            Location::Git(url) => Box::pin(self.env.repositories.fetch_revision(url, commit)).await,
            Location::Folder(_) => Err("a folder has no earlier versions".into()),
        }
    }

    pub(super) async fn request(
        &self,
        Definition { document, inherited }: Definition,
        destination: Destination,
        own: Snapshot,
        earlier: Earlier,
    ) -> Result<RenderRequest, String> {
        let config = &self.env.config;
        // The RepoConfig may have been given narrower limits since.
        if let Some(refusal) = config.forbids(&document, &self.home_labels) {
            return Err(refusal.to_string());
        }
        let mut source = None;
        if let Some(url) = source_repo(&document, &destination, config).map_err(|found| summarise(&found))? {
            let revision = match &earlier.sources {
                Some(sources) => sources.get(&SourceId::from(&url).key()),
                None => Some(&earlier.source_commit),
            };
            let revision = revision.ok_or_else(|| format!("that version did not read {url}"))?;
            source = Some(Box::pin(self.env.repositories.fetch_revision(&url, revision)).await?);
        }
        Ok(RenderRequest {
            env: self.env.clone(),
            api: Some(self.api.clone()),
            logins: self.logins.clone(),
            document,
            destination,
            own,
            source,
            remotes: Remotes::recalling(earlier),
            inventory: Some(self.inventory.clone()),
            rereads_releases: true,
            is_recall: true,
            definers: Vec::new(),
            inherited,
            previous: None,
            cache: Arc::default(),
        })
    }
}

pub(super) fn cannot_be_had(version: &Version, why: &str) -> String {
    format!("its version of {} cannot be had: {why}", short_revision(&version.commit))
}

/// Whether a render from the commits of `stored` gave that very version.
fn is_as_stored(rendered: &Version, stored: &Version, is_recall: bool) -> bool {
    if is_recall && rendered.digest != stored.digest {
        return false;
    }
    if rendered.id == stored.id {
        return true;
    }
    if !stored.is_complete() {
        // All but its `sourceRepo` was read as it is now.
        return rendered.digest == stored.digest || rendered.sources.values().all(|it| *it == stored.source_commit);
    }
    // The same commits may well give other objects for another cluster.
    rendered.cluster != stored.cluster
}
