//! What a document keeps in memory about Helm hooks that come with no real release.

use std::time::Instant;

/// A release that has install-only or upgrade-only hooks.
#[derive(Debug)]
pub(super) struct ReleaseState {
    /// A hash of all the release's objects, with no secret value.
    pub version: String,
    pub check: ReleaseCheck,
}

/// Whether the cluster has been looked at since towline started.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ReleaseCheck {
    Due,
    InFlight,
    Failed(String, Instant),
    Done,
}
