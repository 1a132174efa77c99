//! Kubernetes Events. kube's recorder would merge two that differ only in their note, which is what ours say.

use serde_json::json;

use super::Store;
use crate::{
    cluster::{ApiError, Query},
    document::API_VERSION,
    model::{RecordName, names::clipped},
};

pub(super) const COLLECTION: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
pub(super) const CONTROLLER: &str = "towline.dev/towline";
/// The server refuses a longer note.
const LONGEST_NOTE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub severity: Severity,
    pub reason: &'static str,
    pub note: String,
}

/// The cluster-scoped object that an Event is about.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn record(name: &RecordName, uid: &str) -> Self {
        Self { api_version: API_VERSION, kind: "SyncRecord", name: name.to_string(), uid: uid.into() }
    }
}

impl Event {
    pub fn normal(reason: &'static str, note: String) -> Self {
        Self { severity: Severity::Normal, reason, note }
    }

    pub fn warning(reason: &'static str, note: String) -> Self {
        Self { severity: Severity::Warning, reason, note }
    }
}

impl Store {
    pub async fn publish(&self, subject: &Subject, event: &Event) -> Result<(), ApiError> {
        let Subject { api_version, kind, name, uid } = subject;
        let now = jiff::Timestamp::now();
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let body = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:x}{:04x}", now.as_nanosecond(), fastrand::u16(..))},
            "eventTime": format!("{now:.6}"),
            "reportingController": CONTROLLER,
            "reportingInstance": "towline",
            "action": "Sync",
            "type": format!("{:?}", event.severity),
            "reason": event.reason,
            "note": clipped(&event.note, LONGEST_NOTE),
            "regarding": {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid},
        });
        self.api.create(COLLECTION, &body, Query::WRITE).await.map(drop)
    }
}
