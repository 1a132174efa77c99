//! Joining the news of one moment into messages, one for each cause.

use std::collections::BTreeMap;

use serde::Serialize;

use super::news::{BLOCKED, News, UNREACHABLE};
use crate::model::{
    EventKind, RecordName,
    names::{clipped, short_revision},
    sanitize::sanitize,
};

/// Of one kind and moment. The causes beyond these share the last.
const MOST_MESSAGES: usize = 5;
const MOST_NAMED: usize = 5;
/// In `documents`, for a program to read.
const MOST_LISTED: usize = 100;
const LONGEST_CAUSE: usize = 1000;

/// The commit in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Commit {
    pub revision: String,
    pub author: String,
    pub subject: String,
}

/// As a `webhook` gets it. `docs/notifications.md` is the contract.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    pub event: EventKind,
    pub repo_config: String,
    /// Empty if it is about the repository.
    pub documents: Vec<String>,
    pub document_count: usize,
    pub commit: Commit,
    pub reason: String,
    pub cause: String,
    pub commands: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

pub(super) fn name_of(record: &RecordName) -> Option<String> {
    record.document().map(|id| id.to_string())
}

/// News with the same key has the same cause.
fn cause_key(news: &News) -> &str {
    match news.kind {
        EventKind::Synced | EventKind::Recovered | EventKind::Drift | EventKind::Waiting => "",
        // Each document names its own objects, and then why they are held.
        EventKind::Held => news.cause.rsplit("): ").next().unwrap_or_default(),
        // Each document names the first of its own kinds that cannot be watched.
        _ if news.reason == UNREACHABLE => news.cause.split("cannot watch").next().unwrap_or_default(),
        _ => &news.cause,
    }
}

/// The first of each group has the cause of all.
fn by_cause<'a>(all: &[&'a News]) -> Vec<Vec<&'a News>> {
    // The RepoConfig's record repeats the faults of its documents' files, and a blocked document names another.
    let is_secondary = |news: &&News| news.reason == BLOCKED || news.record.document().is_none();
    let (mut secondary, primary): (Vec<&News>, Vec<&News>) = all.iter().partition(|news| is_secondary(news));
    let mut groups: Vec<Vec<&News>> = Vec::new();
    let mut by_key = BTreeMap::new();
    let mut by_name = BTreeMap::new();
    let mut add = |news: &'a News, known: Option<usize>, groups: &mut Vec<Vec<&'a News>>| {
        let index = known.unwrap_or_else(|| *by_key.entry(cause_key(news)).or_insert(groups.len()));
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(news);
        index
    };
    for news in primary {
        by_name.insert(name_of(&news.record), add(news, None, &mut groups));
    }
    // Each round follows the chains of blocked documents one step further.
    for _ in 0..MOST_LISTED {
        secondary.retain(|news| {
            let mut words = news.cause.split_whitespace().map(|word| word.trim_end_matches([',', ';', ':']));
            let blocker = words.find_map(|word| by_name.get(&Some(word.to_owned()))).copied();
            let is_repeated =
                |group: &Vec<&News>| news.cause.contains(&group[0].cause) || group[0].cause.contains(&news.cause);
            let known = if news.reason == BLOCKED { blocker } else { groups.iter().position(is_repeated) };
            if known.is_some() {
                by_name.insert(name_of(&news.record), add(news, known, &mut groups));
            }
            known.is_none()
        });
    }
    for news in secondary {
        add(news, None, &mut groups);
    }
    groups
}

pub(super) fn messages(all: &[&News], commit: &Commit, note: &str) -> Vec<Message> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for news in all {
        by_kind.entry(news.kind).or_default().push(*news);
    }
    let mut messages = Vec::new();
    for of_kind in by_kind.values() {
        let mut groups = by_cause(of_kind);
        if groups.len() > MOST_MESSAGES {
            let rest = groups.split_off(MOST_MESSAGES - 1).concat();
            groups.push(rest);
        }
        messages.extend(groups.iter().map(|group| Message::of(group, commit, note)));
    }
    messages
}

fn first_distinct(all: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    let mut distinct = Vec::new();
    for text in all.filter(|text| !text.is_empty()) {
        if distinct.len() < most && !distinct.contains(&text) {
            distinct.push(text);
        }
    }
    distinct
}

