//! Every kind as a type, and reading them strictly.

mod discovery;
mod document_set;
mod globs;
mod hydration;
mod image;
mod item;
mod managed_service;
mod manifest_sync;
mod node_pool;
mod pinning;
mod read;
mod replica_set;
mod strict;
mod virtual_kubelet;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use discovery::Discovery;
pub(crate) use document_set::{DocumentSet, DocumentStatus, no_documents};
pub(crate) use globs::Globs;
pub(crate) use hydration::{Branch, Merge, Route, clash, is_same_repo, is_within, paths_overlap, tidy};
pub(crate) use image::{FileMapping, Image, SourceUri};
pub(crate) use item::{Item, items};
pub(crate) use managed_service::ManagedService;
pub(crate) use manifest_sync::{Helm, ManifestSync};
pub(crate) use node_pool::NodePool;
pub(crate) use pinning::{ImageName, PinRule, Strategy};
pub(crate) use read::{Dialect, ParsedDocument, may_hold_documents, parse_documents, resembles};
pub(crate) use replica_set::ReplicaSet;
pub(crate) use strict::{Check, Diagnostics, read_strictly};
pub(crate) use virtual_kubelet::{Quantity, VirtualKubelet};

use crate::model::{Destination, Diagnostic, Digest, DocumentId, DocumentKind, Labels, Selector, names};

pub(crate) const API_VERSION: &str = "towline.dev/v1alpha1";

/// A valid document.
#[derive(Debug)]
pub(crate) struct Document {
    pub id: DocumentId,
    pub paused: bool,
    /// Its objects are orphaned instead of deleted.
    pub keep: bool,
    pub depends_on: Vec<DocumentId>,
    pub spec: Spec,
    /// Of its content, wherever that stands.
    pub digest: Digest,
    pub item: Arc<Item>,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a document is made once and shared")]
pub(crate) enum Spec {
    ManifestSync(ManifestSync),
    ManagedService(Box<ManagedService>),
    VirtualKubelet(Box<VirtualKubelet>),
    NodePool(NodePool),
    ReplicaSet(ReplicaSet),
    Image(Image),
}

impl Document {
    /// `None` is the home cluster alone.
    pub fn clusters(&self) -> Option<&Selector> {
        match &self.spec {
            Spec::ManifestSync(spec) => spec.clusters.as_ref(),
            Spec::ManagedService(spec) => spec.clusters.as_ref(),
            Spec::VirtualKubelet(_) | Spec::NodePool(_) | Spec::ReplicaSet(_) | Spec::Image(_) => None,
        }
    }

    /// For objects that name none.
    pub fn default_namespace(&self) -> &str {
        match &self.spec {
            Spec::ManifestSync(ManifestSync { default_namespace: Some(namespace), .. }) => namespace,
            _ if self.id.kind.is_namespaced() => &self.id.namespace,
            _ => "default",
        }
    }

    pub fn pins_images(&self) -> bool {
        matches!(&self.spec, Spec::ManifestSync(spec) if !spec.image_tags_to_pin.is_empty())
    }

    /// With the variables in its spec replaced.
    pub fn for_cluster(self: &Arc<Self>, destination: &Destination) -> Result<Arc<Self>, Vec<Diagnostic>> {
        match read::expanded(&self.item, destination)? {
            Some(item) => read::read(self.id.kind, item).map(Arc::new),
            None => Ok(self.clone()),
        }
    }

    /// A fault in a field of `spec`.
    pub fn diagnostic(&self, field: &str, message: impl Into<String>) -> Diagnostic {
        self.item.diagnostic(&["spec".into(), field.into()], message)
    }
}

/// What surrounds every `spec`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Envelope<S> {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    kind: String,
    pub metadata: Metadata,
    pub spec: S,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default, rename = "annotations")]
    _annotations: Labels,
}

impl<S: Check> Check for Envelope<S> {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("metadata/name", names::document_name(&self.metadata.name));
        let is_used = DocumentKind::named(&self.kind).is_some_and(DocumentKind::is_namespaced);
        let namespace = self.metadata.namespace.as_deref().filter(|_| is_used);
        diagnostics.note("metadata/namespace", namespace.map_or(Ok(()), names::dns_label));
        diagnostics.labels("metadata/labels", &self.metadata.labels);
        diagnostics.within("spec", |diagnostics| self.spec.check(diagnostics));
    }
}

/// `Kind/name`, or `Kind/namespace/name`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Dependency(#[schemars(with = "String")] DocumentId);

impl TryFrom<String> for Dependency {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => return Err(format!("write `{text}` as Kind/name or Kind/namespace/name, such as ManifestSync/web")),
        };
        Ok(Self(DocumentId::new(read::known_kind(kind)?, namespace, name)))
    }
}

fn kind_names() -> Vec<&'static str> {
    DocumentKind::ALL.into_iter().map(DocumentKind::name).collect()
}
