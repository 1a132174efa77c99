//! Which children the documents' renders define.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{MOST_DOCUMENTS, MOST_LEVELS};
use crate::{
    document::{Document, Imported, read_child},
    import::{Translated, Translation, Yielded, flux},
    model::{Alert, Diagnostic, DocumentId, Object, Origin, Secrets, marks::PruneRule, names},
};

type Read = Result<Arc<Document>, Vec<Diagnostic>>;
type Parents = BTreeMap<DocumentId, DocumentId>;

/// What one document last rendered that is not applied.
#[derive(Clone)]
pub(in crate::reconcile::documents) struct Yield {
    pub document: Arc<Document>,
    pub objects: Arc<[Arc<Object>]>,
}

#[derive(Clone)]
pub(in crate::reconcile::documents) struct Child {
    pub parent: DocumentId,
    pub object: Arc<Object>,
    pub read: Read,
    /// As in `Translated`.
    pub lacks_source: bool,
    pub definers: Vec<DocumentId>,
    pub keep_when_removed: bool,
    pub may_be_tenant: bool,
    pub cluster_secret: Option<String>,
}

#[derive(Clone, Default)]
pub(in crate::reconcile::documents) struct Found {
    pub children: BTreeMap<DocumentId, Child>,
    /// By the document whose render cannot be used because of them.
    pub faults: BTreeMap<DocumentId, Vec<Diagnostic>>,
    /// About the first document that is over the limit on their number.
    pub too_many: Option<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// These four are as in `Translation`.
    pub errors: Vec<Diagnostic>,
    pub confining: Vec<DocumentId>,
    pub unrecognised: BTreeSet<DocumentId>,
    pub alerts: Arc<[Alert]>,
}

/// The documents in force, by id.
type Known<'a> = &'a dyn Fn(&DocumentId) -> Option<Arc<Document>>;

/// Turns another tool's objects into documents.
type Translate<'a> = &'a dyn Fn(&[Yielded]) -> Translation;

struct Finder<'a> {
    tops: &'a BTreeSet<DocumentId>,
    yields: &'a BTreeMap<DocumentId, Yield>,
    translate: Translate<'a>,
    known: Known<'a>,
    parents: Parents,
    found: Found,
}

/// `tops` are the documents with no parent. `parents` is the tree as it was, which decides between two that render one
/// ManifestSync.
pub(in crate::reconcile::documents) fn find_children(
    tops: &BTreeSet<DocumentId>,
    yields: &BTreeMap<DocumentId, Yield>,
    parents: Parents,
    translate: Translate,
    known: Known,
) -> Found {
    let mut finder = Finder { tops, yields, translate, known, parents, found: Found::default() };
    // What a document rendered counts only while that document is in the tree, which each round may change.
    let mut order = finder.yielding_documents();
    for _ in 0..=MOST_LEVELS {
        finder.read_all(&order);
        let next = finder.yielding_documents();
        if next == order {
            break;
        }
        order = next;
    }
    finder.found
}

/// The root as `objects`, its own render, define it.
pub(in crate::reconcile::documents) fn root_document(objects: &[Arc<Object>], settings: &flux::Settings) -> Read {
    let id = flux::root_id();
    let yielded: Vec<_> = objects.iter().map(|it| Yielded { parent: id.clone(), object: it.clone() }).collect();
    if let Some(root) = flux::translate(&yielded, settings).documents.into_iter().find(|it| it.id == id) {
        let object = &objects[root.yielded];
        return read_translated(root, object, object.secrets().clone(), None);
    }
    default_root(id, flux::root_spec(settings), settings.path, flux::root_sources())
}

/// A root as the RepoConfig alone defines it.
pub(in crate::reconcile::documents) fn default_root(
    id: DocumentId,
    spec: Value,
    path: &str,
    sources: Vec<String>,
) -> Read {
    let imported = Imported {
        id,
        spec,
        depends_on: Vec::new(),
        awaits_children: false,
        awaits: Vec::new(),
        keep_when_removed: false,
        source_objects: sources,
        origin: &Origin { path: path.into(), position: None },
        secrets: Secrets::default(),
    };
    imported.read(None)
}

fn read_translated(translated: Translated, object: &Object, secrets: Secrets, known: Option<&Arc<Document>>) -> Read {
    let imported = Imported {
        keep_when_removed: is_kept(&translated, object),
        id: translated.id,
        spec: translated.spec?,
        depends_on: translated.depends_on,
        awaits_children: translated.awaits_children,
        awaits: translated.awaits,
        source_objects: translated.sources,
        origin: &object.origin,
        secrets,
    };
    imported.read(known)
}

