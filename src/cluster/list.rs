//! List requests. They wait behind no writes, and each is a consistent read.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Api, ApiError, turns::Turns};
use crate::{
    model::{Resource, json},
    sys::net::encode,
};

pub(super) const PAGE_DEADLINE: Duration = Duration::from_secs(40);
const PAGE_SIZE: u32 = 250;
/// At a start, every cluster of a fleet would list every kind at once, each on a new connection.
static PAGES: Turns = Turns::new(64, Duration::from_secs(1), 256);

/// Which objects to follow. Of a kind that has no status, only the metadata is read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub resource: Resource,
    /// Empty for the whole cluster.
    pub namespace: String,
    pub labels: String,
}

impl Scope {
    pub(super) fn detail(&self) -> Detail {
        if self.resource.has_status { Detail::Whole } else { Detail::Metadata }
    }

    /// The path ends in a query, to which more parameters can be added.
    pub(super) fn path(&self, name: Option<&str>) -> String {
        let mut path = format!("{}?labelSelector={}", self.resource.collection(&self.namespace), encode(&self.labels));
        if let Some(name) = name {
            path += &format!("&fieldSelector={}", encode(&format!("metadata.name={name}")));
        }
        path
    }
}

/// How much of each object the server sends.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Whole,
    Metadata,
}

impl Detail {
    pub fn list_format(self) -> &'static str {
        match self {
            Self::Whole => "application/json",
            Self::Metadata => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
        }
    }

    pub fn event_format(self) -> &'static str {
        match self {
            Self::Whole => "application/json",
            Self::Metadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        }
    }
}

/// The items stay as the server sent them, which takes far less memory than parsed ones.
#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    r#continue: String,
}

pub(super) fn request(path: &str, format: &str) -> Result<http::Request<Vec<u8>>, ApiError> {
    let request = http::Request::get(path).header(http::header::ACCEPT, format);
    request.body(Vec::new()).map_err(|error| ApiError::unsent(error.to_string()))
}

pub(super) fn unreadable(error: &serde_json::Error) -> ApiError {
    ApiError::unanswered(format!("an object cannot be read: {error}"))
}

pub(super) fn unversioned() -> ApiError {
    ApiError::unanswered("the API server gave no resourceVersion, so the kind cannot be watched".into())
}

async fn page(api: &Api, path: &str, detail: Detail) -> Result<Page, ApiError> {
    let request = request(path, detail.list_format())?;
    let client = api.client();
    let ask = || tokio::time::timeout(PAGE_DEADLINE, client.request_text(request));
    // The home cluster's lists wait behind no other cluster's, since a pause in a record must be seen at once.
    let answer = if api.is_home() { Box::pin(ask()).await } else { PAGES.take(ask).await };
    let answer = answer.map_err(|_| ApiError::timed_out(PAGE_DEADLINE))?;
    let body = answer.map_err(|error| api.note_error(ApiError::of(&error)))?;
    serde_json::from_str(&body).map_err(|error| unreadable(&error))
}

/// Calls `see` with the JSON of each object, and gives the list's resourceVersion.
pub(super) async fn each_item(
    api: &Api,
    scope: &Scope,
    name: Option<&str>,
    detail: Detail,
    mut see: impl FnMut(&str) -> serde_json::Result<()>,
) -> Result<String, ApiError> {
    let first = format!("{}&limit={PAGE_SIZE}", scope.path(name));
    let mut path = first.clone();
    loop {
        let Page { metadata, items } = page(api, &path, detail).await?;
        for item in items.unwrap_or_default() {
            see(item.get()).map_err(|error| unreadable(&error))?;
        }
        if !metadata.r#continue.is_empty() {
            path = format!("{first}&continue={}", encode(&metadata.r#continue));
        } else if metadata.resource_version.is_empty() {
            return Err(unversioned());
        } else {
            return Ok(metadata.resource_version);
        }
    }
}

/// Calls `see` with about `most` objects at most, and tells whether that was all. `fields` is a field selector.
pub(crate) async fn list_up_to(
    api: &Api,
    scope: &Scope,
    fields: &str,
    most: usize,
    mut see: impl FnMut(&Value),
) -> Result<bool, ApiError> {
    let first = format!("{}&fieldSelector={}&limit={PAGE_SIZE}", scope.path(None), encode(fields));
    let mut path = first.clone();
    let mut count = 0;
    while count < most {
        let Page { metadata, items } = page(api, &path, scope.detail()).await?;
        for item in items.unwrap_or_default() {
            see(&json::parse(item.get().as_bytes()).map_err(|error| unreadable(&error))?);
            count += 1;
        }
        if metadata.r#continue.is_empty() {
            return Ok(true);
        }
        path = format!("{first}&continue={}", encode(&metadata.r#continue));
    }
    Ok(false)
}

/// The server's resourceVersion, if it is a number. With no selector and one item, the request reads one key.
pub(super) async fn current_version(api: &Api, scope: &Scope) -> Result<Option<u64>, ApiError> {
    let path = format!("{}?limit=1", scope.resource.collection(&scope.namespace));
    Ok(page(api, &path, Detail::Metadata).await?.metadata.resource_version.parse().ok())
}

/// Enough of a list to tell whether an index has caught up with it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ListSummary {
    /// The resourceVersion of the list itself.
    pub version: u64,
    /// The highest resourceVersion of an item.
    pub newest_item: u64,
    pub count: usize,
}

/// `None` if the versions are not numbers.
pub(super) async fn summary(api: &Api, scope: &Scope) -> Result<Option<ListSummary>, ApiError> {
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
    }
    let mut newest_item = 0;
    let mut count = 0;
    let see = |raw: &str| {
        let item: Item = serde_json::from_str(raw)?;
        newest_item = newest_item.max(item.metadata.resource_version.parse().unwrap_or(u64::MAX));
        count += 1;
        Ok(())
    };
    let version = each_item(api, scope, None, Detail::Metadata, see).await?;
    Ok(version.parse().ok().map(|version| ListSummary { version, newest_item, count }))
}
