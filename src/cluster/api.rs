//! Requests to one API server, as JSON values: typed objects would silently drop a misspelt field.

use std::{
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Method, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use super::{ApiError, heartbeat::Heartbeat};
use crate::model::{Cause, Fence, json, lock, marks::MANAGER, names};

/// A request may take longer than admission webhooks may take.
const DEADLINE: Duration = Duration::from_secs(40);
/// Requests in flight to one cluster, over all RepoConfigs. Watches do not count.
const MOST_IN_FLIGHT: usize = 48;
/// A request with no answer after this long counts towards `MOST_SLOW` instead, so a hung webhook delays no others.
const SLOW: Duration = Duration::from_secs(1);
const MOST_SLOW: usize = 512;
const MOST_THROTTLED: u32 = 4;
const LONGEST_THROTTLE: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";

#[derive(Clone)]
pub(crate) struct Api {
    shared: Arc<Shared>,
    /// Stops writes and dry runs while the process does not lead.
    fence: Fence,
    /// Whom writes and dry runs impersonate.
    user: Option<Arc<str>>,
    /// Whether reads impersonate `user` too.
    reads_as_user: bool,
    /// The deadline of requests that wait behind no others.
    urgent_deadline: Option<Duration>,
}

#[derive(Clone)]
struct Credentials {
    client: kube::Client,
    /// The kubeconfig says `as`, whose groups would be added to any other user's.
    impersonates: bool,
}

struct Shared {
    credentials: RwLock<Credentials>,
    permits: Semaphore,
    slow_permits: Semaphore,
    unusable: Notify,
    heartbeat: Heartbeat,
    is_home: AtomicBool,
    per_cluster: Mutex<http::Extensions>,
}

/// How a write is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Query {
    pub manager: &'static str,
    pub dry_run: bool,
}

impl Query {
    pub const WRITE: Self = Self { manager: MANAGER, dry_run: false };
    pub const DRY_RUN: Self = Self { manager: MANAGER, dry_run: true };

    fn on(self, path: &str) -> String {
        format!("{path}?fieldManager={}{}", self.manager, if self.dry_run { "&dryRun=All" } else { "" })
    }
}

impl Api {
    pub(super) fn new(client: kube::Client, impersonates: bool) -> Self {
        let shared = Arc::new(Shared {
            credentials: RwLock::new(Credentials { client, impersonates }),
            permits: Semaphore::new(MOST_IN_FLIGHT),
            slow_permits: Semaphore::new(MOST_SLOW),
            unusable: Notify::new(),
            heartbeat: Heartbeat::new(),
            is_home: AtomicBool::new(false),
            per_cluster: Mutex::default(),
        });
        Self { shared, fence: Fence::default(), user: None, reads_as_user: false, urgent_deadline: None }
    }

