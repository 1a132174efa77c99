//! From a fetched commit to the documents that it puts in force.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    config::RepoConfig,
    document::{Discovery, Document, DocumentSet},
    kinds::RenderResult,
    model::{ClusterName, Diagnostic, DocumentId, RecordName},
    source::Snapshot,
};

/// The commit in force.
pub(in crate::reconcile) struct ReadCommit {
    pub snapshot: Snapshot,
    pub diagnostics: Vec<Diagnostic>,
    pub has_no_documents: bool,
    /// How many documents the selectors passed over.
    pub unselected: usize,
}

pub(super) struct ReadRequest {
    pub config: Arc<RepoConfig>,
    pub discovery: Discovery,
    pub snapshot: Snapshot,
    /// The file of each document in the commit before.
    pub paths: BTreeMap<DocumentId, String>,
    /// The renders of the commit before.
    pub renders: Vec<(RecordName, ClusterName, Arc<RenderResult>)>,
}

pub(in crate::reconcile) struct ReadResult {
    pub(super) discovery: Discovery,
    pub(super) snapshot: Snapshot,
    pub(super) document_set: Result<DocumentSet, Diagnostic>,
    /// The renders whose files this commit did not touch.
    pub(super) unchanged: BTreeSet<(RecordName, ClusterName)>,
}

impl ReadRequest {
    /// A panic becomes the commit's error, so that one repository cannot stop the others.
    pub async fn run(self) -> ReadResult {
        let snapshot = self.snapshot.clone();
        match tokio::task::spawn_blocking(|| self.read()).await {
            Ok(result) => result,
            Err(_) => ReadResult {
                discovery: Discovery::default(),
                snapshot,
                document_set: Err(Diagnostic::in_file(
                    ".",
                    "towline failed while reading this commit; please report it",
                )),
                unchanged: BTreeSet::new(),
            },
        }
    }

    fn read(self) -> ReadResult {
        let Self { config, mut discovery, snapshot, paths, renders } = self;
        let document_set = discovery.update(&snapshot, &config.globs).map(|files| {
            let mut document_set = DocumentSet::of(&snapshot, files, &config.spec.selectors, &paths);
            let is_in_force = |new: &Document| renders.iter().any(|(.., old)| old.digest == new.digest);
            document_set.check_routes(config.spec.repo.as_ref(), is_in_force);
            document_set
        });
        let mut unchanged = BTreeSet::new();
        for (record, cluster, render_result) in renders {
            if render_result.surely_holds_in(&snapshot) {
                unchanged.insert((record, cluster));
            }
        }
        ReadResult { discovery, snapshot, document_set, unchanged }
    }
}
