//! `towline retry`.

use super::{Exit, act, flags::Global};
use crate::action::Action;

/// Run a document's failed hooks, Jobs and objects again, or restart its halted or rolled-back rollout
///
/// A running towline acts on it at once; otherwise the next `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline retry prod.manifestsync.web
  towline retry prod.repoconfig")]
pub(super) struct Retry {
    /// As `towline status` shows it, or any unique part of that; a RepoConfig's record stands for all its documents
    record: String,
}

impl Retry {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        act::on_record(global, &self.record, Action::Retry).await
    }
}
