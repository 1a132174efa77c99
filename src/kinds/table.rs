//! The one place that says which code serves which kind.

use std::collections::BTreeSet;

use super::{
    ControllerContext,
    behavior::{Behavior, DiffContext},
    hydration, image, managed_service, manifest_sync, node_pool, replica_set, virtual_kubelet,
};
use crate::{
    cluster::{Api, ApiError},
    document::Document,
    model::{Difference, DocumentKind, RecordName},
};

fn behavior(kind: DocumentKind) -> &'static dyn Behavior {
    match kind {
        DocumentKind::ManifestSync
        | DocumentKind::Kustomization
        | DocumentKind::HelmRelease
        | DocumentKind::ResourceSet
        | DocumentKind::Application
        | DocumentKind::ApplicationSet
        | DocumentKind::Bootstrap => &manifest_sync::ManifestSyncKind,
        DocumentKind::ManagedService => &managed_service::ManagedServiceKind,
        DocumentKind::VirtualKubelet => &virtual_kubelet::VirtualKubeletKind,
        DocumentKind::NodePool => &node_pool::NodePoolKind,
        DocumentKind::ReplicaSet => &replica_set::ReplicaSetKind,
        DocumentKind::Image => &image::ImageKind,
    }
}

/// A ManifestSync with `destRepo` behaves as a kind of its own.
pub(super) fn behavior_of(document: &Document) -> &'static dyn Behavior {
    if document.hydrates() { &hydration::Hydration } else { behavior(document.id.kind) }
}

/// Runs a document's controller. It goes by the kind alone, since the document may have left git.
pub(crate) async fn run(context: ControllerContext) {
    behavior(context.id.kind).run_controller(context).await;
}

/// What a document's controller would change.
pub(crate) async fn diff(context: &DiffContext<'_>) -> Result<Vec<Difference>, String> {
    behavior_of(&context.render_result.document).diff(context).await
}

/// The documents whose controllers have left marks on a cluster. The marks are annotations, which no selector finds.
pub(crate) async fn marked_records(api: &Api, is_home: bool) -> Result<BTreeSet<RecordName>, ApiError> {
    let mut records = BTreeSet::new();
    for kind in DocumentKind::ALL {
        for record in behavior(kind).marked_records(api, is_home).await? {
            if record.is_valid() && record.document().is_some_and(|id| id.kind == kind) {
                records.insert(record);
            }
        }
    }
    Ok(records)
}
