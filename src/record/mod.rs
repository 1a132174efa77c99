//! SyncRecords and their Events: the only durable state that towline writes.

mod event;
mod filter;
mod format;
#[cfg(test)]
mod fuzz;
mod held;
mod history;
mod paging;
mod rollout_summary;
mod spec;
mod state;
mod store;
mod versions;

pub(crate) use event::{Event, Severity, Subject};
pub(crate) use format::{
    ClusterRelease, ClusterStatus, Condition, Lineage, PAUSED, READY, REFRESH, RETRY, Record, SYNCED, Status, Surveyed,
    Truth, now,
};
pub(crate) use held::{HeldGroup, HeldSet, HeldStatus};
pub(crate) use history::{HistoryEntry, VersionOutcome};
pub(crate) use rollout_summary::RolloutSummary;
pub(crate) use spec::{ApprovalSpec, LONGEST_PAUSE_REASON, Pause, RecordSpec};
pub(crate) use state::{
    AWAITING_PROMOTION, FAILURES, HALTED, OUTSIDE_WINDOW, REMOVED, ROLLED_BACK, SHADOWING, State, UNHEALTHY,
};
pub(crate) use store::Store;
