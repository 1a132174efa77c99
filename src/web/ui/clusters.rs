//! The user's connections. Each is made when a request first needs it, so an unused context runs no exec plugin.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    extract::{Query, Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use serde::Deserialize;
use tokio::sync::watch;

use super::failure::Failure;
use crate::{
    cluster::{self, Api, Connection, ConnectionState, Member, Members},
    config::{ClusterSpec, Config},
    model::{HOME, Labels, RecordName, lock},
    record::{Record, Store},
};

/// After this long a cluster's kinds are read again, so that the objects of a new CRD are found.
const KEPT: Duration = Duration::from_secs(30);
/// A cluster that is down is not tried at each of the page's requests.
const FAILURE_KEPT: Duration = Duration::from_secs(5);
const DISCOVERY_DEADLINE: Duration = Duration::from_secs(4);

/// The last attempt, and when it ended.
type Slot = tokio::sync::Mutex<Option<(Instant, Result<Connection, String>)>>;

pub(crate) struct Clusters {
    home: ClusterSpec,
    config: Option<Config>,
    members: watch::Sender<Members>,
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
}

#[derive(Deserialize)]
struct Subject {
    record: String,
    cluster: String,
}

impl Clusters {
    pub fn new(home: ClusterSpec, config: Option<Config>) -> Self {
        Self { home, config, members: watch::Sender::default(), slots: Mutex::default() }
    }

    pub(super) fn members(&self) -> watch::Receiver<Members> {
        self.members.subscribe()
    }

    /// `home_api` is `None` for the home cluster itself.
    async fn connect(&self, name: &str, home_api: Option<Api>) -> Result<Connection, String> {
        let slot = lock(&self.slots).entry(name.into()).or_default().clone();
        let mut last = slot.lock().await;
        let renewed = match &*last {
            Some((at, result)) if at.elapsed() < if result.is_ok() { KEPT } else { FAILURE_KEPT } => {
                return result.clone();
            }
            Some((_, Ok(old))) => with_fresh_kinds(old).await,
            _ => None,
        };
        let result = match renewed {
            Some(connection) => Ok(connection),
            // This reads the kubeconfig again, in which the user may have signed in anew.
            None => self.reach(name, home_api).await,
        };
        let state = result.clone().map_or_else(ConnectionState::Down, ConnectionState::Up);
        self.members.send_modify(|members| {
            members.insert(name.into(), Member { labels: Labels::new(), windows: Vec::new(), state });
        });
        *last = Some((Instant::now(), result.clone()));
        result
    }

    async fn reach(&self, name: &str, home_api: Option<Api>) -> Result<Connection, String> {
        let home_api = match home_api {
            Some(api) => api,
            None => cluster::open(&self.home).await?,
        };
        cluster::reach(name, &self.home, &home_api, self.config.as_ref()).await
    }

    pub async fn home(&self) -> Result<Connection, String> {
        self.connect(HOME, None).await.map_err(|why| format!("cannot reach the home cluster: {why}"))
    }

    pub(super) async fn store(&self) -> Result<Store, Failure> {
        Ok(Store::new(self.home().await.map_err(Failure::unavailable)?.api))
    }

    /// Only a cluster that the record names is connected to, and not any context that a request does.
    pub(super) async fn of_record(&self, name: &str, cluster: &str) -> Result<(Record, Connection), Failure> {
        let missing = |message| Failure::new(StatusCode::NOT_FOUND, message);
        let name = RecordName::from(name);
        let home = self.home().await.map_err(Failure::unavailable)?;
        let found = if name.is_valid() { Store::new(home.api.clone()).find(&name).await } else { Ok(None) };
        let found = found.map_err(|error| Failure::of("read the record", &error))?;
        let record = found.ok_or_else(|| missing(format!("there is no record {name}")))?;
        if !record.status.clusters.iter().any(|it| &*it.name == cluster) {
            return Err(missing(format!("{name} does not go to the cluster {cluster}")));
        }
        if cluster == HOME {
            return Ok((record, home));
        }
        match self.connect(cluster, Some(home.api)).await {
            Ok(connection) => Ok((record, connection)),
            Err(why) => Err(Failure::unavailable(format!("cannot reach the cluster {cluster}: {why}"))),
        }
    }
}

async fn with_fresh_kinds(old: &Connection) -> Option<Connection> {
    let kinds = tokio::time::timeout(DISCOVERY_DEADLINE, cluster::discover(&old.api)).await.ok()?.ok()?;
    Some(Connection { api_resources: kinds.into(), ..old.clone() })
}

/// Puts the clusters that one of the page's own routes will read among the members.
pub(super) async fn connect_first(
    State(clusters): State<Arc<Clusters>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if !super::guard::is_asset(request.uri().path()) {
        clusters.store().await?;
        if request.uri().path() == "/page/tree.json" {
            let Query(Subject { record, cluster }) = Query::try_from_uri(request.uri())?;
            clusters.of_record(&record, &cluster).await?;
        }
    }
    Ok(next.run(request).await)
}
