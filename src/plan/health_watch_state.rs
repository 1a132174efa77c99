//! What one of a document's own watches of health has seen.

use std::collections::BTreeMap;

use crate::model::{Health, HealthReading, HealthWatch, ObjectId};

#[derive(Debug)]
pub(super) struct HealthWatchState {
    pub serial: u64,
    pub watch: HealthWatch,
    /// `None` until the first list.
    pub readings: Option<BTreeMap<ObjectId, HealthReading>>,
    pub failure: Option<String>,
}

impl HealthWatchState {
    pub fn failed(&self) -> Option<Health> {
        Some(Health::Progressing(format!("its health cannot be read: {}", self.failure.as_ref()?).into()))
    }
}
