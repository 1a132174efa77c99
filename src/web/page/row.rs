//! One record as the page shows it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    model::{ClusterName, RecordName},
    record::{
        AWAITING_PROMOTION, ClusterStatus, FAILURES, HeldStatus, HistoryEntry, OUTSIDE_WINDOW, PAUSED, READY,
        SHADOWING, SYNCED, Status, UNHEALTHY, VersionOutcome,
    },
};

/// Shown in place of a record's reason where it has not failed yet, but is known not to get on.
pub(super) const STUCK: &str = "Stuck";

/// What most needs attention first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RowState {
    Failing,
    Held,
    /// For a person, a window or another tool.
    Waiting,
    Progressing,
    Paused,
    Ready,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub record: RecordName,
    pub title: String,
    pub state: RowState,
    /// These three are of the condition `Ready`.
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
    pub revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ready_revision: String,
    /// The newest in its history, unless it is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<VersionView>,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_deletions: Option<HeldStatus>,
    pub places: Vec<ClusterGroup>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unhealthy: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<RecordName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<RecordName>,
    /// The commands that may move it on. Each has the last word on whether it would.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<&'static str>,
    /// The fields and conditions of one kind of document.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, Value>,
}

/// Clusters on which a document fares alike. Most do, which keeps the answer small.
#[derive(Serialize)]
pub(super) struct ClusterGroup {
    pub clusters: Vec<ClusterName>,
    pub state: RowState,
    pub reason: String,
    pub message: String,
    pub objects: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VersionView {
    commit: String,
    author: String,
    subject: String,
    time: Timestamp,
    outcome: VersionOutcome,
    was_ready: bool,
}

/// `ManifestSync/web`; for a RepoConfig, its name.
pub(super) fn title(name: &RecordName) -> String {
    match name.document() {
        Some(id) => id.to_string(),
        None => name.as_str().strip_suffix(".repoconfig").unwrap_or(name.as_str()).into(),
    }
}

impl VersionView {
    pub fn of(entry: &HistoryEntry) -> Self {
        let HistoryEntry { author, subject, time, outcome, was_ready, .. } = entry.clone();
        Self { commit: entry.revision().into(), author, subject, time, outcome, was_ready }
    }
}

impl RowState {
    fn of(reason: &str, is_held: bool, is_paused: bool, is_ready: bool) -> Self {
        if FAILURES.contains(&reason) || reason == STUCK {
            Self::Failing
        } else if is_held {
            Self::Held
        } else if is_paused {
            Self::Paused
        } else if is_ready {
            Self::Ready
        } else if [AWAITING_PROMOTION, OUTSIDE_WINDOW, SHADOWING].contains(&reason) {
            Self::Waiting
        } else {
            Self::Progressing
        }
    }
}

fn shown_reason(cluster: &ClusterStatus) -> &str {
    if FAILURES.contains(&&*cluster.reason) {
        &cluster.reason
    } else if cluster.health == UNHEALTHY {
        UNHEALTHY
    } else if cluster.is_stuck {
        STUCK
    } else {
        &cluster.reason
    }
}

fn places(status: &Status) -> Vec<ClusterGroup> {
    let held: BTreeSet<_> = status.held.iter().flat_map(|held| &held.sets).map(|set| &set.cluster).collect();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for cluster in &status.clusters {
        let reason = shown_reason(cluster);
        let state = RowState::of(reason, held.contains(&cluster.name), cluster.paused, cluster.ready);
        alike.entry((state, reason, &cluster.message, cluster.objects)).or_default().push(cluster.name.clone());
    }
    let mut places = Vec::new();
    for ((state, reason, message, objects), clusters) in alike {
        places.push(ClusterGroup { clusters, state, reason: reason.into(), message: message.clone(), objects });
    }
    places
}

fn commands(status: &Status, places: &[ClusterGroup]) -> Vec<&'static str> {
    let has = |reasons: &[&str]| places.iter().any(|place| reasons.contains(&&*place.reason));
    let is_rolled_back = status.rollout.as_ref().is_some_and(|rollout| rollout.rollback.is_some());
    let has_stopped = status.rollout.as_ref().is_some_and(|rollout| rollout.failure.is_some());
    let has_gone_back = status.history.first().is_some_and(|it| it.outcome == VersionOutcome::RolledBack);
    let has_ready_version = status.history.iter().skip(1).any(|it| it.outcome == VersionOutcome::Ready);
    let is_unwell = has(&["ApplyFailed", UNHEALTHY, STUCK]) || has_stopped;
    let mut commands = Vec::new();
    if status.clusters.iter().any(|cluster| !cluster.waiting_version.is_empty()) {
        commands.push("promote");
    }
    if is_unwell && has_ready_version && !has_gone_back {
        commands.push("rollback");
    }
    if has(&["ApplyFailed", UNHEALTHY]) || has_stopped {
        commands.push("retry");
    }
    if is_rolled_back || status.condition(PAUSED).is_some_and(|it| status.is(PAUSED) && it.reason != "SpecPaused") {
        commands.push("resume");
    }
    commands
}

impl Row {
    pub fn new(record: RecordName, status: Status) -> Self {
        let ready = status.condition(READY).cloned();
        let paused =
            if status.is(PAUSED) { status.condition(PAUSED).map(|paused| paused.message.clone()) } else { None };
        let is_ready = status.is(READY);
        let since = ready.as_ref().map(|ready| ready.last_transition_time);
        let (reason, message) = ready.map(|ready| (ready.reason, ready.message)).unwrap_or_default();
        let places = places(&status);
        let own = RowState::of(&reason, status.held.is_some(), paused.is_some(), is_ready);
        let commands = commands(&status, &places);
        let mut details = status.details;
        for further in status.conditions.into_iter().filter(|it| ![SYNCED, READY, PAUSED].contains(&&*it.name)) {
            details.insert(further.name, format!("{}: {}", further.reason, further.message).into());
        }
        Self {
            title: title(&record),
            record,
            state: places.iter().map(|place| place.state).fold(own, RowState::min),
            reason,
            message,
            since,
            paused,
            revision: status.revision,
            ready_revision: status.ready_revision,
            version: if is_ready { None } else { status.history.first().map(VersionView::of) },
            path: status.path,
            held: status.held,
            waiting_deletions: status.waiting_deletions,
            places,
            unhealthy: status.clusters.into_iter().flat_map(|cluster| cluster.unhealthy).collect(),
            parent: status.lineage.parent,
            depends_on: status.depends_on,
            commands,
            details,
        }
    }
}
