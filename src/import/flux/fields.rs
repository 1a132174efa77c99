//! Every field of Flux's kinds, and whether it is obeyed, has no effect, or is refused.

use serde_json::Value;

use super::draft::is_unset;
use crate::model::{Diagnostic, names::closest};

#[derive(Clone, Copy)]
enum Rule {
    Text,
    /// Text that must be given wherever the map that holds it is.
    Required,
    Flag,
    Number,
    /// The content of a list or a map is checked when the ManifestSync is read.
    List,
    Map,
    /// Any other value is refused.
    OneOf(&'static [&'static str]),
    NoEffect,
    /// Has no effect, and is not worth a word if it has this value.
    NoEffectBut(&'static str),
    /// Unless it is false or empty.
    Refused(&'static str),
}
use Rule::{Flag, List, Map, NoEffect, NoEffectBut, Number, OneOf, Refused, Required, Text};

/// A rule, and the paths below `spec` that it is for, with spaces between. `[]` stands for each item of a list.
type Table = &'static [(Rule, &'static str)];

const NO_PROVIDERS: &str = "towline asks no provider for inputs; list them in `inputs`";

/// Whether the fault is only a refusal of what Flux does over the network, so that offline nothing is lost by it.
pub(crate) fn is_about_network(fault: &Diagnostic) -> bool {
    fault.message.ends_with(NO_PROVIDERS)
}

const HOOKS: Rule = Refused("towline always runs a chart's hooks; turn them off in the chart's values");
const READY_EXPR: Rule = Refused("towline only waits for a dependency to be Ready; remove it");

const DOCUMENT: Table = &[
    (Text, "serviceAccountName targetNamespace dependsOn[].namespace"),
    (Required, "dependsOn[].name"),
    (Flag, "suspend"),
    (Map, "commonMetadata.labels commonMetadata.annotations"),
    (List, "healthCheckExprs"),
    (NoEffect, "interval timeout"),
    (READY_EXPR, "dependsOn[].readyExpr"),
    (Refused("towline takes no cluster from a Secret; use a ManifestSync with `clusters`"), "kubeConfig"),
];

const KUSTOMIZATION: Table = &[
    (Text, "path namePrefix nameSuffix sourceRef.apiVersion sourceRef.namespace"),
    (Text, "healthChecks[].apiVersion healthChecks[].namespace"),
    (Required, "sourceRef.kind sourceRef.name healthChecks[].kind healthChecks[].name decryption.secretRef.name"),
    (Required, "postBuild.substituteFrom[].kind postBuild.substituteFrom[].name"),
    (Flag, "prune force wait ignoreMissingComponents postBuild.substituteFrom[].optional"),
    (List, "patches patchesStrategicMerge patchesJson6902 images components ignore"),
    (Map, "postBuild.substitute"),
    (OneOf(&["WithVariables", "Always"]), "postBuild.substituteStrategy"),
    (OneOf(&["MirrorPrune", "Delete", "WaitForTermination", "Orphan"]), "deletionPolicy"),
    (OneOf(&["sops"]), "decryption.provider"),
    (NoEffect, "retryInterval validation"),
    (
        Refused("towline takes no identity from an account; set `sops` in the RepoConfig"),
        "decryption.serviceAccountName",
    ),
];

const HELM_RELEASE: Table = &[
    (Text, "releaseName storageNamespace chartRef.apiVersion chartRef.namespace"),
    (Text, "valuesFrom[].valuesKey valuesFrom[].targetPath"),
    (Text, "chart.spec.version chart.spec.valuesFile chart.spec.sourceRef.apiVersion chart.spec.sourceRef.namespace"),
    (Required, "chartRef.kind chartRef.name valuesFrom[].kind valuesFrom[].name"),
    (Required, "chart.spec.chart chart.spec.sourceRef.kind chart.spec.sourceRef.name"),
    (Flag, "chart.spec.ignoreMissingValuesFiles valuesFrom[].optional valuesFrom[].literal"),
    (Flag, "install.createNamespace install.skipCRDs install.disableWait upgrade.disableWait"),
    (Flag, "test.enable test.ignoreFailures"),
    (List, "chart.spec.valuesFiles driftDetection.ignore"),
    (List, "postRenderers[].kustomize.patches postRenderers[].kustomize.images"),
    (List, "postRenderers[].kustomize.patchesStrategicMerge postRenderers[].kustomize.patchesJson6902"),
    (Map, "values"),
    (OneOf(&["ChartVersion", "Revision"]), "chart.spec.reconcileStrategy"),
    (OneOf(&["enabled", "warn", "disabled"]), "driftDetection.mode"),
    (OneOf(&["Skip", "Create", "CreateReplace"]), "install.crds upgrade.crds"),
    (OneOf(&["background", "foreground"]), "uninstall.deletionPropagation"),
    (Number, "upgrade.remediation.retries"),
    (Flag, "upgrade.remediation.remediateLastFailure upgrade.remediation.ignoreTestFailures"),
    (OneOf(&["rollback", "uninstall"]), "upgrade.remediation.strategy"),
    (OneOf(&["RemediateOnFailure", "RetryOnFailure"]), "upgrade.strategy.name"),
    (NoEffect, "maxHistory persistentClient rollback waitStrategy chart.metadata chart.spec.interval test.timeout"),
    (NoEffect, "install.timeout install.remediation install.strategy install.replace install.serverSideApply"),
    (NoEffect, "install.disableWaitForJobs install.disableOpenAPIValidation install.disableSchemaValidation"),
    (NoEffect, "upgrade.timeout upgrade.strategy.retryInterval upgrade.force upgrade.serverSideApply"),
    (NoEffect, "upgrade.disableWaitForJobs upgrade.disableOpenAPIValidation upgrade.disableSchemaValidation"),
    (NoEffect, "upgrade.cleanupOnFail uninstall.timeout uninstall.disableWait uninstall.keepHistory"),
    (OneOf(&["cosign"]), "chart.spec.verify.provider"),
    (Required, "chart.spec.verify.secretRef.name"),
    (Required, "chart.spec.verify.matchOIDCIdentity[].issuer chart.spec.verify.matchOIDCIdentity[].subject"),
    (HOOKS, "install.disableHooks upgrade.disableHooks uninstall.disableHooks"),
    (Refused("towline adopts what exists; remove it"), "install.disableTakeOwnership upgrade.disableTakeOwnership"),
    (Refused("towline does not reuse a release's values; put them in `values`"), "upgrade.preserveValues"),
    (Refused("towline runs all of a chart's tests or none; remove it"), "test.filters"),
    (Refused("towline cannot choose whether hooks are post-rendered; remove it"), "postRenderStrategy"),
];

