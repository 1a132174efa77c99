//! Refusing what an ApplicationSet may not have, before anything is generated.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Repository, generators::KINDS};
use crate::model::json::{items, text};

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Flag,
    List,
    Map,
    TextMap,
    Any,
}
use Shape::{Any, Flag, List, Map, Text, TextMap};

const OTHER_GENERATORS: [&str; 5] = ["scmProvider", "pullRequest", "clusterDecisionResource", "plugin", "oci"];

/// What the generators read.
#[derive(Default)]
pub(super) struct Used {
    pub clusters: bool,
    /// Each with a field that names it.
    pub repositories: BTreeMap<Repository, String>,
    pub has_templated_repository: bool,
}

#[derive(Default)]
struct Checker {
    used: Used,
    errors: Vec<String>,
}

pub(super) fn set(spec: &Value) -> Result<Used, Vec<String>> {
    let mut checker = Checker::default();
    checker.set(spec);
    if checker.errors.is_empty() { Ok(checker.used) } else { Err(checker.errors) }
}

impl Checker {
    fn require(&mut self, holds: bool, field: &str, why: &str) {
        if !holds {
            self.errors.push(format!("{field}: {why}"));
        }
    }

    fn fields(&mut self, value: &Value, field: &str, known: &[(&str, Shape)]) {
        self.require(value.is_object() || value.is_null(), field, "it must be a map");
        for (key, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let (holds, why) = match known.iter().find(|(name, _)| name == key).map(|(_, shape)| shape) {
                None => (false, "towline does not know this field; correct it, or remove it"),
                Some(Text) => (value.is_string(), "it must be a string; quote it"),
                Some(Flag) => (value.is_boolean(), "it must be true or false"),
                Some(List) => (value.is_array(), "it must be a list"),
                Some(Map) => (value.is_object(), "it must be a map"),
                Some(TextMap) => (
                    value.as_object().is_some_and(|map| map.values().all(Value::is_string)),
                    "it must be a map of strings; quote each value",
                ),
                Some(Any) => (true, ""),
            };
            self.require(holds, &format!("{field}.{key}"), why);
        }
    }

    fn set(&mut self, spec: &Value) {
        let known = [
            ("generators", List),
            ("template", Any),
            ("templatePatch", Text),
            ("goTemplate", Flag),
            ("goTemplateOptions", List),
            ("syncPolicy", Any),
            ("strategy", Any),
            // These two guard edits to Applications in the cluster, where there are none.
            ("ignoreApplicationDifferences", List),
            ("preservedFields", Map),
            // Argo CD always applies them now.
            ("applyNestedSelectors", Flag),
        ];
        self.fields(spec, "spec", &known);
        self.require(!spec["template"].is_null(), "spec.template", "it is missing; add it");
        self.template(&spec["template"], "spec.template");
        for option in items(&spec["goTemplateOptions"]) {
            let is_known =
                matches!(text(option).strip_prefix("missingkey="), Some("error" | "zero" | "default" | "invalid"));
            self.require(is_known, "spec.goTemplateOptions", "give missingkey=error, zero, default or invalid");
        }

        let policy = &spec["syncPolicy"];
        self.fields(policy, "spec.syncPolicy", &[("preserveResourcesOnDeletion", Flag), ("applicationsSync", Text)]);
        self.require(
            matches!(text(&policy["applicationsSync"]), "" | "sync" | "create-update"),
            "spec.syncPolicy.applicationsSync",
            "towline has no create-only or create-delete, since it always updates an Application; use sync or create-update",
        );
        let strategy = &spec["strategy"];
        self.fields(strategy, "spec.strategy", &[("type", Text), ("rollingSync", Map), ("deletionOrder", Text)]);
        self.fields(&strategy["rollingSync"], "spec.strategy.rollingSync", &[("steps", List)]);
        self.errors.extend(super::strategy::check(strategy).err());

        self.require(!items(&spec["generators"]).is_empty(), "spec.generators", "give at least one");
        for (index, generator) in items(&spec["generators"]).iter().enumerate() {
            self.generator(generator, &format!("spec.generators[{index}]"), 0);
        }
    }

