//! Starting from what another pipeline has read and rendered, so that a similar commit costs only its differences.

use std::{collections::BTreeMap, sync::Arc};

use super::state::Documents;
use crate::{
    document::Discovery,
    kinds::{RenderCache, RenderResult},
    model::{ClusterName, RecordName},
};

type Results = BTreeMap<ClusterName, Arc<RenderResult>>;

#[derive(Default)]
pub(in crate::reconcile) struct Seed {
    discovery: Discovery,
    renders: BTreeMap<RecordName, (Arc<RenderCache>, Results)>,
}

impl Seed {
    pub(super) fn cache(&self, record: &RecordName) -> Option<&Arc<RenderCache>> {
        Some(&self.renders.get(record)?.0)
    }

    pub(super) fn result(&self, record: &RecordName, cluster: &str) -> Option<&Arc<RenderResult>> {
        self.renders.get(record)?.1.get(cluster)
    }
}

impl Documents {
    /// Call it before a commit is read.
    pub fn start_from(&mut self, seed: Arc<Seed>) {
        self.discovery = Some(seed.discovery.clone());
        self.seed = seed;
    }

    pub fn as_seed(&self) -> Seed {
        let mut renders = BTreeMap::new();
        for (record, entry) in &self.entries {
            let results = entry.targets().filter_map(|name| Some((name.clone(), entry.last_render(name)?.clone())));
            renders
                .insert(record.clone(), (self.seed.cache(record).unwrap_or(&entry.cache).clone(), results.collect()));
        }
        Seed { discovery: self.discovery.clone().unwrap_or_default(), renders }
    }

    pub fn cluster_labels(&self) -> &super::ClusterLabels {
        &self.clusters
    }
}
