//! Reading and writing records in the home cluster.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    Pause, Record, Status,
    filter::RecordFilter,
    format::{LEASE_NAMESPACE, PROMOTE, ROLLBACK, SUSPENSION},
};
use crate::{
    cluster::{Api, ApiError, Query, Scope, Subscription},
    document::API_VERSION,
    model::{
        Cause, Change, Failure, Kind, RecordName, Resource,
        json::{items, text},
    },
    sys::net::encode,
    yaml,
};

const CRD: &str = include_str!("../../config/crd.yaml");
const CRD_PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/syncrecords.towline.dev";
const CRD_REVISION: &str = "/metadata/annotations/crd.towline.dev~1revision";
pub(super) const REPO_CONFIG_LABEL: &str = "towline.dev/repoconfig";
const COMMAND: Query = Query { manager: "towline-cli", dry_run: false };
/// How often, and how far apart, to look whether a new CRD is served yet.
const ESTABLISHED_CHECKS: u32 = 1000;
const ESTABLISHED_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Store {
    pub(super) api: Api,
    lease_namespace: Option<Arc<str>>,
    repo_config: Option<Arc<str>>,
}

pub(super) fn resource() -> Resource {
    let kind = Kind::new("towline.dev", "SyncRecord");
    Resource { kind, version: "v1alpha1".into(), plural: "syncrecords".into(), namespaced: false, has_status: true }
}

fn path(name: &RecordName) -> String {
    format!("{}/{}", resource().collection(""), encode(name.as_str()))
}

fn empty_record(name: &RecordName, lease_namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": {REPO_CONFIG_LABEL: name.repo_config()}});
    if let Some(namespace) = lease_namespace {
        metadata["annotations"] = json!({LEASE_NAMESPACE: namespace});
    }
    json!({"apiVersion": API_VERSION, "kind": "SyncRecord", "metadata": metadata})
}

static DEFINITION: LazyLock<Value> =
    LazyLock::new(|| yaml::read(CRD.as_bytes()).remove(0).expect("the CRD in the source is valid YAML").value);

fn revision(crd: &Value) -> Option<u32> {
    text(crd.pointer(CRD_REVISION)?).parse().ok()
}

impl Store {
    pub fn new(api: Api) -> Self {
        Self { api, lease_namespace: None, repo_config: None }
    }

    /// `follow` then reports another RepoConfig's record only when it comes, goes or changes its kinds.
    pub fn for_repo_config(self, name: &str) -> Self {
        Self { repo_config: Some(name.into()), ..self }
    }

    /// Each write of the RepoConfig's record then names the Lease's namespace, even after the record was deleted.
    pub fn with_lease_namespace(self, lease_namespace: Option<&str>) -> Self {
        Self { lease_namespace: lease_namespace.map(Into::into), ..self }
    }

    /// Where the record says that the Lease is. If it says nothing, or names what is `gone`, the first to ask decides.
    pub async fn lease_namespace(&self, name: &RecordName, own: &str, gone: Option<&str>) -> Result<String, ApiError> {
        loop {
            let record = Record::read(&self.find_or_create(name).await?);
            if let Some(noted) = record.lease_namespace.filter(|noted| Some(&**noted) != gone) {
                return Ok(noted);
            }
            let mut note = empty_record(name, Some(own));
            note["metadata"]["resourceVersion"] = record.version.to_string().into();
            match self.api.merge(&path(name), &note, Query::WRITE).await {
                Err(error) if error.code == 409 => {}
                noted => return noted.map(|_| own.into()),
            }
        }
    }

    async fn find_or_create(&self, name: &RecordName) -> Result<Value, ApiError> {
        if let Some(found) = self.api.find(&path(name)).await? {
            return Ok(found);
        }
        self.install().await?;
        // The server holds a create back for 2 s while the CRD is new, but not an apply. As another manager, this
        // removes nothing that a leader has written since.
        self.api
            .apply(&path(name), &empty_record(name, None), Query { manager: "towline-lease", dry_run: false }, true)
            .await
    }

    /// An account that may not touch CRDs works if someone else has installed it.
    async fn install(&self) -> Result<(), ApiError> {
        let applied = match self.api.find(CRD_PATH).await {
            Ok(Some(live)) if revision(&live) >= revision(&DEFINITION) => return Ok(()),
            Ok(_) => self.api.apply(CRD_PATH, &DEFINITION, Query::WRITE, true).await,
            Err(error) => Err(error),
        };
        let mut tries = if applied.is_ok() { ESTABLISHED_CHECKS } else { 0 };
        loop {
            match self.api.get(&format!("{}?limit=1", resource().collection(""))).await {
                Err(error) if error.code == 404 && tries > 0 => tries -= 1,
                Err(error) => return Err(applied.err().unwrap_or(error)),
                Ok(_) => return Ok(()),
            }
            tokio::time::sleep(ESTABLISHED_INTERVAL).await;
        }
    }

