//! towline keeps Kubernetes clusters the way git says. `docs/architecture.md` is the map of these modules.

mod action;
mod cli;
mod cluster;
mod config;
mod daemon;
mod document;
mod github;
mod import;
mod install;
mod kinds;
mod lease;
mod metrics;
mod model;
mod notify;
mod plan;
mod preview;
mod reconcile;
mod record;
mod registry;
mod render;
mod signature;
mod source;
mod sys;
mod tree;
mod web;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
