//! An Application as a ManifestSync.

use serde_json::{Value, json};

use super::{
    clusters::Cluster,
    config_map::ConfigMap,
    differences,
    fields::{self, Rule},
    item::{Item, text_or},
    project::{Project, destination},
    sources,
    sync_policy::{self, has_option},
    tree::Tree,
};
use crate::model::{
    Diagnostic, DocumentId, Kind,
    json::{items, text},
};

pub(super) struct Draft<'a> {
    pub tree: &'a Tree<'a>,
    pub item: &'a Item<'a>,
    pub spec: Value,
    pub errors: Vec<Diagnostic>,
    /// Errors about objects that no document has rendered.
    pub missing: Vec<Diagnostic>,
    pub remarks: Vec<String>,
    pub without_effect: Vec<String>,
    pub definers: Vec<DocumentId>,
    /// A source has a plugin that stands for kustomize.
    pub has_plugin: bool,
}

impl<'a> Draft<'a> {
    pub fn new(tree: &'a Tree<'a>, item: &'a Item<'a>) -> Self {
        let (errors, missing, remarks, without_effect, definers) = Default::default();
        Self { tree, item, spec: json!({}), errors, missing, remarks, without_effect, definers, has_plugin: false }
    }

    /// The message starts with its field.
    pub fn refuse(&mut self, message: &str) {
        self.errors.push(self.item.diagnostic(message));
    }

    pub fn rely_on(&mut self, other: &Item) {
        self.definers.extend(other.parent().cloned());
    }

    /// Whether a correction of `other` could only come through this Application, which must then go on rendering.
    fn delivers(&self, other: &Item) -> bool {
        self.tree.ancestors(other).any(|ancestor| std::ptr::eq(ancestor, self.item))
    }
}

pub(super) fn translate(draft: &mut Draft, config: &ConfigMap) {
    let (tree, item) = (draft.tree, draft.item);
    let findings = fields::check(Rule::Map(fields::APPLICATION), "spec", item.spec());
    draft.errors.extend(findings.errors.iter().map(|error| item.diagnostic(error)));
    draft.without_effect = findings.without_effect;
    if !item.value["operation"].is_null() {
        draft.refuse("operation: towline starts no sync from a file; remove it, and use `towline promote`");
    }
    if let Some(config_map) = tree.config_map() {
        draft.rely_on(config_map);
        if !draft.delivers(config_map) {
            draft.errors.extend(config.refusals.iter().cloned());
        }
    }
    let project = find_project(draft);
    sync_policy::translate(draft);
    sources::translate(draft, project.as_ref());
    ignore(draft, config);
    draft.spec["defaultNamespace"] = json!(text_or(&item.spec()["destination"]["namespace"], "default"));
    for (field, list) in
        [("healthCheckExprs", tree.settings.health_check_exprs), ("luaHealthChecks", &config.lua_checks)]
    {
        if !list.is_empty() {
            draft.spec[field] = json!(list);
        }
    }
    match destination(item, tree.settings.clusters) {
        Ok(cluster) => {
            if let Some(selector) = &cluster.selector {
                draft.spec["clusters"] = selector.clone();
            }
            describe(draft, config, cluster);
            if let Some(project) = &project {
                limit(draft, config, project, cluster);
            }
        }
        Err(why) => draft.refuse(&why),
    }
}

fn find_project<'a>(draft: &mut Draft<'a>) -> Option<Project<'a>> {
    let (tree, item) = (draft.tree, draft.item);
    let name = item.project();
    let Some(project) = tree.project(name) else {
        let message =
            format!("spec.project: no document defines the AppProject {name}; commit it, or correct the name");
        draft.missing.push(item.diagnostic(&message));
        return None;
    };
    if let Some(definition) = project.item {
        draft.rely_on(definition);
        let errors = fields::check(Rule::Map(fields::PROJECT), "spec", definition.spec()).errors;
        draft.errors.extend(errors.iter().chain(&project.bad_globs()).map(|error| definition.diagnostic(error)));
    }
    if !tree.may_use(item, &project) {
        let error = item.diagnostic(&format!(
            "metadata.namespace: the project {name} allows no Applications in {}; add that to its sourceNamespaces, \
             or move this to {}",
            item.namespace, tree.settings.namespace
        ));
        if project.item.is_some() { &mut draft.errors } else { &mut draft.missing }.push(error);
    }
    Some(project)
}

fn ignore(draft: &mut Draft, config: &ConfigMap) {
    let item = draft.item;
    let mut rules = config.ignore.clone();
    for (index, given) in items(&item.spec()["ignoreDifferences"]).iter().enumerate() {
        match differences::rule(text(&given["group"]), text(&given["kind"]), given) {
            Ok(rule) => rules.extend(rule),
            Err(why) => draft.refuse(&format!("spec.ignoreDifferences[{index}].{why}")),
        }
    }
    if !has_option(item, "RespectIgnoreDifferences=true") {
        for rule in &mut rules {
            rule["onlyDrift"] = json!(true);
        }
    }
    if !rules.is_empty() {
        draft.spec["ignore"] = json!(rules);
    }
}

/// The field `application`.
fn describe(draft: &mut Draft, config: &ConfigMap, cluster: &Cluster) {
    let item = draft.item;
    let mut fields = config.application.clone();
    // A plugin has its own flags, which are not known.
    if draft.has_plugin {
        fields.remove("kustomizeBuildOptions");
    }
    let mut application = Value::Object(fields);
    let is_at_home = item.namespace == draft.tree.settings.namespace;
    application["name"] =
        if is_at_home { json!(item.name()) } else { json!(format!("{}_{}", item.namespace, item.name())) };
    application["namespace"] = json!(item.namespace);
    application["project"] = json!(item.project());
    let exclusions = config.exclusions(&cluster.server);
    if !exclusions.is_empty() {
        application["exclusions"] = json!(exclusions);
    }
    let metadata = &item.spec()["syncPolicy"]["managedNamespaceMetadata"];
    if metadata.is_object() && draft.spec["createNamespace"] == true {
        application["namespaceMetadata"] = metadata.clone();
    }
    draft.spec["application"] = application;
}

fn limit(draft: &mut Draft, config: &ConfigMap, project: &Project, cluster: &Cluster) {
    let item = draft.item;
    let allow = project.allow(cluster);
    let namespace = text(&item.spec()["destination"]["namespace"]);
    let has_cluster = allow.namespaces.as_ref().is_none_or(|globs| globs.iter().any(|it| !it.starts_with('!')));
    if !has_cluster || (!namespace.is_empty() && !allow.has_namespace(namespace)) {
        let place = if has_cluster { format!("the namespace {namespace} of ") } else { String::new() };
        draft.refuse(&format!(
            "spec.destination: {} does not allow {place}the cluster {}; add it to its destinations",
            allow.setter(),
            cluster.name
        ));
    }
    if draft.spec["createNamespace"] == true && allow.check(&Kind::NAMESPACE.into(), "", namespace).is_err() {
        draft.remarks.push(format!("CreateNamespace: {} allows no such Namespace, so it must exist", allow.setter()));
    }
    if !allow.has_everything() {
        draft.spec["allow"] = json!(allow);
    }
    if config.impersonates {
        match project.service_account(item, cluster) {
            Some(account) => draft.spec["serviceAccount"] = json!(account),
            None => draft.refuse(&format!(
                "spec.destination: the project {} has no service account for it; add one to its \
                 destinationServiceAccounts",
                project.name
            )),
        }
    }
}
