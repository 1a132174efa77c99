//! What the commands that change a record share.

use jiff::Timestamp;

use super::{Exit, flags::Global, history::versions, output::print, sanitize::sanitize, screen::Screen, status::list};
use crate::{
    action::{self, Action, Plan, Refusal},
    record::{Record, Store},
};

impl From<Refusal> for Exit {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadInput(why) => Self::Usage(why),
            Refusal::NothingToDo(why) | Refusal::NoVersion(why) => Self::Failed(why),
        }
    }
}

pub(super) async fn records(store: &Store) -> Result<Vec<Record>, Exit> {
    Ok(list(store).await?.iter().map(Record::read).collect())
}

pub(super) async fn on_record(global: &Global, name: &str, action: Action) -> Result<(), Exit> {
    let store = global.store().await?;
    let all = records(&store).await?;
    let record = action::find(&all, name)?;
    match action::plan(&action, record, &all, Timestamp::now()) {
        Err(Refusal::NoVersion(why)) if !record.status.history.is_empty() => {
            Err(Exit::Failed(format!("{why}\n{}", versions(record, Screen::stderr()).trim_end())))
        }
        plan => carry_out(&store, &plan?).await,
    }
}

pub(super) async fn carry_out(store: &Store, plan: &Plan) -> Result<(), Exit> {
    let mut report = String::new();
    let outcome = action::carry_out(store, plan, &mut report).await;
    print(&sanitize(&report))?;
    outcome.map_err(|failure| Exit::Failed(failure.message))
}