    /// Installs the CRD, now and whenever it goes missing, and reports the records. It never returns.
    ///
    /// All callers share one watch. The first list holds whatever an earlier leader wrote before the call.
    pub async fn follow(self, report: impl Fn(Change<Record>)) {
        let since = Instant::now();
        let install = || async {
            if let Err(error) = self.install().await {
                let message = format!("cannot install the SyncRecord CRD: {error}");
                report(Change::Lost(Failure { cause: Cause::Refused, message }));
            }
        };
        install().await;
        let scope = Scope { resource: resource(), namespace: String::new(), labels: String::new() };
        let filter = RecordFilter { repo_config: self.repo_config.clone() };
        let has_changes = Arc::new(Notify::new());
        let wake = {
            let has_changes = has_changes.clone();
            move || has_changes.notify_one()
        };
        let subscription = Subscription::new(&self.api, scope, |object| Record::read(&object), filter, since, wake);
        let is_missing = Notify::new();
        let forward = async {
            loop {
                has_changes.notified().await;
                for change in subscription.take_changes() {
                    match change {
                        Change::Lost(failure) if failure.cause == Cause::Missing => is_missing.notify_one(),
                        change => report(change),
                    }
                }
            }
        };
        let reinstall = async {
            loop {
                is_missing.notified().await;
                install().await;
            }
        };
        tokio::join!(forward, reinstall);
    }

    /// None if the CRD is not installed.
    pub async fn list(&self) -> Result<Vec<Value>, ApiError> {
        let list = self.api.find(&resource().collection("")).await?;
        Ok(list.iter().flat_map(|list| items(&list["items"])).cloned().collect())
    }

    pub async fn write(&self, name: &RecordName, status: &Status) -> Result<Record, ApiError> {
        let lease_namespace = if name.document().is_none() { self.lease_namespace.as_deref() } else { None };
        let mut body = empty_record(name, lease_namespace);
        body["status"] = json!(status);
        self.api.apply(&path(name), &body, Query::WRITE, true).await.map(|object| Record::read(&object))
    }

    pub async fn change_spec(&self, name: &RecordName, patch: Value) -> Result<Record, ApiError> {
        self.api.merge(&path(name), &json!({"spec": patch}), COMMAND).await.map(|object| Record::read(&object))
    }

    /// Notes another tool's suspension, and in the same write pauses the record as `towline pause` does.
    pub async fn take_over_suspension(
        &self,
        name: &RecordName,
        id: &str,
        pause: Option<Pause>,
    ) -> Result<(), ApiError> {
        let mut patch = json!({"metadata": {"annotations": {SUSPENSION: id}}});
        if let Some(pause) = pause {
            patch["spec"] = json!({"pause": pause});
        }
        self.api.merge(&path(name), &patch, COMMAND).await.map(drop)
    }

    pub async fn promote(&self, name: &RecordName, versions: &[&str]) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"annotations": {PROMOTE: versions.join(",")}}});
        self.api.merge(&path(name), &patch, COMMAND).await.map(drop)
    }

    /// `None` ends the rollback.
    pub async fn set_rollback(&self, name: &RecordName, request: Option<&str>) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"annotations": {ROLLBACK: request}}});
        self.api.merge(&path(name), &patch, COMMAND).await.map(drop)
    }

    /// Whom the cluster takes the caller for.
    pub async fn user(&self) -> Result<Option<String>, ApiError> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self.api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review, COMMAND).await?;
        Ok(answer["status"]["userInfo"]["username"].as_str().map(String::from))
    }

    /// Gives the annotation a new value, and returns that.
    pub async fn request(&self, name: &RecordName, annotation: &str) -> Result<String, ApiError> {
        let id = jiff::Timestamp::now().to_string();
        self.api.merge(&path(name), &json!({"metadata": {"annotations": {annotation: id}}}), COMMAND).await?;
        Ok(id)
    }

    pub async fn find(&self, name: &RecordName) -> Result<Option<Record>, ApiError> {
        Ok(self.api.find(&path(name)).await?.as_ref().map(Record::read))
    }

    pub async fn delete(&self, name: &RecordName, uid: &str) -> Result<(), ApiError> {
        match self.api.delete(&path(name), uid, None).await {
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(()),
        }
    }
}
