//! `towline diff`.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Exit,
    flags::{Global, Source},
    only::Only,
    output::{self, print},
    screen::Screen,
    sync::once,
};
use crate::reconcile::{Mode, Preview, compare, preview_text};

/// For fetching, rendering and listing.
const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// Show what a sync would create, change and delete; write nothing
///
/// Exits 0 if there are no differences, 1 if there are, and 2 on any error. Changes that a pause or a rollout keeps
/// back count too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline diff --config prod.yaml --dir .
  towline diff --config prod.yaml --dir . --only web
  towline diff --repo https://github.com/acme/fleet.git --dir . -o markdown")]
pub(super) struct Diff {
    /// markdown is for a pull request
    #[arg(short, long, env = "TOWLINE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

impl Diff {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let preview = self
            .preview(global)
            .await
            .map_err(|exit| if let Exit::Failed(message) = exit { Exit::Usage(message) } else { exit })?;
        match (preview.errors.is_empty(), preview.differences.is_empty()) {
            (false, _) => Err(Exit::Usage(preview.errors.join("\n"))),
            (true, false) => Err(Exit::Reported),
            (true, true) => Ok(()),
        }
    }

    async fn preview(self, global: &Global) -> Result<Preview, Exit> {
        let mut preview = Preview::default();
        let (summaries, _fleet) = once(&self.source, &self.only, global, Mode::Preview, DEADLINE).await?;
        for summary in summaries {
            preview.errors.extend(summary.error.into_iter().chain(summary.status.errors));
            preview.waits.extend(summary.waits);
            compare(summary.changes, &mut preview).await;
        }
        preview.sort();
        let differing: BTreeSet<_> = preview.differences.iter().map(|(record, cluster, _)| (record, cluster)).collect();
        preview.waits.retain(|(record, cluster), _| differing.contains(&(record, cluster)));
        preview.errors.sort();
        preview.errors.dedup();
        print(&match self.output {
            Format::Text => preview_text::text(&preview, Screen::stdout().has_colour),
            Format::Markdown => preview_text::markdown(&preview),
            Format::Json => output::json(&preview_text::json(&preview)),
        })?;
        Ok(preview)
    }
}
