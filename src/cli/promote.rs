//! `towline promote`.

use super::{Exit, act, flags::Global};
use crate::action::Action;

/// Let through the version that waits because of `manual: true`, an empty stage or a closed window
///
/// It is for that one version: a newer one waits again. A running towline acts on it at once; otherwise the next
/// `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline promote prod.manifestsync.web")]
pub(super) struct Promote {
    /// As `towline status` shows it, or any unique part of that
    record: String,
}

impl Promote {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        act::on_record(global, &self.record, Action::Promote).await
    }
}
