//! Looking without touching: what documents yield, and what is wrong with them.

mod conflicts;
mod inspect;
mod scope;
mod warnings;

pub(crate) use conflicts::conflicts;
pub(crate) use inspect::{Inspection, inspect, render};
