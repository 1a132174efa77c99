//! Telling each cause of failure once, however many documents and clusters it stops.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::row::{Row, RowState, STUCK};
use crate::{
    model::{ClusterName, RecordName},
    record::{FAILURES, HALTED, ROLLED_BACK},
};

const BLOCKED: &str = "Blocked";
/// As deep as a tree of documents may be, with room to spare.
const MOST_ANCESTORS: usize = 16;

#[derive(Serialize)]
pub(super) struct Problem {
    reason: String,
    message: String,
    records: BTreeSet<RecordName>,
    clusters: BTreeSet<ClusterName>,
    /// The documents that only wait for those in `records`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    blocked: BTreeSet<RecordName>,
}

struct Cause<'a> {
    row: &'a Row,
    reason: &'a str,
    message: &'a str,
    clusters: &'a [ClusterName],
}

type Rows<'a> = BTreeMap<&'a RecordName, &'a Row>;
/// The severity, and what the causes of one problem have in common.
type Key<'a> = (usize, &'a str);

/// The most severe first.
pub(super) fn find(rows: &[&Row]) -> Vec<Problem> {
    let by_record: Rows = rows.iter().map(|row| (&row.record, *row)).collect();
    let mut problems = BTreeMap::<Key, Problem>::new();
    // The problem that each document has, or waits for.
    let mut known = BTreeMap::<&RecordName, Key>::new();
    let mut waiting = BTreeMap::<&RecordName, Vec<Cause>>::new();
    for cause in rows.iter().flat_map(|row| causes(row)) {
        let Some(severity) = FAILURES.iter().chain(&[STUCK]).position(|it| *it == cause.reason) else { continue };
        match awaited(&cause, &by_record) {
            Some(awaited) => waiting.entry(awaited).or_default().push(cause),
            None => {
                let key = (severity, cause.message);
                add(&mut problems, key, &cause);
                known.entry(&cause.row.record).or_insert(key);
            }
        }
    }

    // What is awaited may be paused or gone, and so have no problem of its own.
    let waiters: BTreeSet<_> = waiting.values().flatten().map(|cause| &cause.row.record).collect();
    for (awaited, causes) in waiting.extract_if(.., |it, _| !known.contains_key(it) && !waiters.contains(it)) {
        let key = (FAILURES.len(), awaited.as_str());
        for cause in causes {
            add(&mut problems, key, &cause);
            known.entry(&cause.row.record).or_insert(key);
        }
    }
    let mut due: Vec<_> = known.into_iter().collect();
    while let Some((record, key)) = due.pop() {
        for cause in waiting.remove(record).unwrap_or_default() {
            if let Some(problem) = problems.get_mut(&key) {
                problem.blocked.insert(cause.row.record.clone());
            }
            due.push((&cause.row.record, key));
        }
    }
    // These wait for each other.
    for cause in waiting.values().flatten() {
        add(&mut problems, (FAILURES.len(), cause.message), cause);
    }
    problems.into_values().collect()
}

fn add<'a>(problems: &mut BTreeMap<Key<'a>, Problem>, key: Key<'a>, cause: &Cause) {
    let problem = problems.entry(key).or_insert_with(|| Problem {
        reason: cause.reason.into(),
        message: cause.message.into(),
        records: BTreeSet::new(),
        clusters: BTreeSet::new(),
        blocked: BTreeSet::new(),
    });
    problem.records.insert(cause.row.record.clone());
    problem.clusters.extend(cause.clusters.iter().cloned());
}

