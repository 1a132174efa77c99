//! Reading many records or Events once, a page at a time, so that few are in memory together.

use std::time::Duration;

use serde_json::Value;

use super::{
    Store,
    event::{COLLECTION, CONTROLLER},
    store::{REPO_CONFIG_LABEL, resource},
};
use crate::{cluster::ApiError, model::json::text, sys::net::encode};

const RECORDS_A_PAGE: usize = 200;
const EVENTS_A_PAGE: usize = 500;
const MOST_EVENT_PAGES: usize = 20;
/// The deadline of each page. Someone is waiting, and would rather hear that the cluster is silent.
const DEADLINE: Duration = Duration::from_secs(8);

impl Store {
    /// The records of these RepoConfigs, or of all. There are none if the CRD is not installed.
    pub async fn each_record(&self, repo_configs: Option<&[String]>, see: impl FnMut(Value)) -> Result<(), ApiError> {
        let labels = match repo_configs {
            Some([]) => return Ok(()),
            Some(names) => encode(&format!("{REPO_CONFIG_LABEL} in ({})", names.join(","))),
            None => REPO_CONFIG_LABEL.into(),
        };
        let path = format!("{}?limit={RECORDS_A_PAGE}&labelSelector={labels}", resource().collection(""));
        match self.each(&path, usize::MAX, see).await {
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(()),
        }
    }

    /// The Events of every towline, in no useful order. False if there were too many to read them all.
    pub async fn each_event(&self, see: impl FnMut(Value)) -> Result<bool, ApiError> {
        let fields = encode(&format!("reportingController={CONTROLLER}"));
        self.each(&format!("{COLLECTION}?limit={EVENTS_A_PAGE}&fieldSelector={fields}"), MOST_EVENT_PAGES, see).await
    }

    async fn each(&self, path: &str, most_pages: usize, mut see: impl FnMut(Value)) -> Result<bool, ApiError> {
        let mut next = path.to_owned();
        for _ in 0..most_pages {
            let answer = tokio::time::timeout(DEADLINE, self.api.get(&next)).await;
            let mut page = answer.map_err(|_| ApiError::timed_out(DEADLINE))??;
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                for item in items {
                    see(item);
                }
            }
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(true),
                token => next = format!("{path}&continue={}", encode(token)),
            }
        }
        Ok(false)
    }
}
