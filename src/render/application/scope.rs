//! Which kinds have no namespace, where that matters: for an object that names one all the same.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::{Capabilities, Kind, Object, Role},
    render::RenderContext,
};

const BUILT_IN: &str = "Namespace Node PersistentVolume ClusterRole ClusterRoleBinding CustomResourceDefinition \
    APIService StorageClass CSIDriver CSINode VolumeAttachment VolumeAttributesClass VolumeSnapshotClass PriorityClass \
    IngressClass RuntimeClass GatewayClass DeviceClass FlowSchema PriorityLevelConfiguration CertificateSigningRequest \
    MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding MutatingAdmissionPolicy MutatingAdmissionPolicyBinding";

pub(super) struct Scopes {
    cluster_wide: BTreeSet<Kind>,
}

impl Scopes {
    /// The cluster is asked only about a custom kind that names another namespace than the document's.
    pub fn of(context: &RenderContext, objects: &[Arc<Object>]) -> Result<Self, String> {
        let is_elsewhere = |namespace: &str| namespace != context.document.default_namespace();
        let doubtful = objects.iter().filter(|object| object.namespace.as_deref().is_some_and(is_elsewhere));
        let kinds: BTreeSet<_> =
            doubtful.map(|object| &object.kind).filter(|kind| kind.group().contains('.')).collect();
        let mut scopes = Self { cluster_wide: BTreeSet::new() };
        for kind in kinds {
            // They become documents, so their CRDs need not be there.
            if scopes.is_cluster_wide(kind) || kind.group() == "argoproj.io" && kind.name().starts_with("App") {
                continue;
            }
            let is_namespaced = match objects.iter().find(|it| matches!(&it.role, Role::Definition(of) if of == kind)) {
                Some(definition) => definition.value()["spec"]["scope"] != "Cluster",
                None if context.has_cluster() => match is_namespaced(&*context.cluster_capabilities(false)?, kind) {
                    Some(is_namespaced) => is_namespaced,
                    // The render is repeated when the kind appears.
                    None => context.cluster_capabilities(true).map(|_| true)?,
                },
                None => true,
            };
            scopes.cluster_wide.extend((!is_namespaced).then(|| kind.clone()));
        }
        Ok(scopes)
    }

    pub fn is_cluster_wide(&self, kind: &Kind) -> bool {
        let is_built_in = kind.group().is_empty() || kind.group().ends_with(".k8s.io");
        self.cluster_wide.contains(kind) || (is_built_in && BUILT_IN.split(' ').any(|name| name == kind.name()))
    }
}

fn is_namespaced(cluster: &Capabilities, kind: &Kind) -> Option<bool> {
    let of_group = cluster.kinds.iter().filter(|(api, _)| api.split('/').next() == Some(kind.group()));
    let mut served = of_group.flat_map(|(_, kinds)| kinds);
    served.find(|it| it.kind == kind.name() && !it.plural.contains('/')).map(|it| it.namespaced)
}
