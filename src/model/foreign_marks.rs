//! The marks by which Helm, Flux, Argo CD and kustomize say "leave this alone" or "ask first".

use serde_json::Value;

use super::{
    Hook,
    annotation::{ApplyRule, PruneRule, list},
};

const HELM_POLICY: &str = "helm.sh/resource-policy";
const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
const FLUX_RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const FLUX_APPLY: &str = "kustomize.toolkit.fluxcd.io/ssa";
const FLUX_FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";
const ON_REMOVE: &str = "cli-utils.sigs.k8s.io/on-remove";
const LIFECYCLE: &str = "client.lifecycle.config.k8s.io/deletion";

/// Each key, the value that keeps an object, and the other values that its tool knows.
const KEEPING: [(&str, &str, &[&str]); 6] = [
    (HELM_POLICY, "keep", &[]),
    (FLUX_PRUNE, "disabled", &["enabled"]),
    (FLUX_RECONCILE, "disabled", &["enabled"]),
    (FLUX_APPLY, "Ignore", &["Override", "Merge", "IfNotPresent"]),
    (ON_REMOVE, "keep", &[]),
    (LIFECYCLE, "detach", &[]),
];

/// Every key that `prune_rule` reads.
pub(crate) const PRUNE_KEYS: [&str; 7] =
    [HELM_POLICY, ARGO_OPTIONS, FLUX_PRUNE, FLUX_RECONCILE, FLUX_APPLY, ON_REMOVE, LIFECYCLE];

/// Argo CD's `Delete=` option counts only when a whole Application goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PruneScope {
    Alone,
    WithDocument,
}

/// Flux reads its marks from labels too.
fn values<'a>(metadata: &'a Value, key: &'a str) -> impl Iterator<Item = &'a str> {
    list(&metadata["annotations"], key).chain(list(&metadata["labels"], key))
}

fn has_value(metadata: &Value, key: &str, word: &str) -> bool {
    values(metadata, key).any(|value| value.eq_ignore_ascii_case(word))
}

pub(super) fn prune_rule(metadata: &Value, scope: PruneScope) -> PruneRule {
    let mut rule = PruneRule::Guarded;
    for (key, keeping, others) in KEEPING {
        for value in values(metadata, key) {
            if value.eq_ignore_ascii_case(keeping) {
                return PruneRule::Never;
            }
            if !others.iter().any(|other| value.eq_ignore_ascii_case(other)) {
                rule = PruneRule::Unknown;
            }
        }
    }
    for option in values(metadata, ARGO_OPTIONS) {
        rule = rule.max(argo_rule(option, scope));
    }
    rule
}

fn argo_rule(option: &str, scope: PruneScope) -> PruneRule {
    let option = option.to_ascii_lowercase();
    let (name, value) = option.split_once('=').unwrap_or((&option, ""));
    match (name.trim(), value.trim()) {
        ("delete", _) if scope == PruneScope::Alone => PruneRule::Guarded,
        ("prune" | "delete", "false") => PruneRule::Never,
        ("prune" | "delete", "confirm") => PruneRule::Confirm,
        ("prune" | "delete", "true") | ("prunelast" | "prunepropagationpolicy", "true" | "false") => PruneRule::Guarded,
        ("prunepropagationpolicy", "foreground" | "background") => PruneRule::Guarded,
        // Such as `Prune: false`, or `Validate=false Prune=false` with no comma.
        _ if option.contains("prune") || option.contains("delete") => PruneRule::Unknown,
        _ => PruneRule::Guarded,
    }
}

/// The key by which Flux is told to neither apply nor delete an object, if it has one.
pub(super) fn suspending_key(metadata: &Value) -> Option<&'static str> {
    if has_value(metadata, FLUX_RECONCILE, "disabled") {
        return Some(FLUX_RECONCILE);
    }
    has_value(metadata, FLUX_APPLY, "Ignore").then_some(FLUX_APPLY)
}

