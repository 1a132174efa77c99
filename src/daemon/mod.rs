//! `towline run`: one reconciler for each RepoConfig, kept in line with the config until a signal ends it.

mod signals;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

pub(crate) use signals::{Signal, Signals};

use crate::{
    cluster::Fleet,
    config::{self, Config, ConfigSources, RepoConfig, Watcher},
    lease::Replica,
    metrics::{self, RepoMetrics},
    model::{Digest, summarise},
    reconcile::{self, Following, Mode, ReconcilerContext},
    sys::task,
    web::{Followed, FollowedRepos},
};

pub(crate) struct Daemon {
    sources: ConfigSources,
    interval: Duration,
    work_dir: PathBuf,
    config: Config,
    pub fleet: Fleet,
    pub followed_repos: watch::Sender<FollowedRepos>,
    workers: BTreeMap<String, Worker>,
    /// What each credential file held when last looked at.
    credentials: BTreeMap<PathBuf, Option<Digest>>,
    /// Why the config on disk is not the one in force.
    config_error: String,
    /// `towline refresh` has reached one of the workers.
    refresh: Arc<Notify>,
    replica: Arc<Replica>,
}

struct Worker {
    config: Arc<RepoConfig>,
    trigger: Arc<Notify>,
    following: Following,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Daemon {
    pub fn new(sources: ConfigSources, config: Config, interval: Duration, work_dir: PathBuf) -> Self {
        Self {
            sources,
            interval,
            work_dir,
            config,
            fleet: Fleet::default(),
            followed_repos: watch::Sender::default(),
            workers: BTreeMap::new(),
            credentials: BTreeMap::new(),
            config_error: String::new(),
            refresh: Arc::default(),
            replica: Replica::new().into(),
        }
    }

    pub async fn run(mut self, mut signals: Signals) {
        let warn = |error| tracing::warn!("cannot watch the config ({error}); send SIGHUP after changing it");
        let mut watcher = Watcher::new(|_: &Path| true).map_err(warn).ok();
        let mut is_hangup = false;
        loop {
            // Watch the files before reading them, so that no change falls between the two.
            let files: Vec<_> = self.sources.files().into_iter().chain(self.config.credential_files()).collect();
            if let Some(watcher) = &mut watcher {
                watcher.watch_files(&files);
            }
            let watched = self.config.credential_files();
            self.reload(is_hangup);
            is_hangup = false;
            if watched != self.config.credential_files() {
                continue;
            }
            let changed = futures::future::OptionFuture::from(watcher.as_ref().map(Watcher::changed));
            tokio::select! {
                Some(()) = changed => {}
                () = self.refresh.notified() => self.fleet.reload(|_| false),
                signal = signals.next() => match signal {
                    Signal::Hangup => is_hangup = true,
                    Signal::Stop => break,
                },
            }
        }
        tracing::info!("stopping");
        for worker in self.workers.values() {
            worker.stop.cancel();
        }
        futures::future::join_all(self.workers.into_values().map(|worker| worker.task)).await;
    }

    fn reload(&mut self, is_hangup: bool) {
        match config::load(&self.sources).map_err(|diagnostics| summarise(&diagnostics)) {
            Ok(config) => {
                if !std::mem::take(&mut self.config_error).is_empty() || config != self.config {
                    tracing::info!("loaded the config");
                }
                self.config = config;
            }
            Err(config_error) => {
                if is_hangup || config_error != self.config_error {
                    tracing::error!("the last good config stays in force: {config_error}");
                }
                self.config_error = config_error;
            }
        }
        self.fleet.configure(&self.config.clusters, &self.config.cluster_secrets);
        self.replica.set_repo_configs(self.config.repos.keys());
        metrics::note_config(self.config_error.is_empty());
        let changed = self.changed_credentials();
        if is_hangup || !changed.is_empty() {
            self.fleet.reload(|spec| spec.files().iter().any(|file| changed.contains(file)));
        }
        for worker in
            self.workers.values().filter(|worker| self.config.repos.get(&worker.config.name) == Some(&worker.config))
        {
            if is_hangup || worker.config.credential_files().iter().any(|file| changed.contains(file)) {
                worker.trigger.notify_one();
            }
        }
        self.sync_workers();
    }

    fn changed_credentials(&mut self) -> Vec<PathBuf> {
        let read = |path: PathBuf| (path.clone(), std::fs::read(path).ok().map(|bytes| Digest::of([bytes])));
        let old =
            std::mem::replace(&mut self.credentials, self.config.credential_files().into_iter().map(read).collect());
        let changed = self.credentials.iter().filter(|(path, new)| old.get(*path).is_some_and(|old| old != *new));
        changed.map(|(path, _)| path.clone()).collect()
    }

    /// A worker whose RepoConfig changed is replaced, once its requests in flight have ended.
    fn sync_workers(&mut self) {
        for worker in
            self.workers.values().filter(|worker| self.config.repos.get(&worker.config.name) != Some(&worker.config))
        {
            worker.stop.cancel();
        }
        self.workers.retain(|_, worker| !worker.task.is_finished());
        for (name, config) in &self.config.repos {
            if self.workers.get(name).is_some_and(|worker| !worker.stop.is_cancelled()) {
                continue;
            }
            let trigger = Arc::new(Notify::new());
            let stop = CancellationToken::new();
            let previous = self.workers.remove(name);
            let following = Following::default();
            let context = ReconcilerContext {
                config: config.clone(),
                name_origin: reconcile::NameOrigin::Settled,
                mode: Mode::Forever(self.interval),
                choice: reconcile::Choice::All,
                metrics: RepoMetrics::of(name),
                progress: None,
                work_dir: self.work_dir.clone(),
                members: self.fleet.members(),
                trigger: trigger.clone(),
                reload: self.refresh.clone(),
                following: following.clone(),
                replica: Some(self.replica.clone()),
                stop: stop.clone(),
            };
            let task = task::spawn(async move {
                futures::future::join_all(previous.map(|previous| previous.task)).await;
                reconcile::run(context).await;
            });
            self.workers.insert(name.clone(), Worker { config: config.clone(), trigger, following, stop, task });
        }
        let present = self.workers.iter().filter(|(_, worker)| !worker.stop.is_cancelled());
        let followed = |worker: &Worker| Followed {
            config: worker.config.clone(),
            trigger: worker.trigger.clone(),
            following: worker.following.clone(),
        };
        self.followed_repos.send_replace(present.map(|(name, worker)| (name.clone(), followed(worker))).collect());
    }
}
