//! Looking through whole kinds once, by their metadata. RepoConfigs that ask at about the same time share the requests.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Api, ApiError, batch::Batcher, list::Detail, turns::Turns};
use crate::{
    model::{
        Live, ObjectId, Owner, Resource,
        json::{items, text},
        lock,
        marks::OWNER_LABEL,
    },
    sys::net::encode,
};

const PAGE_SIZE: usize = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 4;
static SURVEYS: Turns = Turns::new(32, Duration::from_secs(10), 32);

/// Each caller gets the pages as they come, so that few are in memory together.
type ListBatcher = Batcher<mpsc::UnboundedSender<Arc<Value>>, Result<(), ApiError>>;
/// By the path of the first page.
type ListBatchers = Mutex<BTreeMap<String, Arc<ListBatcher>>>;
/// The marked objects of each collection, by its path.
type Marked = BTreeMap<String, Result<Vec<(ObjectId, Owner)>, ApiError>>;

fn first_page(resource: &Resource, label: &str) -> String {
    format!("{}?limit={PAGE_SIZE}&labelSelector={}", resource.collection(""), encode(label))
}

/// A kind that towline may not list, or that is not served, has no pages.
async fn each_page(api: &Api, first: &str, mut see: impl FnMut(Arc<Value>)) -> Result<(), ApiError> {
    let mut path = first.to_owned();
    loop {
        let request = api.get_as::<Value>(&path, Detail::Metadata.list_format());
        let answer = tokio::select! {
            // A hung cluster would otherwise keep its turn for one deadline after another.
            error = api.heartbeat().hung() => return Err(error),
            answer = tokio::time::timeout(PAGE_DEADLINE, request) => answer,
        };
        let page = match answer {
            Err(_) => return Err(ApiError::timed_out(PAGE_DEADLINE)),
            Ok(Err(error)) if matches!(error.code, 403..=405) => return Ok(()),
            Ok(page) => Arc::new(page?),
        };
        see(page.clone());
        match text(&page["metadata"]["continue"]) {
            "" => return Ok(()),
            token => path = format!("{first}&continue={}", encode(token)),
        }
    }
}

/// Calls `see` at least once for each object with this label, or with an empty label for all. A kind that towline may
/// not list, or that is not served, has none of its objects.
pub(crate) async fn each_metadata(
    api: &Api,
    resource: &Resource,
    label: &str,
    mut see: impl FnMut(&Value),
) -> Result<(), ApiError> {
    let first = &first_page(resource, label);
    let batcher = lock(&api.per_cluster::<ListBatchers>()).entry(first.clone()).or_default().clone();
    let (sender, mut pages) = mpsc::unbounded_channel();
    let list = batcher.ask(sender, |callers| {
        each_page(api, first, move |page| {
            for caller in &callers {
                // It fails only for a caller that was cancelled.
                caller.send(page.clone()).ok();
            }
        })
    });
    let mut see_page = |page: Arc<Value>| {
        for object in items(&page["items"]) {
            see(object);
        }
    };
    let mut list = std::pin::pin!(list);
    let result = loop {
        tokio::select! {
            Some(page) = pages.recv() => see_page(page),
            result = &mut list => break result,
        }
    };
    while let Ok(page) = pages.try_recv() {
        see_page(page);
    }
    Result::clone(&result)
}

/// The objects of these kinds that a RepoConfig of this name has marked, and whether every kind answered.
pub(crate) async fn survey(
    api: &Api,
    mut resources: Vec<Resource>,
    repo_config: &str,
) -> (Vec<(ObjectId, Owner)>, bool) {
    // There can be very many Events, and they expire by themselves.
    resources.retain(|resource| resource.kind.name() != "Event");
    let batcher = api.per_cluster::<Batcher<Vec<Resource>, Marked>>();
    let marked = batcher.ask(resources.clone(), |asked| SURVEYS.take(|| list_all_marked(api, asked))).await;
    let mut found = Vec::new();
    let mut failures = Vec::new();
    for resource in resources {
        match &marked[&resource.collection("")] {
            Ok(objects) => {
                found.extend(objects.iter().filter(|(_, owner)| owner.record.repo_config() == repo_config).cloned());
            }
            Err(error) => failures.push((resource.kind, error)),
        }
    }
    // In an outage every kind fails, so the warning names only the first.
    if let Some((kind, error)) = failures.first() {
        tracing::warn!(kinds = failures.len(), "cannot look for objects of {kind} that lost their record: {error}");
    }
    (found, failures.is_empty())
}

async fn list_all_marked(api: &Api, asked: Vec<Vec<Resource>>) -> Marked {
    let mut lists = BTreeMap::new();
    for resource in asked.into_iter().flatten() {
        let path = resource.collection("");
        lists.insert(path.clone(), async move { (path, Box::pin(list_marked(api, &resource)).await) });
    }
    let lists: Vec<_> = lists.into_values().collect();
    // Each further list at once leaves a connection open, which counts if there are many clusters.
    let at_once = if SURVEYS.are_all_taken() { 1 } else { AT_ONCE };
    futures::stream::iter(lists).buffer_unordered(at_once).collect().await
}

async fn list_marked(api: &Api, resource: &Resource) -> Result<Vec<(ObjectId, Owner)>, ApiError> {
    let mut found = Vec::new();
    let see = |page: Arc<Value>| {
        for object in items(&page["items"]) {
            let (id, live) = Live::read(&resource.kind, object);
            if let Some(owner) = live.owner
                && !live.terminating
            {
                found.push((id, owner));
            }
        }
    };
    each_page(api, &first_page(resource, OWNER_LABEL), see).await?;
    Ok(found)
}
