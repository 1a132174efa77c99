//! The newest of the Events that concern this process.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::row::title;
use crate::{
    cluster::ApiError,
    model::{RecordName, json::text},
};

const MOST: usize = 200;

#[derive(Default, Serialize)]
pub(super) struct Activity {
    /// The oldest first.
    events: BTreeSet<ActivityEntry>,
    /// Why some or all are missing.
    gap: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct ActivityEntry {
    time: Timestamp,
    id: String,
    /// Empty for an Event about a node.
    record: String,
    title: String,
    warning: bool,
    reason: String,
    note: String,
}

impl Activity {
    /// An Event about a node does not name its RepoConfig, so `of_nodes` takes all of those or none.
    pub fn add(&mut self, event: &Value, repo_configs: &[String], of_nodes: bool) {
        let field = |name: &str| text(&event[name]).to_owned();
        let name = RecordName::from(text(&event["regarding"]["name"]));
        let (record, title) = match text(&event["regarding"]["kind"]) {
            "SyncRecord" if repo_configs.iter().any(|ours| ours == name.repo_config()) => {
                (name.to_string(), title(&name))
            }
            "Node" if of_nodes => (String::new(), format!("Node/{name}")),
            _ => return,
        };
        // towline gives each of its Events a time.
        let Ok(time) = field("eventTime").parse() else { return };
        let id = text(&event["metadata"]["name"]).into();
        let warning = event["type"] == "Warning";
        self.events.insert(ActivityEntry {
            time,
            id,
            record,
            title,
            warning,
            reason: field("reason"),
            note: field("note"),
        });
        if self.events.len() > MOST {
            self.events.pop_first();
        }
    }

    pub fn finish(self, is_whole: Result<bool, ApiError>) -> Self {
        let gap = match is_whole {
            Ok(true) => None,
            Ok(false) => Some("There are too many Events to read them all, so some are missing here.".into()),
            Err(error) => Some(format!("Events cannot be listed, so this is stale: {error}")),
        };
        Self { gap, ..self }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_newest_events_of_our_records_and_nodes_are_kept() {
        let mut activity = Activity::default();
        let mut add = |second: i64, kind: &str, name: &str, of_nodes: bool| {
            let time = Timestamp::from_second(second).unwrap();
            activity.add(
                &json!({"eventTime": time, "regarding": {"kind": kind, "name": name}}),
                &["a".into()],
                of_nodes,
            );
        };
        for second in (0..500).rev() {
            add(second, "SyncRecord", "a.manifestsync.web", false);
        }
        add(600, "Node", "ours", true);
        add(601, "Node", "theirs", false);
        add(602, "SyncRecord", "ab.manifestsync.web", true);
        assert_eq!(activity.events.len(), MOST);
        assert_eq!(activity.events.first().unwrap().time.as_second(), 301);
        assert_eq!(activity.events.last().unwrap().title, "Node/ours");
    }
}
