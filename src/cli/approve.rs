//! `towline approve`.

use jiff::Timestamp;

use super::{Exit, act, flags::Global};
use crate::{
    action::{self, Action, Refusal},
    model::names::is_ending,
    record::Record,
};

/// Let the deletions that are held on a record go ahead
///
/// The approval covers exactly the objects held now, and is void if that set changes first. A running towline acts on
/// it at once; otherwise the next `towline sync` does.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline approve prod.manifestsync.web
  towline approve --keep prod.manifestsync.database")]
pub(super) struct Approve {
    /// As `towline status` shows them, or the whole last part of each
    #[arg(required = true, value_name = "RECORD")]
    records: Vec<String>,
    /// Leave the objects running, and stop managing them
    #[arg(long, env = "TOWLINE_KEEP", value_parser = clap::builder::BoolishValueParser::new())]
    keep: bool,
}

/// An approval cannot be undone, so `web` must not come to mean `web-db` once the record of `web` has gone.
fn find<'a>(all: &'a [Record], word: &str) -> Result<&'a Record, Refusal> {
    let record @ Record { name, .. } = action::find(all, word)?;
    if !is_ending(word, name.as_str()) {
        return Err(Refusal::BadInput(format!("`{word}` is only a part of {name}; give that name if you mean it")));
    }
    Ok(record)
}

impl Approve {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all = act::records(&store).await?;
        let records: Result<Vec<_>, _> = self.records.iter().map(|word| find(&all, word)).collect();
        let mut refusals = Vec::new();
        for record in records? {
            match action::plan(&Action::Approve { keep: self.keep }, record, &all, Timestamp::now()) {
                Err(Refusal::NothingToDo(why)) => refusals.push(why),
                plan => act::carry_out(&store, &plan?).await?,
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(Exit::Failed(refusals.join("\n"))) }
    }
}
