//! `towline history`.

use serde_json::{Value, json};

use super::{
    Exit,
    flags::Global,
    output::{self, one_line, print},
    screen::{Screen, table},
    status::{Format, list, named},
};
use crate::{
    model::names::short_revision,
    record::{Record, State, VersionOutcome},
};

/// List the last 10 versions of a document, the newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline history prod.manifestsync.web
  towline history prod.manifestsync.web -o json")]
pub(super) struct History {
    /// As `towline status` shows it
    record: String,
    /// With json, an object with the record's name and its versions
    #[arg(short, long, env = "TOWLINE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl History {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let all = list(&global.store().await?).await?;
        let record = Record::read(named(&all, &self.record)?);
        let name = &record.name;
        if name.document().is_none() {
            let message = format!("{name} is a RepoConfig's record; name a document's, as `towline status` shows it");
            return Err(Exit::Failed(message));
        }
        print(&match self.output {
            Format::Json => output::json(&as_json(&record)),
            Format::Text if record.status.history.is_empty() => {
                format!("{name} has applied no object of its own, so it has no history.\n")
            }
            Format::Text => versions(&record, Screen::stdout()),
        })
    }
}

fn as_json(record: &Record) -> Value {
    let current = record.current_version();
    let mut versions = Vec::new();
    for (index, entry) in record.status.history.iter().enumerate() {
        versions.push(json!({
            "commit": entry.revision(), "author": entry.author, "subject": entry.subject, "time": entry.time,
            "outcome": entry.outcome, "wasReady": entry.was_ready, "current": index == current,
        }));
    }
    json!({"record": record.name, "versions": versions})
}

pub(super) fn versions(record: &Record, screen: Screen) -> String {
    let current = record.current_version();
    let text = |text: &str| if text.is_empty() { "-".into() } else { one_line(text) };
    let mut rows = vec![["COMMIT", "TIME", "OUTCOME", "AUTHOR", "SUBJECT"].map(|title| screen.bold(title))];
    for (index, entry) in record.status.history.iter().enumerate() {
        let state = match entry.outcome {
            VersionOutcome::Ready => State::Ready,
            VersionOutcome::Progressing => State::Progressing,
            VersionOutcome::Superseded => State::Paused,
            VersionOutcome::Failed | VersionOutcome::Halted | VersionOutcome::RolledBack => State::Failed,
        };
        let mark = if index == current { " (current)" } else { "" };
        rows.push([
            text(&short_revision(entry.revision())),
            entry.time.to_string(),
            screen.tint(state, &format!("{:?}{mark}", entry.outcome)),
            text(&entry.author),
            text(&entry.subject),
        ]);
    }
    table(&rows).join("\n") + "\n"
}
