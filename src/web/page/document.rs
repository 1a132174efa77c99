//! What the page shows of one document beside its row. This is no public format.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::row::VersionView;
use crate::{
    model::ClusterName,
    record::{ClusterRelease, Record},
};

#[derive(Serialize)]
pub(super) struct DocumentDetails<'a> {
    history: Vec<VersionView>,
    /// The index in `history` of what the clusters have.
    current: usize,
    stages: Vec<Value>,
    /// The commit that each cluster has been given. Empty unless they may differ.
    commits: BTreeMap<&'a ClusterName, &'a str>,
    releases: &'a [ClusterRelease],
}

impl<'a> DocumentDetails<'a> {
    pub fn of(record: &'a Record) -> Self {
        let status = &record.status;
        let mut stages = Vec::new();
        let mut commits = BTreeMap::new();
        if let Some(rollout) = &status.rollout {
            let mut members = vec![Vec::new(); rollout.stages.len()];
            for (name, progress) in &rollout.clusters {
                if let Some(members) = members.get_mut(progress.stage) {
                    members.push(name);
                }
                if let Some(given) = &progress.given {
                    commits.insert(name, given.revision());
                }
            }
            for (stage, members) in rollout.stages.iter().zip(members) {
                let mut shown = json!(stage);
                shown["members"] = json!(members);
                stages.push(shown);
            }
        }
        let history = status.history.iter().map(VersionView::of).collect();
        Self { history, current: record.current_version(), stages, commits, releases: &status.releases }
    }
}
