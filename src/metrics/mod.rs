//! What `/metrics` reports. `docs/monitoring.md` is the contract: a name or a label is never taken away.
//!
//! Whoever does the work notes it as it happens, and all adding up is left to the scrape.

mod expose;
mod meter;

use crate::model::lock;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use expose::routes;
pub(crate) use meter::{LeaderMetrics, Meter};

static IS_CONFIG_LOADED: AtomicBool = AtomicBool::new(true);

/// Whether the config on disk is the one in force.
pub(crate) fn note_config(is_loaded: bool) {
    IS_CONFIG_LOADED.store(is_loaded, Ordering::Relaxed);
}
