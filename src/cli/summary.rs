//! What `sync` prints at its end.

use std::time::Duration;

use super::{
    output::{held, one_line, ready_reason_and_message},
    screen::{Screen, table},
};
use crate::{
    model::{
        RecordName,
        names::{counted, short_revision},
    },
    reconcile::{ChangeCounts, Mode, Summary},
    record::{State, Status},
};

const MOST_HELD_SHOWN: usize = 10;
/// On a terminal, more unchanged documents than this would scroll the changed ones away.
const MOST_QUIET_SHOWN: usize = 20;

type Document = (RecordName, Option<Status>, ChangeCounts);

pub(super) fn text(summaries: &[Summary], mode: Mode, took: Duration, screen: Screen) -> String {
    let each = summaries.iter().map(|summary| describe(summary, screen) + "\n");
    each.chain([closing(summaries, mode, took, screen)]).collect()
}

fn is_quiet((_, status, counts): &Document) -> bool {
    counts.is_empty()
        && status.as_ref().is_some_and(|status| {
            State::of(status) == State::Ready && status.held.is_none() && ready_reason_and_message(status).1.is_empty()
        })
}

fn describe(Summary { repo_config, status, documents, error, .. }: &Summary, screen: Screen) -> String {
    let at =
        if status.revision.is_empty() { String::new() } else { format!(" at {}", short_revision(&status.revision)) };
    let mut text = screen.bold(&format!("RepoConfig {repo_config}{at}")) + "\n";
    let quiet = documents.iter().filter(|document| is_quiet(document)).count();
    let folds = screen.width.is_some() && quiet > MOST_QUIET_SHOWN;
    let shown: Vec<_> = documents.iter().filter(|document| !(folds && is_quiet(document))).collect();
    let rows: Vec<_> = shown.iter().map(|document| row(document, screen)).collect();
    for (line, (record, status, _)) in table(&rows).iter().zip(&shown) {
        text += &format!("  {line}\n");
        if let Some(status) = status {
            text += &screen.indented(ready_reason_and_message(status).1, 6);
            text += &rollout(record, status, screen);
            text.extend(status.held.iter().map(|all| held(all, MOST_HELD_SHOWN, 6, screen)));
        }
    }
    if folds {
        text += &format!("  {quiet} documents are Ready and unchanged\n");
    }
    let mut printed: String =
        shown.iter().filter_map(|(_, status, _)| Some(ready_reason_and_message(status.as_ref()?).1)).collect();
    let advice =
        Some(ready_reason_and_message(status)).filter(|(word, _)| *word == "NoDocuments").map(|(_, message)| message);
    for problem in status.errors.iter().chain(error).map(String::as_str).chain(advice) {
        if !printed.contains(problem) {
            text += &screen.indented(problem, 2);
            printed += problem;
        }
    }
    text
}

/// The stage and the command, unless the message of Ready has them.
fn rollout(record: &RecordName, status: &Status, screen: Screen) -> String {
    let message = ready_reason_and_message(status).1;
    match status.rollout_summary(record) {
        Some(it)
            if !message.contains(&it.command)
                || !(it.stage.is_empty() || message.contains(&format!("stage {}", it.stage))) =>
        {
            screen.indented(&it.sentence(), 6)
        }
        _ => String::new(),
    }
}

fn row((record, status, counts): &Document, screen: Screen) -> [String; 4] {
    let name = record.document().map_or_else(|| record.to_string(), |id| id.to_string());
    let (state, word, objects) = match status {
        Some(status) => (State::of(status), ready_reason_and_message(status).0, status.objects()),
        None => (State::Removed, "Removed", 0),
    };
    [one_line(&name), screen.tint(state, word), counted(objects, "object"), counts.to_string()]
}

/// The last line of the summary. Its first word agrees with the exit status.
fn closing(summaries: &[Summary], mode: Mode, took: Duration, screen: Screen) -> String {
    let documents = || summaries.iter().flat_map(|summary| &summary.documents);
    let statuses = || documents().filter_map(|(_, status, _)| status.as_ref());
    let mut parts = vec![state_counts(statuses(), "document")];
    let faulty = summaries.iter().filter(|summary| summary.error.is_some() || !summary.status.errors.is_empty());
    let faulty = faulty.count();
    if faulty > 0 {
        parts.push(format!("errors in {}", counted(faulty, "RepoConfig")));
    }
    let counts: ChangeCounts = documents().map(|(.., counts)| counts).sum();
    parts.push(if counts.is_empty() { "nothing changed".into() } else { format!("objects: {counts}") });
    let (state, word) = match summaries.iter().all(|summary| summary.is_success(mode)) {
        true => (State::Ready, "Synced in"),
        false => (State::Failed, "Failed after"),
    };
    let text = screen.indented(&format!("{word} {:.1}s. {}.", took.as_secs_f64(), parts.join("; ")), 0);
    text.replacen(word, &screen.tint(state, word), 1)
}

/// `3 documents: 2 ready, 1 failed; 4 deletions held`.
pub(super) fn state_counts<'a>(statuses: impl Iterator<Item = &'a Status>, noun: &str) -> String {
    let all: Vec<_> = statuses.collect();
    let count = |state| all.iter().filter(|status| State::of(status) == state).count();
    let present = State::ALL.into_iter().filter(|state| count(*state) > 0);
    let states: Vec<_> = present.map(|state| format!("{} {}", count(state), state.word())).collect();
    let held = all.iter().filter_map(|status| Some(status.held.as_ref()?.count)).sum();
    let mut text = counted(all.len(), noun);
    if !all.is_empty() {
        text += &format!(": {}", states.join(", "));
    }
    if held > 0 {
        text += &format!("; {} held", counted(held, "deletion"));
    }
    text
}
