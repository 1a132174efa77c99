//! What an earlier version read outside its own commit, so that rendering it again reads the same.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Content, RenderEnv, SourceId};
use crate::model::{Digest, ObjectId, Revisions};

/// The Secrets and ConfigMaps that a render took values from. `None` if one was missing. It is never stored.
pub(crate) type ClusterValues = BTreeMap<ObjectId, Option<Arc<Value>>>;

#[derive(Clone, Default)]
pub(crate) struct Earlier {
    /// `None` for a version that an earlier release stored. All but its `sourceRepo` is then read as it is now.
    pub sources: Option<Revisions>,
    pub source_commit: String,
    /// Empty unless this process rendered that version.
    pub cluster_values: ClusterValues,
    /// The account that the document has now, if it is still in git. It is read with in place of that version's.
    pub account: Option<Option<String>>,
}

/// `name` must hold no secret that could be guessed.
pub(super) fn revision_key(name: &str) -> String {
    format!("{:016x}", Digest::of([name]).short())
}

impl SourceId {
    /// Its key in `Revisions`.
    pub fn key(&self) -> String {
        match self {
            // As it is printed, it lacks its query.
            Self::File(url) => revision_key(url),
            _ => revision_key(&self.to_string()),
        }
    }
}

impl Earlier {
    /// What the source held for that version.
    pub async fn fetch(&self, env: &RenderEnv, id: &SourceId) -> Result<Content, String> {
        let Some(sources) = &self.sources else { return env.fetch(id).await };
        let revision = sources.get(&id.key()).ok_or_else(|| format!("that version did not read {id}"))?;
        if let Some(url) = id.git_url() {
            return Box::pin(env.repositories.fetch_revision(url, revision)).await.map(Content::Repository);
        }
        if matches!(id, SourceId::ChartVersion(_)) {
            return Ok(Content::ChartVersion(Ok(revision.clone())));
        }
        let content = env.fetch(id).await?;
        if content.revision() == *revision { Ok(content) } else { Err(format!("{id} has changed since")) }
    }
}