const RESOURCE_SET: Table = &[
    (Text, "serviceAccountName resourcesTemplate dependsOn[].apiVersion dependsOn[].namespace"),
    (Required, "dependsOn[].kind dependsOn[].name"),
    (Flag, "wait dependsOn[].ready"),
    (List, "inputs resources"),
    (Map, "commonMetadata.labels commonMetadata.annotations"),
    (OneOf(&["Flatten"]), "inputStrategy.name"),
    (READY_EXPR, "dependsOn[].readyExpr"),
    (Refused(NO_PROVIDERS), "inputsFrom"),
];

const REPOSITORY: Table = &[
    (Required, "url secretRef.name"),
    (Flag, "suspend"),
    (NoEffect, "interval timeout accessFrom"),
    (NoEffectBut("generic"), "provider"),
];

/// These say how a repository is reached, which for the RepoConfig's own is the RepoConfig's business.
pub(super) const CONNECTION_FIELDS: [&str; 3] = ["certSecretRef", "proxySecretRef", "serviceAccountName"];
const OWN_CONNECTIONS: &str =
    "towline takes certificates, proxies and cloud logins only from its own configuration; move it there";
const CONNECTION: Table = &[(Refused(OWN_CONNECTIONS), "certSecretRef proxySecretRef serviceAccountName")];

const GIT_REPOSITORY: Table = &[
    (Text, "ignore ref.branch ref.tag ref.semver ref.name ref.commit include[].fromPath include[].toPath"),
    (Required, "include[].repository.name sparseCheckout[]"),
    (Flag, "recurseSubmodules"),
    (NoEffect, "gitImplementation"),
    (OneOf(&["head", "HEAD", "Tag", "TagAndHEAD"]), "verify.mode"),
    (Required, "verify.secretRef.name"),
];

const COSIGN: Table = &[
    (OneOf(&["cosign"]), "verify.provider"),
    (Required, "verify.secretRef.name verify.matchOIDCIdentity[].issuer verify.matchOIDCIdentity[].subject"),
];

const OCI_REPOSITORY: Table = &[
    (Text, "ignore ref.tag ref.semver ref.semverFilter ref.digest layerSelector.mediaType"),
    (OneOf(&["extract", "copy"]), "layerSelector.operation"),
    (NoEffect, "insecure"),
];

const HELM_REPOSITORY: Table = &[(OneOf(&["default", "oci"]), "type"), (NoEffect, "insecure passCredentials")];

const HELM_CHART: Table = &[
    (Text, "version valuesFile sourceRef.apiVersion"),
    (Required, "chart sourceRef.kind sourceRef.name"),
    (Flag, "suspend ignoreMissingValuesFiles"),
    (List, "valuesFiles"),
    (OneOf(&["ChartVersion", "Revision"]), "reconcileStrategy"),
    (NoEffect, "interval accessFrom"),
];

const ARTIFACT_GENERATOR: Table = &[
    (Text, "sources[].namespace"),
    (Required, "sources[].alias sources[].kind sources[].name"),
    (Required, "artifacts[].name artifacts[].copy[].from artifacts[].copy[].to"),
    (OneOf(&["Overwrite"]), "artifacts[].copy[].strategy"),
    (NoEffect, "artifacts[].revision artifacts[].originRevision"),
    (Refused("towline copies all that `from` matches; make that narrower"), "artifacts[].copy[].exclude"),
];

const ALERT: Table = &[
    (Required, "providerRef.name eventSources[].kind eventSources[].name inclusionList[] exclusionList[]"),
    (Text, "summary eventSources[].apiVersion eventSources[].namespace"),
    (Map, "eventMetadata eventSources[].matchLabels"),
    (OneOf(&["info", "error"]), "eventSeverity"),
    (Flag, "suspend"),
];

