//! `towline sync`.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    flags::{Global, Source, load_checked},
    logs::Format,
    output::print,
    progress_bar,
    screen::Screen,
    summary,
};
use crate::{
    cluster::Fleet,
    daemon::{Signal, Signals},
    metrics::RepoMetrics,
    model::parse_duration,
    reconcile::{self, Mode, Progress, ReconcilerContext, Summary},
    sys::task,
};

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
    let config = load_checked(&source.sources(global)?).await?;
    let work_dir = global.work_dir()?;
    let mut fleet = Fleet::default();
    let stop = CancellationToken::new();
    fleet.configure(&config.clusters);
    let has_bar = mode != Mode::Preview && global.log_format == Format::Text && Screen::stderr().has_cursor;
    let mut watched = Vec::new();
    let runs = config.repos.into_values().map(|config| {
        let (progress, watcher) = has_bar.then(Progress::channel).unzip();
        watched.extend(watcher);
        let work_dir = work_dir.clone();
        let members = fleet.members();
        let stop = stop.clone();
        task::spawn(reconcile::run(ReconcilerContext {
            metrics: RepoMetrics::of(&config.name),
            progress,
            config,
            mode,
            work_dir,
            members,
            trigger: Default::default(),
            reload: Default::default(),
            following: Default::default(),
            stop,
        }))
    });
    let runs = futures::future::join_all(runs);
    task::spawn(async move {
        if tokio::time::timeout(timeout, async { while signals.next().await != Signal::Stop {} }).await.is_err() {
            tracing::warn!(
                "stopping: {} has passed",
                if mode == Mode::Preview { "the time limit" } else { "--timeout" }
            );
        }
        stop.cancel();
    });
    Ok((progress_bar::during(runs, &watched).await.into_iter().flatten().collect(), fleet))
}

impl Sync {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let mode = if self.wait { Mode::UntilReady } else { Mode::UntilSynced };
        let started = Instant::now();
        let (summaries, _) = once(&self.source, global, mode, self.timeout).await?;
        print(&summary::text(&summaries, mode, started.elapsed(), Screen::stdout()))?;
        if summaries.iter().all(|summary| summary.is_success(mode)) { Ok(()) } else { Err(Exit::Reported) }
    }
}
