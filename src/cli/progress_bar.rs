//! The progress bar of a long `sync`, which shares stderr with the logs.

use std::{sync::Mutex, time::Duration};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::{sync::watch, time::Instant};

use super::{output::one_line, screen::Screen};
use crate::model::lock;
use crate::reconcile::Progress;

/// The bar appears only after this long, so a short run shows none.
const DELAY: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Takes the bar off the screen while `write` writes to stderr.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match &*lock(&SHOWN) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Shows the sum of `runs` until `work` ends, and leaves nothing on the screen.
pub(super) async fn during<T>(work: impl Future<Output = T>, runs: &[watch::Receiver<Progress>]) -> T {
    if runs.is_empty() {
        return work.await;
    }
    let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden()).with_style(style(Screen::stderr()));
    *lock(&SHOWN) = Some(bar.clone());
    let mut work = std::pin::pin!(work);
    let mut frames = tokio::time::interval_at(Instant::now() + DELAY, FRAME);
    let result = loop {
        tokio::select! {
            result = &mut work => break result,
            _ = frames.tick() => draw(&bar, runs),
        }
    };
    bar.finish_and_clear();
    *lock(&SHOWN) = None;
    result
}

fn style(screen: Screen) -> ProgressStyle {
    console::set_colors_enabled_stderr(screen.has_colour);
    let width = screen.width.map_or(0, |width| width / 5).min(30);
    let template = format!("{{elapsed:>3}} [{{bar:{width}.cyan}}] {{prefix}}{{wide_msg}}");
    ProgressStyle::with_template(&template).expect("the template is sound").progress_chars("=> ")
}

fn draw(bar: &ProgressBar, runs: &[watch::Receiver<Progress>]) {
    // A run that has ended holds nothing up, whatever it last said.
    let all: Vec<_> = runs.iter().map(|run| (run.borrow().clone(), run.has_changed().is_ok())).collect();
    let (done, total) = all.iter().fold((0, 0), |(done, total), (run, _)| (done + run.done, total + run.total));
    let note = all.iter().find(|(run, is_running)| *is_running && !run.note.is_empty());
    bar.set_length(total.max(1) as u64);
    bar.set_position(done as u64);
    bar.set_prefix(if total == 0 { String::new() } else { format!("{done}/{total} objects  ") });
    bar.set_message(note.map(|(run, _)| one_line(&run.note)).unwrap_or_default());
    if bar.is_hidden() {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.tick();
}
