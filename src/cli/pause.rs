//! `towline pause` and `towline resume`.

use std::time::Duration;

use super::{Exit, act, flags::Global};
use crate::{action::Action, model::parse_duration};

#[derive(clap::Args)]
struct Target {
    /// As `towline status` shows it, or any unique part of that; a RepoConfig's record stands for all its documents
    record: String,
    /// On this cluster only
    #[arg(long, env = "TOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
}

/// Change, delete and take over nothing of a document, until it is resumed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline pause prod.manifestsync.web --for 2h --reason INC-1042
  towline pause prod.repoconfig")]
pub(super) struct Pause {
    #[command(flatten)]
    target: Target,
    /// Resume by itself after this long
    #[arg(long = "for", env = "TOWLINE_FOR", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    /// Why, for `towline status` to show
    #[arg(long, env = "TOWLINE_REASON", value_name = "TEXT")]
    reason: Option<String>,
}

/// End a pause, or else a rollback
#[derive(clap::Args)]
#[command(after_help = "Example:
  towline resume prod.manifestsync.web")]
pub(super) struct Resume {
    #[command(flatten)]
    target: Target,
}

impl Pause {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let action = Action::Pause { cluster: self.target.cluster, length: self.length, reason: self.reason };
        act::on_record(global, &self.target.record, action).await
    }
}

impl Resume {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        act::on_record(global, &self.target.record, Action::Resume { cluster: self.target.cluster }).await
    }
}
