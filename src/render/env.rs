//! What one RepoConfig's renders may use beside the commit.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use tokio::runtime::Handle;

use super::{Content, SourceId};
use crate::{
    cluster::{self, Api},
    config::RepoConfig,
    model::{Capabilities, ClusterName, lock},
    registry,
    source::Repositories,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// `diff`, which makes do without the images that are yet to be built.
    Compare,
    /// `render` and `validate`, which also make do without a key.
    Inspect,
}

pub(crate) struct RenderEnv {
    pub config: Arc<RepoConfig>,
    pub purpose: Purpose,
    /// For downloads that are worth keeping.
    pub cache: PathBuf,
    pub repositories: Arc<Repositories>,
    /// Only `publish` uses these.
    pub destinations: Repositories,
    runtime: Handle,
    remotes: Memo<SourceId, Result<Content, String>>,
    images: Memo<String, Result<Option<String>, registry::Error>>,
    capabilities: Memo<ClusterName, Result<Arc<Capabilities>, String>>,
}

impl std::fmt::Debug for RenderEnv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Workshop").field(&self.config.name).finish()
    }
}

/// Answers that all renders share until they are forgotten. Each is worked out once, however many ask at a time.
pub(crate) struct Memo<K, V>(Mutex<BTreeMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, work_out: impl FnOnce() -> V) -> V {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_init(work_out).clone()
    }

    pub fn retain(&self, keep: impl Fn(&V) -> bool) {
        lock(&self.0).retain(|_, cell| cell.get().is_some_and(&keep));
    }
}

impl RenderEnv {
    pub fn new(config: Arc<RepoConfig>, work_dir: &std::path::Path, purpose: Purpose) -> Self {
        let (repositories, cache) = (config.repositories(work_dir).into(), work_dir.join(&config.name).join("cache"));
        Self {
            destinations: config.destinations(work_dir),
            config,
            purpose,
            cache,
            repositories,
            runtime: Handle::current(),
            remotes: Memo::default(),
            images: Memo::default(),
            capabilities: Memo::default(),
        }
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Whatever is outside the commit is looked up afresh from now on.
    pub fn next_round(&self) {
        self.remotes.retain(|_| false);
        self.forget_images();
        self.capabilities.retain(Result::is_ok);
    }

    pub fn forget_images(&self) {
        self.images.retain(|_| false);
    }

    /// The digest that a tag stands for, if it exists.
    pub(super) fn image(&self, reference: &str) -> Result<Option<String>, registry::Error> {
        let logins = self.config.spec.registry_config_file.as_deref();
        self.images.get(reference.into(), || self.block_on(registry::digest(logins, reference)))
    }

    /// Not at every round: at rest, a cluster is asked nothing.
    pub fn forget_capabilities(&self) {
        self.capabilities.retain(|_| false);
    }

    /// For a render that no followed source serves: one by `validate`, or of an earlier version.
    pub fn fetch_now(&self, id: &SourceId) -> Result<Content, String> {
        self.remotes.get(id.clone(), || self.block_on(id.fetch(&self.repositories)).map_err(|error| error.message))
    }

    pub(super) fn capabilities(&self, cluster: &ClusterName, api: &Api) -> Result<Arc<Capabilities>, String> {
        self.capabilities.get(cluster.clone(), || {
            let asked = self.block_on(cluster::capabilities(api));
            asked
                .map(Arc::new)
                .map_err(|refusal| format!("cannot read the version and APIs of the cluster {cluster}: {refusal}"))
        })
    }
}
