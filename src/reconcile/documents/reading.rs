//! Starting to read a fetched commit, and putting its documents in force.

use std::collections::BTreeMap;

use super::{
    entry::DocumentEntry,
    reader::{ReadCommit, ReadRequest, ReadResult},
    state::{DocumentEvent, Documents},
};
use crate::{
    document::DocumentStatus,
    model::{HOME, names::short_revision},
    record::Lineage,
    render::Purpose,
    source::Snapshot,
};

impl Documents {
    /// Why the newest commit could not be read at all.
    pub fn read_error(&self) -> Option<&String> {
        self.read_error.as_ref()
    }

    /// A commit has been fetched whose documents are not known yet.
    pub fn has_unread_commit(&self) -> bool {
        self.must_read || self.discovery.is_none()
    }

    /// After each fetch of the RepoConfig's own repository.
    pub fn note_fetched(&mut self, snapshot: &Snapshot) {
        match &mut self.commit {
            // The mirror may have been cloned afresh.
            Some(commit) if commit.snapshot.revision() == snapshot.revision() && self.discovery.is_some() => {
                commit.snapshot = snapshot.clone();
                self.read_error = None;
            }
            _ => self.must_read = true,
        }
    }

    /// Does nothing unless a commit is unread.
    pub fn start_reading(&mut self, snapshot: &Snapshot) {
        if !self.must_read {
            return;
        }
        let Some(discovery) = self.discovery.take() else { return };
        let mut request = ReadRequest {
            config: self.env.config.clone(),
            discovery,
            snapshot: snapshot.clone(),
            paths: BTreeMap::new(),
            renders: Vec::new(),
        };
        for (record, entry) in &self.entries {
            if !entry.is_child {
                request.paths.insert(entry.id().clone(), entry.path().into());
            }
            for (cluster, render) in &entry.renders {
                if let Some(render_result) = render.current() {
                    request.renders.push((record.clone(), cluster.clone(), render_result.clone()));
                }
            }
        }
        self.must_read = false;
        self.env.forget_capabilities();
        self.tasks.spawn(async move { DocumentEvent::Read(Box::new(request.run().await)) });
    }

    pub(super) fn finish_reading(&mut self, ReadResult { discovery, snapshot, document_set, unchanged }: ReadResult) {
        self.discovery = Some(discovery);
        self.read_error = document_set.as_ref().err().map(ToString::to_string);
        let Ok(document_set) = document_set else { return };
        let config = &self.env.config;
        let is_new = self.commit.as_ref().is_none_or(|commit| commit.snapshot.revision() != snapshot.revision());
        if is_new && self.env.purpose != Purpose::Inspect {
            tracing::info!("read {} of {}", short_revision(snapshot.revision()), config.location);
        }
        let has_no_documents = document_set.is_empty() && !config.imports();
        for (record, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.is_child) {
            entry.note_commit(|cluster| unchanged.contains(&(record.clone(), cluster.clone())));
        }
        let mut diagnostics = document_set.diagnostics;
        for (id, (path, mut status)) in document_set.documents {
            if let DocumentStatus::Valid(document) = &status
                && let Some(diagnostic) = config.forbids(document, &self.clusters[HOME])
            {
                diagnostics.push(diagnostic.clone());
                status = DocumentStatus::Invalid(vec![diagnostic]);
            }
            let record = id.record(&config.name);
            let entry = self.entries.entry(record.clone()).or_insert_with(|| DocumentEntry::new(id, String::new()));
            entry.is_child = false;
            entry.lineage = Lineage::default();
            entry.asks_to_be_kept = false;
            entry.absence = None;
            entry.update(path, status, |cluster| unchanged.contains(&(record.clone(), cluster.clone())));
        }
        self.note_commit_for_children(&snapshot);
        self.select_clusters();
        self.reindex();
        self.file_diagnostics.clone_from(&diagnostics);
        self.commit = Some(ReadCommit { snapshot, diagnostics, has_no_documents, unselected: document_set.unselected });
    }
}
