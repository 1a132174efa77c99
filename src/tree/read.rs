//! Making the list requests of a search.

use std::{sync::Mutex, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    Tree,
    build::build,
    search::{Ending, Listing, Search},
};
use crate::{
    cluster::{Api, ApiError, list_up_to},
    model::{ApiResources, lock},
    record::{Record, now},
};

const DEADLINE: Duration = Duration::from_secs(5);
const MOST_AT_ONCE: usize = 12;
const MOST_OBJECTS_A_LIST: usize = 10_000;

/// It fails only if the cluster answers no list at all. Whatever else goes wrong is among the tree's gaps.
pub(crate) async fn read(api: &Api, resources: &ApiResources, record: &Record, cluster: &str) -> Result<Tree, String> {
    let deadline = Instant::now() + DEADLINE;
    let search = Mutex::new(Search::new(resources, record, cluster, &api.namespace(), now()));
    let mut running = FuturesUnordered::new();
    let mut has_answered = false;
    let mut failure = None;
    loop {
        while running.len() < MOST_AT_ONCE {
            let Some(listing) = lock(&search).next() else { break };
            running.push(list(api, &search, listing, deadline));
        }
        let Some((listing, ending)) = running.next().await else { break };
        match &ending {
            Ending::Failed(why) => failure = Some(why.clone()),
            _ => has_answered = true,
        }
        lock(&search).end(listing, ending);
    }
    let (found, gaps) = lock(&search).finish();
    match failure {
        Some(why) if !has_answered && found.items.is_empty() => Err(why),
        _ => Ok(Tree { gaps, ..build(&found, record, cluster) }),
    }
}

async fn list(api: &Api, search: &Mutex<Search<'_>>, listing: Listing, deadline: Instant) -> (Listing, Ending) {
    let mut answer = None;
    if Instant::now() < deadline {
        let request = list_up_to(api, &listing.scope, &listing.fields, MOST_OBJECTS_A_LIST, |object| {
            lock(search).see(&listing, object);
        });
        answer = timeout_at(deadline, request).await.ok();
    }
    let ending = match answer.unwrap_or_else(|| Err(ApiError::timed_out(DEADLINE))) {
        Ok(true) => Ending::Whole,
        Ok(false) => Ending::Cut,
        Err(error) if error.code == 403 => Ending::Forbidden,
        Err(error) => Ending::Failed(error.to_string()),
    };
    (listing, ending)
}
