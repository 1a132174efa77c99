//! The published charts, image digests and facts of a cluster that a render needs. A render looks none of them up.
//!
//! A render that asks for an answer that it was not given is void. Its caller then looks up what `take_missing` lists,
//! and renders again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use serde_json::Value;

use super::{ClusterInputs, RenderEnv};
use crate::{
    model::{Capabilities, Chart, ClusterName, Digest, SecretLogin, Signers, lock, release_secret::History},
    sys::tool,
};

/// For one document on one cluster. A chart could otherwise go on looking up for ever.
const MOST_OBJECTS: usize = 5_000;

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
    /// By URL path.
    pub objects: BTreeSet<String>,
    /// By `Release::id`.
    pub histories: BTreeSet<String>,
    pub rights: BTreeSet<Right>,
    pub signatures: BTreeSet<SignedArtifact>,
}

/// An artifact in a registry, and who must have signed it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SignedArtifact {
    /// `oci://HOST/PATH`.
    pub repository: String,
    pub digest: String,
    pub login: Option<SecretLogin>,
    pub signers: Signers,
}

/// The right to write the objects of one resource in one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Right {
    pub group: String,
    pub plural: String,
    pub namespace: String,
}

/// What reading an object, or a list, with the document's rights gave.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    Found(Arc<Value>),
    Missing,
    Forbidden(String),
    Failed(String),
}

/// Kept from one attempt to the next, since each run of Helm generates other values.
pub(super) struct HelmRun {
    pub output: Result<Vec<u8>, tool::Error>,
    /// The URL paths that `lookup` asked for, and those of them that it was told are missing without that being known.
    pub looked_up: BTreeSet<String>,
    pub unanswered: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Answers {
    /// Archives, by `chart_key`.
    pub charts: BTreeMap<Digest, Result<Bytes, String>>,
    pub capabilities: Option<Result<Arc<Capabilities>, String>>,
    pub images: BTreeMap<String, Result<Option<String>, String>>,
    pub objects: BTreeMap<String, Reading>,
    pub histories: BTreeMap<String, Result<Arc<History>, String>>,
    pub rights: BTreeMap<Right, Result<bool, String>>,
    pub signatures: BTreeMap<SignedArtifact, Result<(), String>>,
}

/// The answers for one document on one cluster. They are kept from one attempt to the next, so the attempts come to an
/// end even if the `RenderEnv` forgets its shared answers meanwhile.
#[derive(Default)]
pub(crate) struct Lookups {
    pub answers: Answers,
    missing: Mutex<Missing>,
    helm_runs: Mutex<BTreeMap<Digest, Arc<HelmRun>>>,
    pub(super) cluster_inputs: Mutex<ClusterInputs>,
}

/// Also the name of the chart's file in the cache folder.
pub(crate) fn chart_key(chart: &Chart) -> Digest {
    let login = chart.login.as_ref().map(|login| format!("{login} {}", login.digest()));
    let signers = chart.signers.as_ref().map(|signers| format!("signed {}", signers.digest()));
    Digest::of([&chart.repo, &chart.name, &chart.version].into_iter().chain(&login).chain(&signers))
}

impl Lookups {
    pub fn is_complete(&self) -> bool {
        let missing = lock(&self.missing);
        missing.charts.is_empty()
            && !missing.capabilities
            && missing.images.is_empty()
            && missing.objects.is_empty()
            && missing.histories.is_empty()
            && missing.rights.is_empty()
            && missing.signatures.is_empty()
    }

    pub fn cluster_inputs(&self) -> ClusterInputs {
        lock(&self.cluster_inputs).clone()
    }

    pub(super) fn object(&self, path: &str) -> Result<Reading, LookupError> {
        if let Some(reading) = self.answers.objects.get(path) {
            return Ok(reading.clone());
        }
        let mut missing = lock(&self.missing);
        if self.answers.objects.len() + missing.objects.len() >= MOST_OBJECTS {
            return Err(LookupError::Failed("it reads over the limit of 5,000 objects of the cluster".into()));
        }
        missing.objects.insert(path.into());
        Err(LookupError::Missing)
    }

    pub(super) fn history(&self, release: &str) -> Result<Arc<History>, LookupError> {
        if let Some(answer) = self.answers.histories.get(release) {
            return answer.clone().map_err(LookupError::Failed);
        }
        lock(&self.missing).histories.insert(release.into());
        Err(LookupError::Missing)
    }

    /// Whether the account that the document writes with has the right.
    pub fn has_right(&self, right: &Right) -> Result<bool, LookupError> {
        // A dependency, or the parent, may be about to grant it.
        lock(&self.cluster_inputs).has_looked_up = true;
        if let Some(answer) = self.answers.rights.get(right) {
            return answer.clone().map_err(LookupError::Failed);
        }
        lock(&self.missing).rights.insert(right.clone());
        Err(LookupError::Missing)
    }

    pub(super) fn signature(&self, artifact: SignedArtifact) -> Result<(), LookupError> {
        if let Some(answer) = self.answers.signatures.get(&artifact) {
            return answer.clone().map_err(LookupError::Failed);
        }
        lock(&self.missing).signatures.insert(artifact);
        Err(LookupError::Missing)
    }

    pub(super) fn helm_run(&self, key: Digest) -> Option<Arc<HelmRun>> {
        lock(&self.helm_runs).get(&key).cloned()
    }

    pub(super) fn keep_helm_run(&self, key: Digest, run: HelmRun) -> Arc<HelmRun> {
        let run = Arc::new(run);
        lock(&self.helm_runs).insert(key, run.clone());
        lock(&self.cluster_inputs).has_looked_up |= !run.looked_up.is_empty();
        run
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
