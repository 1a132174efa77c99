//! From the objects that count to documents.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    Settings, application,
    clusters::Cluster,
    config_map::ConfigMap,
    draft::Draft,
    fields::{self, Rule},
    item::{APPLICATION, Item, PROJECT, SET},
    project::destination,
    set, sources, sync_policy,
    tree::{Refusal, Tree},
};
use crate::{
    import::{Translated, Translation, Yielded},
    model::{DocumentId, DocumentKind, json::text},
};

/// The Applications of each parent, by sync-wave.
type Waves<'a> = BTreeMap<&'a DocumentId, BTreeMap<i32, Vec<DocumentId>>>;

pub(super) fn translate(yielded: &[Yielded], settings: &Settings) -> Translation {
    let tree = Tree::new(yielded, settings);
    let config = tree.config_map().map(|it| ConfigMap::read(it, settings.health_check_exprs)).unwrap_or_default();
    let mut translation = Translation {
        warnings: [&tree.warnings[..], &config.warnings].concat(),
        errors: [&config.refusals[..], &config.errors].concat(),
        ..Translation::default()
    };
    let confining = tree.config_map().into_iter().chain(tree.project("default").and_then(|it| it.item));
    translation.confining = confining.filter_map(Item::parent).cloned().collect();
    translation.confining.dedup();
    let waves = if config.judges_applications { waves(&tree) } else { Waves::new() };
    // Hundreds of equal lines would hide the warnings that matter.
    let mut remarked = BTreeMap::<_, Vec<&Item>>::new();
    for item in tree.items.iter().filter(|item| item.yielded.is_some()) {
        let mut draft = Draft::new(&tree, item);
        match item.kind() {
            APPLICATION => application::translate(&mut draft, &config),
            SET => translate_set(&mut draft),
            PROJECT => {
                let findings = fields::check(Rule::Map(fields::PROJECT), "spec", item.spec());
                draft.without_effect = findings.without_effect;
                // A project with a fault may be an Application or a set under the wrong kind.
                if !findings.errors.is_empty() {
                    let kinds = [DocumentKind::Application, DocumentKind::ApplicationSet];
                    let ids = kinds.map(|kind| DocumentId::new(kind, Some(&item.namespace), item.name()));
                    translation.unrecognised.extend(ids);
                }
            }
            _ => continue,
        }
        // It stays a document, so that it does not look like a removed one.
        if item.is_skipped() {
            draft.spec["paused"] = json!(true);
            draft.remarks.push("its parent would not apply it, so it is paused".into());
        }
        if !draft.without_effect.is_empty() {
            draft.remarks.push(format!("no effect here: {}", draft.without_effect.join(", ")));
        }
        if !draft.remarks.is_empty() {
            remarked.entry((item.kind(), draft.remarks.join("; "))).or_default().push(item);
        }
        if let Some(mut document) = finish(draft) {
            document.awaits_children = config.judges_applications && item.kind() == APPLICATION;
            document.depends_on = earlier_wave(&tree, item, &waves);
            translation.documents.push(document);
        }
    }
    for ((_, remarks), items) in remarked {
        let others = if items.len() > 1 { format!(" (likewise {} more)", items.len() - 1) } else { String::new() };
        translation.warnings.push(items[0].diagnostic(&format!("{remarks}{others}")));
    }
    add_refusals(&tree, &mut translation);
    translation.documents.sort_by_key(|document| document.yielded);
    translation
}

/// A refused Application stays a document, so that it does not look like a removed one.
fn add_refusals(tree: &Tree, translation: &mut Translation) {
    let mut refused = BTreeSet::new();
    for Refusal { item, error, lacks_project } in &tree.refusals {
        if item.id().is_some_and(|id| tree.document(&id).is_none() && refused.insert(id)) {
            let mut draft = Draft::new(tree, item);
            draft.spec["deletionPolicy"] = json!("Orphan");
            if *lacks_project { &mut draft.missing } else { &mut draft.errors }.push(error.clone());
            translation.documents.extend(finish(draft));
        } else {
            translation.errors.push(error.clone());
        }
    }
}

