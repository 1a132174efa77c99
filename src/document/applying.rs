//! What a ManifestSync says of how its objects are applied, and of what makes it Ready.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Diagnostics, Document, ManifestSync, Spec};
use crate::model::{
    CheckedObject, DocumentKind, Expression, HealthExprs, IgnoredFields, JqPath, Kind, Object, Policy,
    marks::{ApplyRule, check_pointer},
    names,
};

/// Each may cost a watch.
const MOST_HEALTH_ITEMS: usize = 100;
const LARGEST_PATTERN: usize = 1 << 18;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Drift {
    /// An edit or a deletion is undone at once.
    #[default]
    Repair,
    /// It is reported, and undone by the document's next version.
    Report,
}

/// An object that must be healthy. The document need not apply it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct HealthCheck {
    /// Needed only where several groups have the kind.
    api_version: Option<String>,
    kind: String,
    name: String,
    /// Default: `defaultNamespace`.
    namespace: Option<String>,
}

/// The health of a kind. The first of `inProgress`, `failed` and `current` that is true decides.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct HealthCheckExprs {
    api_version: String,
    /// Default: every kind of the group.
    #[serde(default)]
    kind: String,
    current: Expression,
    in_progress: Option<Expression>,
    failed: Option<Expression>,
}

/// Fields that are set at creation and then left alone.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct IgnoreRule {
    /// JSON pointers, such as /spec/replicas.
    paths: Option<Vec<String>>,
    /// Paths as jq writes them, such as .spec.containers[].image.
    #[serde(default)]
    jq_path_expressions: Vec<JqPath>,
    /// Whichever fields these field managers own.
    #[serde(default)]
    managed_fields_managers: Vec<String>,
    /// An edit of the fields is no drift, but a new version of the object writes them.
    #[serde(default)]
    only_drift: bool,
    /// Default: every object.
    target: Option<IgnoreTarget>,
}

/// Picks objects as the target of a kustomize patch does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct IgnoreTarget {
    group: Option<Pattern>,
    version: Option<Pattern>,
    kind: Option<Pattern>,
    name: Option<Pattern>,
    namespace: Option<Pattern>,
    label_selector: Option<SelectorText>,
    annotation_selector: Option<SelectorText>,
}

/// A regular expression that must match the whole value. An empty one matches any.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Pattern(#[schemars(with = "String")] Regex);

/// A selector as kubectl takes it, such as `app=web,tier in (a,b)`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct SelectorText(#[schemars(with = "String")] Vec<Requirement>);

#[derive(Debug)]
struct Requirement {
    key: String,
    /// `None` for any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let whole = if text.is_empty() { text.clone() } else { format!("^(?:{text})$") };
        let built = RegexBuilder::new(&whole).size_limit(LARGEST_PATTERN).build();
        built.map(Self).map_err(|_| format!("`{text}` is not a regular expression, or is too large"))
    }
}

impl TryFrom<String> for SelectorText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut is_in_set = false;
        let parts = text.split(|c| {
            is_in_set = c == '(' || (is_in_set && c != ')');
            c == ',' && !is_in_set
        });
        let requirements: Option<_> = parts.map(|part| Requirement::parse(part.trim())).collect();
        requirements.map(Self).ok_or_else(|| format!("`{text}` is not a selector such as app=web,tier in (a,b)"))
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let list = |values: &str| Some(values.split(',').map(|value| value.trim().to_owned()).collect());
        let (key, values, is_negated) = if let Some((head, set)) = text.split_once('(') {
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, word @ ("in" | "notin")] => (key, list(set.strip_suffix(')')?), word == "notin"),
                _ => return None,
            }
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, list(value), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, list(value), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        names::label_key(key.trim()).ok()?;
        Some(Self { key: key.trim().into(), values, is_negated })
    }

    fn holds(&self, map: &Value) -> bool {
        let is_listed = |value: &str| self.values.as_ref().is_none_or(|values| values.iter().any(|it| it == value));
        map[&self.key].as_str().is_some_and(is_listed) != self.is_negated
    }
}

