//! What `/metrics` reports. `docs/monitoring.md` is the contract: a name or a label is never taken away.
//!
//! Whoever does the work notes it as it happens, and all adding up is left to the scrape.

mod expose;
mod repo_metrics;

pub(crate) use expose::routes;
pub(crate) use repo_metrics::{LeaderMetrics, RepoMetrics, note_config};
