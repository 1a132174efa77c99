//! Which kinds are cluster-scoped, as far as that can be known with no cluster to ask.

use std::{collections::HashMap, sync::Arc};

use crate::model::{Kind, Object, ObjectId, Role};

/// The cluster-scoped kinds that Kubernetes itself stores, by group.
const BUILT_IN: [(&str, &str); 14] = [
    ("", "ComponentStatus Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("internal.apiserver.k8s.io", "StorageVersion"),
    ("networking.k8s.io", "IngressClass IPAddress ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "DeviceClass DeviceTaintRule ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
    ("storagemigration.k8s.io", "StorageVersionMigration"),
];

/// Whether each kind that a CRD defines is cluster-scoped.
#[derive(Default)]
pub(super) struct Scopes(HashMap<Kind, bool>);

impl Scopes {
    /// Takes note of the object if it is a CRD. A kind whose CRDs disagree counts as namespaced.
    pub fn learn(&mut self, object: &Object) {
        if let Role::Definition(kind) = &object.role {
            *self.0.entry(kind.clone()).or_insert(true) &= object.value()["spec"]["scope"] == "Cluster";
        }
    }

    /// An unknown kind counts as namespaced, so that two objects get one id only if they are surely the same.
    pub fn id(&self, object: &Object, default_namespace: &Arc<str>) -> ObjectId {
        let namespace = if self.is_cluster_scoped(&object.kind) {
            Arc::default()
        } else {
            object.namespace.as_ref().unwrap_or(default_namespace).clone()
        };
        ObjectId { kind: object.kind.clone(), namespace, name: object.name.clone() }
    }

    fn is_cluster_scoped(&self, kind: &Kind) -> bool {
        let lists_kind = |names: &str| names.split_whitespace().any(|name| name == kind.name());
        BUILT_IN.iter().any(|(group, names)| *group == kind.group() && lists_kind(names))
            || self.0.get(kind) == Some(&true)
    }
}