impl IgnoreRule {
    /// `None` for a rule that has only pointers.
    fn fields(&self) -> Option<Arc<IgnoredFields>> {
        let is_plain = self.jq_path_expressions.is_empty() && self.managed_fields_managers.is_empty();
        (!is_plain || self.only_drift).then(|| {
            Arc::new(IgnoredFields {
                pointers: self.paths.clone().unwrap_or_default(),
                jq_paths: self.jq_path_expressions.clone(),
                managers: self.managed_fields_managers.clone(),
                is_only_drift: self.only_drift,
            })
        })
    }
}

impl IgnoreTarget {
    fn matches(&self, object: &Object, default_namespace: &str) -> bool {
        let patterns = [
            (&self.group, object.kind.group()),
            (&self.version, &object.version),
            (&self.kind, object.kind.name()),
            (&self.name, &object.name),
            (&self.namespace, object.namespace.as_deref().unwrap_or(default_namespace)),
        ];
        let selects = |(selector, map): (&Option<SelectorText>, &str)| {
            let Some(SelectorText(requirements)) = selector else { return true };
            let value = object.value();
            requirements.iter().all(|requirement| requirement.holds(&value["metadata"][map]))
        };
        patterns.iter().all(|(pattern, value)| pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(value)))
            && [(&self.label_selector, "labels"), (&self.annotation_selector, "annotations")].into_iter().all(selects)
    }
}

fn check_kind(kind: &str) -> Result<(), String> {
    if kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Ok(());
    }
    Err("a kind has only ASCII letters, digits and `-`; its group goes in `apiVersion`".into())
}

pub(super) fn check(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    diagnostics.note("serviceAccount", spec.service_account.as_deref().map_or(Ok(()), names::service_account));
    let is_imported = spec.lua_health_checks.is_empty() || spec.application.is_some();
    diagnostics.require("luaHealthChecks", is_imported, "only towline itself sets this; remove it");
    let too_many = format!("it may have at most {MOST_HEALTH_ITEMS} items");
    diagnostics.require("healthChecks", spec.health_checks.len() <= MOST_HEALTH_ITEMS, &too_many);
    diagnostics.require("healthCheckExprs", spec.health_check_exprs.len() <= MOST_HEALTH_ITEMS, &too_many);
    for (index, check) in spec.health_checks.iter().enumerate() {
        diagnostics.within(&format!("healthChecks/{index}"), |diagnostics| {
            diagnostics.require("kind", !check.kind.is_empty(), "it is empty");
            diagnostics.note("kind", check_kind(&check.kind));
            let is_name = !matches!(&*check.name, "" | "." | "..") && !check.name.contains(['/', '%', ',', '=']);
            diagnostics.require("name", is_name, "it is not the name of an object");
            diagnostics.note("namespace", check.namespace.as_deref().map_or(Ok(()), names::dns_label));
        });
    }
    for (index, exprs) in spec.health_check_exprs.iter().enumerate() {
        diagnostics.note(&format!("healthCheckExprs/{index}/kind"), check_kind(&exprs.kind));
    }
    for (index, rule) in spec.ignore.iter().enumerate() {
        let has_fields =
            rule.paths.is_some() || !rule.jq_path_expressions.is_empty() || !rule.managed_fields_managers.is_empty();
        let message = "it needs `paths`, `jqPathExpressions` or `managedFieldsManagers`";
        diagnostics.require(&format!("ignore/{index}"), has_fields, message);
        for (place, path) in rule.paths.iter().flatten().enumerate() {
            diagnostics.note(&format!("ignore/{index}/paths/{place}"), check_pointer(path));
        }
    }
    for (field, is_given) in [
        ("wait", spec.wait.is_some()),
        ("healthChecks", !spec.health_checks.is_empty()),
        ("healthCheckExprs", !spec.health_check_exprs.is_empty()),
        ("drift", spec.drift != Drift::Repair),
        ("ignore", !spec.ignore.is_empty()),
        ("force", spec.force),
        ("createNamespace", spec.create_namespace.is_some()),
    ] {
        let message = "with `destRepo` nothing is applied; move it to the ManifestSync that applies the result";
        diagnostics.require(field, !is_given || spec.dest_repo.is_none(), message);
    }
}