fn is_kept(translated: &Translated, object: &Object) -> bool {
    translated.keep_when_removed || !matches!(object.rules.prune, PruneRule::Guarded | PruneRule::Allow)
}

/// What limits a ManifestSync, and would not limit another tool's object that it yields. An imported document's limits
/// are left to the translation.
fn limit_of(document: &Document) -> Option<&'static str> {
    let spec = &document.item.value["spec"];
    if document.id.kind.is_imported() {
        None
    } else if !spec["serviceAccount"].is_null() {
        Some("runs as a service account")
    } else if !spec["allow"].is_null() {
        Some("has `allow`")
    } else {
        None
    }
}

fn fault_at(object: &Object, message: &str) -> Diagnostic {
    let message = format!("{}/{}: {message}", object.kind.name(), object.name);
    Diagnostic { path: object.origin.path.to_string(), position: object.origin.position, message }
}

impl Finder<'_> {
    /// Parents come before their children.
    fn yielding_documents(&self) -> Vec<DocumentId> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (child, parent) in self.parents.iter().filter(|(child, _)| !self.tops.contains(child)) {
            children.entry(parent).or_default().push(child);
        }
        let mut order: Vec<_> = self.tops.iter().collect();
        order.sort_by_key(|id| !id.kind.is_imported());
        let mut next = 0;
        while let Some(id) = order.get(next) {
            order.extend(children.remove(id).unwrap_or_default());
            next += 1;
        }
        order.into_iter().filter(|id| self.yields.contains_key(id)).cloned().collect()
    }

    /// The document itself, and then its ancestors.
    fn line_of<'a>(&'a self, id: &'a DocumentId) -> impl Iterator<Item = &'a DocumentId> {
        let parent = |id: &&'a DocumentId| if self.tops.contains(*id) { None } else { self.parents.get(*id) };
        std::iter::successors(Some(id), parent).take(MOST_LEVELS + 1)
    }

    fn is_above(&self, ancestor: &DocumentId, id: &DocumentId) -> bool {
        self.line_of(id).skip(1).any(|it| it == ancestor)
    }

    fn fault(&mut self, id: &DocumentId, diagnostic: Diagnostic) {
        self.found.faults.entry(id.clone()).or_default().push(diagnostic);
    }

    fn read_all(&mut self, order: &[DocumentId]) {
        self.found = Found::default();
        let yields = self.yields;
        let mut native = Vec::new();
        let mut foreign = Vec::new();
        for parent in order {
            let Yield { document, objects } = &yields[parent];
            let limit = limit_of(document);
            for object in objects.iter() {
                if object.kind.is_towlines() {
                    native.push((document, object, read_child(object, document)));
                } else if let Some(limit) = limit {
                    let message = format!("{parent} {limit}, so it cannot define this; move it");
                    self.fault(parent, fault_at(object, &message));
                } else {
                    foreign.push(Yielded { parent: parent.clone(), object: object.clone() });
                }
            }
        }
        // The first to define a name gets it, so a child's present ancestors go first. Any other may be a tenant.
        native.sort_by_cached_key(|(parent, _, (id, _))| !id.as_ref().is_some_and(|id| self.is_above(&parent.id, id)));
        for (parent, object, (id, read)) in native {
            self.add_native(parent, object, id, read);
        }
        self.read_foreign(&foreign);
        self.parents = self.found.children.iter().map(|(id, child)| (id.clone(), child.parent.clone())).collect();
    }

    fn add_native(&mut self, parent: &Document, object: &Arc<Object>, id: Option<DocumentId>, read: Read) {
        let Some(id) = id else {
            return self.found.faults.entry(parent.id.clone()).or_default().extend(read.err().unwrap_or_default());
        };
        if !self.tops.contains(&id) && !self.found.children.contains_key(&id) {
            let child = Child {
                parent: parent.id.clone(),
                object: object.clone(),
                read,
                lacks_source: false,
                definers: Vec::new(),
                keep_when_removed: false,
                may_be_tenant: false,
                cluster_secret: None,
            };
            return self.add(id, child);
        }
        let first = (self.known)(&id);
        let is_same =
            |first: &Arc<Document>| read.as_ref().is_ok_and(|it| it.item.value["spec"] == first.item.value["spec"]);
        // A folder may hold the very document that renders it, or one that the globs find too.
        if (self.tops.contains(&id) || id == parent.id) && first.as_ref().is_none_or(is_same) {
            return;
        }
        let message = match self.found.children.get(&id) {
            _ if self.line_of(&parent.id).any(|ancestor| *ancestor == id) => self.describe_cycle(&parent.id, &id),
            Some(first) => format!("{} defines it too, at {}; remove one", first.parent, first.object.origin),
            None => "the globs find another version of it; remove one, or narrow the globs".into(),
        };
        self.fault(&parent.id, fault_at(object, &message));
    }

    fn read_foreign(&mut self, foreign: &[Yielded]) {
        let translation = (self.translate)(foreign);
        self.found.warnings = translation.warnings;
        self.found.errors = translation.errors;
        self.found.confining = translation.confining;
        self.found.unrecognised = translation.unrecognised;
        self.found.alerts = translation.alerts.into();
        // A document may have taken a secret value from its source's object, such as a part of a URL.
        let mut secrets_of = BTreeMap::<_, Secrets>::new();
        for Yielded { parent, object } in foreign {
            secrets_of.entry(parent).or_default().extend(&object.secrets().with_normalized_urls());
        }
        for translated in translation.documents.into_iter().filter(|it| !self.tops.contains(&it.id)) {
            let Yielded { parent, object } = foreign[translated.yielded].clone();
            let mut secrets = object.secrets().with_normalized_urls();
            if let Ok(spec) = &translated.spec {
                for found in translated.definers.iter().filter_map(|definer| secrets_of.get(definer)) {
                    secrets.extend(&found.held_by(spec).with_normalized_urls());
                }
            }
            let id = translated.id.clone();
            let lacks_source = translated.lacks_source;
            let definers = translated.definers.clone();
            let may_be_tenant = translated.may_be_tenant;
            let cluster_secret = translated.cluster_secret.clone();
            let keep_when_removed = is_kept(&translated, &object);
            let read = read_translated(translated, &object, secrets, (self.known)(&id).as_ref());
            self.add(
                id,
                Child {
                    parent,
                    object,
                    read,
                    lacks_source,
                    definers,
                    keep_when_removed,
                    may_be_tenant,
                    cluster_secret,
                },
            );
        }
        for Yielded { parent, object } in foreign {
            if let Some(message) = self.cycle_closed_by(parent, object) {
                self.fault(parent, fault_at(object, &message));
            }
        }
    }

    /// Flux's documents may define themselves: the root in any way, and any other as it is defined already.
    fn cycle_closed_by(&self, parent: &DocumentId, object: &Object) -> Option<String> {
        let is_named = |id: &&DocumentId| {
            let namespace = object.namespace.as_deref().unwrap_or(&parent.namespace);
            id.kind.name() == object.kind.name() && id.name == *object.name && id.namespace == namespace
        };
        let id = self.line_of(parent).find(is_named)?;
        let is_same = |child: &Child| child.object.value()["spec"] == object.value()["spec"];
        let is_harmless = id == parent && self.found.children.get(id).is_none_or(is_same);
        (!is_harmless).then(|| self.describe_cycle(parent, id))
    }

    fn describe_cycle(&self, parent: &DocumentId, ancestor: &DocumentId) -> String {
        let mut cycle: Vec<_> =
            self.line_of(parent).take_while(|id| *id != ancestor).map(|it| it.to_string()).collect();
        cycle.push(ancestor.to_string());
        cycle.reverse();
        format!("these yield each other in a cycle: {} -> {ancestor}; remove it from this folder", cycle.join(" -> "))
    }

    fn add(&mut self, id: DocumentId, child: Child) {
        let refusal = if self.line_of(&child.parent).count() >= MOST_LEVELS {
            format!("it is nested deeper than the limit of {MOST_LEVELS} levels; move it to a document further up")
        } else if self.found.children.len() + self.tops.len() >= MOST_DOCUMENTS {
            let message = "it is over the limit of 20,000 documents; split the repository over several RepoConfigs";
            self.found.too_many.get_or_insert_with(|| fault_at(&child.object, message));
            message.into()
        } else if let Err(why) = names::document_name(&id.name) {
            format!("metadata.name: {why}")
        } else {
            self.found.children.insert(id, child);
            return;
        };
        // One is enough, however many are over a limit.
        if !self.found.faults.contains_key(&child.parent) {
            self.fault(&child.parent, fault_at(&child.object, &refusal));
        }
    }
}
