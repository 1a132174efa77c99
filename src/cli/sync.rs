//! `towline sync`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    flags::{Global, Source, load_checked},
    logs::Format,
    only::Only,
    output::print,
    progress_bar,
    screen::Screen,
    summary,
};
use crate::{
    cluster::Fleet,
    config::RepoConfig,
    daemon::{Signal, Signals},
    metrics::RepoMetrics,
    model::parse_duration,
    reconcile::{self, Choice, Mode, Outline, Progress, ReconcilerContext, Summary},
    sys::task,
};

/// Apply everything once, and print a summary
///
/// Exits 1 if a fetch or a document failed, or if deletions are held.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline sync --dir .
  towline sync --config prod.yaml --only web
  towline sync --repo 'https://github.com/acme/fleet.git?ref=main' --wait")]
pub(super) struct Sync {
    /// Also wait until every document is Ready
    #[arg(long, env = "TOWLINE_WAIT", value_parser = clap::builder::BoolishValueParser::new())]
    wait: bool,
    /// How long to wait in all
    #[arg(long, env = "TOWLINE_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    source: Source,
}

/// Takes every RepoConfig that has a chosen document as far as `mode` says. The clusters stay connected while the
/// fleet lives.
pub(super) async fn once(
    source: &Source,
    only: &Only,
    global: &Global,
    mode: Mode,
    timeout: Duration,
) -> Result<(Vec<Summary>, Fleet), Exit> {
    let signals = Signals::catch().map_err(|error| Exit::Failed(format!("cannot catch signals: {error}")))?;
    let config = load_checked(&source.sources(global)?).await?;
    let work_dir = global.work_dir()?;
    let fleet = Fleet::default();
    fleet.configure(&config.clusters, &config.cluster_secrets);
    let stop = stop_after(timeout, signals, mode);
    let context = |config: &Arc<RepoConfig>, mode, choice| ReconcilerContext {
        metrics: RepoMetrics::of(&config.name),
        progress: None,
        config: config.clone(),
        name_origin: source.name_origin(),
        mode,
        choice,
        work_dir: work_dir.clone(),
        members: fleet.members(),
        trigger: Default::default(),
        reload: Default::default(),
        following: Default::default(),
        replica: None,
        stop: stop.clone(),
    };

    // A name must be unique among all RepoConfigs, so they are all read before anything is written.
    let mut outline = Outline::default();
    if only.is_given() {
        let contexts = config.repos.values().map(|config| context(config, Mode::Preview, Choice::Pending));
        for summary in run_all(contexts, false).await {
            outline.add(summary.outline);
            outline.gaps.extend(summary.error);
        }
        if stop.is_cancelled() {
            return Err(Exit::Failed("it was stopped before the documents were read".into()));
        }
    }
    let choice = only.choose(&outline)?;
    let chosen = config.repos.values().filter(|it| !choice.is_partial() || choice.within(&it.name).next().is_some());
    let has_bar = mode != Mode::Preview && global.log_format == Format::Text && Screen::stderr().has_cursor;
    let summaries = run_all(chosen.map(|config| context(config, mode, choice.clone())), has_bar).await;
    Ok((summaries, fleet))
}

async fn run_all(contexts: impl Iterator<Item = ReconcilerContext>, has_bar: bool) -> Vec<Summary> {
    let mut runs = Vec::new();
    let mut watched = Vec::new();
    for context in contexts {
        let (progress, watcher) = has_bar.then(Progress::channel).unzip();
        watched.extend(watcher);
        runs.push(task::spawn(reconcile::run(ReconcilerContext { progress, ..context })));
    }
    progress_bar::during(futures::future::join_all(runs), &watched).await.into_iter().flatten().collect()
}

/// The token is cancelled by a signal too.
fn stop_after(timeout: Duration, mut signals: Signals, mode: Mode) -> CancellationToken {
    let stop = CancellationToken::new();
    let token = stop.clone();
    task::spawn(async move {
        if tokio::time::timeout(timeout, async { while signals.next().await != Signal::Stop {} }).await.is_err() {
            tracing::warn!(
                "stopping: {} has passed",
                if mode == Mode::Preview { "the time limit" } else { "--timeout" }
            );
        }
        stop.cancel();
    });
    token
}

impl Sync {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let mode = if self.wait { Mode::UntilReady } else { Mode::UntilSynced };
        let started = Instant::now();
        let (summaries, _) = once(&self.source, &self.only, global, mode, self.timeout).await?;
        print(&summary::text(&summaries, mode, started.elapsed(), Screen::stdout()))?;
        if summaries.iter().all(|summary| summary.is_success(mode)) { Ok(()) } else { Err(Exit::Reported) }
    }
}
