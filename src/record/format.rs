//! A SyncRecord as it is stored. Every later version must read all that an earlier one wrote.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{HeldStatus, HistoryEntry, Pause, RecordSpec};
use crate::model::{
    ClusterName, Inventory, Kind, RecordName, ReleaseSummary, RolloutState, json::text, names::dns_label,
};

pub(crate) const SYNCED: &str = "Synced";
pub(crate) const READY: &str = "Ready";
pub(crate) const PAUSED: &str = "Paused";
pub(super) const LEASE_NAMESPACE: &str = "towline.dev/lease-namespace";
/// `RETRY` and `REFRESH` are annotations, so that they work with any CRD. A new value is a new request.
pub(crate) const RETRY: &str = "towline.dev/retry";
pub(crate) const REFRESH: &str = "towline.dev/refresh";
/// The versions that `towline promote` last let through, with commas between them.
pub(super) const PROMOTE: &str = "towline.dev/promote";
/// Asks for a rollback, until it is removed or a new version comes. `HistoryEntry::rollback_request` gives its value.
pub(super) const ROLLBACK: &str = "towline.dev/rollback";
/// Names the suspension in another tool that was last taken over as a pause, so that it is taken over only once.
pub(super) const SUSPENSION: &str = "towline.dev/suspension";

/// Kubernetes keeps whole seconds.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).expect("the present is in range")
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub name: RecordName,
    pub uid: String,
    pub version: u64,
    /// Only on a RepoConfig's record: the namespace of its Lease.
    pub lease_namespace: Option<String>,
    pub spec: RecordSpec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ready_revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(flatten)]
    pub lineage: Lineage,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldStatus>,
    /// Deletions that wait for health, and that an approval would hurry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_deletions: Option<HeldStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<ClusterRelease>,
    pub conditions: Vec<Condition>,
    /// A `BTreeMap` would set aside room for eleven, in each copy of each record. An empty one would be a list.
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    pub inventory: LiteMap<ClusterName, Inventory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutState>,
    /// Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// The value of `ROLLBACK`, once a new version has ended that rollback.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ended_rollback: String,
    /// `depends_on` and `keep` order and guard the deletions of a document that git no longer has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<RecordName>,
    /// Its step in a RollingSync whose last step is removed first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal_step: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Whom those deletions are made as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    /// The last `RETRY` and `REFRESH` that were acted on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub retried: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub refreshed: String,
    /// Of a RepoConfig: the commit in force of each repository. Without it, that is `revision` for the main one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surveyed: Option<Surveyed>,
    /// Of a RepoConfig: a document may be recorded as empty, and not all the holds that this causes. That is so after
    /// a sync with `--only` or an early stop, and while a cluster cannot be reached.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub empty_successor: bool,
    /// For each event that receivers were told of and that still holds, a hash of what they were told.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notified: BTreeMap<String, String>,
    /// The fields of one kind of document.
    #[serde(flatten)]
    pub details: BTreeMap<String, Value>,
}

/// Where a child comes from. After a restart, it tells whose failure explains that the child is not found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Lineage {
    /// The document that last rendered it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<RecordName>,
    /// The others that rendered a part of its definition, such as its source. For the root of a Flux tree, those
    /// that set a default service account.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub defined_by: Vec<RecordName>,
    /// A document that came as its parent went, and that cannot be rendered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub possible_parent: Option<RecordName>,
    /// A hash of the server in the cluster Secret of Argo CD's that an Application went by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_secret: Option<String>,
}

/// How far a RepoConfig's records are known to cover all that has its marks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Surveyed {
    /// For each cluster that has been searched, a hash of its UID and the home cluster's.
    pub clusters: BTreeSet<String>,
    /// A hash of the records and their kinds in the home cluster. With other records, some have been lost.
    pub inventory: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterStatus {
    pub name: ClusterName,
    pub synced: bool,
    pub ready: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    pub objects: usize,
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Names the version that awaits promotion there.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub waiting_version: String,
    /// While it is paused or waits: `Progressing` or `Unhealthy`, if what runs there is not Ready.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub health: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub health_message: String,
    /// The first objects that are not Ready, such as `Deployment/web/api`. The failed come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    /// `message` has a cause, such as an image that cannot be pulled, although nothing has failed yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stuck: bool,
}

/// A Helm release of the document, as its newest render has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterRelease {
    pub cluster: ClusterName,
    #[serde(flatten)]
    pub release: ReleaseSummary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Truth {
    True,
    False,
    #[default]
    Unknown,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Timestamp,
}

impl Record {
    /// A status that was damaged by hand reads as that of a new record, whose strays are held and never deleted.
    /// A spec that cannot be read may have been a pause, so it counts as one.
    pub fn read(object: &Value) -> Self {
        let name = RecordName::from(text(&object["metadata"]["name"]));
        let damaged =
            |part: &str, error: serde_json::Error| tracing::warn!(record = %name, "its {part} cannot be read: {error}");
        let spec = Option::deserialize(&object["spec"]).unwrap_or_else(|error| {
            damaged("spec", error);
            Some(RecordSpec { pause: Some(Pause::default()), ..RecordSpec::default() })
        });
        let status = Option::deserialize(&object["status"]).map_err(|error| damaged("status", error)).ok().flatten();
        let annotations = &object["metadata"]["annotations"];
        let mut spec: RecordSpec = spec.unwrap_or_default();
        spec.retry = text(&annotations[RETRY]).into();
        spec.promoted = text(&annotations[PROMOTE]).split_terminator(',').map(String::from).collect();
        spec.rollback = text(&annotations[ROLLBACK]).into();
        spec.suspension = text(&annotations[SUSPENSION]).into();
        spec.refresh = text(&annotations[REFRESH]).into();
        Self {
            uid: text(&object["metadata"]["uid"]).into(),
            version: text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0),
            lease_namespace: annotations[LEASE_NAMESPACE]
                .as_str()
                .filter(|name| dns_label(name).is_ok())
                .map(String::from),
            spec,
            status: status.unwrap_or_default(),
            name,
        }
    }
}

impl Status {
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.name == name)
    }

    pub fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.status == Truth::True)
    }

    pub fn set(&mut self, name: &str, status: impl Into<Truth>, reason: &str, message: &str) {
        let status = status.into();
        let since = self.condition(name).filter(|old| old.status == status).map(|old| old.last_transition_time);
        let last_transition_time = since.unwrap_or_else(now);
        let new = Condition {
            name: name.into(),
            status,
            reason: reason.into(),
            message: message.into(),
            last_transition_time,
        };
        match self.conditions.iter_mut().find(|condition| condition.name == name) {
            Some(old) => *old = new,
            None => self.conditions.push(new),
        }
    }

    /// Makes these the only true conditions beside those that every record has.
    pub fn set_further(&mut self, further: &[(&str, &str, String)]) {
        self.conditions.retain(|c| {
            [SYNCED, READY, PAUSED].contains(&&*c.name) || further.iter().any(|(name, ..)| *name == c.name)
        });
        for (name, reason, message) in further {
            self.set(name, true, reason, message);
        }
    }

    pub fn kinds_on(&self, cluster: &str) -> BTreeSet<Kind> {
        self.inventory.get(cluster).map(|inventory| inventory.kinds.clone()).unwrap_or_default()
    }

    pub fn objects(&self) -> usize {
        self.clusters.iter().map(|cluster| cluster.objects).sum()
    }
}
