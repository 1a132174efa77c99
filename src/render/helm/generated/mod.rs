//! Keeping what a chart generates, such as passwords and certificates, from one revision to the next.
//!
//! Beside the real render there is a *probe*, in which each function that generates something is replaced with a
//! stand-in (`stand_ins`). Where the two differ, a text has a *hole* (`segments`). A hole's stand-in says what kind of
//! value it is, and changes when git gives other arguments for it, so its digest is the value's *recipe*. Each hole is
//! matched with the value that the revision before had there (`capture`, `labels`), and `keep` decides which
//! values stay.

mod capture;
mod fields;
mod keep;
mod labels;
mod segments;
mod stand_ins;
#[cfg(test)]
mod tests;

pub(super) use fields::{Fields, FindOptions, RandomNames, recipes};
pub(super) use keep::{Earlier, Kept, Mode, keep};
pub(super) use stand_ins::{Generators, at_later_time, with_stand_ins};
