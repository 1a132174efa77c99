//! Looking through whole kinds once, by their metadata.

use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;

use super::{Api, ApiError};
use crate::{
    model::{
        Live, ObjectId, Owner, Resource,
        json::{items, text},
        marks::OWNER_LABEL,
    },
    sys::net::encode,
};

const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: usize = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 4;

/// Calls `see` for each object with this label, or with an empty one for all. A kind that towline may not list, or that
/// is not served, has none of its objects.
pub(crate) async fn each_metadata(
    api: &Api,
    resource: &Resource,
    label: &str,
    mut see: impl FnMut(&Value),
) -> Result<(), ApiError> {
    let first = format!("{}?limit={PAGE_SIZE}&labelSelector={}", resource.collection(""), encode(label));
    let mut path = first.clone();
    loop {
        let answer = tokio::time::timeout(PAGE_DEADLINE, api.get_as::<Value>(&path, METADATA)).await;
        let page = match answer.map_err(|_| ApiError::timed_out(PAGE_DEADLINE))? {
            Err(error) if matches!(error.code, 403..=405) => return Ok(()),
            page => page?,
        };
        for object in items(&page["items"]) {
            see(object);
        }
        match text(&page["metadata"]["continue"]) {
            "" => return Ok(()),
            token => path = format!("{first}&continue={}", encode(token)),
        }
    }
}

/// The objects of these kinds that a RepoConfig of this name has marked, and whether every kind answered.
pub(crate) async fn survey(api: &Api, resources: Vec<Resource>, repo_config: &str) -> (Vec<(ObjectId, Owner)>, bool) {
    let list = async |resource: Resource| {
        let mut found = Vec::new();
        let listed = each_metadata(api, &resource, OWNER_LABEL, |object| {
            let (id, live) = Live::read(&resource.kind, object);
            if let Some(owner) =
                live.owner.filter(|owner| !live.terminating && owner.record.repo_config() == repo_config)
            {
                found.push((id, owner));
            }
        });
        let listed = listed.await;
        if let Err(error) = &listed {
            tracing::warn!("cannot look for objects of {} that lost their record: {error}", resource.kind);
        }
        (found, listed.is_ok())
    };
    // There can be very many Events, and they expire by themselves.
    let lists: Vec<_> = resources.into_iter().filter(|resource| resource.kind.name() != "Event").map(list).collect();
    let answers: Vec<_> = futures::stream::iter(lists).buffer_unordered(AT_ONCE).collect().await;
    let is_complete = answers.iter().all(|(_, has_answered)| *has_answered);
    (answers.into_iter().flat_map(|(found, _)| found).collect(), is_complete)
}
