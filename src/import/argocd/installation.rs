//! Which objects are Argo CD's kinds, its settings, or Argo CD itself.

use super::{
    clusters::SECRET_TYPE_LABEL,
    item::{APPLICATION, CONFIG_MAP, PROJECT, SET},
};
use crate::{
    import::Role,
    model::{Kind, Object, json::text},
};

/// Argo Rollouts and Argo Workflows have their kinds in it too.
const GROUP: &str = "argoproj.io";
/// Its own three, and its operator's.
const PLURALS: [&str; 7] = [
    "applications",
    "applicationsets",
    "appprojects",
    "argocds",
    "argocdexports",
    "notificationsconfigurations",
    "namespacemanagements",
];
/// What an installation has of Kubernetes' own kinds, besides CRDs, its Namespace, ConfigMaps and Secrets.
const KINDS: &str = "Deployment StatefulSet Job Pod Service ServiceAccount Role RoleBinding ClusterRole \
    ClusterRoleBinding NetworkPolicy PodDisruptionBudget HorizontalPodAutoscaler";

/// Any other kind of the group is applied, so that a misspelt one fails and does not look like a removed one.
pub(super) fn is_own_kind(kind: &Kind) -> bool {
    kind.group() == GROUP && [APPLICATION, SET, PROJECT].contains(&kind.name())
}

pub(super) fn role(object: &Object) -> Role {
    let name = &*object.name;
    match object.kind.as_str() {
        _ if is_own_kind(&object.kind) => Role::Translated,
        Kind::CONFIG_MAP if name == CONFIG_MAP => Role::Setting,
        Kind::SECRET if object.value()["metadata"]["labels"][SECRET_TYPE_LABEL].is_string() => Role::Setting,
        Kind::CONFIG_MAP | Kind::SECRET | Kind::NAMESPACE => Role::Ordinary,
        Kind::CRD
            if name.split_once('.').is_some_and(|(plural, group)| group == GROUP && PLURALS.contains(&plural)) =>
        {
            Role::Installation
        }
        "ArgoCD.argoproj.io" => Role::Installation,
        "Subscription.operators.coreos.com" if object.value()["spec"]["name"] == "argocd-operator" => {
            Role::Installation
        }
        _ if is_part(object) => Role::Installation,
        _ => Role::Ordinary,
    }
}

fn is_part(object: &Object) -> bool {
    let name = &*object.name;
    let value = object.value();
    let label = |key: &str| text(&value["metadata"]["labels"][key]);
    let chart_version = label("helm.sh/chart").strip_prefix("argo-cd-");
    if chart_version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit())) {
        return true;
    }
    if object.kind.is_custom() || !KINDS.split(' ').any(|kind| kind == object.kind.name()) {
        return false;
    }
    // People give their own objects this `part-of` too, such as a job that belongs with Argo CD.
    let app = label("app.kubernetes.io/name");
    let is_component = |start: &str| {
        ["application", "server", "repo-server", "redis", "dex", "notifications", "metrics", "commit-server"]
            .iter()
            .any(|part| start.strip_prefix("argocd-").is_some_and(|rest| rest.starts_with(part)))
    };
    (label("app.kubernetes.io/part-of") == "argocd" && (is_component(app) || is_component(name)))
        || (is_component(name) && name.ends_with("-network-policy"))
        || ["argocd-redis-ha", "argo-cd-redis-ha", "argocd-operator-"].iter().any(|start| name.starts_with(start))
}