    /// The Application's own fields are checked when it is translated.
    fn template(&mut self, template: &Value, field: &str) {
        self.fields(template, field, &[("metadata", Any), ("spec", Map)]);
        let known =
            [("name", Text), ("namespace", Text), ("labels", TextMap), ("annotations", TextMap), ("finalizers", List)];
        self.fields(&template["metadata"], &format!("{field}.metadata"), &known);
    }

    fn generator(&mut self, generator: &Value, field: &str, depth: usize) {
        if let Some(other) = OTHER_GENERATORS.iter().find(|name| !generator[**name].is_null()) {
            let why = "towline does not have this generator; use list, clusters, git, matrix or merge";
            return self.require(false, &format!("{field}.{other}"), why);
        }
        let known = Vec::from_iter(KINDS.into_iter().chain(["selector"]).map(|name| (name, Map)));
        self.fields(generator, field, &known);
        let kinds = Vec::from_iter(KINDS.into_iter().filter(|kind| !generator[*kind].is_null()));
        let [kind] = kinds[..] else {
            return self.require(false, field, "give exactly one of list, clusters, git, matrix and merge");
        };
        let body = &generator[kind];
        let field = &format!("{field}.{kind}");
        let own: &[_] = match kind {
            "list" => &[("elements", List), ("elementsYaml", Text)],
            "clusters" => &[("selector", Map), ("values", TextMap), ("flatList", Flag)],
            "git" => &[
                ("repoURL", Text),
                ("revision", Text),
                ("directories", List),
                ("files", List),
                ("pathParamPrefix", Text),
                ("values", TextMap),
                ("requeueAfterSeconds", Any),
            ],
            "matrix" => &[("generators", List)],
            _ => &[("generators", List), ("mergeKeys", List)],
        };
        self.fields(body, field, &[own, &[("template", Any)]].concat());
        self.template(&body["template"], &format!("{field}.template"));
        match kind {
            "list" => {}
            "clusters" => self.used.clusters = true,
            "git" => self.git(body, field, depth),
            _ if depth > 1 => self.require(false, field, "matrix and merge nest only one level; split the set"),
            _ => {
                let inner = items(&body["generators"]);
                if kind == "matrix" {
                    self.require(inner.len() == 2, field, "give exactly two generators");
                } else {
                    self.require(inner.len() >= 2, field, "give at least two generators");
                    let keys = items(&body["mergeKeys"]);
                    let has_keys = !keys.is_empty() && keys.iter().all(Value::is_string);
                    self.require(has_keys, field, "name at least one parameter in `mergeKeys`");
                }
                for (index, generator) in inner.iter().enumerate() {
                    self.generator(generator, &format!("{field}.generators[{index}]"), depth + 1);
                }
            }
        }
    }

    fn git(&mut self, git: &Value, field: &str, depth: usize) {
        let mut count = 0;
        for list in ["directories", "files"] {
            for (index, entry) in items(&git[list]).iter().enumerate() {
                let field = format!("{field}.{list}[{index}]");
                self.fields(entry, &field, &[("path", Text), ("exclude", Flag)]);
                self.require(!text(&entry["path"]).is_empty(), &field, "give a `path`");
                count += 1;
            }
        }
        self.require(count > 0, field, "give `directories` or `files`");
        let repository = Repository::of(git);
        self.require(!repository.url.is_empty(), field, "give a `repoURL`");
        if depth > 0 && (repository.url.contains("{{") || repository.revision.contains("{{")) {
            self.used.has_templated_repository = true;
        } else {
            self.used.repositories.entry(repository).or_insert(format!("{field}.repoURL"));
        }
    }
}
