//! What this process knows of the versions that it has rendered, beyond what a record may hold.

use std::{collections::VecDeque, sync::Arc};

use super::entry::DocumentEntry;
use crate::{
    document::Document,
    kinds::RenderOutcome,
    model::{ClusterName, Digest, Version},
    render::ClusterValues,
};

/// For each document and cluster. A history has ten.
const MOST_REMEMBERED: usize = 12;

#[derive(Clone)]
pub(super) struct Remembered {
    /// The last render with this id, whose commits are the likeliest to be there still.
    pub version: Arc<Version>,
    /// Only of a child, with its variables not replaced. Any other is read from its file.
    pub definition: Option<Definition>,
    pub cluster_values: ClusterValues,
}

#[derive(Clone)]
pub(super) struct Definition {
    pub document: Arc<Document>,
    /// As in `RenderRequest`.
    pub inherited: Option<Digest>,
}

/// Newest first.
#[derive(Default)]
pub(super) struct Memory(VecDeque<Remembered>);

impl Memory {
    pub fn iter(&self) -> impl Iterator<Item = &Remembered> {
        self.0.iter()
    }
}

impl DocumentEntry {
    pub(super) fn remember(&mut self, cluster: &ClusterName, outcome: &RenderOutcome) {
        let Some(Ok(render)) = &outcome.result else { return };
        let version = render.wanted.version.clone();
        let document = self.in_force().filter(|document| self.is_child && document.digest == render.digest).cloned();
        let definition = document.map(|document| Definition { document, inherited: render.inherited });
        let Memory(known) = self.memory.entry(cluster.clone()).or_default();
        known.retain(|known| known.version.id != version.id);
        known.truncate(MOST_REMEMBERED - 1);
        known.push_front(Remembered { version, definition, cluster_values: render.inputs().cluster_values().clone() });
    }
}