const PROVIDER: Table = &[
    (Required, "type secretRef.name"),
    (Text, "address channel"),
    (Flag, "suspend"),
    (NoEffect, "username timeout interval commitStatusExpr"),
    (Refused(OWN_CONNECTIONS), "proxy proxySecretRef certSecretRef serviceAccountName"),
];

#[derive(Default)]
pub(super) struct Findings {
    /// Each starts with its field, and quotes no value.
    pub errors: Vec<String>,
    pub without_effect: Vec<String>,
}

/// `None` for a kind that has no effect as a whole.
pub(super) fn check(kind: &str, spec: &Value) -> Option<Findings> {
    let tables: &[Table] = match kind {
        "Kustomization" => &[DOCUMENT, KUSTOMIZATION],
        "HelmRelease" => &[DOCUMENT, HELM_RELEASE],
        "ResourceSet" => &[RESOURCE_SET],
        "GitRepository" => &[REPOSITORY, CONNECTION, GIT_REPOSITORY],
        "OCIRepository" => &[REPOSITORY, CONNECTION, OCI_REPOSITORY, COSIGN],
        "HelmRepository" => &[REPOSITORY, CONNECTION, HELM_REPOSITORY],
        "HelmChart" => &[HELM_CHART, COSIGN],
        "ArtifactGenerator" => &[ARTIFACT_GENERATOR],
        "Alert" => &[ALERT],
        "Provider" => &[PROVIDER],
        _ => return None,
    };
    let rows = tables.iter().flat_map(|table| table.iter());
    let rules: Vec<_> = rows.flat_map(|(rule, paths)| paths.split(' ').map(|path| (path, *rule))).collect();
    let mut findings = Findings::default();
    findings.map(&rules, "spec", spec);
    findings.without_effect.retain(|field| !super::remediation::obeys(spec, field));
    Some(findings)
}

/// The rules whose paths start with `step`, with what is left of each path.
fn below<'a>(rules: &[(&'a str, Rule)], step: &str) -> Vec<(&'a str, Rule)> {
    let rests = rules.iter().filter_map(|(path, rule)| Some((path.strip_prefix(step)?, *rule)));
    let whole = rests.filter(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[']));
    whole.map(|(rest, rule)| (rest.trim_start_matches('.'), rule)).collect()
}

impl Findings {
    fn value(&mut self, rules: &[(&str, Rule)], field: &str, value: &Value) {
        match (rules, value) {
            ([("", rule)], _) => self.leaf(*rule, field, value),
            (_, Value::Null) => {}
            ([(path, _), ..], _) if !path.starts_with("[]") => self.map(rules, field, value),
            (_, Value::Array(list)) => {
                let rules = below(rules, "[]");
                for (index, item) in list.iter().enumerate() {
                    self.value(&rules, &format!("{field}[{index}]"), item);
                }
            }
            _ => self.errors.push(format!("{field}: it must be a list")),
        }
    }

    fn map(&mut self, rules: &[(&str, Rule)], field: &str, value: &Value) {
        let Some(map) = value.as_object() else {
            return self.errors.push(format!("{field}: it must be a map"));
        };
        for (key, value) in map {
            let inner = below(rules, key);
            if inner.is_empty() || key.contains(['.', '[']) {
                let known: Vec<_> = rules.iter().filter_map(|(path, _)| path.split(['.', '[']).next()).collect();
                let hint = closest(key, &known).map(|it| format!("; did you mean `{it}`?")).unwrap_or_default();
                self.errors.push(format!("{field}.{key}: towline does not know this field{hint}"));
            } else {
                self.value(&inner, &format!("{field}.{key}"), value);
            }
        }
        for (key, rule) in rules {
            if matches!(rule, Required) && !key.contains(['.', '[']) && !map.contains_key(*key) {
                self.errors.push(format!("{field}.{key}: it is missing"));
            }
        }
    }

    fn leaf(&mut self, rule: Rule, field: &str, value: &Value) {
        let problem = match rule {
            Required if is_unset(value) => "it is missing".into(),
            _ if value.is_null() => return,
            Text | Required if !value.is_string() => "it must be a string; put it in quotes".into(),
            Flag if !value.is_boolean() => "it must be true or false".into(),
            Number if !value.is_i64() => "it must be a whole number".into(),
            List if !value.is_array() => "it must be a list".into(),
            Map if !value.is_object() => "it must be a map".into(),
            OneOf(known) if !known.iter().any(|it| value == it) => format!("towline obeys only {}", known.join(", ")),
            // An empty map, such as `kubeConfig: {}`, turns a feature on with its defaults.
            Refused(why) if value.is_object() || !is_unset(value) => why.to_owned(),
            NoEffectBut(usual) if value == usual => return,
            NoEffect | NoEffectBut(_) if !is_unset(value) => {
                return self.without_effect.push(field.trim_start_matches("spec.").into());
            }
            _ => return,
        };
        self.errors.push(format!("{field}: {problem}"));
    }
}
