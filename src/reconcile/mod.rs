//! Keeping one RepoConfig's clusters in line with git, for `run`, `sync` and `diff`.
//!
//! One `Reconciler` owns all of a RepoConfig's state, in three parts, and never waits for I/O:
//!
//! - The `Pipeline` fetches the `Sources`, and reads and renders the `Documents`. `validate` and `render` run it alone.
//! - `Clusters` has a planner for each cluster, and starts the watches and requests that the planner asks for.
//! - The `StatusWriter` turns what the planners report into records, Events and commit statuses.
//!
//! Beside them, the `Shadow` keeps imported documents from writing while the tool that they come from still runs.
//!
//! Each part starts its own tasks, and gets their results as events of its own type.

mod argocd;
mod changes;
mod choice;
mod clusters;
mod compare;
mod context;
mod counts;
mod desired;
mod documents;
mod gates;
mod inspect;
mod mask;
mod pipeline;
pub(crate) mod preview_text;
mod progress;
mod promotions;
mod pull_requests;
mod queue;
mod reconciler;
mod rollouts;
mod run;
mod setup;
mod shadow;
mod sources;
mod status_writer;
mod steps;
mod summary;
mod tasks;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tree_simulation;

pub(crate) use crate::plan::NameOrigin;
pub(crate) use choice::{Choice, Outline};
pub(crate) use compare::{Preview, compare};
pub(crate) use context::{Following, Mode, Progress, ReconcilerContext};
pub(crate) use inspect::{FinishedRender, RenderedCommit, render_commit};
pub(crate) use run::run;
pub(crate) use status_writer::ChangeCounts;
pub(crate) use summary::Summary;
