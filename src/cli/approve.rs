//! `towline approve`.

use serde_json::json;

use super::{
    Exit,
    flags::Global,
    output::{held_objects, print, tame},
    status::{list, named},
};
use crate::{
    model::names::counted,
    record::{ApprovalSpec, PAUSED, Record},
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
    /// As `towline status` shows them
    #[arg(required = true, value_name = "RECORD")]
    records: Vec<String>,
    /// Leave the objects running, and stop managing them
    #[arg(long, env = "TOWLINE_KEEP", value_parser = clap::builder::BoolishValueParser::new())]
    keep: bool,
}

impl Approve {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all = list(&store).await?;
        let records = self.records.iter().map(|name| named(&all, name).map(Record::read));
        for Record { name, status, .. } in records.collect::<Result<Vec<_>, _>>()? {
            let Some(held) = &status.held else {
                print(&format!("Nothing is held on {name}.\n"))?;
                continue;
            };
            let approval =
                ApprovalSpec { id: jiff::Timestamp::now().to_string(), keep: self.keep, sets: held.sets.clone() };
            let written = store.change_spec(&name, json!({"approval": approval})).await;
            written.map_err(|refusal| Exit::Failed(format!("cannot approve {name}: {refusal}")))?;
            let (verb, count) = (if self.keep { "letting go of" } else { "deleting" }, counted(held.count, "object"));
            let later = if status.is(PAUSED) { ", once it is resumed" } else { "" };
            print(&format!(
                "Approved {verb} {count} of {name}{later}:\n{}",
                tame(&format!("{}Reason for the hold: {}.\n", held_objects(held, usize::MAX), held.reason))
            ))?;
        }
        Ok(())
    }
}
