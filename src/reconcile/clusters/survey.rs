//! Searching a cluster for the marks of a RepoConfig, to find objects that have lost their record.

use std::collections::BTreeSet;

use crate::{
    cluster::{self, Api},
    kinds,
    model::{ObjectId, Owner, RecordName, Resource},
};

/// What a search of one cluster for a RepoConfig's marks found.
pub(super) struct Survey {
    pub objects: Vec<(ObjectId, Owner)>,
    /// The records that members and nodes name.
    pub controlled: BTreeSet<RecordName>,
    pub is_complete: bool,
}

pub(super) async fn survey(api: &Api, resources: Vec<Resource>, repo_config: &str, is_home: bool) -> Survey {
    let ((objects, is_complete), controlled) =
        tokio::join!(cluster::survey(api, resources, repo_config), kinds::marked_records(api, is_home));
    if let Err(error) = &controlled {
        tracing::warn!("cannot look for members and nodes that lost their record: {error}");
    }
    let is_complete = is_complete && controlled.is_ok();
    let controlled = controlled.into_iter().flatten().filter(|record| record.repo_config() == repo_config).collect();
    Survey { objects, controlled, is_complete }
}
