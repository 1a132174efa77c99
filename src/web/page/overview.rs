//! All records as the page shows them, in the order in which it does. This is no public format.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    problems::{self, Problem},
    row::{Row, RowState},
};
use crate::{
    model::{ClusterName, HOME, RecordName},
    record::{Record, Status},
};

#[derive(Default, Serialize)]
pub(super) struct Overview {
    /// Whose rights `towline ui` has.
    user: Option<String>,
    repositories: Vec<Repository>,
    documents: Vec<Row>,
    clusters: Vec<ClusterName>,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Repository {
    /// Empty without the config.
    location: String,
    #[serde(flatten)]
    row: Row,
}

impl Overview {
    pub fn new(user: Option<String>) -> Self {
        Self { user, ..Self::default() }
    }

    /// It is then shown even while it has no record.
    pub fn add_repository(&mut self, name: &str, location: String) {
        self.repositories
            .push(Repository { location, row: Row::new(RecordName::of_repo_config(name), Status::default()) });
    }

    pub fn add(&mut self, Record { name, status, .. }: Record) {
        let row = Row::new(name, status);
        if row.record != RecordName::of_repo_config(row.record.repo_config()) {
            return self.documents.push(row);
        }
        match self.repositories.iter_mut().find(|repository| repository.row.record == row.record) {
            Some(repository) => repository.row = row,
            None => self.repositories.push(Repository { location: String::new(), row }),
        }
    }

    pub fn finish(mut self) -> Self {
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
        let problems = problems::find(&with_message.chain(&self.documents).collect::<Vec<_>>());
        Self { clusters, problems, ..self }
    }
}

/// A RepoConfig's record repeats the faults of its documents, a line each.
fn remove_repeated_lines(repository: &mut Row, documents: &[Row]) {
    let is_alike = |row: &&Row| row.reason == repository.reason && row.record.repo_config() == repository.title;
    let repeated: BTreeSet<_> = documents.iter().filter(is_alike).flat_map(|row| row.message.lines()).collect();
    repository.message =
        repository.message.lines().filter(|line| !repeated.contains(line)).collect::<Vec<_>>().join("\n");
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn overview(records: &[(&str, &str, &str, Value)]) -> Value {
        let mut overview = Overview::new(None);
        overview.add_repository("a", "url".into());
        overview.add_repository("new", "url".into());
        for (name, reason, message, clusters) in records {
            let truth = if *reason == "Ready" { "True" } else { "False" };
            let conditions = json!([{"type": "Ready", "status": truth, "reason": reason, "message": message}]);
            let status = json!({"conditions": conditions, "clusters": clusters});
            overview.add(Record::read(&json!({"metadata": {"name": name}, "status": status})));
        }
        json!(overview.finish())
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
