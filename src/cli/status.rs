//! `towline status`.

use console::{measure_text_width, truncate_str};
use serde_json::{Value, json};

use super::{
    Exit,
    flags::Global,
    objects::Objects,
    output::{self, held, one_line, print, ready_reason_and_message, stages},
    screen::{Screen, table},
    summary::state_counts,
};
use crate::{
    cluster,
    model::{
        ReleaseSummary, StageState,
        names::{counted, resolve, short_revision},
    },
    record::{self, ClusterRelease, ClusterStatus, Condition, PAUSED, READY, Record, SYNCED, State, Store, UNHEALTHY},
};

/// The longest note in a pipe or a file.
const LONGEST_NOTE: usize = 80;
/// With less room than this beside its row, a note goes below.
const SHORTEST_NOTE: usize = 40;
const MOST_NOTE_LINES: usize = 3;

/// Show a table of records, or one in full with its objects
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline status
  towline status prod.manifestsync.web
  towline status web --cluster milan
  towline status -o json")]
pub(super) struct Status {
    /// A record's name, as the table shows it
    record: Option<String>,
    /// With json, a List of SyncRecords
    #[arg(short, long, env = "TOWLINE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    objects: Objects,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

pub(super) async fn list(store: &Store) -> Result<Vec<Value>, Exit> {
    store.list().await.map_err(|error| Exit::Failed(format!("cannot list the records: {error}")))
}

pub(super) fn named<'a>(all: &'a [Value], name: &str) -> Result<&'a Value, Exit> {
    let names: Vec<_> = all.iter().map(|record| record["metadata"]["name"].as_str().unwrap_or_default()).collect();
    let full = resolve(name, &names).map_err(Exit::Usage)?;
    Ok(&all[names.iter().take_while(|known| **known != full).count()])
}

impl Status {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let home = cluster::open(&global.home()).await.map_err(Exit::Usage)?;
        let mut all = list(&Store::new(home.clone())).await?;
        if let Some(name) = &self.record {
            all = vec![named(&all, name)?.clone()];
        }
        let records: Vec<_> = all.iter().map(Record::read).collect();
        if let (Format::Text, Some(_), [record]) = (self.output, &self.record, &records[..]) {
            // What the record says is not kept waiting for a slow cluster.
            let screen = Screen::stdout();
            print(&in_full(record, screen))?;
            print(&self.objects.show(record, &global.home(), &home, screen).await)?;
            return print(&releases_and_held(&record.status, screen));
        }
        print(&match self.output {
            Format::Json => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": all})),
            Format::Text if all.is_empty() => {
                "There are no records; `towline run` or `towline sync` makes them.\n".into()
            }
            Format::Text => overview(&records, Screen::stdout()),
        })
    }
}

/// What needs attention comes last, next to the prompt, where no length of table scrolls it away.
fn overview(records: &[Record], screen: Screen) -> String {
    let mut records: Vec<_> = records.iter().collect();
    records.sort_by_key(|record| (record.status.held.is_some(), State::of(&record.status)));
    let head = ["RECORD", "SYNCED", "READY", "REVISION", "HELD"].map(|title| screen.bold(title));
    let rows: Vec<_> = [head].into_iter().chain(records.iter().map(|record| row(record, screen))).collect();
    let lines = table(&rows);
    let used = lines.iter().map(|line| measure_text_width(line) + 2).max().unwrap_or(0);
    let room = screen.width.map_or(LONGEST_NOTE, |width| width.saturating_sub(used));
    let notes = records.iter().map(|record| note(record));
    let mut text: String = if room >= SHORTEST_NOTE {
        let notes = [screen.bold("NOTE")].into_iter().chain(notes.map(|note| truncate_str(&note, room, "...").into()));
        let rows: Vec<_> = lines.into_iter().zip(notes).map(<[String; 2]>::from).collect();
        table(&rows).join("\n") + "\n"
    } else if screen.width >= Some(used - 2) {
        let notes = [String::new()].into_iter().chain(notes);
        lines.iter().zip(notes).map(|(line, note)| format!("{line}\n{}", below(&note, screen))).collect()
    } else {
        records.iter().map(|record| stacked(record, screen)).collect()
    };
    if screen.width.is_some() {
        let total = state_counts(records.iter().filter(|r| r.name.document().is_some()).map(|r| &r.status), "document");
        text += &screen.indented(&format!("\n{total}.\n`towline status RECORD` shows one in full."), 0);
    }
    text
}

fn row(Record { name, status, .. }: &Record, screen: Screen) -> [String; 5] {
    let truth = |name| {
        let state = if status.is(name) { State::Ready } else { State::of(status) };
        screen.tint(state, &format!("{:?}", status.condition(name).map(|c| c.status).unwrap_or_default()))
    };
    let held = status.held.as_ref().map_or("-".into(), |held| screen.tint(State::Removed, &held.count.to_string()));
    let revision = if status.revision.is_empty() { "-".into() } else { one_line(&short_revision(&status.revision)) };
    [one_line(name.as_str()), truth(SYNCED), truth(READY), revision, held]
}

fn note(record @ Record { status, .. }: &Record) -> String {
    let pause = if status.is(PAUSED) { status.condition(PAUSED) } else { None };
    let paused = pause.and_then(|it| it.message.lines().next());
    let held = status.held.as_ref().map(|held| &*held.reason);
    let (reason, message) = ready_reason_and_message(status);
    let rollout = if reason == "Invalid" { None } else { rollout_note(record) };
    let note = paused.or(rollout.as_deref()).or(message.lines().next()).or(held).unwrap_or_default();
    // A note is cut at its end, and a pause or a wait must not hide what is broken.
    let unready = status.clusters.iter().filter(|it| !it.health.is_empty()).max_by_key(|it| it.health == UNHEALTHY);
    one_line(&match unready {
        Some(cluster) => format!("{}, and {note}", health_note(cluster, status.clusters.len() > 1)),
        None if paused.is_some() && [UNHEALTHY, "Progressing"].contains(&reason) => format!("{reason}, and {note}"),
        None => note.into(),
    })
}