/// Each reason and message for which a row fails, with the clusters that it holds on.
fn causes(row: &Row) -> Vec<Cause<'_>> {
    let mut causes = Vec::new();
    let mut is_own = true;
    let mut has_stopped_rollout = false;
    for place in row.places.iter().filter(|place| place.state == RowState::Failing) {
        // `Ready` repeats its worst cluster, unless the fault is the document's own.
        let is_repeated = row.message.ends_with(&place.message);
        is_own &= !is_repeated;
        // Every cluster of a stopped rollout tells of the one failure in its own words.
        if [HALTED, ROLLED_BACK].contains(&&*place.reason) {
            let is_told_elsewhere = !is_repeated && [HALTED, ROLLED_BACK].contains(&&*row.reason);
            if is_told_elsewhere || std::mem::replace(&mut has_stopped_rollout, true) {
                continue;
            }
        }
        causes.push(Cause { row, reason: &place.reason, message: &place.message, clusters: &place.clusters });
    }
    if is_own {
        causes.insert(0, Cause { row, reason: &row.reason, message: &row.message, clusters: &[] });
    }
    causes
}

/// The ancestor or dependency that the cause is only a wait for.
fn awaited<'a>(cause: &Cause<'a>, rows: &Rows<'a>) -> Option<&'a RecordName> {
    if cause.reason != BLOCKED {
        return None;
    }
    // A document may also be blocked by a wave of its own, and then names none of them.
    let words: BTreeSet<_> = cause.message.split([' ', ',', ';', ':', '\n']).collect();
    let is_named = |record: &&RecordName| record.document().is_some_and(|id| words.contains(&*id.to_string()));
    let mut row = cause.row;
    for _ in 0..MOST_ANCESTORS {
        if let Some(found) = row.depends_on.iter().chain(&row.parent).find(is_named) {
            return Some(found);
        }
        row = rows.get(row.parent.as_ref()?)?;
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The first cluster is the worst.
    fn row(name: &str, depends_on: &str, clusters: &[(&str, &str, &str)]) -> Row {
        let record = |name: &str| format!("a.manifestsync.{name}");
        let (_, reason, message) = clusters[0];
        let place =
            |(name, reason, message): &(&str, &str, &str)| json!({"name": name, "reason": reason, "message": message});
        let status = json!({
            "conditions": [{"type": "Ready", "status": "False", "reason": reason, "message": message}],
            "clusters": clusters.iter().map(place).collect::<Vec<_>>(),
            "dependsOn": depends_on.split_whitespace().map(record).collect::<Vec<_>>(),
        });
        Row::new(record(name).as_str().into(), serde_json::from_value(status).unwrap())
    }

    fn outline(rows: &[Row]) -> Value {
        let name = |record: &RecordName| record.as_str().replace("a.manifestsync.", "");
        let names = |records: &BTreeSet<RecordName>| records.iter().map(name).collect::<Vec<_>>().join(" ");
        let problems = find(&rows.iter().collect::<Vec<_>>());
        problems.iter().map(|it| json!([it.reason, names(&it.records), names(&it.blocked)])).collect()
    }

    #[test]
    fn what_only_waits_for_a_failure_belongs_to_that_problem() {
        let waits = |cluster, message| (cluster, BLOCKED, message);
        let mut rows = vec![
            row(
                "web",
                "db",
                &[
                    waits("x", "it waits for ManifestSync/db, which is failing"),
                    waits("y", "it waits for ManifestSync/db, which is failing on x"),
                ],
            ),
            row("edge", "web", &[waits("x", "it waits for ManifestSync/web, which is failing")]),
            row("jobs", "db", &[waits("x", "wave 1 waits for Job/db/migrate: it failed")]),
            row("db", "", &[("x", "Invalid", "db.yaml:3:1: no")]),
        ];
        assert_eq!(outline(&rows), json!([["Invalid", "db", "edge web"], ["Blocked", "jobs", ""]]));
        rows.pop();
        assert_eq!(outline(&rows), json!([["Blocked", "jobs", ""], ["Blocked", "web", "edge"]]));
    }

    #[test]
    fn a_stopped_rollout_is_one_problem() {
        let clusters =
            [("x", ROLLED_BACK, "it is back"), ("y", HALTED, "it keeps its version"), ("z", "Unreachable", "refused")];
        assert_eq!(
            outline(&[row("web", "", &clusters)]),
            json!([["RolledBack", "web", ""], ["Unreachable", "web", ""]])
        );
    }
}