impl Message {
    fn of(group: &[&News], commit: &Commit, note: &str) -> Self {
        let first = group[0];
        let alike = || {
            group.iter().filter(|news| {
                news.reason == first.reason && news.record.document().is_some() == first.record.document().is_some()
            })
        };
        let names: std::collections::BTreeSet<_> = group.iter().filter_map(|news| name_of(&news.record)).collect();
        let is_one_cause =
            matches!(first.kind, EventKind::Failed) && alike().all(|news| cause_key(news) == cause_key(first));
        let causes = first_distinct(alike().map(|news| news.cause.clone()), if is_one_cause { 1 } else { MOST_NAMED });
        let commands =
            first_distinct(alike().map(|news| news.command.clone()), if is_one_cause { 1 } else { MOST_NAMED });
        Self {
            event: first.kind,
            repo_config: first.record.repo_config().into(),
            documents: first_distinct(group.iter().filter_map(|news| name_of(&news.record)), MOST_LISTED),
            document_count: names.len(),
            commit: commit.clone(),
            reason: first.reason.clone(),
            cause: clipped(&sanitize(&causes.join("\n")), LONGEST_CAUSE),
            commands,
            note: clipped(&sanitize(note), 200),
        }
    }

    /// It has no text of a repository's but the names of documents.
    pub fn title(&self) -> String {
        let what = match self.event {
            EventKind::Synced => "Synced",
            EventKind::Recovered => "Recovered",
            EventKind::Failed => "Failed",
            EventKind::RolledBack => "Rolled back",
            EventKind::Held => "Deletions held",
            EventKind::Waiting => "Waiting",
            EventKind::Drift => "Drift",
        };
        let named = &self.documents[..self.documents.len().min(MOST_NAMED)];
        let subject = match self.document_count - named.len() {
            _ if named.is_empty() => "the repository".into(),
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        };
        format!("{what} in {}: {subject}", self.repo_config)
    }

    /// The commands come first, so that a service's limit cuts only the cause.
    pub fn details(&self) -> String {
        let Commit { revision, author, subject } = &self.commit;
        let mut lines = Vec::from_iter(self.commands.iter().map(|command| format!("Run: {command}")));
        // A commit that cannot be fetched, or is not signed, is not the one that is named here.
        let at = if self.reason == "FetchFailed" { "Still at" } else { "At" };
        match (revision.is_empty(), subject.is_empty()) {
            (true, _) => {}
            (false, true) => lines.push(format!("{at} {}", short_revision(revision))),
            (false, false) => {
                lines.push(sanitize(&format!("{at} {}, \"{subject}\" by {author}", short_revision(revision))))
            }
        }
        lines.extend([&self.note, &self.cause].into_iter().filter(|text| !text.is_empty()).cloned());
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(name: &str, reason: &str, cause: &str) -> News {
        News::plain(EventKind::Failed, &format!("prod.{name}").as_str().into(), reason, cause)
    }

    fn titles(all: &[News]) -> Vec<String> {
        messages(&Vec::from_iter(all), &Commit::default(), "").iter().map(Message::title).collect()
    }

    #[test]
    fn what_one_cause_brings_about_is_one_message() {
        let all = [
            failed("manifestsync.a", BLOCKED, "it waits for ManifestSync/b, which is failing"),
            failed("manifestsync.b", BLOCKED, "it waits for ManifestSync/db, which is failing"),
            failed("repoconfig", "Invalid", "db.yaml:3: no"),
            failed("manifestsync.db", "Invalid", "db.yaml:3: no"),
            failed("manifestsync.x", UNREACHABLE, "cluster eu: cannot watch Service: refused"),
            failed("manifestsync.y", UNREACHABLE, "cluster eu: cannot watch Secret: refused"),
        ];
        let expected = ["ManifestSync/db, ManifestSync/b, ManifestSync/a", "ManifestSync/x, ManifestSync/y"];
        assert_eq!(titles(&all), expected.map(|names| format!("Failed in prod: {names}")));
        assert_eq!(titles(&all[2..3]), ["Failed in prod: the repository"]);
    }

    #[test]
    fn deletions_that_are_held_for_one_reason_are_one_message() {
        let held = |name: &str, why: &str| News {
            kind: EventKind::Held,
            ..failed(&format!("manifestsync.{name}"), "DeletionHeld", &format!("not deleting 1 object ({name}): {why}"))
        };
        let all = [held("a", "too many"), held("b", "too many"), held("c", "it holds data")];
        let expected = ["ManifestSync/a, ManifestSync/b", "ManifestSync/c"];
        assert_eq!(titles(&all), expected.map(|names| format!("Deletions held in prod: {names}")));
    }

    #[test]
    fn a_thousand_causes_are_five_messages() {
        let all: Vec<_> =
            (0..1000).map(|n| failed(&format!("manifestsync.d{n}"), "Invalid", &format!("{n}.yaml"))).collect();
        let titles = titles(&all);
        assert_eq!(titles.len(), 5);
        assert!(titles[4].ends_with("and 991 more"), "{}", titles[4]);
    }
}
