//! `towline sync`.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    flags::{Global, Source, load_checked},
    output::{held, indented, print, table, verdict},
};
use crate::{
    cluster::Fleet,
    daemon::{Signal, Signals},
    model::{names::counted, parse_duration},
    reconcile::{self, Assignment, Mode, Summary, short, vital},
};

const MOST_HELD_SHOWN: usize = 10;

/// Apply everything once, and print a summary
///
/// Exits 1 if a fetch or a document failed, or if deletions are held.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline sync --dir .
  towline sync --repo 'https://github.com/acme/fleet.git?ref=main' --wait")]
pub(super) struct Sync {
    /// Also wait until every document is Ready
    #[arg(long, env = "TOWLINE_WAIT", value_parser = clap::builder::BoolishValueParser::new())]
    wait: bool,
    /// How long to wait in all
    #[arg(long, env = "TOWLINE_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    source: Source,
}

/// Takes every RepoConfig as far as `mode` says. The clusters stay connected while the fleet lives.
pub(super) async fn once(
    source: &Source,
    global: &Global,
    mode: Mode,
    timeout: Duration,
) -> Result<(Vec<Summary>, Fleet), Exit> {
    let mut signals = Signals::catch().map_err(|error| Exit::Failed(format!("cannot catch signals: {error}")))?;
    let (config, work_dir) = (load_checked(&source.sources(global)?).await?, global.work_dir()?);
    let (mut fleet, stop) = (Fleet::default(), CancellationToken::new());
    fleet.configure(&config.clusters);
    let runs = config.repos.into_values().map(|config| {
        let (work_dir, members, stop) = (work_dir.clone(), fleet.members(), stop.clone());
        tokio::spawn(vital(reconcile::run(Assignment {
            config,
            mode,
            work_dir,
            members,
            trigger: Default::default(),
            following: Default::default(),
            stop,
        })))
    });
    let runs = futures::future::join_all(runs);
    tokio::spawn(async move {
        if tokio::time::timeout(timeout, async { while signals.next().await != Signal::Stop {} }).await.is_err() {
            tracing::warn!(
                "stopping: {} has passed",
                if mode == Mode::Preview { "the time limit" } else { "--timeout" }
            );
        }
        stop.cancel();
    });
    Ok((runs.await.into_iter().flatten().collect(), fleet))
}

impl Sync {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let mode = if self.wait { Mode::UntilReady } else { Mode::UntilSynced };
        let (summaries, _) = once(&self.source, global, mode, self.timeout).await?;
        print(&summaries.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
        if summaries.iter().all(|summary| summary.is_success(mode)) { Ok(()) } else { Err(Exit::Reported) }
    }
}

fn describe(Summary { repo_config, status, documents, error, .. }: &Summary) -> String {
    let at = if status.revision.is_empty() { String::new() } else { format!(" at {}", short(&status.revision)) };
    let mut text = format!("RepoConfig {repo_config}{at}\n");
    let rows = documents.iter().map(|(record, status, tally)| {
        let name = record.document().map_or_else(|| record.to_string(), |id| id.to_string());
        let (word, objects) = status.as_ref().map_or(("Removed", 0), |status| (verdict(status).0, status.objects()));
        [name, word.into(), counted(objects, "object"), tally.to_string()]
    });
    for (line, (_, status, _)) in table(&rows.collect::<Vec<_>>()).iter().zip(documents) {
        text += &indented(line, 2);
        if let Some(status) = status {
            text += &indented(verdict(status).1, 6);
            text.extend(status.held.iter().map(|all| indented(&held(all, MOST_HELD_SHOWN), 6)));
        }
    }
    let advice = Some(verdict(status)).filter(|(word, _)| *word == "NoDocuments").map(|(_, message)| message);
    for problem in status.errors.iter().chain(error).map(String::as_str).chain(advice) {
        if !text.contains(problem) {
            text += &indented(problem, 2);
        }
    }
    text
}
