//! Talking to clusters: connecting, discovery, watches, and carrying out the planner's requests.

mod api;
mod api_error;
mod apply;
mod batch;
mod body;
mod connect;
mod discovery;
mod empty_values;
mod fields;
mod fleet;
mod index;
mod keyed_lists;
mod kubeconfig;
mod list;
mod merge;
mod owners;
mod probe;
mod remove;
mod scrub;
mod shared_watch;
mod survey;
mod watch;

pub(crate) use api::{Api, Query};
pub(crate) use api_error::ApiError;
pub(crate) use apply::{DryRun, apply, dry_run};
pub(crate) use connect::{Connection, open};
pub(crate) use discovery::{capabilities, discover};
pub(crate) use fleet::{ConnectionState, Fleet, Members};
pub(crate) use index::{Filter, Indexed};
pub(crate) use list::Scope;
pub(crate) use probe::probe;
pub(crate) use remove::remove;
pub(crate) use shared_watch::Subscription;
pub(crate) use survey::{each_metadata, survey};
pub(crate) use watch::{follow, follow_named};
