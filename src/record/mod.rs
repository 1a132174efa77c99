//! SyncRecords and their Events: the only durable state that towline writes.

mod event;
mod filter;
mod format;
#[cfg(test)]
mod fuzz;
mod history;
mod paging;
mod rollout_summary;
mod state;
mod store;
mod versions;

pub(crate) use event::{Event, Severity, Subject};
pub(crate) use format::{
    ApprovalSpec, ClusterRelease, ClusterStatus, Condition, HeldGroup, HeldSet, HeldStatus, LONGEST_PAUSE_REASON,
    Lineage, PAUSED, Pause, READY, REFRESH, RETRY, Record, RecordSpec, SYNCED, Status, Surveyed, Truth, now,
};
pub(crate) use history::{HistoryEntry, VersionOutcome};
pub(crate) use rollout_summary::RolloutSummary;
pub(crate) use state::{
    AWAITING_PROMOTION, FAILURES, HALTED, OUTSIDE_WINDOW, REMOVED, ROLLED_BACK, SHADOWING, State, UNHEALTHY,
};
pub(crate) use store::Store;
