//! Making a plan's writes.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::plan::{Change, Plan, Write};
use crate::{
    cluster::ApiError,
    model::{RecordName, Version},
    record::{self, ApprovalSpec, HistoryEntry, Pause, REFRESH, RETRY, Record, Store},
};

/// How long a running towline has to acknowledge a refresh.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

pub(crate) struct Failure {
    pub message: String,
    /// The cluster's refusal. With none, the writes were made, and no running towline answered.
    pub error: Option<ApiError>,
}

/// Adds what was done to `report`, also if a later write fails.
pub(crate) async fn carry_out(store: &Store, plan: &Plan, report: &mut String) -> Result<(), Failure> {
    let mut refreshes = Vec::new();
    for write in &plan.writes {
        match make(store, write).await.map_err(|error| failure(write, error))? {
            Made::Done(text) => *report += &format!("{text}\n"),
            Made::Asked(id) => refreshes.push((write, id)),
        }
    }
    let answers = refreshes.iter().map(|(write, id)| is_answered(store, &write.record, id));
    let answers = futures::future::join_all(answers).await;
    let mut silent = Vec::new();
    for ((write, _), answer) in refreshes.iter().zip(answers) {
        match answer.map_err(|error| failure(write, error))? {
            true => *report += &format!("{}\n", write.done),
            false => silent.push(write.record.repo_config()),
        }
    }
    if silent.is_empty() {
        return Ok(());
    }
    let message = format!(
        "no running towline answered for {} within {} s; start `towline run`, or run `towline sync`",
        silent.join(", "),
        TIMEOUT.as_secs()
    );
    if silent.len() == refreshes.len() {
        return Err(Failure { message, error: None });
    }
    // Some RepoConfigs may be kept by `towline sync` alone.
    tracing::warn!("{message}");
    Ok(())
}

enum Made {
    Done(String),
    /// The id of a request that a running towline must acknowledge.
    Asked(String),
}

async fn make(store: &Store, Write { record: name, change, done, .. }: &Write) -> Result<Made, ApiError> {
    let now = Timestamp::now();
    match change {
        Change::Approve { keep, sets } => {
            let approval = ApprovalSpec { id: now.to_string(), keep: *keep, sets: sets.clone() };
            store.change_spec(name, json!({"approval": approval})).await?;
        }
        Change::Pause { cluster, length, reason } => {
            let until = pause(store, name, cluster.as_deref(), *length, reason.clone()).await?;
            let end = until.map_or("`towline resume`".into(), |until| until.to_string());
            return Ok(Made::Done(format!("{done} until {end}.")));
        }
        Change::Resume { cluster: Some(cluster) } => {
            store.change_spec(name, json!({"clusterPauses": {cluster: null}})).await?;
        }
        Change::Resume { cluster: None } => {
            store.change_spec(name, json!({"pause": null, "clusterPauses": null})).await?;
        }
        Change::Retry => {
            store.request(name, RETRY).await?;
        }
        Change::Refresh => return store.request(name, REFRESH).await.map(Made::Asked),
        Change::Promote { versions } => {
            store.promote(name, &versions.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        }
        Change::Rollback { id, commit } => {
            let version = Version { id: id.clone(), commit: commit.clone(), ..Version::default() };
            let request = HistoryEntry { version, ..HistoryEntry::default() }.rollback_request(now);
            store.set_rollback(name, Some(&request)).await?;
        }
        Change::EndRollback => store.set_rollback(name, None).await?,
    }
    Ok(Made::Done(done.clone()))
}

fn failure(Write { record: name, change, .. }: &Write, error: ApiError) -> Failure {
    let what = match change {
        Change::Approve { .. } => format!("approve {name}"),
        Change::Pause { .. } | Change::Resume { .. } | Change::EndRollback => format!("change the record {name}"),
        Change::Retry => format!("retry {name}"),
        Change::Refresh => format!("refresh {}", name.repo_config()),
        Change::Promote { .. } => format!("promote {name}"),
        Change::Rollback { .. } => format!("roll {name} back"),
    };
    Failure { message: format!("cannot {what}: {error}"), error: Some(error) }
}

/// Gives the time at which the pause ends by itself.
async fn pause(
    store: &Store,
    name: &RecordName,
    cluster: Option<&str>,
    length: Option<Duration>,
    reason: Option<String>,
) -> Result<Option<Timestamp>, ApiError> {
    // In an incident, a missing name must not keep the pause from being made.
    let by = store.user().await.unwrap_or_else(|error| {
        tracing::warn!("the pause will not say who made it, since the cluster does not tell: {error}");
        None
    });
    let since = record::now();
    // Times are kept in whole seconds, and a pause must not end early.
    let until = length.and_then(|length| since.checked_add(Duration::from_secs(length.as_secs() + 1)).ok());
    let pause = Pause { since: Some(since), until, by, reason };
    let patch = match cluster {
        Some(cluster) => json!({"clusterPauses": {cluster: pause}}),
        None => json!({"pause": pause}),
    };
    let spec = store.change_spec(name, patch).await?.spec;
    if !spec.pause.iter().chain(spec.cluster_pauses.values()).any(|stored| *stored == pause) {
        tracing::warn!(
            "the cluster's SyncRecord CRD is too old to keep who paused and why; `towline install` has the new one"
        );
    }
    Ok(until)
}

async fn is_answered(store: &Store, name: &RecordName, id: &str) -> Result<bool, ApiError> {
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        // Someone else may have asked again since.
        let has_answer =
            |record: Record| record.status.refreshed == id || record.status.refreshed == record.spec.refresh;
        if store.find(name).await?.is_some_and(has_answer) {
            return Ok(true);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(false)
}
