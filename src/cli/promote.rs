//! `towline promote`.

use std::collections::BTreeSet;

use super::{
    Exit,
    flags::Global,
    output::{one_line, print, ready_reason_and_message, rollout_hint},
    status::{list, named},
};
use crate::{model::StageState, record::Record};

/// Let through the version that waits because of `manual: true`, an empty stage or a closed window
///
/// It is for that one version: a newer one waits again. A running towline acts on it at once; otherwise the next
/// `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline promote prod.manifestsync.web")]
pub(super) struct Promote {
    /// As `towline status` shows it
    record: String,
}

/// The versions that wait, or why a promotion would do nothing.
fn waiting_versions(record @ Record { name, spec, status, .. }: &Record) -> Result<Vec<&str>, String> {
    if name.document().is_none() {
        return Err(format!("{name} is a RepoConfig's record; name a document's, as `towline status` shows it"));
    }
    let versions = status.clusters.iter().map(|cluster| cluster.waiting_version.as_str());
    let versions: BTreeSet<_> = versions.filter(|version| !version.is_empty()).collect();
    if versions.is_empty() {
        let state = one_line(ready_reason_and_message(status).0);
        return Err(format!("no version of {name} awaits promotion; it is {state}{}", rollout_hint(record)));
    }
    if versions.iter().all(|version| spec.promoted.iter().any(|promoted| promoted == version)) {
        return Err(format!("{name} has been promoted already; a running towline or `towline sync` applies it"));
    }
    Ok(versions.into_iter().collect())
}

impl Promote {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all = list(&store).await?;
        let record = Record::read(named(&all, &self.record)?);
        let versions = waiting_versions(&record).map_err(|mut why| {
            let children =
                all.iter().map(Record::read).filter(|it| it.status.lineage.parent.as_ref() == Some(&record.name));
            for child in children.filter(|child| waiting_versions(child).is_ok()) {
                why += &format!("\nits child waits: towline promote {}", child.name);
            }
            Exit::Failed(why)
        })?;
        let name = &record.name;
        let promoted = store.promote(name, &versions).await;
        promoted.map_err(|refusal| Exit::Failed(format!("cannot promote {name}: {refusal}")))?;
        let what = match record.status.rollout_summary(name).map(|summary| (summary.state, summary.stage)) {
            Some((StageState::AwaitingPromotion, stage)) if !stage.is_empty() => format!(" to the stage {stage}"),
            Some((StageState::Empty, stage)) => format!(" past the empty stage {stage}"),
            Some((StageState::OutsideWindow, _)) => " through its closed windows".into(),
            _ => String::new(),
        };
        print(&format!("Promoted {name}{}.\n", one_line(&what)))
    }
}
