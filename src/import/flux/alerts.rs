//! Flux's Alerts and Providers as receivers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    SYSTEM, fields,
    tree::{Item, Tree},
};
use crate::{
    import::Translation,
    model::{
        Alert, DocumentId, EventKind, Kind, ObjectId, Service,
        json::{items, text},
        wildcard,
    },
};

/// Call it once the documents are translated. An Alert that cannot be obeyed is a warning, and stops no document.
pub(super) fn translate(tree: &Tree, translation: &mut Translation) {
    for item in tree.items().filter(|item| item.kind() == "Alert" && item.spec()["suspend"] != true) {
        match alert(tree, item, translation) {
            Ok(alert) => translation.alerts.extend(alert),
            Err(why) => translation.warnings.push(item.diagnostic(&format!("it sends nothing: {why}"))),
        }
    }
}

fn first_error(item: &Item) -> Option<String> {
    fields::check(item.kind(), item.spec())?.errors.into_iter().next()
}

/// `None` if its Provider is suspended.
fn alert(tree: &Tree, item: &Item, translation: &Translation) -> Result<Option<Alert>, String> {
    first_error(item).map_or(Ok(()), Err)?;
    let spec = item.spec();
    let name = text(&spec["providerRef"]["name"]);
    let provider =
        tree.get("Provider", &item.namespace, name).ok_or(format!("no document defines the Provider {name}"))?;
    if let Some(error) = first_error(provider) {
        return Err(format!("the Provider {name}: {error}"));
    }
    let given = provider.spec();
    let service = match text(&given["type"]) {
        "slack" => Service::Slack,
        "msteams" => Service::Teams,
        "discord" => Service::Discord,
        "alertmanager" => Service::Alertmanager,
        "generic" | "generic-hmac" => Service::Webhook,
        "github" => return Err("towline posts a commit status of its own, as the RepoConfig's GitHub App".into()),
        other => return Err(format!("towline has no receiver of the type {other}; use generic")),
    };
    let mut events = BTreeSet::from([EventKind::Failed, EventKind::RolledBack, EventKind::Held]);
    if spec["eventSeverity"] != "error" {
        events.extend([EventKind::Synced, EventKind::Recovered, EventKind::Waiting, EventKind::Drift]);
    }
    let [included, excluded] = ["inclusionList", "exclusionList"].map(|list| texts(&spec[list]));
    if included.iter().chain(&excluded).any(|pattern| wildcard::compile(pattern).is_none()) {
        return Err("one of its regular expressions is not valid".into());
    }
    let secret = given["secretRef"]["name"].as_str();
    let watched = watched(tree, item);
    let is_watched = |name: &String| watched.contains(name);
    let documents =
        translation.documents.iter().filter(|it| is_watched(&key_of(&it.id)) || it.sources.iter().any(is_watched));
    let mut documents: BTreeSet<_> = documents.map(|document| document.id.clone()).collect();
    let has_repository = super::root_sources().iter().any(is_watched);
    if has_repository || is_watched(&key_of(&super::root_id())) {
        documents.insert(super::root_id());
    }
    let alert = Alert {
        name: format!("Alert/{}/{}", item.namespace, item.name()),
        service,
        address: text(&given["address"]).into(),
        secret: secret.map(|name| ObjectId::new(Kind::SECRET.into(), &item.namespace, name)),
        is_signed: given["type"] == "generic-hmac",
        channel: text(&given["channel"]).into(),
        events,
        documents,
        has_repository,
        included,
        excluded,
        note: item.object.secrets().scrub(&note(spec)),
    };
    Ok((given["suspend"] != true).then_some(alert))
}

fn key_of(id: &DocumentId) -> String {
    format!("{}/{}/{}", id.kind.name(), id.namespace, id.name)
}

fn texts(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| text(item).into()).collect()
}

fn note(spec: &Value) -> String {
    let metadata = spec["eventMetadata"].as_object().into_iter().flatten();
    let parts = metadata.map(|(key, value)| format!("{key}: {}", text(value)));
    spec["summary"].as_str().map(String::from).into_iter().chain(parts).collect::<Vec<_>>().join(", ")
}

/// The objects that its `eventSources` name, as `Kind/namespace/name`. A tenant hears only of its own namespace.
fn watched(tree: &Tree, alert: &Item) -> BTreeSet<String> {
    let mut watched = BTreeSet::new();
    for source in items(&alert.spec()["eventSources"]) {
        let kind = text(&source["kind"]);
        let namespace = alert.namespace_of(source);
        let name = text(&source["name"]);
        if namespace != alert.namespace && tree.tenants.contains(alert.parent) {
            continue;
        }
        let labels = source["matchLabels"].as_object().cloned().unwrap_or_default();
        let has_labels =
            |item: &&Item| labels.iter().all(|(key, value)| item.value["metadata"]["labels"][key] == *value);
        let mut names = vec![name];
        if name == "*" {
            let all = tree.items().filter(|item| item.kind() == kind && item.namespace == namespace);
            names = all.filter(has_labels).map(Item::name).collect();
            // The root and its source need no object.
            names.extend((namespace == SYSTEM && labels.is_empty()).then_some(SYSTEM));
        }
        watched.extend(names.into_iter().map(|name| format!("{kind}/{namespace}/{name}")));
    }
    watched
}
