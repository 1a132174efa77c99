//! A RepoConfig's sources: what is known of each, and fetching them.

mod fetcher;
#[cfg(test)]
mod simulation;
mod state;

pub(super) use fetcher::{Fetcher, FetcherEvent};
pub(super) use state::Sources;