fn health_note(cluster: &ClusterStatus, names_cluster: bool) -> String {
    if names_cluster { format!("{} on {}", cluster.health, cluster.name) } else { cluster.health.clone() }
}

/// The stage's own message says the most, unless a command would then be cut off.
fn rollout_note(Record { name, status, .. }: &Record) -> Option<String> {
    let rollout = status.rollout.as_ref()?;
    let summary = status.rollout_summary(name)?;
    let stage = rollout.stages.iter().find(|stage| stage.name == summary.stage);
    Some(match stage.and_then(|stage| stage.message.lines().next()) {
        Some(message) if summary.command.is_empty() || summary.state == StageState::Blocked => message.into(),
        _ => summary.sentence(),
    })
}

fn below(note: &str, screen: Screen) -> String {
    let most = screen.width.unwrap_or(LONGEST_NOTE).saturating_sub(12).max(12) * MOST_NOTE_LINES;
    screen.indented(&truncate_str(note, most, "..."), 4)
}

/// For a terminal too narrow for the columns. A name is never cut, since commands take it.
fn stacked(record @ Record { status, .. }: &Record, screen: Screen) -> String {
    let [name, .., revision, _] = row(record, screen);
    let word = ready_reason_and_message(status).0;
    let at = if status.revision.is_empty() { String::new() } else { format!(" at {revision}") };
    let held = status.held.as_ref().map_or(String::new(), |held| format!(", {} held", held.count));
    let line =
        screen.indented(&format!("{word}{at}{held}"), 2).replacen(word, &screen.tint(State::of(status), word), 1);
    format!("{name}\n{line}{}", below(&note(record), screen))
}

fn in_full(Record { name, status, .. }: &Record, screen: Screen) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let fields = [
        ("Record", name.as_str()),
        ("Path", &status.path),
        ("Revision", &status.revision),
        ("Ready at", &status.ready_revision),
    ];
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key, value.into()));
    let fields = fields.chain(status.details.iter().map(|(key, value)| (&**key, plain(value))));
    let rows: Vec<_> = fields.map(|(key, value)| [screen.bold(&format!("{key}:")), one_line(&value)]).collect();
    let mut text = format!("{}\n\n{}\n", table(&rows).join("\n"), screen.bold("Conditions:"));
    for Condition { name, status: truth, reason, message, last_transition_time } in &status.conditions {
        let claim = one_line(&format!("{name}={truth:?}"));
        let claim = match ([SYNCED, READY].contains(&&**name), status.is(name)) {
            (true, true) => screen.tint(State::Ready, &claim),
            (true, false) => screen.tint(State::of(status), &claim),
            (false, _) => claim,
        };
        text += &format!("  {claim} ({}) since {last_transition_time}\n", one_line(reason));
        // Ready mostly fails for the reason that Synced does.
        if name != READY || status.condition(SYNCED).is_none_or(|synced| synced.message != *message) {
            text += &screen.indented(message, 6);
        }
    }
    let stages = stages(status, 2, screen);
    if !stages.is_empty() {
        text += &format!("\n{}\n{stages}", screen.bold("Stages:"));
    }
    text + &clusters(status, screen)
}

fn releases_and_held(status: &record::Status, screen: Screen) -> String {
    let mut text = releases(&status.releases, status.clusters.len() > 1, screen);
    text.extend(status.held.iter().map(|all| format!("\n{}", held(all, usize::MAX, 0, screen))));
    text
}

fn releases(all: &[ClusterRelease], names_clusters: bool, screen: Screen) -> String {
    let mut text = if all.is_empty() { String::new() } else { format!("\n{}\n", screen.bold("Helm releases:")) };
    for ClusterRelease { cluster, release } in all {
        let ReleaseSummary { name, namespace, chart, version, revision, kept } = release;
        let place = if names_clusters { format!(" on {cluster}") } else { String::new() };
        text += &screen.indented(&format!("{namespace}/{name}{place}: {chart} {version}, revision {revision}"), 2);
        for field in kept {
            text += &screen.indented(&format!("keeps {field}"), 6);
        }
    }
    text
}

fn clusters(status: &record::Status, screen: Screen) -> String {
    let all = &status.clusters;
    let mut text = if all.is_empty() { String::new() } else { format!("\n{}\n", screen.bold("Clusters:")) };
    for ClusterStatus { name, reason, objects, paused, message, health, .. } in all {
        let mut facts = vec![reason.clone(), counted(*objects, "object")];
        facts.extend(paused.then(|| "paused".into()));
        facts.extend((!health.is_empty()).then(|| health.clone()));
        if let Some((rollout, progress)) = status.rollout.as_ref().and_then(|it| Some((it, it.clusters.get(name)?))) {
            facts.extend(rollout.stages.get(progress.stage).map(|stage| format!("stage {}", stage.name)));
            let given = progress.given.iter();
            let commits = given.map(|it| if it.source_commit.is_empty() { &it.commit } else { &it.source_commit });
            facts.extend(commits.map(|commit| format!("at {}", short_revision(commit))));
        }
        text += &screen.indented(&format!("{name}: {}", facts.join(", ")), 2);
        if all.len() > 1 {
            text += &screen.indented(message, 6);
        }
    }
    text
}
