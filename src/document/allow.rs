//! `allow`, as far as a render can tell. The planner, which knows the cluster's kinds, checks again.

use std::{collections::BTreeMap, sync::Arc};

use super::{Diagnostics, Document, ManifestSync};
use crate::model::{Allow, Diagnostic, Kind, Object, Role, marks::ApplyRule, wildcard};

/// The usual ones among Kubernetes' own kinds.
const CLUSTER_KINDS: &str = "Namespace Node PersistentVolume ClusterRole ClusterRoleBinding CustomResourceDefinition \
    APIService StorageClass CSIDriver PriorityClass RuntimeClass IngressClass MutatingWebhookConfiguration \
    ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding";
const NAMESPACED_KINDS: &str = "ConfigMap Secret Service ServiceAccount Pod PersistentVolumeClaim ResourceQuota \
    LimitRange Deployment StatefulSet DaemonSet ReplicaSet Job CronJob Role RoleBinding Ingress NetworkPolicy \
    PodDisruptionBudget HorizontalPodAutoscaler";

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    let Some(allow) = &spec.allow else { return };
    let message = "with `destRepo` nothing is applied; move it to the ManifestSync that applies the result";
    diagnostics.require("allow", spec.dest_repo.is_none(), message);
    for (index, glob) in allow.namespaces.iter().flatten().enumerate() {
        diagnostics.note(&format!("allow/namespaces/{index}"), wildcard::check(glob));
    }
    for (field, globs) in [
        ("namespacedKinds", allow.namespaced_kinds.as_deref().unwrap_or_default()),
        ("exceptNamespacedKinds", &allow.except_namespaced_kinds[..]),
        ("clusterKinds", &allow.cluster_kinds[..]),
        ("exceptClusterKinds", &allow.except_cluster_kinds[..]),
    ] {
        for (index, glob) in globs.iter().enumerate() {
            let place = format!("allow/{field}/{index}");
            diagnostics.require(&place, !glob.kind.is_empty(), "it needs a `kind`, which may be *");
            diagnostics
                .note(&place, [&glob.group, &glob.kind, &glob.name].into_iter().try_for_each(|it| wildcard::check(it)));
        }
    }
}

fn is_namespaced(kind: &Kind) -> Option<bool> {
    let is_in = |kinds: &str| !kind.is_custom() && kinds.split(' ').any(|it| it == kind.name());
    if is_in(CLUSTER_KINDS) {
        return Some(false);
    }
    let is_argo_cds =
        kind.group() == "argoproj.io" && matches!(kind.name(), "Application" | "ApplicationSet" | "AppProject");
    (is_in(NAMESPACED_KINDS) || is_argo_cds).then_some(true)
}

impl Document {
    pub(super) fn allow(&self) -> Option<&Allow> {
        self.manifest_sync()?.allow.as_ref()
    }

    /// Refuses each object that `allow` would refuse on any cluster.
    pub fn check_allowed<'a>(
        &self,
        objects: impl Iterator<Item = &'a Arc<Object>> + Clone,
    ) -> Result<(), Vec<Diagnostic>> {
        if self.for_each().is_some() {
            return Ok(());
        }
        let Some(allow) = self.allow() else { return Ok(()) };
        let mut defined = BTreeMap::new();
        for object in objects.clone() {
            if let Role::Definition(kind) = &object.role {
                defined.insert(kind, object.value()["spec"]["scope"] != "Cluster");
            }
        }
        let mut breaches = Vec::new();
        for object in objects.filter(|it| it.rules.apply != ApplyRule::Skip || it.rules.is_written_if_skipped()) {
            let namespace = object.namespace.as_deref().unwrap_or(self.default_namespace());
            let check = |namespace| allow.check(&object.kind, namespace, &object.name);
            let checked = match is_namespaced(&object.kind).or(defined.get(&object.kind).copied()) {
                _ if object.kind.is_towlines() => {
                    Err(format!("a child would be free of the limits of {}; move it to another parent", allow.setter()))
                }
                Some(true) => check(namespace),
                Some(false) => check(""),
                None => check("").or_else(|_| check(namespace)),
            };
            if let Err(why) = checked {
                let message = object.secrets().scrub(&format!("{}/{}: {why}", object.kind.name(), object.name));
                breaches.push(Diagnostic {
                    path: object.origin.path.to_string(),
                    position: object.origin.position,
                    message,
                });
            }
        }
        if breaches.is_empty() { Ok(()) } else { Err(breaches) }
    }
}
