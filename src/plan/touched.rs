//! The documents that something has happened to, kept so that no step has to look at all of them.

use std::collections::BTreeSet;

use crate::model::RecordName;

#[derive(Default)]
pub(super) struct Touched {
    /// Their reports or inventories may have changed.
    pub unreported: BTreeSet<RecordName>,
    /// They may have an entry whose turn it is.
    pub may_be_due: BTreeSet<RecordName>,
}

impl Touched {
    pub fn insert(&mut self, record: RecordName) {
        self.may_be_due.insert(record.clone());
        self.unreported.insert(record);
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = RecordName>) {
        for record in records {
            self.insert(record);
        }
    }
}
