//! `towline refresh`.

use std::time::{Duration, Instant};

use super::{Exit, flags::Global, output::print, status::list};
use crate::{
    cluster::ApiError,
    model::{RecordName, names::suggest},
    record::{REFRESH, Record, Store},
};

/// How long a running towline has to acknowledge the request.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

/// Have the running towline reload its config and fetch now, as SIGHUP does
///
/// Exits 1 if none answers.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline refresh
  towline refresh prod")]
pub(super) struct Refresh {
    /// A RepoConfig's name [default: all of them]
    #[arg(value_name = "REPOCONFIG")]
    repo_config: Option<String>,
}

impl Refresh {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let all: Vec<_> = list(&store).await?.iter().map(|record| Record::read(record).name).collect();
        let chosen = self.choose(&all)?;
        let answers = futures::future::join_all(chosen.iter().map(|name| ask(&store, name))).await;
        let mut silent = Vec::new();
        for (name, answer) in chosen.iter().map(|name| name.repo_config()).zip(answers) {
            match answer.map_err(|error| Exit::Failed(format!("cannot refresh {name}: {error}")))? {
                true => print(&format!("{name} is being refreshed.\n"))?,
                false => silent.push(name),
            }
        }
        let message = format!(
            "no running towline answered for {} within {} s; start `towline run`, or run `towline sync`",
            silent.join(", "),
            TIMEOUT.as_secs()
        );
        match silent.len() {
            0 => Ok(()),
            // Some RepoConfigs may be kept by `towline sync` alone.
            count if count < chosen.len() => {
                tracing::warn!("{message}");
                Ok(())
            }
            _ => Err(Exit::Failed(message)),
        }
    }

    fn choose<'a>(&self, all: &'a [RecordName]) -> Result<Vec<&'a RecordName>, Exit> {
        let own: Vec<_> = all.iter().filter(|name| **name == RecordName::of_repo_config(name.repo_config())).collect();
        if own.is_empty() {
            return Err(Exit::Failed("there are no records, so no towline runs here; start `towline run`".into()));
        }
        let Some(wanted) = &self.repo_config else { return Ok(own) };
        match own.iter().find(|name| name.repo_config() == wanted || name.as_str() == wanted) {
            Some(name) => Ok(vec![name]),
            None => {
                let known: Vec<_> = own.iter().map(|name| name.repo_config()).collect();
                Err(Exit::Usage(format!("there is no RepoConfig `{wanted}`; {}", suggest(wanted, &known))))
            }
        }
    }
}

/// Whether a towline answered.
async fn ask(store: &Store, name: &RecordName) -> Result<bool, ApiError> {
    let id = store.request(name, REFRESH).await?;
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        // Someone else may have asked again since.
        let is_answered =
            |record: Record| record.status.refreshed == id || record.status.refreshed == record.spec.refresh;
        if store.find(name).await?.is_some_and(is_answered) {
            return Ok(true);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(false)
}
