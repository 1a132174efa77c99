//! towline keeps Kubernetes clusters the way git says. `docs/architecture.md` is the map of these modules.

mod applier;
mod build;
mod cli;
mod cluster;
mod config;
mod daemon;
mod document;
mod github;
mod install;
mod lease;
#[cfg(test)]
mod manual;
mod metrics;
mod model;
mod net;
mod plan;
mod preview;
mod publish;
mod reconcile;
mod record;
mod registry;
mod render;
mod source;
mod steward;
#[cfg(test)]
mod stored;
mod text;
mod tool;
mod web;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
