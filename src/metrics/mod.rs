//! What `/metrics` reports. `docs/monitoring.md` is the contract: a name or a label is never taken away.
//!
//! Whoever does the work notes it as it happens, and all adding up is left to the scrape.

mod expose;
mod meter;
mod quota;

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering},
};

pub(crate) use expose::routes;
pub(crate) use meter::{Meter, Term};
pub(crate) use quota::note_quota;

static IS_CONFIG_LOADED: AtomicBool = AtomicBool::new(true);

/// Whether the config on disk is the one in force.
pub(crate) fn note_config(is_loaded: bool) {
    IS_CONFIG_LOADED.store(is_loaded, Ordering::Relaxed);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