impl Document {
    /// `NAMESPACE/NAME` of the account that the document acts as.
    pub fn service_account(&self) -> Option<&str> {
        let Spec::ManifestSync(spec) = &self.spec else { return None };
        spec.service_account.as_deref()
    }

    pub fn policy(&self) -> Policy {
        let Spec::ManifestSync(spec) = &self.spec else { return Policy::default() };
        let group = |api_version: &str| Kind::versioned(api_version, "Any").0.group().to_owned();
        let checked = |check: &HealthCheck| CheckedObject {
            group: check.api_version.as_deref().filter(|it| !it.is_empty()).map(group),
            kind: check.kind.clone(),
            namespace: check.namespace.as_deref().unwrap_or(self.default_namespace()).into(),
            name: check.name.clone(),
        };
        let compiled = |exprs: &HealthCheckExprs| HealthExprs {
            group: group(&exprs.api_version),
            version: Kind::versioned(&exprs.api_version, "Any").1.into(),
            kind: exprs.kind.clone(),
            in_progress: exprs.in_progress.clone(),
            failed: exprs.failed.clone(),
            current: exprs.current.clone(),
        };
        let allows_namespace =
            |allow: &crate::model::Allow| allow.check(&Kind::NAMESPACE.into(), "", self.default_namespace()).is_ok();
        Policy {
            waits: spec.wait.unwrap_or(true),
            health_checks: spec.health_checks.iter().map(checked).collect(),
            health_exprs: spec.health_check_exprs.iter().map(compiled).map(Arc::new).collect(),
            reports_drift: spec.drift == Drift::Report,
            creates_namespace: spec.create_namespace.unwrap_or(true) && self.allow().is_none_or(allows_namespace),
            forces: spec.force,
            allow: spec.allow.clone(),
            lua_checks: (self.id.kind == DocumentKind::Application).then(|| spec.lua_health_checks.clone()),
        }
    }

    /// Gives the objects the rules that `force` and `ignore` set. Hooks have rules of their own.
    pub fn with_rules(&self, objects: Arc<[Arc<Object>]>) -> Arc<[Arc<Object>]> {
        let Spec::ManifestSync(spec) = &self.spec else { return objects };
        if !spec.force && spec.ignore.is_empty() {
            return objects;
        }
        let mut objects = objects.to_vec();
        let rules: Vec<_> = spec.ignore.iter().map(|rule| (rule, rule.fields())).collect();
        for object in objects.iter_mut().filter(|object| object.rules.hook.is_none()) {
            if spec.force && object.rules.apply == ApplyRule::Always {
                Arc::make_mut(object).rules.apply = ApplyRule::Recreate;
            }
            for (rule, fields) in &rules {
                if rule.target.as_ref().is_none_or(|target| target.matches(object, self.default_namespace())) {
                    let of_object = &mut Arc::make_mut(object).rules;
                    match fields {
                        Some(fields) => of_object.ignored_fields.push(fields.clone()),
                        None => of_object.ignore.extend(rule.paths.iter().flatten().cloned()),
                    }
                }
            }
        }
        objects.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let labels = json!({"app": "web", "tier": "b"});
        let selects = |text: &str| {
            let selector = SelectorText::try_from(text.to_owned()).ok()?;
            Some(selector.0.iter().all(|requirement| requirement.holds(&labels)))
        };
        for text in ["", "app", "!env", "app==web", "env!=prod", "tier in (a, b), app = web", "env notin (a)"] {
            assert_eq!(selects(text), Some(true), "{text}");
        }
        for text in ["!app", "app=db", "app!=web", "tier notin (a,b)", "app=web,env"] {
            assert_eq!(selects(text), Some(false), "{text}");
        }
        for text in ["=web", "tier in (a", "tier of (a)", "app,"] {
            assert_eq!(selects(text), None, "{text}");
        }
    }
}
