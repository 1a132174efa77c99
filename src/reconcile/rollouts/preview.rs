//! What the changes that `diff` shows would wait for.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{views, windows};
use crate::{
    model::{ClusterName, Destination, RecordName, Version},
    reconcile::{
        clusters::Clusters,
        documents::{DocumentEntry, Documents},
        status_writer::Records,
    },
    record::{AWAITING_PROMOTION, Status},
};

/// For each document and cluster that would not change at once, why not.
pub(in crate::reconcile) fn waits(
    documents: &Documents,
    clusters: &Clusters,
    records: &Records,
) -> BTreeMap<(RecordName, ClusterName), String> {
    let mut all = BTreeMap::new();
    for (record, entry) in documents.iter() {
        for (cluster, sync) in clusters.iter().filter(|(_, sync)| sync.planner().knows(record)) {
            let status = records.status(record);
            let wanted = sync.planner().wanted(record).map(|wanted| &*wanted.version);
            let applied = status.inventory.get(cluster).and_then(|inventory| inventory.versions.first());
            let wait = if entry.is_paused() {
                Some(format!("spec.paused is set in {}", entry.path()))
            } else if let Some(pause) = records.pause(record, Some(cluster)) {
                Some(format!("it is {}", pause.describe()))
            } else if sync.planner().is_paused(record) {
                Some("it is paused".into())
            } else if applied.zip(wanted).is_some_and(|(applied, wanted)| applied.version.is_same_as(wanted)) {
                // Drift is repaired at once.
                None
            } else {
                let config = &documents.env().config;
                let closed = || {
                    windows::review(entry.in_force().map(|it| &**it), config, clusters, cluster, Timestamp::now())
                        .closed
                };
                let destination = entry.destinations().map(|(it, _)| it).find(|it| it.name == *cluster);
                let recorded = wanted.and_then(|wanted| recorded_wait(status, cluster, wanted));
                recorded.or_else(|| coming_wait(record, entry, destination?)).or_else(closed)
            };
            all.extend(wait.map(|wait| ((record.clone(), cluster.clone()), wait)));
        }
    }
    all
}

/// What the record says, if this very version waits there.
fn recorded_wait(status: &Status, cluster: &str, wanted: &Version) -> Option<String> {
    let progress = status.rollout.as_ref()?.clusters.get(cluster)?;
    let shown = status.clusters.iter().find(|it| &*it.name == cluster)?;
    let is_waiting = progress.wanted == wanted.id && (!progress.is_updated() || shown.reason == AWAITING_PROMOTION);
    is_waiting.then(|| shown.message.clone()).filter(|message| !message.is_empty())
}

/// What the document itself has each new version wait for.
fn coming_wait(record: &RecordName, entry: &DocumentEntry, destination: &Destination) -> Option<String> {
    let document = entry.in_force()?;
    let stages = views::policy(document).stages;
    let index = views::stage_of(document, destination.labels.as_ref());
    let mut parts = Vec::new();
    if let Some(before) = stages[..index].last() {
        parts.push(format!("the stage {} comes after {}", stages[index].name, before.name));
    }
    if entry.is_manual() || stages[index].is_manual {
        parts.push(format!("a new version needs: towline promote {record}"));
    }
    (!parts.is_empty()).then(|| parts.join(", and "))
}
