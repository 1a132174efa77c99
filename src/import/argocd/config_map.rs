//! What `argocd-cm` says of every Application.

use serde_json::{Value, json};

use super::{
    differences,
    fields::{self, Rule},
    item::Item,
};
use crate::{
    model::{
        Diagnostic, Kind, LuaCheck,
        json::{items, text},
        wildcard,
    },
    yaml,
};

const CUSTOMIZATIONS: &str = "resource.customizations";

#[derive(Default)]
pub(super) struct ConfigMap {
    /// Fields of the ManifestSync's `application`.
    pub application: serde_json::Map<String, Value>,
    exclusions: Vec<Value>,
    pub ignore: Vec<Value>,
    pub lua_checks: Vec<Value>,
    /// It has the usual Lua check, which gives an Application the health of its objects.
    pub judges_applications: bool,
    pub impersonates: bool,
    /// What cannot be obeyed, so that no Application may run.
    pub refusals: Vec<Diagnostic>,
    /// What concerns only the objects of one kind.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

struct Reader<'a> {
    item: &'a Item<'a>,
    health_check_exprs: &'a [Value],
    found: ConfigMap,
}

impl ConfigMap {
    pub fn read(item: &Item, health_check_exprs: &[Value]) -> Self {
        let mut reader = Reader { item, health_check_exprs, found: Self::default() };
        reader.found.application.insert("kustomizeBuildOptions".into(), json!(""));
        for (key, value) in item.value["data"].as_object().into_iter().flatten() {
            if let Err(why) = reader.key(key, text(value).trim()) {
                reader.found.refusals.push(item.diagnostic(&format!("data.{why}")));
            }
        }
        reader.found
    }

    pub fn exclusions(&self, server: &str) -> Vec<Value> {
        let is_for_server = |it: &&Value| {
            let globs = items(&it["clusters"]);
            globs.is_empty() || globs.iter().any(|glob| wildcard::matches(text(glob), server))
        };
        let found = self.exclusions.iter().filter(is_for_server);
        found.map(|it| json!({"apiGroups": items(&it["apiGroups"]), "kinds": items(&it["kinds"])})).collect()
    }
}

/// The YAML in a key. The error starts with the key.
fn parse(key: &str, yaml: &str, rule: Rule) -> Result<Value, String> {
    let value = match yaml::read(yaml.as_bytes()).into_iter().next() {
        Some(read) => read.map_err(|_| format!("{key}: it is not valid YAML"))?.value,
        None => Value::Null,
    };
    fields::check(rule, key, &value).errors.into_iter().next().map_or(Ok(value), Err)
}

/// A kind of the core group stands alone.
fn group_and_kind(name: &str, separator: char) -> (&str, &str) {
    match name {
        "all" | "*" => ("*", "*"),
        _ => name.split_once(separator).unwrap_or(("", name)),
    }
}

impl Reader<'_> {
    fn key(&mut self, key: &str, value: &str) -> Result<(), String> {
        let mut set = |field: &str| self.found.application.insert(field.into(), json!(value));
        match key {
            _ if value.is_empty() => {}
            "kustomize.buildOptions" => drop(set("kustomizeBuildOptions")),
            "application.instanceLabelKey" => drop(set("instanceLabelKey")),
            "installationID" => drop(set("installationID")),
            "application.resourceTrackingMethod" => {
                if !matches!(value, "annotation" | "label" | "annotation+label") {
                    return Err(format!("{key}: use annotation, label or annotation+label"));
                }
                set("trackingMethod");
            }
            "application.sync.impersonation.enabled" => self.found.impersonates = value == "true",
            "resource.exclusions" => self.found.exclusions = items(&parse(key, value, fields::EXCLUSIONS)?).to_vec(),
            "resource.inclusions" if value != "[]" => {
                return Err(format!("{key}: towline cannot obey it; use resource.exclusions, or a project's lists"));
            }
            "globalProjects" if value != "[]" => {
                return Err(format!("{key}: towline does not merge projects; copy the limits into each project"));
            }
            "kustomize.enable" | "helm.enable" | "jsonnet.enable" if value == "false" => {
                return Err(format!("{key}: towline cannot turn a kind of source off; remove it"));
            }
            CUSTOMIZATIONS => self.customizations(&parse(key, value, Rule::AnyMap)?)?,
            _ => match key.strip_prefix(CUSTOMIZATIONS).and_then(|rest| rest.strip_prefix('.')?.split_once('.')) {
                Some(("health", name)) => self.health(key, group_and_kind(name, '_'), value),
                Some(("ignoreDifferences", name)) => self.differences(key, group_and_kind(name, '_'), value)?,
                _ => {}
            },
        }
        Ok(())
    }

    /// The older form, with all kinds in one key.
    fn customizations(&mut self, all: &Value) -> Result<(), String> {
        for (name, given) in all.as_object().into_iter().flatten() {
            let key = format!("{CUSTOMIZATIONS}[{name}]");
            if !text(&given["health.lua"]).is_empty() {
                self.health(&key, group_and_kind(name, '/'), text(&given["health.lua"]));
            }
            match &given["ignoreDifferences"] {
                Value::Null => {}
                Value::String(yaml) => self.differences(&key, group_and_kind(name, '/'), yaml)?,
                _ => return Err(format!("{key}.ignoreDifferences: it must be a string that holds YAML")),
            }
        }
        Ok(())
    }

    fn differences(&mut self, key: &str, (group, kind): (&str, &str), yaml: &str) -> Result<(), String> {
        let given = parse(key, yaml, Rule::Map(fields::DIFFERENCES))?;
        self.found.ignore.extend(differences::rule(group, kind, &given).map_err(|why| format!("{key}.{why}"))?);
        Ok(())
    }

    fn health(&mut self, key: &str, (group, kind): (&str, &str), script: &str) {
        if (group, kind) == ("argoproj.io", "Application") && script.contains("obj.status.health.status") {
            self.found.judges_applications = true;
            return self.found.warnings.push(self.item.diagnostic(&format!(
                "data.{key}: the Lua is not run; it is taken to mean that a parent is Ready only with its children, \
                 and that an Application waits for those of the sync-wave before"
            )));
        }
        let replaces = |exprs: &Value| {
            let its = Kind::versioned(text(&exprs["apiVersion"]), "Any").0;
            let its_kind = text(&exprs["kind"]);
            wildcard::matches(group, its.group()) && (its_kind.is_empty() || wildcard::matches(kind, its_kind))
        };
        if !self.health_check_exprs.iter().any(replaces) {
            let check = LuaCheck { group: group.into(), kind: kind.into(), key: key.into() };
            self.found.errors.push(self.item.diagnostic(&check.refusal()));
        }
        // Expressions outrank it, and may cover only some of the kinds of a glob.
        self.found.lua_checks.push(json!({"group": group, "kind": kind, "key": key}));
    }
}