    /// The one value of this type that all clones of the `Api` share, such as the registry of its watches.
    pub(super) fn per_cluster<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        lock(&self.shared.per_cluster).get_or_insert_default::<Arc<T>>().clone()
    }

    /// Every clone now counts as the home cluster's.
    pub(super) fn note_home(&self) {
        self.shared.is_home.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_home(&self) -> bool {
        self.shared.is_home.load(Ordering::Relaxed)
    }

    /// A clone whose writes stop when the fence shuts.
    pub fn behind(&self, fence: Fence) -> Self {
        Self { fence, ..self.clone() }
    }

    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    pub fn writing_as(&self, user: Option<String>) -> Self {
        Self { user: user.map(Into::into), ..self.clone() }
    }

    /// A clone that writes as a document's account, `NAMESPACE/NAME`. The RepoConfig's own account outranks that.
    pub fn acting_as(&self, account: Option<&str>) -> Self {
        let user = self.user.clone().or_else(|| Some(names::service_account_user(account?).into()));
        Self { user, ..self.clone() }
    }

    /// A clone that reads with the rights that it writes with, for what a document asks to read.
    pub fn reading_as_writer(&self) -> Self {
        Self { reads_as_user: true, ..self.clone() }
    }

    /// A clone whose requests wait behind no others, and are not retried when throttled.
    pub fn urgent(&self, deadline: Duration) -> Self {
        Self { urgent_deadline: Some(deadline), ..self.clone() }
    }

    /// The pod's own namespace, else the kubeconfig context's, else `default`.
    pub fn namespace(&self) -> String {
        self.client().default_namespace().into()
    }

    fn credentials(&self) -> Credentials {
        self.shared.credentials.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn client(&self) -> kube::Client {
        self.credentials().client
    }

    /// Every clone uses the other's credentials from its next request on.
    pub(super) fn take_credentials(&self, other: &Self) {
        let credentials = other.credentials();
        *self.shared.credentials.write().unwrap_or_else(PoisonError::into_inner) = credentials;
    }

    /// Every error answer passes through here, so that credentials that stopped working are fetched again.
    pub(super) fn note_error(&self, error: ApiError) -> ApiError {
        if error.code == 401 {
            self.note_unusable();
        }
        error
    }

    pub(super) fn note_unusable(&self) {
        self.shared.unusable.notify_one();
    }

    /// Waits until the connection must be made again: its credentials are refused, or `home` has taken its cluster.
    pub(super) async fn unusable(&self) {
        self.shared.unusable.notified().await;
    }

    pub(super) fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.get_as(path, JSON).await
    }

    pub(super) async fn get_as<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T, ApiError> {
        self.call(Method::GET, path, (header::ACCEPT, accept), Vec::new()).await
    }

    pub async fn find(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.get(path).await {
            Err(error) if error.code == 404 => Ok(None),
            found => found.map(Some),
        }
    }

    /// Without `force`, a field that someone else set to another value is a conflict.
    pub async fn apply(&self, path: &str, body: &Value, query: Query, force: bool) -> Result<Value, ApiError> {
        Ok(self.apply_with_status(path, body, query, force).await?.1)
    }

    /// The status is 201 if it created the object.
    pub(super) async fn apply_with_status(
        &self,
        path: &str,
        body: &Value,
        query: Query,
        force: bool,
    ) -> Result<(http::StatusCode, Value), ApiError> {
        let path = format!("{}&force={force}", query.on(path));
        let format = "application/apply-patch+yaml";
        self.call_with_status(
            Method::PATCH,
            &path,
            (header::CONTENT_TYPE, format),
            json::for_yaml_parser(body).into_bytes(),
        )
        .await
    }

    pub async fn merge(&self, path: &str, patch: &Value, query: Query) -> Result<Value, ApiError> {
        self.write(Method::PATCH, &query.on(path), "application/merge-patch+json", patch).await
    }

    pub async fn create(&self, collection: &str, body: &Value, query: Query) -> Result<Value, ApiError> {
        self.write(Method::POST, &query.on(collection), JSON, body).await
    }

    /// A misspelt field is refused, as an apply would refuse it, instead of being dropped.
    pub async fn create_strictly(&self, collection: &str, body: &Value) -> Result<Value, ApiError> {
        self.write(Method::POST, &format!("{}&fieldValidation=Strict", Query::WRITE.on(collection)), JSON, body).await
    }

    pub async fn replace(&self, path: &str, body: &Value, query: Query) -> Result<Value, ApiError> {
        self.write(Method::PUT, &query.on(path), JSON, body).await
    }

    /// A misspelt field is refused instead of being dropped.
    pub(super) async fn replace_strictly(&self, path: &str, body: &Value, query: Query) -> Result<Value, ApiError> {
        self.write(Method::PUT, &format!("{}&fieldValidation=Strict", query.on(path)), JSON, body).await
    }

    /// A dry run of [`Self::create_strictly`].
    pub(super) async fn dry_run_create(&self, collection: &str, body: &Value) -> Result<Value, ApiError> {
        self.write(Method::POST, &format!("{}&fieldValidation=Strict", Query::DRY_RUN.on(collection)), JSON, body).await
    }

    /// Deletes only the object with this UID, and with `version` only if it has not changed since.
    pub async fn delete(&self, path: &str, uid: &str, version: Option<&str>) -> Result<Value, ApiError> {
        let preconditions = json!({"uid": uid, "resourceVersion": version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        self.write(Method::DELETE, path, JSON, &options).await
    }

    /// The Namespace gets no marks, so it is never deleted.
    pub async fn ensure_namespace(&self, name: &str) -> Result<(), ApiError> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        match self.create("/api/v1/namespaces", &namespace, Query::WRITE).await {
            Err(error) if error.code != 409 => Err(error),
            _ => Ok(()),
        }
    }

    async fn write(&self, method: Method, path: &str, format: &str, body: &Value) -> Result<Value, ApiError> {
        self.call(method, path, (header::CONTENT_TYPE, format), body.to_string().into_bytes()).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        header: (header::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<T, ApiError> {
        Ok(self.call_with_status(method, path, header, body).await?.1)
    }

    async fn call_with_status<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        (name, value): (header::HeaderName, &str),
        body: Vec<u8>,
    ) -> Result<(http::StatusCode, T), ApiError> {
        // The permit is held while throttled too, so that a server that asks for less gets less.
        let mut permit = if self.urgent_deadline.is_none() { self.shared.permits.acquire().await.ok() } else { None };
        let body = bytes::Bytes::from(body);
        let mut throttled = 0;
        loop {
            if method != Method::GET {
                // Unlike one that the fence cuts short, this request is known not to have happened.
                self.fence.guard(async {}).await.map_err(|fenced| ApiError::unsent(fenced.to_string()))?;
            }
            let request = http::Request::builder().method(&method).uri(path).header(&name, value);
            let request = request.body(body.clone().into()).map_err(|error| ApiError::unsent(error.to_string()))?;
            let deadline = self.urgent_deadline.unwrap_or(DEADLINE);
            let mut exchange = std::pin::pin!(tokio::time::timeout(deadline, self.send(request)));
            let answer = match tokio::time::timeout(SLOW, &mut exchange).await {
                Ok(answer) => answer,
                Err(_) => {
                    if let Ok(slow_permit) = self.shared.slow_permits.try_acquire() {
                        permit.replace(slow_permit);
                    }
                    exchange.await
                }
            };
            let (head, bytes) = answer.map_err(|_| ApiError::timed_out(deadline))??;
            if head.status.is_success() {
                self.shared.heartbeat.note_answer();
                let answer =
                    json::parse(&bytes).map_err(|_| ApiError::unanswered("the server's answer is not JSON".into()));
                return Ok((head.status, answer?));
            }
            if head.status != 429 || throttled == MOST_THROTTLED || self.urgent_deadline.is_some() {
                return Err(self.note_error(ApiError::read(head.status.as_u16(), &bytes)));
            }
            throttled += 1;
            let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1)).min(LONGEST_THROTTLE)).await;
        }
    }

    async fn send(
        &self,
        mut request: http::Request<kube::client::Body>,
    ) -> Result<(http::response::Parts, bytes::Bytes), ApiError> {
        let Credentials { client, impersonates } = self.credentials();
        let is_read = request.method() == Method::GET;
        if let Some(user) = self.user.as_deref()
            && (!is_read || self.reads_as_user)
        {
            let refused = |why| ApiError::new(0, Cause::Refused, format!("cannot act as {user}: {why}"));
            if impersonates {
                return Err(refused("the kubeconfig impersonates someone itself; remove its `as`"));
            }
            request.headers_mut().insert("impersonate-user", user.parse().map_err(|_| refused("it is no name"))?);
        }
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let answer = match is_read {
            true => exchange.await,
            false => self.fence.guard(exchange).await.map_err(|fenced| ApiError::unanswered(fenced.to_string()))?,
        };
        answer.map_err(|error| ApiError::of(&error))
    }
}
