//! The type of each kind's `spec`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::{
    Check, Image, Item, ManagedService, ManifestSync, Metadata, NodePool, ReplicaSet, VirtualKubelet,
    common::{CommonFields, HasCommonFields},
    read_strictly,
};
use crate::model::{Diagnostic, DocumentKind};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a document is made once and shared")]
pub(crate) enum Spec {
    ManifestSync(ManifestSync),
    ManagedService(ManagedService),
    VirtualKubelet(VirtualKubelet),
    NodePool(NodePool),
    ReplicaSet(ReplicaSet),
    Image(Image),
}

pub(crate) fn spec_type(kind: DocumentKind) -> Box<dyn SpecType> {
    match kind {
        DocumentKind::ManifestSync
        | DocumentKind::Kustomization
        | DocumentKind::HelmRelease
        | DocumentKind::ResourceSet
        | DocumentKind::Application
        | DocumentKind::ApplicationSet
        | DocumentKind::Bootstrap => Box::new(Variant(Spec::ManifestSync)),
        DocumentKind::ManagedService => Box::new(Variant(Spec::ManagedService)),
        DocumentKind::VirtualKubelet => Box::new(Variant(Spec::VirtualKubelet)),
        DocumentKind::NodePool => Box::new(Variant(Spec::NodePool)),
        DocumentKind::ReplicaSet => Box::new(Variant(Spec::ReplicaSet)),
        DocumentKind::Image => Box::new(Variant(Spec::Image)),
    }
}

/// How one kind's `spec` is read, and described in the JSON Schema.
pub(crate) trait SpecType {
    fn read(&self, item: &Item) -> Result<Contents, Vec<Diagnostic>>;
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;
    fn schema_name(&self) -> Cow<'static, str>;
}

pub(crate) struct Contents {
    pub(super) metadata: Metadata,
    pub(super) common: CommonFields,
    pub(super) spec: Spec,
}

/// The variant of `Spec` that holds the type `S`.
struct Variant<S>(fn(S) -> Spec);

impl<S: Check + HasCommonFields + DeserializeOwned + JsonSchema> SpecType for Variant<S> {
    fn read(&self, item: &Item) -> Result<Contents, Vec<Diagnostic>> {
        let envelope = read_strictly::<S>(item, item.value.clone())?;
        Ok(Contents { metadata: envelope.metadata, common: envelope.spec.common_fields(), spec: self.0(envelope.spec) })
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<S>()
    }

    fn schema_name(&self) -> Cow<'static, str> {
        S::schema_name()
    }
}
