//! All that the page shows, in the order in which it shows it. This is no public format.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    activity::Activity,
    row::{Row, RowState},
};
use crate::{
    model::{ClusterName, DocumentKind, HOME, RecordName},
    record::{FAILURES, Record, Status},
};

#[derive(Default, Serialize)]
pub(super) struct Overview {
    repositories: Vec<Repository>,
    documents: Vec<Row>,
    clusters: Vec<ClusterName>,
    problems: Vec<Problem>,
    activity: Activity,
    #[serde(skip)]
    has_node_pools: bool,
}

#[derive(Serialize)]
struct Repository {
    location: String,
    #[serde(flatten)]
    row: Row,
}

/// One cause, however many documents it fails: a cluster that is down is one line.
#[derive(Serialize)]
struct Problem {
    reason: String,
    message: String,
    records: BTreeSet<RecordName>,
    clusters: BTreeSet<ClusterName>,
}

impl Overview {
    /// From each RepoConfig's name and location. One that has no record yet is shown all the same.
    pub fn of<'a>(repo_configs: impl Iterator<Item = (&'a str, String)>) -> Self {
        let unread = |name| Row::new(RecordName::of_repo_config(name), Status::default());
        let repositories = repo_configs.map(|(name, location)| Repository { location, row: unread(name) }).collect();
        Self { repositories, ..Self::default() }
    }

    pub fn add(&mut self, Record { name, status, .. }: Record) {
        self.has_node_pools |= name.document().is_some_and(|id| id.kind == DocumentKind::NodePool);
        let row = Row::new(name, status);
        match self.repositories.iter_mut().find(|repository| repository.row.record == row.record) {
            Some(repository) => repository.row = row,
            None => self.documents.push(row),
        }
    }

    pub fn has_node_pools(&self) -> bool {
        self.has_node_pools
    }

    pub fn finish(mut self, activity: Activity) -> Self {
        self.documents.sort_by(|a, b| (a.state, &a.record).cmp(&(b.state, &b.record)));
        for Repository { row, .. } in &mut self.repositories {
            let worst = self.documents.iter().find(|it| it.record.repo_config() == row.record.repo_config());
            row.state = match worst {
                // `DocumentsBehind` says only that some documents are not Ready. Their own rows say why.
                Some(worst) if row.reason == "DocumentsBehind" && worst.state != RowState::Ready => worst.state,
                Some(worst) => row.state.min(worst.state),
                None => row.state,
            };
        }
        self.repositories.sort_by_key(|repository| repository.row.state);
        let places = self.documents.iter().flat_map(|row| &row.places);
        let clusters: BTreeSet<_> = places.flat_map(|place| &place.clusters).map(|it| (&**it != HOME, it)).collect();
        let clusters = clusters.into_iter().map(|(_, name)| name.clone()).collect();
        for repository in &mut self.repositories {
            remove_repeated_lines(&mut repository.row, &self.documents);
        }
        let with_message =
            self.repositories.iter().map(|repository| &repository.row).filter(|row| !row.message.is_empty());
        let problems = problems(with_message.chain(&self.documents));
        Self { clusters, problems, activity, ..self }
    }
}

/// A RepoConfig's record repeats the faults of its documents, a line each.
fn remove_repeated_lines(repository: &mut Row, documents: &[Row]) {
    let is_alike = |row: &&Row| row.reason == repository.reason && row.record.repo_config() == repository.title;
    let repeated: BTreeSet<_> = documents.iter().filter(is_alike).flat_map(|row| row.message.lines()).collect();
    repository.message =
        repository.message.lines().filter(|line| !repeated.contains(line)).collect::<Vec<_>>().join("\n");
}

/// Each reason and message for which a row fails, with the clusters that it holds on.
fn causes(row: &Row) -> impl Iterator<Item = (&str, &str, &[ClusterName])> {
    let failing = || row.places.iter().filter(|place| place.state == RowState::Failing);
    // `Ready` repeats its worst cluster, unless the fault is the document's own.
    let is_own = !failing().any(|place| place.reason == row.reason && row.message.ends_with(&place.message));
    let own = is_own.then_some((&*row.reason, &*row.message, &[][..]));
    own.into_iter().chain(failing().map(|place| (&*place.reason, &*place.message, &*place.clusters)))
}

/// The problems of these rows, the most severe first.
fn problems<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<Problem> {
    let mut all = BTreeMap::new();
    for row in rows {
        for (reason, message, clusters) in causes(row) {
            let Some(severity) = FAILURES.iter().position(|failure| *failure == reason) else { continue };
            let problem = all.entry((severity, message)).or_insert_with(|| Problem {
                reason: reason.into(),
                message: message.into(),
                records: BTreeSet::new(),
                clusters: BTreeSet::new(),
            });
            problem.records.insert(row.record.clone());
            problem.clusters.extend(clusters.iter().cloned());
        }
    }
    all.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn overview(records: &[(&str, &str, &str, Value)]) -> Value {
        let mut overview = Overview::of([("a", "url".to_owned()), ("new", "url".to_owned())].into_iter());
        for (name, reason, message, clusters) in records {
            let truth = if *reason == "Ready" { "True" } else { "False" };
            let conditions = json!([{"type": "Ready", "status": truth, "reason": reason, "message": message}]);
            let status = json!({"conditions": conditions, "clusters": clusters});
            overview.add(Record::read(&json!({"metadata": {"name": name}, "status": status})));
        }
        json!(overview.finish(Activity::default()))
    }

    #[test]
    fn a_cause_is_told_once_and_a_documents_own_diagnostic_hides_no_clusters() {
        let clusters = json!([
            {"name": "edge", "reason": "Unreachable", "message": "refused"},
            {"name": "home", "reason": "Ready", "ready": true},
        ]);
        let view = overview(&[
            ("a.manifestsync.fine", "Ready", "", json!([clusters[1]])),
            ("a.manifestsync.x", "Unreachable", "cluster edge: refused", clusters.clone()),
            ("a.manifestsync.y", "Invalid", "y.yaml:3:1: no", clusters.clone()),
            ("a.repoconfig", "Invalid", "y.yaml:3:1: no\nz.yaml:1:1: no YAML", json!([])),
        ]);
        let x = "a.manifestsync.x";
        let y = "a.manifestsync.y";
        let expected = json!([
            {"reason": "Invalid", "message": "y.yaml:3:1: no", "records": [y], "clusters": []},
            {"reason": "Invalid", "message": "z.yaml:1:1: no YAML", "records": ["a.repoconfig"], "clusters": []},
            {"reason": "Unreachable", "message": "refused", "records": [x, y], "clusters": ["edge"]},
        ]);
        assert_eq!(view["problems"], expected);
        assert_eq!(view["clusters"], json!(["home", "edge"]));
        assert_eq!(view["documents"][2]["title"], "ManifestSync/fine");
        assert_eq!([&view["repositories"][0]["state"], &view["repositories"][1]["state"]], ["failing", "progressing"]);
    }

    #[test]
    fn a_paused_cluster_hides_no_rollout_on_another() {
        let clusters = json!([{"name": "a", "reason": "Paused", "paused": true}, {"name": "b", "reason": "Waiting"}]);
        let view = overview(&[("a.manifestsync.x", "Paused", "", clusters)]);
        assert_eq!(view["documents"][0]["state"], "progressing");
        assert_eq!(view["documents"][0]["places"][1]["state"], "paused");
    }
}
