//! What people ask of a record, from a command or from the page: first a pure plan, then its writes.

mod approve;
mod carry_out;
mod pause;
mod plan;
mod promote;
mod refresh;
mod retry;
mod rollback;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use approve::held_objects;
pub(crate) use carry_out::{Failure, carry_out};
pub(crate) use plan::{Plan, Refusal};
pub(crate) use refresh::plan as plan_refresh;

use crate::{
    model::{names::resolve, sanitize::one_line},
    record::{READY, Record, Status},
};

pub(crate) enum Action {
    Approve {
        keep: bool,
    },
    Pause {
        cluster: Option<String>,
        length: Option<Duration>,
        reason: Option<String>,
    },
    Resume {
        cluster: Option<String>,
    },
    Retry,
    /// Of the record's RepoConfig.
    Refresh,
    Promote,
    Rollback {
        to: Option<String>,
    },
}

/// The record that a name, or a part of one, stands for.
pub(crate) fn find<'a>(all: &'a [Record], word: &str) -> Result<&'a Record, Refusal> {
    let names: Vec<_> = all.iter().map(|record| record.name.as_str()).collect();
    let name = resolve(word, &names).map_err(Refusal::BadInput)?;
    Ok(&all[names.iter().take_while(|known| **known != name).count()])
}

pub(crate) fn plan(action: &Action, record: &Record, all: &[Record], now: Timestamp) -> Result<Plan, Refusal> {
    match action {
        Action::Approve { keep } => approve::plan(record, *keep),
        Action::Pause { cluster, length, reason } => {
            pause::plan_pause(record, all, cluster.as_deref(), *length, reason.as_deref(), now)
        }
        Action::Resume { cluster } => pause::plan_resume(record, all, cluster.as_deref(), now),
        Action::Retry => retry::plan(record, all),
        Action::Refresh => refresh::plan(all, Some(record.name.repo_config())),
        Action::Promote => promote::plan(record, all),
        Action::Rollback { to } => rollback::plan(record, all, to.as_deref(), now),
    }
}

fn ready_reason(status: &Status) -> &str {
    status.condition(READY).map_or("Unknown", |ready| &ready.reason)
}

/// For a command that would do nothing: a line on where the rollout stands, with the command that would.
fn rollout_hint(Record { name, spec, status, .. }: &Record) -> String {
    if status.rollout.as_ref().is_some_and(|it| it.rollback.is_some()) && spec.rollback.is_empty() {
        return "\nits rollback has been ended; a running towline or `towline sync` acts on that".into();
    }
    status.rollout_summary(name).map_or(String::new(), |summary| format!("\n{}", one_line(&summary.sentence())))
}