fn translate_set(draft: &mut Draft) {
    let tree = draft.tree;
    let item = draft.item;
    if item.namespace != tree.settings.namespace {
        draft.refuse(&format!("metadata.namespace: a set counts only in {}; move it there", tree.settings.namespace));
    }
    // A project that is a template matches no Secret's, so the generators have only the logins that are for all.
    let project = text(&item.spec()["template"]["spec"]["project"]);
    let used = std::cell::RefCell::new(Vec::new());
    let source = |url: &str, revision: &str| {
        let repo = sources::source_repo(tree, url, revision, project)?;
        if repo.is_some() {
            used.borrow_mut().extend(sources::login(tree, url, project));
        }
        Ok(repo)
    };
    let mut value = item.value.clone();
    value["metadata"]["namespace"] = json!(item.namespace);
    match set::spec(&value, tree.settings.clusters, &source) {
        Ok(spec) => draft.spec = spec,
        Err(errors) if errors.is_empty() => draft.refuse("spec: it cannot be read"),
        Err(errors) => draft.errors.extend(errors.iter().map(|error| item.diagnostic(error))),
    }
    for secret in used.into_inner() {
        draft.rely_on(secret);
    }
    if item.spec()["strategy"]["type"] == "RollingSync" {
        let id = item.id();
        let made = tree.items.iter().filter(|other| other.parent() == id.as_ref());
        let labels = Vec::from_iter(made.map(|application| &application.value["metadata"]["labels"]));
        for index in set::strategy::empty_steps(&item.spec()["strategy"], &labels) {
            draft.remarks.push(format!("rollingSync.steps[{index}] selects no Application, so nothing waits for it"));
        }
    }
    if !sync_policy::can_be_deleted(tree, item) {
        draft.spec["deletionPolicy"] = json!("Orphan");
    }
}

fn waves<'a>(tree: &'a Tree) -> Waves<'a> {
    let mut waves = Waves::new();
    for item in tree.items.iter().filter(|item| item.kind() == APPLICATION) {
        if let Some(parent) = item.parent() {
            waves.entry(parent).or_default().entry(item.wave()).or_default().extend(item.id());
        }
    }
    waves
}

/// A set makes all its Applications at once, so they have the set's own place among the waves.
fn earlier_wave(tree: &Tree, item: &Item, waves: &Waves) -> Vec<DocumentId> {
    let placed = tree.ancestors(item).next().filter(|parent| parent.kind() == SET).unwrap_or(item);
    let earlier = placed.parent().and_then(|parent| waves.get(parent)?.range(..placed.wave()).next_back());
    earlier.map(|(_, ids)| ids.clone()).unwrap_or_default()
}

fn finish(mut draft: Draft) -> Option<Translated> {
    let (id, (place, _)) = draft.item.id().zip(draft.item.yielded)?;
    let lacks_source = draft.errors.is_empty() && !draft.missing.is_empty();
    draft.errors.append(&mut draft.missing);
    draft.errors.sort();
    draft.errors.dedup();
    draft.definers.retain(|definer| *definer != id);
    draft.definers.sort();
    draft.definers.dedup();
    Some(Translated {
        id,
        yielded: place,
        definers: draft.definers,
        sources: Vec::new(),
        cluster_secret: destination(draft.item, draft.tree.settings.clusters).ok().and_then(Cluster::key),
        may_be_tenant: draft.item.kind() == APPLICATION && draft.tree.may_be_tenant(draft.item),
        // Argo CD deletes nothing of an Application that it skips.
        keep_when_removed: draft.spec["deletionPolicy"] == "Orphan" || draft.spec["paused"] == true,
        spec: if draft.errors.is_empty() { Ok(draft.spec) } else { Err(draft.errors) },
        lacks_source,
        depends_on: Vec::new(),
        awaits_children: false,
        awaits: Vec::new(),
    })
}
