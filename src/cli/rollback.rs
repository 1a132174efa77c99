//! `towline rollback`.

use super::{Exit, act, flags::Global};
use crate::action::Action;

/// Return a document to an earlier version, without a commit
///
/// It lasts until what git gives for the document changes, or until `towline resume`. A running towline acts on it at
/// once; otherwise the next `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline rollback prod.manifestsync.web
  towline rollback prod.manifestsync.web --to 4f2a9c1")]
pub(super) struct Rollback {
    /// As `towline status` shows it, or any unique part of that
    record: String,
    /// A commit that `towline history` lists [default: the last Ready version before this one]
    #[arg(long, env = "TOWLINE_TO", value_name = "COMMIT")]
    to: Option<String>,
}

impl Rollback {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        act::on_record(global, &self.record, Action::Rollback { to: self.to }).await
    }
}
