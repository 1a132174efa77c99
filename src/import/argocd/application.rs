//! An Application as a ManifestSync.

use serde_json::{Value, json};

use super::{
    clusters::Cluster,
    config_map::ConfigMap,
    differences,
    draft::Draft,
    fields::{self, Rule},
    item::{SET, text_or},
    project::{Project, destination},
    set::strategy,
    sources,
    sync_policy::{self, has_option},
    sync_windows,
};
use crate::model::{
    Kind,
    json::{items, text},
};

pub(super) fn translate(draft: &mut Draft, config: &ConfigMap) {
    let tree = draft.tree;
    let item = draft.item;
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
    if let Some(verify) = project.as_ref().and_then(|project| project.verify(tree.settings.namespace)) {
        draft.spec["verify"] = verify;
    }
    ignore(draft, config);
    let windows = project.as_ref().and_then(|it| it.item).map(|it| sync_windows::of_application(it, item));
    if let Some(windows) = windows.filter(|windows| !windows.is_empty()) {
        draft.spec["windows"] = json!(windows);
    }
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
            take_step(draft);
            if let Some(project) = &project {
                limit(draft, config, project, cluster);
            }
        }
        Err(why) => draft.refuse(&why),
    }
}

fn find_project<'a>(draft: &mut Draft<'a>) -> Option<Project<'a>> {
    let tree = draft.tree;
    let item = draft.item;
    let name = item.project();
    let Some(project) = tree.project(name) else {
        let message =
            format!("spec.project: no document defines the AppProject {name}; commit it, or correct the name");
        draft.missing.push(item.diagnostic(&message));
        return None;
    };
    if let Some(definition) = project.item {
        draft.rely_on(definition);
        let mut errors = fields::check(Rule::Map(fields::PROJECT), "spec", definition.spec()).errors;
        errors.extend(sync_windows::errors(definition));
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

/// With RollingSync the set syncs its Applications, whatever their `automated` says.
fn take_step(draft: &mut Draft) {
    let Some(set) = draft.tree.ancestors(draft.item).next().filter(|parent| parent.kind() == SET) else { return };
    if let Some(placement) = strategy::place(&set.spec()["strategy"], &draft.item.value["metadata"]["labels"]) {
        draft.spec["manual"] = json!(placement.is_manual);
        draft.spec["application"]["step"] = placement.step;
    }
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
