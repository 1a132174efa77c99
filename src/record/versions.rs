//! The versions that a record names, and that may have to be rendered again.

use super::Status;
use crate::model::Version;

impl Status {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        let applied = self.inventory.values().flat_map(|inventory| &inventory.versions).map(|it| &it.version);
        let of_rollout = self.rollout.iter().flat_map(|state| {
            let of_clusters = state.clusters.values().flat_map(|progress| [&progress.given, &progress.fallback]);
            of_clusters.chain([&state.rollback, &state.last_done]).flatten()
        });
        applied.chain(of_rollout).chain(self.history.iter().map(|entry| &entry.version))
    }
}
