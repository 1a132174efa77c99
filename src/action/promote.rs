//! Letting a waiting version through.

use std::collections::BTreeSet;

use super::{
    plan::{Change, Plan, Refusal, Write},
    ready_reason, rollout_hint,
};
use crate::{
    model::{RecordName, StageState, names::short_revision, sanitize::one_line},
    record::Record,
};

/// The versions that wait, or why a promotion would do nothing.
fn waiting_versions(record @ Record { name, spec, status, .. }: &Record) -> Result<Vec<&str>, String> {
    if name.document().is_none() {
        return Err(format!("{name} is a RepoConfig's record; name a document's, as `towline status` shows it"));
    }
    let versions = status.clusters.iter().map(|cluster| cluster.waiting_version.as_str());
    let versions: BTreeSet<_> = versions.filter(|version| !version.is_empty()).collect();
    if versions.is_empty() {
        let state = one_line(ready_reason(status));
        return Err(format!("no version of {name} awaits promotion; it is {state}{}", rollout_hint(record)));
    }
    if versions.iter().all(|version| spec.promoted.iter().any(|promoted| promoted == version)) {
        return Err(format!("{name} has been promoted already; a running towline or `towline sync` applies it"));
    }
    Ok(versions.into_iter().collect())
}

pub(super) fn plan(record @ Record { name, status, .. }: &Record, all: &[Record]) -> Result<Plan, Refusal> {
    let versions = waiting_versions(record).map_err(|mut why| {
        let children = all.iter().filter(|it| it.status.lineage.parent.as_ref() == Some(name));
        for child in children.filter(|child| waiting_versions(child).is_ok()) {
            why += &format!("\nits child waits: towline promote {}", child.name);
        }
        Refusal::NothingToDo(why)
    })?;
    let what = one_line(&match status.rollout_summary(name).map(|summary| (summary.state, summary.stage)) {
        Some((StageState::AwaitingPromotion, stage)) if !stage.is_empty() => format!(" to the stage {stage}"),
        Some((StageState::Empty, stage)) => format!(" past the empty stage {stage}"),
        Some((StageState::OutsideWindow, _)) => " through its closed windows".into(),
        _ => String::new(),
    });
    let mut details = Vec::new();
    for cluster in status.clusters.iter().filter(|cluster| !cluster.waiting_version.is_empty()) {
        let state = if cluster.message.is_empty() { &cluster.reason } else { &cluster.message };
        details.push(format!("On {}: {}", cluster.name, one_line(state)));
    }
    details.push("A newer version waits again.".into());
    // A document's own revision is that of what is applied.
    let own = all.iter().find(|it| it.name == RecordName::of_repo_config(name.repo_config()));
    let commit = own.map(|own| short_revision(&own.status.revision)).filter(|commit| !commit.is_empty());
    let at = commit.map_or(String::new(), |commit| format!(", as it is at the commit {commit}"));
    let change = Change::Promote { versions: versions.into_iter().map(String::from).collect() };
    Ok(Plan {
        summary: format!("Promote {name}{what}{at}."),
        details,
        command: format!("towline promote {name}"),
        writes: vec![Write::new(record, change, format!("Promoted {name}{what}."))],
    })
}
