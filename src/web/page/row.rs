//! One record as the page shows it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    model::{ClusterName, RecordName},
    record::{ClusterStatus, FAILURES, HeldStatus, PAUSED, READY, SYNCED, Status, UNHEALTHY},
};

/// What most needs attention first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RowState {
    Failing,
    Held,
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
    pub paused: Option<String>,
    pub revision: String,
    pub ready_revision: String,
    pub path: String,
    pub held: Option<HeldStatus>,
    pub places: Vec<ClusterGroup>,
    /// The fields and conditions of one kind of document.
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

/// `ManifestSync/web`; for a RepoConfig, its name.
pub(super) fn title(name: &RecordName) -> String {
    match name.document() {
        Some(id) => id.to_string(),
        None => name.as_str().strip_suffix(".repoconfig").unwrap_or(name.as_str()).into(),
    }
}

impl RowState {
    fn of(reason: &str, is_held: bool, is_paused: bool, is_ready: bool) -> Self {
        if FAILURES.contains(&reason) {
            Self::Failing
        } else if is_held {
            Self::Held
        } else if is_paused {
            Self::Paused
        } else if is_ready {
            Self::Ready
        } else {
            Self::Progressing
        }
    }
}

fn places(clusters: Vec<ClusterStatus>, held: Option<&HeldStatus>) -> Vec<ClusterGroup> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for ClusterStatus { name, ready, paused, objects, reason, message, health, .. } in clusters {
        let reason = if health == UNHEALTHY && !FAILURES.contains(&&*reason) { health } else { reason };
        let is_held = held.is_some_and(|held| held.sets.iter().any(|set| set.cluster == name));
        alike.entry((RowState::of(&reason, is_held, paused, ready), reason, message, objects)).or_default().push(name);
    }
    let place =
        |((state, reason, message, objects), clusters)| ClusterGroup { clusters, state, reason, message, objects };
    alike.into_iter().map(place).collect()
}

impl Row {
    pub fn new(record: RecordName, status: Status) -> Self {
        let ready = status.condition(READY).cloned();
        let paused =
            if status.is(PAUSED) { status.condition(PAUSED).map(|paused| paused.message.clone()) } else { None };
        let is_ready = status.is(READY);
        let since = ready.as_ref().map(|ready| ready.last_transition_time);
        let (reason, message) = ready.map(|ready| (ready.reason, ready.message)).unwrap_or_default();
        let Status { revision, ready_revision, path, held, clusters, conditions, mut details, .. } = status;
        let further = conditions.into_iter().filter(|it| ![SYNCED, READY, PAUSED].contains(&&*it.name));
        details.extend(further.map(|it| (it.name, format!("{}: {}", it.reason, it.message).into())));
        let places = places(clusters, held.as_ref());
        let own = RowState::of(&reason, held.is_some(), paused.is_some(), is_ready);
        let state = places.iter().map(|place| place.state).fold(own, RowState::min);
        let title = title(&record);
        Self {
            record,
            title,
            state,
            reason,
            message,
            since,
            paused,
            revision,
            ready_revision,
            path,
            held,
            places,
            details,
        }
    }
}
