//! Where the health of an Application's objects differs from towline's own.

use serde::Deserialize;

use super::{Health, Kind, wildcard::matches};

/// Argo CD ships health scripts for kinds in these groups, and in the groups below them.
const JUDGED_GROUPS: &str = "argoproj.io bitnami.com cert-manager.io cluster.x-k8s.io cnrm.cloud.google.com \
    crossplane.io external-secrets.io flagger.app gateway.networking.k8s.io grafana.integreatly.org \
    k8s.elastic.co k8s.keycloak.org k8s.mariadb.com kafka.strimzi.io karpenter.k8s.aws karpenter.sh keda.sh \
    knative.dev kubevirt.io kyverno.io monitoring.coreos.com onepassword.com postgresql.cnpg.io rabbitmq.com \
    serving.kserve.io services.k8s.aws toolkit.fluxcd.io upbound.io";

/// A health check of `argocd-cm` that is not run. `group` and `kind` are globs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LuaCheck {
    pub group: String,
    pub kind: String,
    /// Its key in the ConfigMap.
    pub key: String,
}

impl LuaCheck {
    pub fn refusal(&self) -> String {
        format!(
            "towline does not run the Lua check {} of argocd-cm; write it in CEL, in the RepoConfig's \
             argocd.healthCheckExprs",
            self.key
        )
    }
}

/// The health of every object of the kind, if that does not depend on its status.
pub(super) fn fixed_health(lua_checks: &[LuaCheck], kind: &Kind) -> Option<Health> {
    if let Some(check) = lua_checks.iter().find(|it| matches(&it.group, kind.group()) && matches(&it.kind, kind.name()))
    {
        return Some(Health::Failed(check.refusal().into()));
    }
    let is_below = |group: &str| kind.group().strip_suffix(group).is_some_and(|it| it.is_empty() || it.ends_with('.'));
    (kind.is_custom() && !JUDGED_GROUPS.split(' ').any(is_below)).then_some(Health::Ready)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kind_that_argo_cd_judges_can_block() {
        let lua = [LuaCheck { group: "*.lua.io".into(), kind: "*".into(), key: "k".into() }];
        let health = |group| fixed_health(&lua, &Kind::new(group, "Thing"));
        assert_eq!(health("example.com"), Some(Health::Ready));
        assert_eq!((health("apps"), health("pkg.crossplane.io")), (None, None));
        assert!(matches!(health("a.lua.io"), Some(Health::Failed(why)) if why.contains("healthCheckExprs")));
    }
}
