//! Applying one object, or finding out what that would change.

mod adoption;
mod applier;
mod checks;
mod dry_run;
mod update;

pub(crate) use applier::apply;
pub(crate) use dry_run::{DryRun, compare, dry_run};
