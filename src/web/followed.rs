//! What the routes know of the RepoConfigs that this process runs.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use crate::{config::RepoConfig, reconcile::Following};

/// The RepoConfigs of this process, by name, whether it leads them or stands by.
pub(crate) type FollowedRepos = BTreeMap<String, Followed>;

#[derive(Clone)]
pub(crate) struct Followed {
    pub config: Arc<RepoConfig>,
    /// Makes the reconciler fetch now.
    pub trigger: Arc<Notify>,
    pub following: Following,
}
