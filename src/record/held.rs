//! Held deletions as a SyncRecord lists them. Every later version must read all that an earlier one wrote.

use serde::{Deserialize, Serialize};

use crate::model::{ClusterName, names::counted};

/// Names exactly the objects that are held on one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldSet {
    pub cluster: ClusterName,
    pub digest: String,
}

/// The held objects that have one reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeldGroup {
    pub reason: String,
    /// How many of `HeldStatus::objects` are in this group. That list is in the order of the groups.
    pub listed: usize,
    /// No approval deletes this group's objects.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_use: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeldStatus {
    pub count: usize,
    pub reason: String,
    /// The command that approves. Empty if an approval would delete none of them.
    pub command: String,
    pub objects: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<HeldGroup>,
    pub sets: Vec<HeldSet>,
}

impl HeldStatus {
    /// `not deleting 2 objects (…): why`.
    pub fn summary(&self) -> String {
        const MOST_NAMED: usize = 3;
        let mut named: Vec<_> = self.objects.iter().take(MOST_NAMED).map(String::as_str).collect();
        if self.count > MOST_NAMED {
            named.push("...");
        }
        format!("not deleting {} ({}): {}", counted(self.count, "object"), named.join(", "), self.reason)
    }

    /// Each group with its objects. A record from before there were groups has one.
    pub fn by_reason(&self) -> Vec<(HeldGroup, &[String])> {
        if self.groups.is_empty() {
            let group = HeldGroup { reason: self.reason.clone(), listed: self.objects.len(), in_use: false };
            return vec![(group, &self.objects)];
        }
        let mut rest = &self.objects[..];
        let mut all = Vec::new();
        for group in &self.groups {
            let (its, later) = rest.split_at(group.listed.min(rest.len()));
            all.push((group.clone(), its));
            rest = later;
        }
        all
    }
}
