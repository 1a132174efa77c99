//! Flux's objects as documents.

mod alerts;
mod draft;
mod fields;
mod helm_release;
mod installation;
mod kustomization;
mod remediation;
mod resource_set;
mod sources;
mod template;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{Role, Translated, Translation, Yielded};
use crate::model::{DocumentId, DocumentKind, Object};
use draft::Draft;
pub(crate) use fields::is_about_network;
use tree::{Item, Tree};

/// The namespace of Flux's controllers, and the name and namespace of the root and its source.
const SYSTEM: &str = "flux-system";

/// Any other kind in these groups is applied, so that a misspelt one fails and does not look like a removed one.
const KINDS: [(&str, &[&str]); 7] = [
    (kustomization::GROUP, &["Kustomization"]),
    (helm_release::GROUP, &["HelmRelease"]),
    (
        "source.toolkit.fluxcd.io",
        &["GitRepository", "OCIRepository", "HelmRepository", "HelmChart", "Bucket", "ExternalArtifact"],
    ),
    ("source.extensions.fluxcd.io", &["ArtifactGenerator"]),
    ("notification.toolkit.fluxcd.io", &["Alert", "Provider", "Receiver"]),
    ("image.toolkit.fluxcd.io", &["ImageRepository", "ImagePolicy", "ImageUpdateAutomation"]),
    (resource_set::GROUP, &["ResourceSet", "ResourceSetInputProvider", "FluxInstance", "FluxReport"]),
];

pub(crate) struct Settings<'a> {
    /// The RepoConfig's `flux.path` and `flux.strict`.
    pub path: &'a str,
    pub strict: bool,
}

pub(crate) fn root_id() -> DocumentId {
    DocumentId::new(DocumentKind::Kustomization, Some(SYSTEM), SYSTEM)
}

pub(crate) fn is_in_system(id: &DocumentId) -> bool {
    DocumentKind::OF_FLUX.contains(&id.kind) && id.namespace == SYSTEM
}

/// The resource of one of Flux's kinds.
pub(crate) fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"))
}

/// Whether the document is of those that Flux's installation is usually rendered by.
pub(crate) fn may_install(id: &DocumentId) -> bool {
    id.namespace == SYSTEM && id.kind != DocumentKind::HelmRelease
}

/// What the RepoConfig's repository stands for, in the form of `Translated::sources`.
pub(crate) fn root_sources() -> Vec<String> {
    ["GitRepository", "OCIRepository"].map(|kind| format!("{kind}/{SYSTEM}/{SYSTEM}")).into()
}

/// The root's `spec`, until it has rendered a definition of itself. It is what `flux bootstrap` would define.
pub(crate) fn root_spec(settings: &Settings) -> Value {
    json!({
        "sourcePath": sources::folder(settings.path),
        "layout": "flux",
        "ignoreFiles": {"sourceignore": true},
        "commonMetadata": draft::with_owner_labels(&Value::Null, kustomization::GROUP, &root_id()),
        "wait": false,
    })
}

/// Whether this is one of Flux's kinds. It decides without the other objects of the render.
pub(crate) fn is_own_kind(object: &Object) -> bool {
    KINDS.iter().any(|(group, kinds)| object.kind.group() == *group && kinds.contains(&object.kind.name()))
}

fn is_own_group(group: &str) -> bool {
    KINDS.iter().any(|(own, _)| *own == group)
}

/// One for each object of a document's render.
pub(crate) fn roles(objects: &[Arc<Object>]) -> Vec<Role> {
    objects.iter().map(|it| if is_own_kind(it) { Role::Translated } else { installation::role(it) }).collect()
}

/// Takes all that the whole tree has yielded, parents before their children. Of two objects with one identity the first
/// counts, and the second is a warning. A definition of the root comes out under `root_id`.
pub(crate) fn translate(yielded: &[Yielded], settings: &Settings) -> Translation {
    let items = tree::read(yielded);
    let tree = Tree::new(&items);
    let mut translation = Translation { confining: installation::confining(&tree), ..Translation::default() };
    let mut left_out = BTreeSet::new();
    let mut refused = BTreeSet::new();
    // Nearly every object has an interval, and hundreds of equal lines would hide the warnings that matter.
    let mut remarked = BTreeMap::<_, Vec<&Item>>::new();
    for item in &items {
        let counted = tree.get(item.kind(), &item.namespace, item.name());
        if let Some(first) = counted.filter(|first| first.place != item.place) {
            let message = format!("it is passed over, since {} defines it at {}", first.parent, first.object.origin);
            translation.warnings.push(item.diagnostic(&message));
        } else if counted.is_none() {
            let error = item.diagnostic(&format!(
                "metadata.namespace: {} runs as a service account, so it may define Flux's objects only in {}",
                item.parent, item.parent.namespace
            ));
            match item.id().filter(|id| *id != root_id() && refused.insert(id.clone())) {
                Some(id) => translation.documents.push(Draft::refused(&tree, item, id, error)),
                None => translation.warnings.push(error),
            }
        } else if installation::is_part(&tree, item) {
            left_out.extend(item.id());
            translation.warnings.push(item.diagnostic(&installation::notice(&tree, item)));
        } else {
            let (document, remarks) = translate_one(&tree, item, settings);
            // A source with a fault may be a document under the wrong kind.
            let has_fault = || fields::check(item.kind(), item.spec()).is_some_and(|it| !it.errors.is_empty());
            if document.is_none() && has_fault() {
                let ids = DocumentKind::OF_FLUX.map(|kind| DocumentId::new(kind, Some(&item.namespace), item.name()));
                translation.unrecognised.extend(ids);
            }
            translation.documents.extend(document);
            if !remarks.is_empty() {
                remarked.entry((item.kind(), remarks.join("; "))).or_default().push(item);
            }
        }
    }
    for ((_, remarks), items) in remarked {
        let others = if items.len() > 1 { format!(" (likewise {} more)", items.len() - 1) } else { String::new() };
        translation.warnings.push(items[0].diagnostic(&format!("{remarks}{others}")));
    }
    // What is left out never becomes Ready, so nothing may wait for it.
    for document in &mut translation.documents {
        document.depends_on.retain(|id| !left_out.contains(id));
        document.awaits.retain(|id| !left_out.contains(id));
    }
    translation.unrecognised.extend(left_out);
    alerts::translate(&tree, &mut translation);
    translation
}

/// The object's document, if its kind makes one, and what `validate` says of it.
fn translate_one(tree: &Tree, item: &Item, settings: &Settings) -> (Option<Translated>, Vec<String>) {
    let Some(findings) = fields::check(item.kind(), item.spec()) else {
        return (None, vec!["it has no effect here".into()]);
    };
    let mut remarks = Vec::new();
    if !findings.without_effect.is_empty() {
        remarks.push(format!("no effect here: {}", findings.without_effect.join(", ")));
    }
    let Some(id) = item.id() else {
        // A source's errors are those of the documents that use it.
        return (None, remarks);
    };
    let mut draft = Draft::new(tree, item, id);
    draft.errors.extend(findings.errors.iter().map(|error| item.diagnostic(error)));
    match draft.id.kind {
        DocumentKind::HelmRelease => helm_release::translate(&mut draft),
        DocumentKind::ResourceSet => resource_set::translate(&mut draft),
        _ => kustomization::translate(&mut draft, settings),
    }
    remarks.append(&mut draft.remarks);
    (Some(draft.finish()), remarks)
}
