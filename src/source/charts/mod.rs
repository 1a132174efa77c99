//! Published Helm charts: which versions a repository has, and their archives.

mod http;
mod index;
mod oci;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;

use self::{
    http::{HttpRepository, KnownIndex},
    index::{Entry, Index},
};
use crate::{
    model::{Chart, ChartRange, Digest, SecretLogin, VersionRange, lock, names},
    registry::Login,
};

const MOST_ARCHIVE: usize = 32 << 20;
/// From one repository, so that one that hangs delays no other.
const PULLS_AT_ONCE: usize = 4;
/// For one index, list of tags or archive.
const DEADLINE: Duration = Duration::from_secs(300);
/// How old an index may be for a pull to go by it. The URLs in it may be signed, and expire.
const RECENT: Duration = Duration::from_secs(60);
const MOST_IDLE: Duration = Duration::from_secs(2 * 3600);

/// The version that a range stands for, or why the repository, which did answer, has none.
pub(crate) type Resolved = Result<String, String>;

/// The chart repositories that one RepoConfig reads.
#[derive(Default)]
pub(crate) struct Charts {
    config_file: Option<PathBuf>,
    /// By URL and login, since what one login was shown is not for another. Each has the time of its last use.
    states: Mutex<BTreeMap<Digest, (Arc<RepositoryState>, Instant)>>,
}

struct RepositoryState {
    /// Locked during a download, so that all who ask meanwhile share it.
    index: tokio::sync::Mutex<IndexState>,
    pulls: Semaphore,
}

#[derive(Default)]
struct IndexState {
    /// It outlasts a failure, to spare a download afterwards.
    known: Option<KnownIndex>,
    /// When the last request ended, and what it gave.
    last: Option<(Instant, Result<Arc<Index>, String>)>,
}

impl Charts {
    /// `config_file` is a Docker config.json.
    pub fn new(config_file: Option<PathBuf>) -> Self {
        Self { config_file, states: Mutex::default() }
    }

    /// The Secret's login for a repository, else the RepoConfig's. That is read each time, so a rotation needs no reload.
    pub fn login(&self, repo: &str, secret: Option<&SecretLogin>) -> Result<Login, String> {
        let address = repo.split_once("://").map_or(repo, |(_, address)| address);
        let host = address.split_once('/').map_or(address, |(host, _)| host);
        match secret {
            Some(secret) => Login::from_secret(secret, host),
            None => Ok(Login::from_config(self.config_file.as_deref(), host)),
        }
    }

    /// Asks the repository what the range stands for now. `Err` if it gives no answer.
    pub async fn resolve(&self, wanted: &ChartRange, login: &Login) -> Result<Resolved, String> {
        let ChartRange { repo, name, range, is_oci, .. } = wanted;
        let range = VersionRange::parse(range)?;
        let ask = async {
            if *is_oci {
                return in_time(oci::resolve(repo, name, &range, login)).await;
            }
            let repository = HttpRepository::new(repo, login)?;
            let index = self.state(repo, login).index(&repository, Instant::now(), Duration::ZERO).await?;
            Ok(entries(&index, name)
                .and_then(|entries| range.resolve(versions(entries)).map_err(|why| format!("{name} {why}"))))
        };
        let explain = |why: String| format!("cannot choose a version of {name} from {repo}: {why}");
        ask.await.map(|resolved| resolved.map_err(explain)).map_err(explain)
    }

    /// The chart as a `.tgz`.
    pub async fn pull(&self, chart: &Chart, login: &Login) -> Result<Vec<u8>, String> {
        let state = self.state(&chart.repo, login);
        let pull = async {
            if chart.is_oci {
                let _permit = state.pulls.acquire().await;
                return in_time(oci::archive(chart, login)).await;
            }
            if chart.signers.is_some() {
                return Err("only a chart in an OCI registry can be verified; use its oci:// URL".into());
            }
            let repository = HttpRepository::new(&chart.repo, login)?;
            let asked_at = Instant::now();
            let mut index = state.index(&repository, asked_at, RECENT).await?;
            if entry(&index, chart).is_err() {
                // It may have been published since.
                index = state.index(&repository, asked_at, Duration::ZERO).await?;
            }
            let entry = entry(&index, chart)?;
            let _permit = state.pulls.acquire().await;
            let archive = in_time(repository.archive(entry)).await;
            if archive.is_err() {
                // The index may be what is out of date, so the next try asks for it.
                state.index.lock().await.last = None;
            }
            archive
        };
        pull.await.map_err(|why| format!("cannot pull {} {} from {}: {why}", chart.name, chart.version, chart.repo))
    }

    /// Frees the indexes that nothing has asked for in a long time.
    pub fn forget_idle(&self) {
        lock(&self.states).retain(|_, (_, used_at)| used_at.elapsed() < MOST_IDLE);
    }

    fn state(&self, repo: &str, login: &Login) -> Arc<RepositoryState> {
        let header = login.header();
        let key = Digest::of([repo.as_bytes(), header.as_ref().map_or(&[][..], |header| header.as_bytes())]);
        let new = || RepositoryState { index: Default::default(), pulls: Semaphore::new(PULLS_AT_ONCE) };
        let mut states = lock(&self.states);
        let (state, used_at) = states.entry(key).or_insert_with(|| (new().into(), Instant::now()));
        *used_at = Instant::now();
        state.clone()
    }
}

impl RepositoryState {
    /// Takes the outcome of a request that ended after `asked_at`, or an index that is younger than `most_age`.
    async fn index(
        &self,
        repository: &HttpRepository<'_>,
        asked_at: Instant,
        most_age: Duration,
    ) -> Result<Arc<Index>, String> {
        let mut state = self.index.lock().await;
        if let Some((ended_at, outcome)) = &state.last
            && (*ended_at > asked_at || (outcome.is_ok() && ended_at.elapsed() < most_age))
        {
            return outcome.clone();
        }
        let fetched = in_time(repository.index(state.known.as_ref())).await;
        let outcome = fetched.map(|known| state.known.insert(known).index.clone());
        state.last = Some((Instant::now(), outcome.clone()));
        outcome
    }
}

fn entries<'a>(index: &'a Index, name: &str) -> Result<&'a [Entry], String> {
    if let Some(entries) = index.charts.get(name) {
        return Ok(entries);
    }
    let known: Vec<_> = index.charts.keys().map(String::as_str).collect();
    match names::closest(name, &known) {
        Some(near) => Err(format!("the repository has no chart {name}; did you mean `{near}`?")),
        None => Err(format!("the repository has no chart {name}; check the name and the URL")),
    }
}

fn versions(entries: &[Entry]) -> impl Iterator<Item = &str> {
    entries.iter().map(|entry| &*entry.version)
}

fn entry<'a>(index: &'a Index, chart: &Chart) -> Result<&'a Entry, String> {
    let entries = entries(index, &chart.name)?;
    let chosen = VersionRange::parse(&chart.version)?.choose(versions(entries));
    let chosen = chosen.map_err(|why| format!("{} {why}", chart.name))?;
    entries.iter().find(|entry| &*entry.version == chosen).ok_or_else(|| format!("index.yaml lacks {chosen}"))
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| Err("it took over the limit of 5 minutes".into());
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(late)
}
