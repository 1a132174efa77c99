//! What all the renders of one RepoConfig share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{Content, Isolation, SignedArtifact, SourceId, memo::Memo};
use crate::{
    config::RepoConfig,
    model::{Capabilities, ClusterName, Digest},
    source::Repositories,
};

const IMAGE_LOOKUPS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// `diff`, which makes do without the images that are yet to be built.
    Compare,
    /// `render` and `validate`, which also make do without a key.
    Inspect,
}

/// What `render` and `validate` are told in place of a cluster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Assumed {
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    /// What needs the network is skipped.
    pub is_offline: bool,
}

pub(crate) struct RenderEnv {
    pub config: Arc<RepoConfig>,
    pub assumed: Assumed,
    pub purpose: Purpose,
    /// Set for the renders of a pull request's plan.
    pub isolation: Option<Arc<Isolation>>,
    /// The folder for downloads that are worth keeping.
    pub cache: PathBuf,
    pub repositories: Arc<Repositories>,
    /// The repositories that hydration writes to. Only its publisher uses them.
    pub destinations: Repositories,
    /// By image reference: its digest, or `None` if the registry has no such tag.
    pub images: Memo<String, Result<Option<String>, String>>,
    pub image_permits: Semaphore,
    pub capabilities: Memo<ClusterName, Result<Arc<Capabilities>, String>>,
    /// Only the pulls that are under way. A pulled chart is kept on disk, and a failure is not kept.
    pub chart_pulls: Memo<Digest, Result<Bytes, String>>,
    /// Only those that were accepted, or are being checked.
    pub signatures: Memo<SignedArtifact, Result<(), String>>,
    remotes: Memo<SourceId, Result<Content, String>>,
}

impl std::fmt::Debug for RenderEnv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RenderEnv").field(&self.config.name).finish()
    }
}

impl RenderEnv {
    pub fn new(config: Arc<RepoConfig>, work_dir: &Path, purpose: Purpose) -> Self {
        Self {
            purpose,
            isolation: None,
            assumed: Assumed::default(),
            cache: work_dir.join(&config.name).join("cache"),
            repositories: config.repositories(work_dir).into(),
            destinations: config.destinations(work_dir),
            config,
            images: Memo::default(),
            image_permits: Semaphore::new(IMAGE_LOOKUPS_AT_ONCE),
            capabilities: Memo::default(),
            chart_pulls: Memo::default(),
            signatures: Memo::default(),
            remotes: Memo::default(),
        }
    }

    /// Forgets remote sources, image digests, and the failures to read a cluster's capabilities.
    pub fn next_round(&self) {
        self.remotes.forget_all();
        self.repositories.charts.forget_idle();
        self.forget_images();
        self.capabilities.retain(Result::is_ok);
    }

    pub fn forget_images(&self) {
        self.images.forget_all();
    }

    /// `next_round` does not do this, so that a cluster is asked nothing while nothing changes.
    pub fn forget_capabilities(&self) {
        self.capabilities.forget_all();
    }

    /// Fetches a source that no reconciler follows, such as a remote base of an earlier version.
    pub async fn fetch(&self, id: &SourceId) -> Result<Content, String> {
        let fetch = async { id.fetch(&self.repositories).await.map_err(|error| error.message) };
        self.remotes.get_or_look_up(id.clone(), Box::pin(fetch)).await
    }
}
