//! What the renders of a pull request's plan may reach.
//!
//! They have no cluster and no SOPS key, and pin no image. The branch is rendered first, and notes where it reads
//! from. A pull request may then read from those places, also at another version, and from no other.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use super::{Content, FetchError, Fetched, RenderEnv, SourceId};
use crate::{
    config::Location,
    model::{GitRef, lock},
    source::Snapshot,
};

/// Ends the error of a document that is not planned for that reason, and has no fault.
pub(crate) const NOT_REACHED: &str = "the branch reads nothing from there, so it is not fetched before the merge";

/// What the branch reads.
#[derive(Default)]
pub(crate) struct Reached {
    /// Both sides of a plan get the same.
    contents: Mutex<Fetched>,
    places: Mutex<BTreeSet<String>>,
}

pub(crate) struct Isolation {
    /// Stands for the RepoConfig's own repository.
    pub own: Snapshot,
    pub is_branch: bool,
    pub reached: Arc<Reached>,
}

impl Reached {
    /// Call it before the branch is rendered, with what the reconciler has fetched.
    pub fn begin(&self, fetched: &Fetched) {
        // What only an earlier commit of the branch read is out of reach again.
        lock(&self.places).clear();
        let usable = fetched.iter().filter(|(_, content)| content.is_ok());
        *lock(&self.contents) = usable.map(|(id, content)| (id.clone(), content.clone())).collect();
    }
}

impl Isolation {
    /// `place` is a repository, whatever its version, or a file.
    pub(super) fn admit(&self, place: &str) -> Result<(), String> {
        let mut places = lock(&self.reached.places);
        if self.is_branch {
            places.insert(place.into());
        }
        if places.contains(place) { Ok(()) } else { Err(NOT_REACHED.into()) }
    }

    pub async fn fetch(&self, id: &SourceId, env: &RenderEnv) -> Result<Content, FetchError> {
        if *id == SourceId::Repository(env.config.location.clone()) {
            return Ok(Content::Repository(self.own.clone()));
        }
        let place = match id {
            // Such a ref may be a fork's pull request.
            SourceId::Repository(Location::Git(url)) if matches!(url.reference(), GitRef::Named(name) if name.starts_with("refs/pull/")) => {
                url.to_string()
            }
            SourceId::Repository(Location::Git(url)) => url.canonical(),
            SourceId::Repository(folder) => folder.to_string(),
            SourceId::File(url) => url.clone(),
            SourceId::ChartVersion(chart) => chart.repo.clone(),
        };
        self.admit(&place).map_err(|why| format!("{id}: {why}"))?;
        let known = lock(&self.reached.contents).get(id).cloned();
        if let Some(known) = known {
            return Ok(known?);
        }
        let fetched = id.fetch(&env.repositories).await;
        if self.is_branch {
            lock(&self.reached.contents).insert(id.clone(), fetched.clone().map_err(|error| error.message));
        }
        fetched
    }
}