/// Whether a manifest is not meant for any cluster: a hook that towline never runs, or a tool's own settings.
pub(crate) fn is_not_for_clusters(metadata: &Value) -> bool {
    let local_config = metadata["annotations"][LOCAL_CONFIG].as_str();
    Hook::is_dropped(metadata) || local_config.is_some_and(|value| value != "false")
}

/// `ours` is what towline's own annotation says.
pub(super) fn apply_rule(metadata: &Value, ours: ApplyRule) -> ApplyRule {
    if is_not_for_clusters(metadata) || suspending_key(metadata).is_some() {
        ApplyRule::Skip
    } else if has_value(metadata, FLUX_APPLY, "IfNotPresent") {
        ApplyRule::Once
    } else if ours == ApplyRule::Always && has_value(metadata, FLUX_FORCE, "enabled") {
        ApplyRule::Recreate
    } else {
        ours
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn each_mark_keeps_asks_or_is_unknown() {
        use PruneRule::{Confirm, Guarded, Never, Unknown};
        for (key, value, alone, with_document) in [
            (HELM_POLICY, " Keep ", Never, Never),
            (HELM_POLICY, "kep", Unknown, Unknown),
            (FLUX_PRUNE, "Disabled", Never, Never),
            (FLUX_PRUNE, "enabled", Guarded, Guarded),
            (FLUX_PRUNE, "false", Unknown, Unknown),
            (FLUX_RECONCILE, "disabled", Never, Never),
            (FLUX_APPLY, "ignore", Never, Never),
            (FLUX_APPLY, "Merge", Guarded, Guarded),
            (ON_REMOVE, "keep", Never, Never),
            (LIFECYCLE, "detach", Never, Never),
            (ARGO_OPTIONS, "Validate=false,PruneLast=true", Guarded, Guarded),
            (ARGO_OPTIONS, "Prune=confirm", Confirm, Confirm),
            (ARGO_OPTIONS, "Delete=false", Guarded, Never),
            (ARGO_OPTIONS, "Delete=confirm", Guarded, Confirm),
            (ARGO_OPTIONS, "Prune=confirm, Delete=false", Confirm, Never),
            (ARGO_OPTIONS, "Prune=flase", Unknown, Unknown),
            (ARGO_OPTIONS, "Validate=false Prune=false", Unknown, Unknown),
        ] {
            let metadata = json!({"annotations": {key: value}});
            assert_eq!(prune_rule(&metadata, PruneScope::Alone), alone, "{key}: {value}");
            assert_eq!(prune_rule(&metadata, PruneScope::WithDocument), with_document, "{key}: {value}");
        }
    }

    #[test]
    fn some_marks_keep_an_object_from_being_applied() {
        for (key, value, expected) in [
            (FLUX_RECONCILE, "disabled", ApplyRule::Skip),
            (FLUX_APPLY, "Ignore", ApplyRule::Skip),
            (FLUX_APPLY, "IfNotPresent", ApplyRule::Once),
            (FLUX_FORCE, "Enabled", ApplyRule::Recreate),
            (LOCAL_CONFIG, "true", ApplyRule::Skip),
            (LOCAL_CONFIG, "false", ApplyRule::Always),
            ("argocd.argoproj.io/hook", "Skip", ApplyRule::Skip),
        ] {
            assert_eq!(apply_rule(&json!({"annotations": {key: value}}), ApplyRule::Always), expected, "{key}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_other_option_outranks_one_that_keeps(
            others in mutated(&["Validate=false, Prune=true,Delete=confirm", "PrunePropagationPolicy=foreground"]),
        ) {
            let metadata = json!({"annotations": {ARGO_OPTIONS: format!("{others},Prune=false,{others}")}});
            prop_assert_eq!(prune_rule(&metadata, PruneScope::Alone), PruneRule::Never);
        }
    }
}
