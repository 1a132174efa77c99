//! When a document may go from the clusters that git no longer sends it to.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::windows::{Openings, Subject};
use crate::{
    model::{ClusterName, RecordName, RolloutState, StageState},
    plan::rollout::Wait,
    reconcile::{clusters::Clusters, documents::DocumentEntry, status_writer::Records},
};

fn token_of(state: &RolloutState) -> String {
    format!("removal-{}", state.serial)
}

/// A promotion serves one removal, so it is void once that is over or reverted.
pub(super) fn end_promotion(
    record: &RecordName,
    entry: &DocumentEntry,
    clusters: &Clusters,
    records: &Records,
    state: &mut RolloutState,
) {
    let inventory = &records.status(record).inventory;
    let is_leaving = |name: &ClusterName| inventory.contains_key(name) && !entry.goes_to(name);
    if records.spec(record).promoted.contains(&token_of(state)) && !clusters.names().any(is_leaving) {
        state.serial = state.serial.wrapping_add(1);
    }
}

/// What each connected cluster that it does not go to waits for, and when the first closed window opens.
pub(super) fn waits(
    record: &RecordName,
    subject: Subject,
    state: &RolloutState,
    records: &Records,
    openings: &mut Openings,
) -> (Vec<(ClusterName, Option<Wait>)>, Option<Timestamp>) {
    let Subject { entry, clusters, .. } = subject;
    let inventory = &records.status(record).inventory;
    let remaining: BTreeSet<_> = clusters.names().filter(|name| inventory.contains_key(*name)).collect();
    let remains = |name: &ClusterName| remaining.contains(name);
    let first = state.clusters.iter().filter(|(name, _)| remains(name)).min_by_key(|(_, it)| it.stage);
    // It passes even a strict window, since the windows of a document that git has lost can no longer be changed.
    let token = token_of(state);
    let is_promoted = records.spec(record).promoted.contains(&token);
    let mut waits = Vec::new();
    let mut opens_at = None;
    for (name, _) in clusters.iter().filter(|(name, _)| !entry.goes_to(name)) {
        let stage = state.clusters.get(name).map_or(0, |progress| progress.stage);
        let wait = match first.filter(|(_, first)| first.stage < stage) {
            _ if !remains(name) => None,
            Some((ahead, _)) => {
                Some(Wait::new(StageState::Blocked, format!("it has left git, and is removed from {ahead} first")))
            }
            None if is_promoted => None,
            None => {
                let windows = openings.review(subject, name, Timestamp::now());
                opens_at = opens_at.into_iter().chain(windows.opens_at).min();
                windows.closed.map(|why| Wait {
                    state: StageState::OutsideWindow,
                    message: format!("its removal waits, since {why}; to let it through: towline promote {record}"),
                    token: token.clone(),
                })
            }
        };
        waits.push((name.clone(), wait));
    }
    (waits, opens_at)
}
