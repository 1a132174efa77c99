//! The Events that concern this page, and choosing among them.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row::title;
use crate::model::{RecordName, json::text};

/// Of those that match.
const MOST_SHOWN: usize = 200;

#[derive(Default)]
pub(super) struct Activity {
    /// The newest first, once finished.
    entries: Vec<ActivityEntry>,
    is_whole: bool,
}

#[derive(Serialize)]
struct ActivityEntry {
    time: Timestamp,
    id: String,
    /// Empty for an Event about a node.
    record: String,
    title: String,
    kind: &'static str,
    reason: String,
    note: String,
}

/// An empty field matches all.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    kind: String,
    record: String,
    /// Words that must all occur.
    q: String,
    /// Whether to include the Events about nodes, which only concern a page that has a NodePool.
    nodes: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Selection<'a> {
    events: Vec<&'a ActivityEntry>,
    /// How many older ones match too.
    more: usize,
    is_whole: bool,
}

impl Activity {
    /// With no `repo_configs`, those of all are taken. An Event about a node does not name its RepoConfig.
    pub fn add(&mut self, event: &Value, repo_configs: Option<&[String]>) {
        let field = |name: &str| text(&event[name]).to_owned();
        let name = RecordName::from(text(&event["regarding"]["name"]));
        let is_ours = repo_configs.is_none_or(|all| all.iter().any(|it| it == name.repo_config()));
        let (record, title) = match text(&event["regarding"]["kind"]) {
            "SyncRecord" if is_ours => (name.to_string(), title(&name)),
            "Node" => (String::new(), format!("Node/{name}")),
            _ => return,
        };
        // towline gives each of its Events a time.
        let Ok(time) = field("eventTime").parse() else { return };
        let reason = field("reason");
        let kind = if reason.starts_with("Drift") || record.is_empty() {
            "drift"
        } else if event["type"] == "Warning" {
            "warning"
        } else {
            "change"
        };
        let id = text(&event["metadata"]["name"]).into();
        self.entries.push(ActivityEntry { time, id, record, title, kind, reason, note: field("note") });
    }

    pub fn finish(mut self, is_whole: bool) -> Self {
        self.entries.sort_by_key(|entry| Reverse(entry.time));
        Self { is_whole, ..self }
    }

    pub fn select(&self, filter: &Filter) -> Selection<'_> {
        let words = filter.q.to_lowercase();
        let mut selection = Selection { events: Vec::new(), more: 0, is_whole: self.is_whole };
        for entry in self.entries.iter().filter(|entry| entry.matches(filter, &words)) {
            if selection.events.len() < MOST_SHOWN {
                selection.events.push(entry);
            } else {
                selection.more += 1;
            }
        }
        selection
    }
}

impl ActivityEntry {
    fn matches(&self, filter: &Filter, words: &str) -> bool {
        let is_about = filter.record.is_empty() || filter.record == self.record;
        let is_of_kind = filter.kind.is_empty() || filter.kind == self.kind;
        if !is_about || !is_of_kind || (self.record.is_empty() && !filter.nodes) {
            return false;
        }
        if words.is_empty() {
            return true;
        }
        let text = format!("{} {} {} {}", self.record, self.title, self.reason, self.note).to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_limit_counts_only_the_events_that_match() {
        let mut activity = Activity::default();
        let mut add = |second: i64, name: &str, reason: &str| {
            let (time, regarding) =
                (Timestamp::from_second(second).unwrap(), json!({"kind": "SyncRecord", "name": name}));
            let event =
                json!({"eventTime": time, "regarding": regarding, "reason": reason, "note": format!("No. {second}")});
            activity.add(&event, Some(&["a".into()]));
        };
        for second in 0..11 {
            add(second, "a.manifestsync.edited", "DriftRepaired");
        }
        for second in (100..400).rev() {
            add(second, "a.manifestsync.web", "Synced");
        }
        add(500, "ab.manifestsync.web", "Synced");
        let activity = activity.finish(true);
        let select = |filter: Value| {
            let selection = activity.select(&serde_json::from_value(filter).unwrap());
            (selection.events[0].time.as_second(), selection.events.len(), selection.more)
        };
        assert_eq!(select(json!({})), (399, 200, 111));
        assert_eq!(select(json!({"kind": "drift"})), (10, 11, 0));
        assert_eq!(select(json!({"record": "a.manifestsync.edited"})), (10, 11, 0));
        assert_eq!(select(json!({"q": "ManifestSync/WEB 101"})), (101, 1, 0));
    }
}
