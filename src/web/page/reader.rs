//! Reading what the page asks for, once for all who ask at about the same time.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    Site,
    activity::{Activity, Filter},
    cache::Cache,
    document::{DocumentDetails, mark_stuck},
    overview::Overview,
};
use crate::{
    cluster::{ApiError, Connection, ConnectionState},
    model::{Digest, HOME, RecordName},
    record::{Record, Store},
};

const KEPT: Duration = Duration::from_secs(1);
/// The served page has no login, so its viewers must not be able to flood a cluster.
const MOST_READINGS: usize = 8;
const RECORD_DEADLINE: Duration = Duration::from_secs(8);

pub(super) type Answer<T> = Result<T, Failure>;

#[derive(Clone)]
pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
    /// The cluster's RBAC has refused it.
    pub is_forbidden: bool,
}

/// JSON that all viewers share.
#[derive(Clone)]
pub(super) struct JsonBody {
    pub body: Bytes,
    pub tag: String,
}

#[derive(Clone)]
pub(super) struct Reader {
    site: Site,
    bodies: Cache<Answer<JsonBody>>,
    records: Cache<Answer<Arc<Record>>>,
    events: Cache<Answer<Arc<Activity>>>,
    /// For single records and their trees, of which there are many to ask for.
    readings: Arc<Semaphore>,
}

impl Failure {
    fn unavailable(message: String) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, message, is_forbidden: false }
    }

    fn not_found(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, message, is_forbidden: false }
    }

    fn of(what: &str, error: ApiError) -> Self {
        Self { is_forbidden: error.code == 403, ..Self::unavailable(format!("cannot {what}: {error}")) }
    }
}

impl JsonBody {
    fn new(json: String) -> Self {
        Self { tag: format!("\"{}\"", Digest::of([&json])), body: json.into() }
    }

    fn of(value: &impl Serialize) -> Answer<Self> {
        serde_json::to_string(value).map(Self::new).map_err(|error| Failure::unavailable(error.to_string()))
    }
}

impl Reader {
    pub fn new(site: Site) -> Self {
        let readings = Arc::new(Semaphore::new(MOST_READINGS));
        Self { site, bodies: Cache::new(KEPT), records: Cache::new(KEPT), events: Cache::new(KEPT), readings }
    }

    pub async fn records(&self) -> Answer<JsonBody> {
        self.bodies.get("records", self.clone().read_records()).await
    }

    pub async fn overview(&self) -> Answer<JsonBody> {
        self.bodies.get("overview", self.clone().read_overview()).await
    }

    pub async fn activity(&self, filter: &Filter) -> Answer<JsonBody> {
        JsonBody::of(&self.events.get("", self.clone().read_events()).await?.select(filter))
    }

    pub async fn document(&self, name: &str) -> Answer<JsonBody> {
        JsonBody::of(&DocumentDetails::of(&*self.record(name).await?))
    }

    pub async fn tree(&self, name: &str, cluster: &str) -> Answer<JsonBody> {
        let record = self.record(name).await?;
        if !record.status.clusters.iter().any(|it| &*it.name == cluster) {
            return Err(Failure::not_found(format!("{name} does not go to the cluster {cluster}")));
        }
        self.bodies.get(&format!("tree {name} {cluster}"), self.clone().read_tree(record, cluster.into())).await
    }

    async fn record(&self, name: &str) -> Answer<Arc<Record>> {
        self.records.get(name, self.clone().read_record(name.into())).await
    }

    fn connection(&self, cluster: &str) -> Answer<Connection> {
        let subject = if cluster == HOME { "the home cluster".into() } else { format!("the cluster {cluster}") };
        match self.site.members.borrow().get(cluster).map(|member| &member.state) {
            Some(ConnectionState::Up(connection)) => Ok(connection.clone()),
            Some(ConnectionState::Down(error)) => Err(Failure::unavailable(format!("cannot reach {subject}: {error}"))),
            _ => Err(Failure::unavailable(format!("{subject} has not been reached yet"))),
        }
    }

    fn store(&self) -> Answer<Store> {
        Ok(Store::new(self.connection(HOME)?.api))
    }

    /// `None` for all.
    fn repo_configs(&self) -> Option<Vec<String>> {
        Some(self.site.followed_repos.as_ref()?.borrow().keys().cloned().collect())
    }

    async fn each_record(&self, see: impl FnMut(Value)) -> Answer<()> {
        let listed = self.store()?.each_record(self.repo_configs().as_deref(), see).await;
        listed.map_err(|error| Failure::of("list the records", error))
    }

    async fn read_records(self) -> Answer<JsonBody> {
        // As text, a record takes a tenth of the memory.
        let mut list = String::from(r#"{"apiVersion":"v1","kind":"List","items":["#);
        let mut comma = "";
        self.each_record(|record| list.extend([std::mem::replace(&mut comma, ","), &record.to_string()])).await?;
        Ok(JsonBody::new(list + "]}\n"))
    }

    async fn read_overview(self) -> Answer<JsonBody> {
        let mut overview = Overview::new(self.site.user.clone());
        if let Some(followed_repos) = &self.site.followed_repos {
            for followed in followed_repos.borrow().values() {
                overview.add_repository(&followed.config.name, followed.config.location.to_string());
            }
        }
        self.each_record(|record| overview.add(Record::read(&record))).await?;
        JsonBody::of(&overview.finish())
    }

    async fn read_events(self) -> Answer<Arc<Activity>> {
        let repo_configs = self.repo_configs();
        let mut activity = Activity::default();
        let listed = self.store()?.each_event(|event| activity.add(&event, repo_configs.as_deref())).await;
        Ok(Arc::new(activity.finish(listed.map_err(|error| Failure::of("list the Events", error))?)))
    }

    async fn read_record(self, name: RecordName) -> Answer<Arc<Record>> {
        let missing = || Failure::not_found(format!("there is no record {name}"));
        let is_served = self.repo_configs().is_none_or(|all| all.iter().any(|it| it == name.repo_config()));
        if !name.is_valid() || !is_served {
            return Err(missing());
        }
        let store = self.store()?;
        let reading = async {
            let _place = self.readings.acquire().await;
            store.find(&name).await
        };
        let found = tokio::time::timeout(RECORD_DEADLINE, reading).await;
        let found = found.unwrap_or_else(|_| Err(ApiError::timed_out(RECORD_DEADLINE)));
        found.map_err(|error| Failure::of("read the record", error))?.map(Arc::new).ok_or_else(missing)
    }

    async fn read_tree(self, record: Arc<Record>, cluster: String) -> Answer<JsonBody> {
        let connection = self.connection(&cluster)?;
        let _place = self.readings.acquire().await;
        let tree = crate::tree::read(&connection.api, &connection.api_resources, &record, &cluster).await;
        let mut tree = tree.map_err(Failure::unavailable)?;
        mark_stuck(&mut tree.objects);
        JsonBody::of(&tree)
    }
}
