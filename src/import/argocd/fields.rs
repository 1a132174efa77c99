//! Every field of an Application and an AppProject, and whether it is obeyed, has no effect, or is refused.

use serde_json::Value;

use crate::model::names::closest;

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Text,
    Flag,
    Texts,
    /// Its content is checked when the ManifestSync is read.
    AnyMap,
    Map(Table),
    List(Table),
    NoEffect,
    /// Unless it is false or empty.
    Refused(&'static str),
}
use Rule::{AnyMap, Flag, List, Map, NoEffect, Refused, Text, Texts};

/// A rule, and the keys that it is for, with spaces between.
pub(super) type Table = &'static [(Rule, &'static str)];

const PLUGIN: Table =
    &[(Text, "name"), (Refused("towline runs no plugin, so it cannot pass this on; remove it"), "env parameters")];
const SOURCE: Table = &[
    (Text, "repoURL path targetRevision chart ref name"),
    (AnyMap, "directory kustomize helm"),
    (Map(PLUGIN), "plugin"),
];
const SYNC_POLICY: Table = &[
    (Map(&[(Flag, "enabled prune selfHeal allowEmpty")]), "automated"),
    (Texts, "syncOptions"),
    (Map(&[(AnyMap, "labels annotations")]), "managedNamespaceMetadata"),
    (NoEffect, "retry"),
];
const SYNC_WINDOW: Table = &[
    (Text, "kind schedule duration timeZone description"),
    (Texts, "applications namespaces clusters"),
    // A version that has started always goes on, which is what `syncOverrun` asks for.
    (Flag, "manualSync andOperator syncOverrun"),
];
const IGNORED: (Rule, &str) = (Texts, "jsonPointers jqPathExpressions managedFieldsManagers");

pub(super) const DIFFERENCES: Table = &[IGNORED];
pub(super) const EXCLUSIONS: Rule = List(&[(Texts, "apiGroups kinds clusters")]);

pub(super) const APPLICATION: Table = &[
    (Text, "project"),
    (Map(SOURCE), "source"),
    (List(SOURCE), "sources"),
    (Map(&[(Text, "server name namespace")]), "destination"),
    (Map(SYNC_POLICY), "syncPolicy"),
    (List(&[(Text, "group kind name namespace"), IGNORED]), "ignoreDifferences"),
    (NoEffect, "info revisionHistoryLimit"),
    (
        Refused("towline does not hydrate for an Application; use `source`, or a ManifestSync with `destRepo`"),
        "sourceHydrator",
    ),
];

pub(super) const PROJECT: Table = &[
    (Text, "description"),
    (Texts, "sourceRepos sourceNamespaces"),
    (Flag, "permitOnlyProjectScopedClusters"),
    (List(&[(Text, "server name namespace")]), "destinations"),
    (List(&[(Text, "server namespace defaultServiceAccount")]), "destinationServiceAccounts"),
    (List(&[(Text, "group kind name")]), "clusterResourceWhitelist clusterResourceBlacklist"),
    (List(&[(Text, "group kind")]), "namespaceResourceWhitelist namespaceResourceBlacklist"),
    (NoEffect, "roles orphanedResources"),
    (List(SYNC_WINDOW), "syncWindows"),
    (List(&[(Text, "keyID")]), "signatureKeys"),
    (Refused("towline obeys only `signatureKeys`; list the keys there"), "sourceIntegrity"),
];

#[derive(Default)]
pub(super) struct Findings {
    /// Each starts with its field, and quotes no value.
    pub errors: Vec<String>,
    pub without_effect: Vec<String>,
}

pub(super) fn check(rule: Rule, field: &str, value: &Value) -> Findings {
    let mut findings = Findings::default();
    findings.value(rule, field, value);
    findings
}

fn is_unset(value: &Value) -> bool {
    *value == false || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

impl Findings {
    fn value(&mut self, rule: Rule, field: &str, value: &Value) {
        let problem = match (rule, value) {
            (_, Value::Null) | (Text, Value::String(_)) | (Flag, Value::Bool(_)) | (AnyMap, Value::Object(_)) => return,
            (Texts, Value::Array(list)) if list.iter().all(Value::is_string) => return,
            (NoEffect | Refused(_), _) if is_unset(value) => return,
            (Map(table), Value::Object(map)) => {
                for (key, value) in map {
                    self.entry(table, field, key, value);
                }
                return;
            }
            (List(table), Value::Array(list)) => {
                for (index, item) in list.iter().enumerate() {
                    self.value(Map(table), &format!("{field}[{index}]"), item);
                }
                return;
            }
            (NoEffect, _) => return self.without_effect.push(field.trim_start_matches("spec.").into()),
            (Refused(why), _) => why,
            (Text, _) => "it must be a string; put it in quotes",
            (Flag, _) => "it must be true or false",
            (Texts, _) => "it must be a list of strings",
            (AnyMap | Map(_), _) => "it must be a map",
            (List(_), _) => "it must be a list",
        };
        self.errors.push(format!("{field}: {problem}"));
    }

    fn entry(&mut self, table: Table, field: &str, key: &str, value: &Value) {
        if let Some((rule, _)) = table.iter().find(|(_, keys)| keys.split(' ').any(|known| known == key)) {
            return self.value(*rule, &format!("{field}.{key}"), value);
        }
        let known: Vec<_> = table.iter().flat_map(|(_, keys)| keys.split(' ')).collect();
        let hint = closest(key, &known).map(|it| format!("; did you mean `{it}`?")).unwrap_or_default();
        self.errors.push(format!("{field}.{key}: towline does not know this field{hint}"));
    }
}
