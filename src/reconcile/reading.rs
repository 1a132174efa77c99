//! From a fetched commit to the documents that it puts in force.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::mailbox::{Mailbox, Message};
use crate::{
    config::RepoConfig,
    document::{Discovery, Document, DocumentSet},
    kinds::RenderResult,
    model::{ClusterName, Diagnostic, DocumentId, RecordName},
    source::Snapshot,
};

/// What reading needs to know of the commit before.
#[derive(Default)]
pub(super) struct Before {
    pub paths: BTreeMap<DocumentId, String>,
    pub render_results: Vec<(RecordName, ClusterName, Arc<RenderResult>)>,
}

pub(super) struct Read {
    pub discovery: Discovery,
    pub snapshot: Snapshot,
    pub document_set: Result<DocumentSet, Diagnostic>,
    /// The renders whose inputs this commit did not touch.
    pub unchanged: BTreeSet<(RecordName, ClusterName)>,
}

/// The commit in force.
pub(super) struct Commit {
    pub snapshot: Snapshot,
    pub diagnostics: Vec<Diagnostic>,
    pub is_empty: bool,
    pub unselected: usize,
}

pub(super) fn start(
    mailbox: &Mailbox,
    config: Arc<RepoConfig>,
    discovery: Discovery,
    snapshot: Snapshot,
    before: Before,
) {
    let unread = snapshot.clone();
    let work = move || read(&config, discovery, snapshot, before);
    mailbox.spawn(async move {
        let read = tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| {
            let document_set =
                Err(Diagnostic::in_file(".", "towline failed while reading this commit; please report it"));
            Read { discovery: Discovery::default(), snapshot: unread, document_set, unchanged: BTreeSet::new() }
        });
        Message::Read(Box::new(read))
    });
}

fn read(config: &RepoConfig, mut discovery: Discovery, snapshot: Snapshot, before: Before) -> Read {
    let files = discovery.update(&snapshot, &config.globs);
    let mut document_set = files.map(|files| DocumentSet::of(&snapshot, files, &config.spec.selectors, &before.paths));
    let is_in_force = |new: &Document| before.render_results.iter().any(|(.., old)| old.digest == new.digest);
    document_set.iter_mut().for_each(|document_set| document_set.check_routes(config.spec.repo.as_ref(), is_in_force));
    let holding =
        before.render_results.into_iter().filter(|(.., render_result)| render_result.surely_holds_in(&snapshot));
    let unchanged = holding.map(|(record, cluster, _)| (record, cluster)).collect();
    Read { discovery, snapshot, document_set, unchanged }
}
