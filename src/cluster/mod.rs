//! Talking to clusters: connecting, discovery, watches, and carrying out the planner's requests.

mod api;
mod apply;
mod body;
mod connect;
mod discovery;
mod fields;
mod fleet;
mod kubeconfig;
mod lists;
mod merge;
mod owners;
mod placeholders;
mod probe;
mod refusal;
mod remove;
mod scrub;
mod survey;
mod watch;

pub(crate) use api::{Api, Query};
pub(crate) use apply::{Rehearsal, apply, rehearse};
pub(crate) use connect::{Connection, open};
pub(crate) use discovery::{capabilities, discover};
pub(crate) use fleet::{Fleet, Link, Members};
pub(crate) use probe::probe;
pub(crate) use refusal::Refusal;
pub(crate) use remove::remove;
pub(crate) use survey::{each_metadata, survey};
pub(crate) use watch::{Scope, follow, follow_named};
