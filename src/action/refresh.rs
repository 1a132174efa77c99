//! Having a running towline fetch now.

use super::plan::{Change, Plan, Refusal, Write};
use crate::{
    model::{RecordName, names::suggest},
    record::Record,
};

/// With no name, of every RepoConfig.
pub(crate) fn plan(all: &[Record], repo_config: Option<&str>) -> Result<Plan, Refusal> {
    let mut chosen: Vec<_> =
        all.iter().filter(|it| it.name == RecordName::of_repo_config(it.name.repo_config())).collect();
    if chosen.is_empty() {
        return Err(Refusal::NothingToDo("there are no records, so no towline runs here; start `towline run`".into()));
    }
    let mut command = "towline refresh".to_owned();
    if let Some(wanted) = repo_config {
        let known: Vec<_> = chosen.iter().map(|it| it.name.repo_config()).collect();
        chosen.retain(|it| it.name.repo_config() == wanted || it.name.as_str() == wanted);
        let Some(record) = chosen.first() else {
            return Err(Refusal::BadInput(format!("there is no RepoConfig `{wanted}`; {}", suggest(wanted, &known))));
        };
        command += &format!(" {}", record.name.repo_config());
    }
    let names: Vec<_> = chosen.iter().map(|it| it.name.repo_config()).collect();
    let write =
        |it: &&Record| Write::new(it, Change::Refresh, format!("{} is being refreshed.", it.name.repo_config()));
    Ok(Plan {
        summary: format!("Have the running towline reload its config and fetch {} now.", names.join(", ")),
        details: vec!["A new commit is applied as usual, and whatever is backing off is tried again.".into()],
        command,
        writes: chosen.iter().map(write).collect(),
    })
}
