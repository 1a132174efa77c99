//! The watch on one kind, and whether its objects are known.

use crate::model::{Failure, Resource};

#[derive(Debug)]
pub(super) struct Watch {
    pub resource: Resource,
    pub serial: u64,
    pub has_all_objects: bool,
    pub state: WatchState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WatchState {
    Starting,
    Current,
    Interrupted,
    Lost(Failure),
}

/// Whether the objects of a kind are known.
pub(super) enum CacheState {
    /// The objects are known. That includes a kind whose CRD is gone, which has none.
    Synced,
    /// A list or API discovery is under way.
    Pending,
    /// The objects cannot be known, for this reason.
    Unavailable(String),
}
