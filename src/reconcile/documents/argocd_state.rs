//! What is kept for the translation of Argo CD's objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    cluster::Api,
    import::argocd::clusters::{Cluster, Configured},
    model::{Kind, RecordName, Wanted},
};

/// What the home cluster has of Argo CD's.
#[derive(PartialEq)]
pub(in crate::reconcile) struct ArgoCdFacts {
    pub namespace: String,
    /// As `argocd::Settings::live`, or why they have never been read.
    pub objects: Result<Vec<Value>, String>,
    /// Those of its Secrets.
    pub clusters: Vec<Cluster>,
    pub configured: Configured,
}

#[derive(Default)]
pub(super) struct ArgoCdState {
    /// `None` for a command that has no cluster, and so waits for no facts.
    pub home: Option<Api>,
    pub facts: Option<ArgoCdFacts>,
    pub taken: Taken,
}

pub(super) type Key = (Kind, String, Arc<str>);

#[derive(Default)]
pub(super) struct Taken {
    /// The root's objects that each renders.
    pub by_application: BTreeMap<RecordName, BTreeSet<Key>>,
    /// The root's render, the keys, and what was left. A planner would take an equal copy for a new version.
    pub last: Option<(Wanted, BTreeSet<Key>, Wanted)>,
}
