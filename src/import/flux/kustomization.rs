//! A Kustomization as a ManifestSync.

use serde_json::{Value, json};

use super::{
    SYSTEM, Settings,
    draft::{Draft, patches, pick, put, secret_ref},
    installation, is_own_group, root_id, sources,
    tree::document_id,
};
use crate::model::json::{items, text};

pub(super) const GROUP: &str = "kustomize.toolkit.fluxcd.io";

pub(super) fn translate(draft: &mut Draft, settings: &Settings) {
    let spec = draft.item.spec();
    let is_root = draft.id == root_id();
    if let Some(source) = sources::files(draft, draft.item, "spec.sourceRef", &spec["sourceRef"]) {
        if is_root && !source.is_own {
            draft.refuse("spec.sourceRef", "the root is read from the RepoConfig's repository; name flux-system");
        }
        source.write(&mut draft.spec);
    }
    draft.spec["sourcePath"] = json!(sources::folder(if is_root { settings.path } else { text(&spec["path"]) }));
    draft.spec["layout"] = json!("flux");
    draft.copy(&["targetNamespace", "namePrefix", "nameSuffix", "images", "force", "ignore"]);
    draft.copy(&["components", "ignoreMissingComponents"]);
    put(&mut draft.spec, "patches", patches(spec));
    variables(draft, settings);
    decryption(draft);
    deletion(draft);
    health(draft);
    draft.dependencies();
    draft.common_fields(GROUP);
}

fn variables(draft: &mut Draft, settings: &Settings) {
    let given = &draft.item.spec()["postBuild"];
    if given.is_null() {
        return;
    }
    let mut from = Vec::new();
    for reference in items(&given["substituteFrom"]) {
        let mut reference = pick(reference, &["kind", "name", "optional"]);
        put(&mut reference, "namespace", draft.id.namespace.as_str());
        from.push(reference);
    }
    let mut post_build = pick(given, &["substitute", "substituteStrategy"]);
    put(&mut post_build, "substituteFrom", from);
    put(&mut post_build, "strict", settings.strict || draft.tree.flags.kustomize.strict_variables);
    draft.spec["postBuild"] = post_build;
}

fn decryption(draft: &mut Draft) {
    let given = &draft.item.spec()["decryption"];
    if given.is_null() {
        return;
    }
    let mut secret = secret_ref(draft.item, &given["secretRef"]);
    let global = &draft.tree.flags.kustomize.age_secret;
    if secret.is_null() && !global.is_empty() {
        secret = json!({"name": global, "namespace": SYSTEM});
    }
    draft.spec["decryption"] = json!({});
    put(&mut draft.spec["decryption"], "secretRef", secret);
}

fn deletion(draft: &mut Draft) {
    let spec = draft.item.spec();
    if spec["prune"].is_null() {
        draft.refuse("spec.prune", "it is missing; Flux requires true or false");
    }
    let prunes = spec["prune"] == true;
    if !prunes {
        draft.spec["prune"] = json!("never");
    }
    match (text(&spec["deletionPolicy"]), prunes) {
        ("Delete" | "WaitForTermination", false) => draft.spec["deletionPolicy"] = json!("Delete"),
        ("Orphan", _) | (_, false) => draft.spec["deletionPolicy"] = json!("Orphan"),
        _ => {}
    }
}

fn health(draft: &mut Draft) {
    let spec = draft.item.spec();
    // `wait` voids `healthChecks`.
    if spec["wait"] == true {
        draft.awaits_children = true;
        return draft.copy(&["healthCheckExprs"]);
    }
    draft.spec["wait"] = json!(false);
    let mut checks: Vec<Value> = Vec::new();
    for check in items(&spec["healthChecks"]) {
        let kind = text(&check["kind"]);
        let name = text(&check["name"]);
        let namespace = draft.item.namespace_of(check);
        let group = text(&check["apiVersion"]).split('/').next().unwrap_or_default();
        if let Some(id) = document_id(kind, namespace, name)
            && (group.is_empty() || is_own_group(group))
        {
            draft.awaits.push(id);
        } else if is_own_group(group) || (namespace == SYSTEM && installation::CONTROLLERS.contains(&name)) {
            draft.remarks.push(format!("{kind}/{name} is never applied, so its health is not checked"));
        } else {
            let mut check = pick(check, &["apiVersion", "kind", "name"]);
            put(&mut check, "namespace", namespace);
            checks.push(check);
        }
    }
    if !checks.is_empty() {
        draft.spec["healthChecks"] = json!(checks);
        draft.copy(&["healthCheckExprs"]);
    }
}
