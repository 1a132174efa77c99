//! The desired state of one document on one cluster.

use std::sync::Arc;

use super::{Object, Policy, Release, Version};

/// All that one document wants on one cluster.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub objects: Arc<[Arc<Object>]>,
    /// The namespace of objects that name none. It is created if missing, and never deleted.
    pub default_namespace: Arc<str>,
    /// The objects that git has with `ApplyRule::Skip`. They are not among `objects`.
    pub skipped: Arc<[Arc<Object>]>,
    pub releases: Arc<[Arc<Release>]>,
    pub version: Arc<Version>,
    pub policy: Arc<Policy>,
}

impl Wanted {
    pub fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.objects, &other.objects)
            && self.default_namespace == other.default_namespace
            && self.policy == other.policy
    }

    /// The skipped objects that are created if they are missing.
    pub fn prerequisites(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.skipped.iter().filter(|object| object.rules.is_prerequisite)
    }
}
