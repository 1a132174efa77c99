//! When an Application is synced, and what is repaired and deleted.

use serde_json::json;

use super::{application::Draft, item::Item, tree::Tree};
use crate::model::{
    DocumentKind,
    json::{items, text},
};

/// towline always applies on the server, only what has changed, and deletes last.
const WITHOUT_EFFECT: &str = "ServerSideApply ClientSideApplyMigration Validate ApplyOutOfSyncOnly PruneLast \
    FailOnSharedResource SkipDryRunOnMissingResource Replace";

pub(super) fn has_option(item: &Item, option: &str) -> bool {
    items(&item.spec()["syncPolicy"]["syncOptions"]).iter().any(|it| it == option)
}

fn is_automated(item: &Item) -> bool {
    let automated = &item.spec()["syncPolicy"]["automated"];
    automated.is_object() && automated["enabled"] != false
}

fn automates(item: &Item, what: &str) -> bool {
    is_automated(item) && item.spec()["syncPolicy"]["automated"][what] == true
}

fn prunes(item: &Item) -> bool {
    automates(item, "prune") && !has_option(item, "Prune=false")
}

fn deletes_its_objects(item: &Item) -> bool {
    item.has_finalizer() && !has_option(item, "Delete=false")
}

/// Whether Argo CD would ever delete this Application or set for leaving git.
pub(super) fn can_be_deleted(tree: &Tree, item: &Item) -> bool {
    for ancestor in tree.ancestors(item) {
        if ancestor.id().is_some_and(|id| id.kind == DocumentKind::ApplicationSet) || prunes(ancestor) {
            return true;
        }
        if !deletes_its_objects(ancestor) {
            return false;
        }
    }
    true
}

pub(super) fn translate(draft: &mut Draft) {
    let item = draft.item;
    if !is_automated(item) {
        draft.spec["manual"] = json!(true);
    }
    if !prunes(item) {
        draft.spec["prune"] = json!("never");
    }
    if !automates(item, "selfHeal") {
        draft.spec["drift"] = json!("report");
    }
    if automates(item, "allowEmpty") {
        draft.remarks.push("allowEmpty: deleting every object is held until it is approved".into());
    }
    let deletes = deletes_its_objects(item) && can_be_deleted(draft.tree, item);
    draft.spec["deletionPolicy"] = json!(if deletes { "Delete" } else { "Orphan" });
    draft.spec["createNamespace"] = json!(has_option(item, "CreateNamespace=true"));
    if matches!(item.annotation("argocd.argoproj.io/skip-reconcile"), "1" | "t" | "T" | "true" | "True" | "TRUE") {
        draft.spec["paused"] = json!(true);
    }
    for option in items(&item.spec()["syncPolicy"]["syncOptions"]).iter().map(text) {
        read_option(draft, option);
    }
}

fn read_option(draft: &mut Draft, option: &str) {
    let why = match option.split_once('=').unwrap_or((option, "")) {
        ("Force", "true") => return draft.spec["force"] = json!(true),
        ("CreateNamespace" | "RespectIgnoreDifferences" | "Prune" | "Delete", "true" | "false") => return,
        ("Force" | "Replace", "false") | ("ServerSideApply", "true") => return,
        ("PrunePropagationPolicy", "foreground" | "background") => return draft.without_effect.push(option.into()),
        (name, "true" | "false") if WITHOUT_EFFECT.split(' ').any(|it| it == name) => {
            return draft.without_effect.push(option.into());
        }
        ("Prune" | "Delete", "confirm") => {
            "towline asks only for single objects; move it to their annotation argocd.argoproj.io/sync-options"
        }
        ("PrunePropagationPolicy", "orphan") => "towline deletes an object with what it owns; remove it",
        _ => "towline does not know this option; correct it, or remove it",
    };
    draft.refuse(&format!("spec.syncPolicy.syncOptions: {option}: {why}"));
}
