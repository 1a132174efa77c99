//! The spec of a SyncRecord: pauses, approvals and other requests. Every later version must read all of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::HeldSet;
use crate::model::{ClusterName, names::clipped};

/// In bytes.
pub(crate) const LONGEST_PAUSE_REASON: usize = 200;

/// What people ask for by command.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RecordSpec {
    pub pause: Option<Pause>,
    pub cluster_pauses: BTreeMap<ClusterName, Pause>,
    pub approval: Option<ApprovalSpec>,
    /// `retry` and `refresh` are from the annotations `RETRY` and `REFRESH`.
    #[serde(skip)]
    pub retry: String,
    #[serde(skip)]
    pub refresh: String,
    /// From the annotation `SUSPENSION`.
    #[serde(skip)]
    pub suspension: String,
    /// From the annotation `PROMOTE`.
    #[serde(skip)]
    pub promoted: Vec<String>,
    /// From the annotation `ROLLBACK`.
    #[serde(skip)]
    pub rollback: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pause {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The user, as the home cluster named them to the command.
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ApprovalSpec {
    pub id: String,
    pub keep: bool,
    pub sets: Vec<HeldSet>,
}

impl Pause {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// ``paused by ada at 2026-03-01T10:00:00Z (a full disk) until `towline resume` ``.
    pub fn describe(&self) -> String {
        let mut text = "paused".to_owned();
        if let Some(by) = &self.by {
            text += &format!(" by {}", clipped(by, LONGEST_PAUSE_REASON));
        }
        if let Some(since) = self.since {
            text += &format!(" at {since}");
        }
        if let Some(reason) = &self.reason {
            text += &format!(" ({})", clipped(reason, LONGEST_PAUSE_REASON));
        }
        let end = self.until.map_or(String::new(), |until| format!("{until}, or "));
        format!("{text} until {end}`towline resume`")
    }
}

impl RecordSpec {
    /// With no cluster, only a pause of all of them.
    pub fn pause_on(&self, cluster: Option<&str>, now: Timestamp) -> Option<&Pause> {
        self.pause
            .iter()
            .chain(cluster.and_then(|name| self.cluster_pauses.get(name)))
            .find(|pause| pause.holds_at(now))
    }

    pub fn next_resume(&self, now: Timestamp) -> Option<Timestamp> {
        self.pause
            .iter()
            .chain(self.cluster_pauses.values())
            .filter_map(|pause| pause.until)
            .filter(|at| *at > now)
            .min()
    }
}
