//! Running again what has failed.

use super::{
    plan::{Change, Plan, Refusal, Write},
    ready_reason, rollout_hint,
};
use crate::{
    model::{StageState, names::counted, sanitize::one_line},
    record::{FAILURES, PAUSED, READY, Record},
};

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
        let reason = one_line(ready_reason(status));
        return Err(format!("nothing of {name} has failed; it is {reason}{}", rollout_hint(record)));
    }
    Ok(())
}

pub(super) fn plan(record @ Record { name, .. }: &Record, all: &[Record]) -> Result<Plan, Refusal> {
    let repo_config = name.repo_config();
    let mut failed = Vec::new();
    if name.document().is_some() {
        check(record).map_err(Refusal::NothingToDo)?;
        failed.push(record);
    } else {
        let family = all.iter().filter(|it| it.name.repo_config() == repo_config);
        failed.extend(family.filter(|it| it.name.document().is_some() && check(it).is_ok()));
    }
    let summary = match failed[..] {
        [] => {
            return Err(Refusal::NothingToDo(format!(
                "no document of {repo_config} has failed; to fetch again, run: towline refresh {repo_config}"
            )));
        }
        [only] => format!("Try {} again.", only.name),
        _ => format!("Try {} of {repo_config} again.", counted(failed.len(), "document")),
    };
    let mut details = Vec::new();
    let mut writes = Vec::new();
    for record @ Record { name, status, .. } in failed {
        let what = match status.rollout_summary(name).is_some_and(|summary| summary.has_failed()) {
            true => "its rollout starts again, with the version that failed",
            false => "its failed hooks, Jobs and objects run again",
        };
        details.push(format!("{name} is {}: {what}.", one_line(ready_reason(status))));
        writes.push(Write::new(record, Change::Retry, format!("Asked for {name} to be tried again.")));
    }
    Ok(Plan { summary, details, command: format!("towline retry {name}"), writes })
}
