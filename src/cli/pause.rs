//! `towline pause` and `towline resume`.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Exit,
    flags::Global,
    output::{one_line, print, rollout_hint},
    status::{list, named},
};
use crate::{
    model::{
        RecordName,
        names::{clipped, suggest},
        parse_duration,
    },
    record::{self, LONGEST_PAUSE_REASON, PAUSED, Record, Store},
};

#[derive(clap::Args)]
struct Target {
    /// As `towline status` shows it; a RepoConfig's record stands for all its documents
    record: String,
    /// On this cluster only
    #[arg(long, env = "TOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
}

/// Change, delete and take over nothing of a document, until it is resumed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline pause prod.manifestsync.web --for 2h --reason INC-1042
  towline pause prod.repoconfig")]
pub(super) struct Pause {
    #[command(flatten)]
    target: Target,
    /// Resume by itself after this long
    #[arg(long = "for", env = "TOWLINE_FOR", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    /// Why, for `towline status` to show
    #[arg(long, env = "TOWLINE_REASON", value_name = "TEXT")]
    reason: Option<String>,
}

/// End a pause, or else a rollback
#[derive(clap::Args)]
#[command(after_help = "Example:
  towline resume prod.manifestsync.web")]
pub(super) struct Resume {
    #[command(flatten)]
    target: Target,
}

impl Target {
    /// The record, and all of its RepoConfig's.
    async fn find(&self, store: &Store) -> Result<(Record, Vec<Record>), Exit> {
        let all = list(store).await?;
        let record = Record::read(named(&all, &self.record)?);
        let siblings: Vec<_> = all
            .iter()
            .map(Record::read)
            .filter(|other| other.name.repo_config() == record.name.repo_config())
            .collect();
        self.check_cluster(&siblings)?;
        Ok((record, siblings))
    }

    /// In an incident, a misspelt name must not look like success.
    fn check_cluster(&self, siblings: &[Record]) -> Result<(), Exit> {
        let running = siblings.iter().flat_map(|record| &record.status.clusters).map(|cluster| &cluster.name);
        let paused = siblings.iter().flat_map(|record| record.spec.cluster_pauses.keys());
        let mut known: Vec<_> = running.chain(paused).map(|name| &**name).collect();
        known.sort_unstable();
        known.dedup();
        match self.cluster.as_deref().filter(|cluster| !known.contains(cluster)) {
            Some(name) => {
                Err(Exit::Usage(format!("--cluster: no document runs on `{name}`; {}", suggest(name, &known))))
            }
            None => Ok(()),
        }
    }

    async fn write(&self, store: &Store, patch: Value) -> Result<Record, Exit> {
        let written = store.change_spec(&self.record.as_str().into(), patch).await;
        written.map_err(|error| Exit::Failed(format!("cannot change the record {}: {error}", self.record)))
    }

    fn describe(&self) -> String {
        self.cluster.as_ref().map_or(self.record.clone(), |cluster| format!("{} on {cluster}", self.record))
    }
}

impl Pause {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        self.target.find(&store).await?;
        // In an incident, neither a long reason nor a missing name may keep the pause from being made.
        let reason = self.reason.map(|reason| clipped(one_line(&reason).trim(), LONGEST_PAUSE_REASON));
        let by = store.user().await.unwrap_or_else(|error| {
            tracing::warn!("the pause will not say who made it, since the cluster does not tell: {error}");
            None
        });
        let since = record::now();
        // Times are kept in whole seconds, and a pause must not end early.
        let until = self.length.and_then(|length| since.checked_add(Duration::from_secs(length.as_secs() + 1)).ok());
        let pause = record::Pause { since: Some(since), until, by, reason: reason.filter(|reason| !reason.is_empty()) };
        let patch = match &self.target.cluster {
            Some(cluster) => json!({"clusterPauses": {cluster: pause}}),
            None => json!({"pause": pause}),
        };
        let spec = self.target.write(&store, patch).await?.spec;
        if !spec.pause.iter().chain(spec.cluster_pauses.values()).any(|stored| *stored == pause) {
            tracing::warn!(
                "the cluster's SyncRecord CRD is too old to keep who paused and why; `towline install` has the new one"
            );
        }
        let end = until.map_or("`towline resume`".into(), |until| until.to_string());
        print(&format!("Paused {} until {end}.\n", self.target.describe()))
    }
}

impl Resume {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let store = global.store().await?;
        let (record, siblings) = self.target.find(&store).await?;
        let cluster = self.target.cluster.as_deref();
        let now = record::now();
        let patch = match cluster {
            Some(cluster) => json!({"clusterPauses": {cluster: null}}),
            None => json!({"pause": null, "clusterPauses": null}),
        };
        let has_pause = match cluster {
            Some(cluster) => record.spec.cluster_pauses.get(cluster).is_some_and(|pause| pause.holds_at(now)),
            None => record.spec.pause.iter().chain(record.spec.cluster_pauses.values()).any(|it| it.holds_at(now)),
        };
        if has_pause {
            self.target.write(&store, patch).await?;
        }
        let is_rolled_back = !record.status.rollback_request(&record.spec).is_empty();
        let parent = RecordName::of_repo_config(record.name.repo_config());
        let above = siblings.iter().find(|other| other.name == parent && parent != record.name);
        let obstacle = if cluster.is_some() && record.spec.pause_on(None, now).is_some() {
            format!("run: towline resume {}", record.name)
        } else if above.is_some_and(|above| above.spec.pause_on(cluster, now).is_some()) {
            format!("run: towline resume {parent}")
        } else if record.status.condition(PAUSED).is_some_and(|paused| paused.reason == "SpecPaused") {
            format!("remove spec.paused from {}", one_line(&record.status.path))
        } else if has_pause && is_rolled_back {
            // Whoever ends a pause may not know of the rollback, and would bring the bad version back.
            let again = format!("It is still rolled back; to end that, run: towline resume {}", record.name);
            return print(&format!("Resumed {}.\n{again}\n", self.target.describe()));
        } else if has_pause {
            return print(&format!("Resumed {}.\n", self.target.describe()));
        } else if is_rolled_back && cluster.is_none() {
            let ended = store.set_rollback(&record.name, None).await;
            ended.map_err(|error| Exit::Failed(format!("cannot change the record {}: {error}", record.name)))?;
            return print(&format!("Ended the rollback of {}; it follows git again.\n", record.name));
        } else {
            return Err(Exit::Failed(format!("{} is not paused{}", self.target.describe(), rollout_hint(&record))));
        };
        let still = format!("{} is still paused; to end that, {obstacle}", self.target.describe());
        if has_pause { print(&format!("{still}\n")) } else { Err(Exit::Failed(still)) }
    }
}
