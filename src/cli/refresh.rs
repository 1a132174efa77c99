//! `towline refresh`.

use super::{Exit, act, flags::Global};
use crate::action;

/// Have the running towline reload its config and fetch now, as SIGHUP does
///
/// Exits 1 if none answers.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline refresh
  towline refresh prod")]
pub(super) struct Refresh {
    /// A RepoConfig's name [default: all of them]
    #[arg(value_name = "REPOCONFIG")]
    repo_config: Option<String>,
}

impl Refresh {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let plan = action::plan_refresh(&act::records(&store).await?, self.repo_config.as_deref())?;
        act::carry_out(&store, &plan).await
    }
}
