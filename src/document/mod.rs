//! Every kind as a type, and reading them strictly.

mod advice;
mod allow;
mod application;
mod application_set;
mod applying;
mod child;
mod common;
mod data_kind;
mod dialect;
mod discovery;
mod document_set;
mod for_each;
#[cfg(test)]
mod fuzz;
mod globs;
mod helm;
mod hydration;
mod image;
mod item;
mod managed_service;
mod manifest_sync;
mod node_pool;
mod overlay;
mod paths;
mod pinning;
mod read;
mod replica_set;
mod rollout;
mod source;
mod spec;
mod strict;
mod verify;
mod virtual_kubelet;

use std::sync::Arc;

pub(crate) use application::{
    AppSource, Application, DirectoryOptions, HelmOptions, JsonnetOptions, KustomizeOptions, TrackingMethod, loose_glob,
};
pub(crate) use application_set::{ApplicationSet, Step};
pub(crate) use child::{Imported, read_child};
pub(crate) use common::COMMON_FIELDS;
pub(crate) use dialect::{API_VERSION, Dialect};
pub(crate) use discovery::Discovery;
pub(crate) use document_set::{DocumentSet, DocumentStatus, no_documents};
pub(crate) use for_each::ForEach;
pub(crate) use globs::Globs;
pub(crate) use helm::{Crds, Generated, Helm, ValuesFrom};
pub(crate) use hydration::{Branch, Route, clash, is_same_repo};
pub(crate) use image::{FileMapping, Image, SourceUri};
pub(crate) use item::{Item, items, items_among};
pub(crate) use managed_service::ManagedService;
pub(crate) use manifest_sync::{ManifestSync, Merge, RepoRef};
pub(crate) use node_pool::NodePool;
pub(crate) use overlay::{
    Edits, IgnoreFiles, ImageChange, Layout, PostRenderer, SubstituteFrom, SubstituteStrategy, is_variable_name,
};
pub(crate) use paths::{is_within, paths_overlap, tidy};
pub(crate) use pinning::{ImageName, PinRule, Strategy};
pub(crate) use read::{ParsedDocument, may_hold_documents, parse_documents, resembles};
pub(crate) use replica_set::ReplicaSet;
pub(crate) use rollout::{Amount, LAST_STAGE, OnFailure, Rollout};
pub(crate) use source::{SecretRef, SourceCopy, is_glob, segment_glob};
pub(crate) use spec::{Spec, spec_type};
pub(crate) use strict::{Check, Diagnostics, Metadata, read_strictly};
pub(crate) use verify::Verify;
pub(crate) use virtual_kubelet::{Quantity, VirtualKubelet};

use crate::model::{Diagnostic, Digest, DocumentId, Secrets, Selector, Window};

/// A valid document.
#[derive(Debug)]
pub(crate) struct Document {
    pub id: DocumentId,
    pub paused: bool,
    /// Its objects are orphaned instead of deleted.
    pub keep: bool,
    /// The same, once the document itself has left git.
    pub keep_when_removed: bool,
    pub depends_on: Vec<DocumentId>,
    pub windows: Vec<Window>,
    /// Whether it is Ready only when all its children are, and which other documents must be.
    pub awaits_children: bool,
    pub awaits: Vec<DocumentId>,
    /// For an imported document, the other tool's objects that its source is made from, as `Kind/namespace/name`.
    pub source_objects: Vec<String>,
    /// The secret values that its parent's render put into it.
    pub secrets: Secrets,
    pub spec: Spec,
    /// The digest of its content, which does not change when it moves to another file or line.
    pub digest: Digest,
    pub item: Arc<Item>,
}

impl Document {
    /// The clusters that the document selects. `None` is the home cluster alone.
    pub fn clusters(&self) -> Option<&Selector> {
        match &self.spec {
            Spec::ManifestSync(spec) => spec.clusters.as_ref(),
            Spec::ManagedService(spec) => spec.clusters.as_ref(),
            // No catch-all: a new kind's selector would be accepted, and then ignored.
            Spec::VirtualKubelet(_) | Spec::NodePool(_) | Spec::ReplicaSet(_) | Spec::Image(_) => None,
        }
    }

    /// The namespace for objects that name none.
    pub fn default_namespace(&self) -> &str {
        match &self.spec {
            Spec::ManifestSync(ManifestSync { default_namespace: Some(namespace), .. }) => namespace,
            _ if self.id.kind.is_namespaced() => &self.id.namespace,
            _ => "default",
        }
    }

    pub fn manifest_sync(&self) -> Option<&ManifestSync> {
        if let Spec::ManifestSync(spec) = &self.spec { Some(spec) } else { None }
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        self.manifest_sync()?.rollout.as_ref()
    }

    pub fn step(&self) -> Option<&Step> {
        self.manifest_sync()?.application.as_ref()?.step.as_ref()
    }

    pub fn has_flux_layout(&self) -> bool {
        self.manifest_sync().is_some_and(|spec| spec.layout == Layout::Flux)
    }

    pub fn pins_images(&self) -> bool {
        matches!(&self.spec, Spec::ManifestSync(spec) if !spec.image_tags_to_pin.is_empty())
    }

    /// Whether the ManifestSyncs that it renders become its children.
    pub fn yields_documents(&self) -> bool {
        matches!(&self.spec, Spec::ManifestSync(spec) if spec.yields_documents || spec.for_each.is_some())
    }

    /// With this, the document only stands for one in each folder, and its other fields are theirs.
    pub fn for_each(&self) -> Option<&ForEach> {
        self.manifest_sync()?.for_each.as_ref()
    }

    /// Whether another tool's objects can become its children. Those for other clusters are left to the tool there.
    pub fn may_import(&self) -> bool {
        matches!(self.spec, Spec::ManifestSync(_))
            && self.clusters().is_none()
            && !self.hydrates()
            && !self.pins_images()
    }

    pub fn stage_diagnostic(&self, index: usize, message: String) -> Diagnostic {
        let field = ["spec".into(), "rollout".into(), "stages".into(), crate::yaml::Step::Index(index)];
        self.item.diagnostic(&field, message)
    }

    /// An error in a field of `spec`.
    pub fn diagnostic(&self, field: &str, message: impl Into<String>) -> Diagnostic {
        self.item.diagnostic(&["spec".into(), field.into()], message)
    }
}
