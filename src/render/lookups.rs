//! The published charts, cluster capabilities and image digests that a render needs. A render looks none of them up.
//!
//! A render that asks for an answer that it was not given is void. Its caller then looks up what `take_missing` lists,
//! and renders again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;

use super::RenderEnv;
use crate::model::{Capabilities, Chart, ClusterName, Digest, lock};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LookupError {
    /// The render is void, so no user sees this message.
    #[error("it has not been looked up yet")]
    Missing,
    #[error("{0}")]
    Failed(String),
}

impl From<LookupError> for String {
    fn from(error: LookupError) -> Self {
        error.to_string()
    }
}

/// What a render asked for and was not given, in the order of asking.
#[derive(Debug, Default)]
pub(crate) struct Missing {
    pub charts: Vec<Chart>,
    pub capabilities: bool,
    pub images: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Answers {
    /// Archives, by `chart_key`.
    pub charts: BTreeMap<Digest, Result<Bytes, String>>,
    pub capabilities: Option<Result<Arc<Capabilities>, String>>,
    pub images: BTreeMap<String, Result<Option<String>, String>>,
}

/// The answers for one document on one cluster. They are kept from one attempt to the next, so the attempts come to an
/// end even if the `RenderEnv` forgets its shared answers meanwhile.
#[derive(Default)]
pub(crate) struct Lookups {
    pub answers: Answers,
    missing: Mutex<Missing>,
}

/// Also the name of the chart's file in the cache folder.
pub(crate) fn chart_key(chart: &Chart) -> Digest {
    Digest::of([&chart.repo, &chart.name, &chart.version])
}

impl Lookups {
    pub fn is_complete(&self) -> bool {
        let missing = lock(&self.missing);
        missing.charts.is_empty() && !missing.capabilities && missing.images.is_empty()
    }

    pub fn take_missing(&mut self) -> Missing {
        std::mem::take(&mut lock(&self.missing))
    }

    pub(super) fn chart(&self, chart: &Chart) -> Result<Bytes, LookupError> {
        if let Some(answer) = self.answers.charts.get(&chart_key(chart)) {
            return answer.clone().map_err(LookupError::Failed);
        }
        push_once(&mut lock(&self.missing).charts, chart.clone());
        Err(LookupError::Missing)
    }

    pub(super) fn capabilities(
        &self,
        env: &RenderEnv,
        cluster: &ClusterName,
    ) -> Result<Arc<Capabilities>, LookupError> {
        if let Some(answer) = self.answers.capabilities.clone().or_else(|| env.capabilities.get(cluster)) {
            return answer.map_err(LookupError::Failed);
        }
        lock(&self.missing).capabilities = true;
        Err(LookupError::Missing)
    }

    /// The digest that a tag stands for, or `None` if the registry has no such tag.
    pub(super) fn image(&self, env: &RenderEnv, reference: &String) -> Result<Option<String>, LookupError> {
        if let Some(answer) = self.answers.images.get(reference).cloned().or_else(|| env.images.get(reference)) {
            return answer.map_err(LookupError::Failed);
        }
        push_once(&mut lock(&self.missing).images, reference.clone());
        Err(LookupError::Missing)
    }
}

fn push_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
