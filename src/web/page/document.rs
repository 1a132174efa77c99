//! What the page shows of one document beside its row. This is no public format.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::row::VersionView;
use crate::{
    model::{ClusterName, cause::may_be_starting},
    record::{ClusterRelease, Record},
    tree::{Node, NodeState},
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

/// The page shows an object that is known not to get on as failing, as it does its document.
pub(super) fn mark_stuck(nodes: &mut [Node]) {
    for node in nodes {
        if node.state == NodeState::Progressing && !node.cause.is_empty() && !may_be_starting(&node.cause) {
            node.state = NodeState::Failing;
        }
        mark_stuck(&mut node.children);
    }
}
