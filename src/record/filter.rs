//! Which changes of the shared watch of records one RepoConfig gets.

use std::sync::Arc;

use super::Record;
use crate::{
    cluster::{Filter, Indexed},
    model::RecordName,
};

impl Indexed for Record {
    type Key = RecordName;

    fn key(&self) -> RecordName {
        self.name.clone()
    }

    fn version(&self) -> Option<u64> {
        Some(self.version)
    }
}

/// Of another RepoConfig's record, a reconciler needs only that it exists and which kinds it has on each cluster.
pub(super) struct RecordFilter {
    /// Without one, every change is admitted.
    pub repo_config: Option<Arc<str>>,
}

impl Filter for RecordFilter {
    type Item = Record;

    fn admits(&mut self, before: Option<&Record>, record: &Record, exists: bool) -> bool {
        let is_foreign = self.repo_config.as_deref().is_some_and(|own| own != record.name.repo_config());
        match before {
            Some(before) if is_foreign && exists => !has_same_kinds(before, record),
            _ => true,
        }
    }
}

fn has_same_kinds(one: &Record, other: &Record) -> bool {
    let one = one.status.inventory.iter().map(|(cluster, inventory)| (cluster, &inventory.kinds));
    let other = other.status.inventory.iter().map(|(cluster, inventory)| (cluster, &inventory.kinds));
    one.eq(other)
}
