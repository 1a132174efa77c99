//! What is kept from one reading of the tree of documents to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::tree::{Found, Yield};
use crate::model::{Alert, ClusterName, Diagnostic, Digest, DocumentId, RecordName};

#[derive(Default)]
pub(super) struct TreeState {
    /// What the entries were made from. It outlasts a parent's failure.
    pub yields: BTreeMap<DocumentId, Yield>,
    /// The documents whose finished render is not in `yields` yet.
    pub unread: BTreeSet<RecordName>,
    pub is_outdated: bool,
    /// A possible parent was unfinished when the tree was last read.
    pub is_growing: bool,
    /// Something was missing then, which the end of any render may explain.
    pub has_gaps: bool,
    /// The possible parents whose intent was last `Rendering`, and those for which it was `Broken`.
    pub rendering: BTreeSet<RecordName>,
    pub broken: BTreeSet<RecordName>,
    pub not_before: Option<Instant>,
    pub upstreams: BTreeMap<RecordName, Vec<RecordName>>,
    /// By the document that they wait for, those whose render has not been started.
    pub waiting: BTreeMap<RecordName, BTreeSet<RecordName>>,
    pub faults: BTreeMap<DocumentId, Vec<Diagnostic>>,
    pub too_many: Option<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<Diagnostic>,
    pub alerts: Arc<[Alert]>,
    pub root: Root,
    /// What was last found, and from what. Most commits change no definition, and translating all again is slow.
    pub last_found: Option<(Definers, Found)>,
}

/// All that finding the children reads, apart from what clears `last_found` when it changes.
#[derive(PartialEq)]
pub(super) struct Definers {
    pub tops: Vec<(DocumentId, Option<Digest>)>,
    pub yielding: Vec<DocumentId>,
    pub clusters: Vec<ClusterName>,
    /// Only of a folder, whose files tell which repository it stands for.
    pub revision: Option<String>,
}

#[derive(Default)]
pub(super) struct Root {
    /// How often it has been defined anew since the last commit.
    pub rounds: usize,
    pub faults: Vec<Diagnostic>,
}
