//! Looking without touching: what documents yield, and what a sync would change.

mod compare;
mod conflicts;
mod inspect;
mod mask;
mod scope;
mod warnings;

pub(crate) use compare::{Preview, compare};
pub(crate) use conflicts::conflicts;
pub(crate) use inspect::{Inspection, inspect};
