//! What goes into a translation, and what comes out.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::model::{Alert, Diagnostic, DocumentId, Object};

/// What one rendered object is to towline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// The other tool's own kind. It becomes a document or tells about one, and is never applied.
    Translated,
    /// An ordinary object that also holds settings of the other tool. It is applied, and given to the translation.
    Setting,
    /// Part of the other tool itself, which is left out.
    Installation,
}

/// An object with the role `Translated` or `Setting`, and the document that rendered it.
#[derive(Clone, Debug)]
pub(crate) struct Yielded {
    pub parent: DocumentId,
    pub object: Arc<Object>,
}

#[derive(Debug, Default)]
pub(crate) struct Translation {
    pub documents: Vec<Translated>,
    /// What is left out or has no effect, for `validate`.
    pub warnings: Vec<Diagnostic>,
    /// Faults that are of no document. `validate` fails for them.
    pub errors: Vec<Diagnostic>,
    /// The documents that rendered an installation whose settings give a default service account.
    pub confining: Vec<DocumentId>,
    /// Documents that git may still mean, although their objects no longer make one.
    pub unrecognised: BTreeSet<DocumentId>,
    pub alerts: Vec<Alert>,
}

#[derive(Debug)]
pub(crate) struct Translated {
    pub id: DocumentId,
    /// The place of its object among those that were translated.
    pub yielded: usize,
    /// The documents that rendered the other objects that it was made from, such as its source.
    pub definers: Vec<DocumentId>,
    /// The `spec` of a ManifestSync, without `dependsOn`, or why there is none.
    pub spec: Result<Value, Vec<Diagnostic>>,
    /// It fails only for an object that no document has rendered, and one that is being rendered may yet.
    pub lacks_source: bool,
    /// The objects that its source is made from, as `Kind/namespace/name`.
    pub sources: Vec<String>,
    /// Whether its objects are to outlast it. That is known even if there is no `spec`.
    pub keep_when_removed: bool,
    /// It would be a tenant's if an installation that has not been rendered gave a default service account.
    pub may_be_tenant: bool,
    /// The `Cluster::key` of its destination, if one of Argo CD's Secrets defines that.
    pub cluster_secret: Option<String>,
    pub depends_on: Vec<DocumentId>,
    /// Whether it is Ready only when all its children are, and which other documents must be.
    pub awaits_children: bool,
    pub awaits: Vec<DocumentId>,
}
