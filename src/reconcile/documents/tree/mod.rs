//! Documents that yield documents. All that decides is pure; `super::children` applies it to the entries.

mod absence;
mod cycles;
mod find;
#[cfg(test)]
mod tests;

pub(super) use absence::{Absence, Standing, absence};
pub(super) use cycles::{dependency_faults, upstreams};
pub(super) use find::{Child, Found, Yield, default_root, find_children, root_document};

pub(super) const MOST_LEVELS: usize = 10;
const MOST_DOCUMENTS: usize = 20_000;
