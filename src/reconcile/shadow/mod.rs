//! Shadowing: while the tool that a repository was written for still runs, the documents imported from it write
//! nothing, and their records say what they would change. To a planner, such a document is simply paused.

mod controllers;
mod state;
mod suspensions;

pub(super) use state::{Shadow, ShadowEvent};
