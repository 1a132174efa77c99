//! `towline approve`.

use serde_json::json;

use super::{
    Exit,
    flags::Global,
    output::{held_objects, print},
    sanitize::sanitize,
    status::{list, named},
};
use crate::{
    model::names::counted,
    record::{ApprovalSpec, HeldGroup, HeldStatus, PAUSED, Record, Store},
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
        let mut refusals = Vec::new();
        for record in records.collect::<Result<Vec<_>, _>>()? {
            match self.check(&record) {
                Ok(held) => self.approve(&store, &record, held).await?,
                Err(refusal) => refusals.push(refusal),
            }
        }
        if refusals.is_empty() { Ok(()) } else { Err(Exit::Failed(sanitize(&refusals.join("\n")))) }
    }

    /// `Err` if an approval would do nothing.
    fn check<'a>(&self, Record { name, status, .. }: &'a Record) -> Result<&'a HeldStatus, String> {
        match status.held.as_ref().or(status.waiting_deletions.as_ref()) {
            None => Err(format!("nothing is held on {name}")),
            Some(held) if held.command.is_empty() && !self.keep => Err(format!(
                "an approval would delete nothing of {name}. {}With --keep, it is left running and no longer managed.",
                held_objects(held, usize::MAX, |_| true)
            )),
            Some(held) => Ok(held),
        }
    }

    async fn approve(
        &self,
        store: &Store,
        Record { name, status, .. }: &Record,
        held: &HeldStatus,
    ) -> Result<(), Exit> {
        let approval =
            ApprovalSpec { id: jiff::Timestamp::now().to_string(), keep: self.keep, sets: held.sets.clone() };
        let written = store.change_spec(name, json!({"approval": approval})).await;
        written.map_err(|refusal| Exit::Failed(format!("cannot approve {name}: {refusal}")))?;

        let stays = |group: &HeldGroup| group.in_use && !self.keep;
        let staying: usize = held.groups.iter().filter(|group| stays(group)).map(|group| group.listed).sum();
        let verb = if self.keep { "letting go of" } else { "deleting" };
        let count = counted(held.count.saturating_sub(staying), "object");
        let later = if status.is(PAUSED) { ", once it is resumed" } else { "" };
        let mut text = format!("Approved {verb} {count} of {name}{later}.\n");
        text += &held_objects(held, usize::MAX, |group| !stays(group));
        if staying > 0 {
            text +=
                &format!("Not approved: {}.\n{}", counted(staying, "object"), held_objects(held, usize::MAX, stays));
        }
        text += "A running towline acts on it at once; otherwise the next `towline sync` does.\n";
        print(&sanitize(&text))
    }
}
