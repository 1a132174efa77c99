//! GitHub's API: an App's tokens, pull requests, comments and commit statuses.

mod api;
mod app;
mod error;
mod key;
mod merge;
mod pull_request;
mod pulls;
pub(crate) mod quota;
mod reviews;
mod session;
mod statuses;

pub(crate) use app::{App, Permissions, default_api_url};
pub(crate) use error::Error;
pub(crate) use key::Key;
pub(crate) use pull_request::{Proposal, State, Waiting};
pub(crate) use pulls::Pulls;
pub(crate) use reviews::{Comment, KnownPulls, OpenPull, Reviews};
pub(crate) use session::Credential;
pub(crate) use statuses::{CommitState, Statuses};
