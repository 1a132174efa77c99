//! `towline retry`.

use super::{
    Exit,
    flags::Global,
    output::{one_line, print, ready_reason_and_message, rollout_hint},
    status::{list, named},
};
use crate::{
    model::StageState,
    record::{FAILURES, PAUSED, READY, RETRY, Record},
};

/// Run a document's failed hooks, Jobs and objects again, or restart its halted or rolled-back rollout
///
/// A running towline acts on it at once; otherwise the next `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline retry prod.manifestsync.web
  towline retry prod.repoconfig")]
pub(super) struct Retry {
    /// As `towline status` shows it; a RepoConfig's record stands for all its documents
    record: String,
}

fn has_failed(Record { status, .. }: &Record) -> bool {
    let reasons = status.clusters.iter().map(|cluster| &cluster.reason);
    reasons.chain(status.condition(READY).map(|ready| &ready.reason)).any(|reason| FAILURES.contains(&&**reason))
}

/// `Err` if a retry would do nothing.
fn check(record @ Record { name, status, .. }: &Record) -> Result<(), String> {
    if status.is(PAUSED) && status.clusters.iter().all(|cluster| cluster.paused) {
        return Err(format!(
            "{name} is paused, so nothing of it would run; `towline resume {name}` tells how to end that"
        ));
    }
    // Both count as failures, but were asked for or wait for another command.
    let is_back_by_command =
        status.rollout.as_ref().is_some_and(|it| it.rollback.is_some() && it.clusters.values().all(|it| it.was_ready));
    let is_at_empty_stage = status.rollout_summary(name).is_some_and(|summary| summary.state == StageState::Empty);
    if !has_failed(record) || is_back_by_command || is_at_empty_stage {
        let reason = one_line(ready_reason_and_message(status).0);
        return Err(format!("nothing of {name} has failed; it is {reason}{}", rollout_hint(record)));
    }
    Ok(())
}

impl Retry {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all = list(&store).await?;
        let record = Record::read(named(&all, &self.record)?);
        let mut failed = Vec::new();
        if record.name.document().is_some() {
            check(&record).map_err(Exit::Failed)?;
            failed.push(record.name.clone());
        } else {
            let family = all.iter().map(Record::read).filter(|it| it.name.repo_config() == record.name.repo_config());
            failed.extend(family.filter(|it| it.name.document().is_some() && check(it).is_ok()).map(|it| it.name));
        }
        if failed.is_empty() {
            let name = record.name.repo_config();
            return Err(Exit::Failed(format!(
                "no document of {name} has failed; to fetch again, run: towline refresh {name}"
            )));
        }
        for name in failed {
            store
                .request(&name, RETRY)
                .await
                .map_err(|refusal| Exit::Failed(format!("cannot retry {name}: {refusal}")))?;
            print(&format!("Asked for {name} to be tried again.\n"))?;
        }
        Ok(())
    }
}
