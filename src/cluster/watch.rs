//! Listing and watching one kind, for ever.

use std::{borrow::Cow, time::Duration};

use futures::StreamExt;
use kube::{
    core::{DynamicResourceScope, ObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, value::RawValue};

use super::{Api, ApiError};
use crate::model::{Backoff, Cause, Change, Resource, json};

const RELIST: Backoff = Backoff::millis(100, 10_000);
const PAGE_DEADLINE: Duration = Duration::from_secs(40);
const PAGE_SIZE: u32 = 250;
/// Fewer failures in a row than this are a blip.
const PATIENCE: u32 = 3;
/// A watch that lasted this long was not part of a run of failures.
const STEADY: Duration = Duration::from_secs(5);

/// Which objects to follow. Of a kind that has no status, only the metadata is read.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub resource: Resource,
    /// Empty for the whole cluster.
    pub namespace: String,
    pub labels: String,
}

/// An object as the server sent it: a page of these takes far less memory than parsed ones.
#[derive(Clone, Debug)]
struct Raw<const METADATA_ONLY: bool> {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de, const M: bool> Deserialize<'de> for Raw<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Version,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Version { resource_version } } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { resource_version, ..Default::default() }, json })
    }
}

impl<const M: bool> kube::Resource for Raw<M> {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        resource.kind.name().into()
    }
    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.kind.group().into()
    }
    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &Resource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
    fn metadata_api() -> bool {
        M
    }
}

/// Tells of every change, with each object cut down by `read`. It never returns.
pub(crate) async fn follow<T>(api: Api, scope: Scope, read: impl Fn(Value) -> T, tell: impl Fn(Change<T>)) {
    follow_named(api, scope, None, read, tell).await;
}

/// With a name, the server sends that one object alone.
pub(crate) async fn follow_named<T>(
    api: Api,
    scope: Scope,
    name: Option<&str>,
    read: impl Fn(Value) -> T,
    tell: impl Fn(Change<T>),
) {
    let mut failures = 0;
    loop {
        let (started, mut has_listed) = (tokio::time::Instant::now(), false);
        let api_error = match scope.resource.has_status {
            true => until_error::<false, T>(&api, &scope, name, &read, &tell, &mut has_listed).await,
            false => until_error::<true, T>(&api, &scope, name, &read, &tell, &mut has_listed).await,
        };
        tracing::debug!(kind = %scope.resource.kind, "a watch ended: {api_error}");
        failures = if has_listed && started.elapsed() > STEADY { 1 } else { failures + 1 };
        let has_hung = !has_listed && started.elapsed() >= PAGE_DEADLINE;
        let is_lost = failures >= PATIENCE || api_error.cause == Cause::Missing || has_hung;
        tell(if is_lost && api_error.code != 410 { Change::Lost(api_error.failure()) } else { Change::Interrupted });
        tokio::time::sleep(RELIST.jittered(failures)).await;
    }
}

async fn until_error<const M: bool, T>(
    api: &Api,
    scope: &Scope,
    name: Option<&str>,
    read: &impl Fn(Value) -> T,
    tell: &impl Fn(Change<T>),
    has_listed: &mut bool,
) -> ApiError {
    let objects = match &*scope.namespace {
        "" => kube::Api::<Raw<M>>::all_with(api.client(), &scope.resource),
        namespace => kube::Api::namespaced_with(api.client(), namespace, &scope.resource),
    };
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.label_selector = Some(scope.labels.clone()).filter(|labels| !labels.is_empty());
    config.field_selector = name.map(|name| format!("metadata.name={name}"));
    let (mut events, mut list) = (watcher::watcher(objects, config).boxed(), Some(Vec::new()));
    let read = |raw: Raw<M>| json::parse(raw.json.get().as_bytes()).map(read);
    loop {
        // Once it is watching, kube has an idle limit of its own.
        let deadline = if list.is_some() { PAGE_DEADLINE } else { Duration::MAX };
        let told = match tokio::time::timeout(deadline, events.next()).await {
            Ok(Some(Ok(Event::Init))) => {
                list = Some(Vec::new());
                continue;
            }
            Ok(Some(Ok(Event::InitDone))) => {
                *has_listed = true;
                tell(Change::Listed(list.take().unwrap_or_default()));
                continue;
            }
            Ok(Some(Ok(Event::InitApply(raw)))) => read(raw).map(|object| list.get_or_insert_default().push(object)),
            Ok(Some(Ok(Event::Apply(raw)))) => read(raw).map(|object| tell(Change::Seen(object))),
            Ok(Some(Ok(Event::Delete(raw)))) => read(raw).map(|object| tell(Change::Gone(object))),
            Ok(Some(Err(error))) => return api.noted(api_error(error)),
            Ok(None) | Err(_) => return ApiError::timed_out(PAGE_DEADLINE),
        };
        if let Err(error) = told {
            return ApiError::unanswered(format!("an object cannot be read: {error}"));
        }
    }
}

fn api_error(error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => ApiError::of(&error),
        WatchError(status) => ApiError::of(&kube::Error::Api(status)),
        other => ApiError::unanswered(other.to_string()),
    }
}
