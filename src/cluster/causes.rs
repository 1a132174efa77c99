//! Finding out why a workload is unhealthy, from its Pods, its ReplicaSets and their Events.
//!
//! It polls, since a watch could not have the document's rights, and would cost a connection for each workload.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::{Notify, Semaphore},
    time::sleep,
};

use super::{Api, ApiError, body::path_of};
use crate::{
    model::{
        Backoff, Cause, Workload,
        cause::{cause_of, reason_only},
        json::text,
        was_decrypted,
        workload::{is_unready, pod_selector},
    },
    sys::net::encode,
};

/// A rollout that ends sooner costs no request.
const MOMENT: Duration = Duration::from_secs(2);
const POLL: Backoff = Backoff::millis(2_000, 60_000);
/// A change in the workload's health cuts a longer wait down to this.
const SHORTEST_CUT: Duration = Duration::from_secs(10);
/// So many looks at a workload go in `LookQueues::early`.
const EARLY_LOOKS: u32 = 5;
const PAGE_SIZE: usize = 100;
const MOST_PAGES: usize = 10;

/// Lets a few looks run at once. Each keeps its place for `pause` afterwards, which bounds their rate too.
struct LookQueue {
    places: Semaphore,
    pause: Duration,
}

/// All RepoConfigs share a cluster's queues. There are three, so that old failures do not delay a new one's cause.
struct LookQueues {
    just_failed: LookQueue,
    early: LookQueue,
    late: LookQueue,
}

impl Default for LookQueues {
    fn default() -> Self {
        let queue = |places, millis| LookQueue { places: Semaphore::new(places), pause: Duration::from_millis(millis) };
        Self { just_failed: queue(4, 0), early: queue(2, 100), late: queue(1, 500) }
    }
}

/// Reports the result of each look, until it is dropped. `changed` says that the workload's health has changed.
pub(crate) async fn follow_cause(
    api: Api,
    workload: Workload,
    changed: Arc<Notify>,
    report: impl Fn(Result<Option<String>, ApiError>),
) {
    let queues = api.per_cluster::<LookQueues>();
    let reader = api.acting_as(workload.service_account.as_deref()).reading_as_writer();
    if !workload.has_failed {
        sleep(MOMENT).await;
    }
    let mut looks = 0u32;
    loop {
        let queue = match looks {
            0 if workload.has_failed => &queues.just_failed,
            0..EARLY_LOOKS => &queues.early,
            _ => &queues.late,
        };
        let place = queue.places.acquire().await;
        let found = look(&reader, &workload).await;
        let is_final = workload.has_ended() && found.is_ok();
        // Rights seldom change.
        let is_refused = found.as_ref().is_err_and(|error| error.code == 403 || error.cause == Cause::Refused);
        looks = if is_refused { u32::MAX } else { looks.saturating_add(1) };
        report(found);
        if is_final {
            return;
        }
        sleep(queue.pause).await;
        drop(place);
        let wait = POLL.jittered(looks);
        sleep(wait.min(SHORTEST_CUT)).await;
        tokio::time::timeout(wait.saturating_sub(SHORTEST_CUT), changed.notified()).await.ok();
    }
}

async fn look(api: &Api, workload: &Workload) -> Result<Option<String>, ApiError> {
    let object = match &workload.placeholder {
        Some(manifest) => manifest.clone(),
        None => api.get(&path_of(&workload.resource, &workload.id)).await?,
    };
    let cause = find_cause(api, workload, &object).await?;
    // Masking would miss the values of an earlier version, and those of another document's object.
    if workload.is_secret || was_decrypted(&object) {
        return Ok(cause.as_deref().and_then(reason_only));
    }
    Ok(cause)
}

async fn find_cause(api: &Api, workload: &Workload, object: &Value) -> Result<Option<String>, ApiError> {
    let id = &workload.id;
    if let Some(cause) = cause_of(&id.kind, object) {
        return Ok(Some(cause));
    }
    let namespace = encode(&id.namespace);
    let mut pods = Vec::new();
    let mut sets = Vec::new();
    let mut last_created = String::new();
    if id.kind.as_str() == "Pod" {
        pods.push(object.clone());
    } else if let Some(selector) = pod_selector(object) {
        let query = format!("labelSelector={}", encode(&selector));
        let see = |pod: Value| {
            if workload.owns(object, &pod) {
                last_created = text(&pod["metadata"]["creationTimestamp"]).max(&last_created).to_owned();
                pods.extend(Some(pod).filter(is_unready));
            }
        };
        list(api, &format!("/api/v1/namespaces/{namespace}/pods?{query}"), see).await?;
        if workload.has_replica_sets() {
            sets = list_if_allowed(api, &format!("/apis/apps/v1/namespaces/{namespace}/replicasets?{query}")).await?;
        }
    }
    let finding = workload.examine(object, workload.newest_replica_set(object, &sets), &pods);
    let Some(uid) = &finding.events_of else { return Ok(finding.cause) };
    let fields = format!("involvedObject.uid={uid},type=Warning");
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector={}", encode(&fields));
    let events = list_if_allowed(api, &path).await?;
    Ok(workload.cause_in_events(&events, &last_created).or(finding.cause))
}

/// `path` ends in a query.
async fn list(api: &Api, path: &str, mut see: impl FnMut(Value)) -> Result<(), ApiError> {
    let mut next = String::new();
    for _ in 0..MOST_PAGES {
        let mut page = api.get(&format!("{path}&limit={PAGE_SIZE}&continue={}", encode(&next))).await?;
        for item in page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default() {
            see(item);
        }
        next = text(&page["metadata"]["continue"]).into();
        if next.is_empty() {
            break;
        }
    }
    Ok(())
}

/// The Pods alone give most causes.
async fn list_if_allowed(api: &Api, path: &str) -> Result<Vec<Value>, ApiError> {
    let mut all = Vec::new();
    match list(api, path, |item| all.push(item)).await {
        Err(error) if error.code != 403 => Err(error),
        _ => Ok(all),
    }
}
