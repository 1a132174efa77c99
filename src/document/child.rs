//! Reading a document that another document rendered, or that stands for another tool's object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    API_VERSION, Document, Item,
    read::{parse_document, read},
};
use crate::model::{Diagnostic, Digest, DocumentId, DocumentKind, Object, Origin, Secrets, marks::PruneRule};

type Read = Result<Arc<Document>, Vec<Diagnostic>>;

/// Another tool's object, as a ManifestSync.
pub(crate) struct Imported<'a> {
    pub id: DocumentId,
    pub spec: Value,
    pub depends_on: Vec<DocumentId>,
    pub awaits_children: bool,
    pub awaits: Vec<DocumentId>,
    pub keep_when_removed: bool,
    pub source_objects: Vec<String>,
    pub origin: &'a Origin,
    pub secrets: Secrets,
}

impl Imported<'_> {
    /// Gives `known` back if nothing has changed, since a whole tree is translated for each change to a part of it.
    pub fn read(self, known: Option<&Arc<Document>>) -> Read {
        let metadata = json!({"name": self.id.name});
        let value = json!({"apiVersion": API_VERSION, "kind": "ManifestSync", "metadata": metadata, "spec": self.spec});
        let beside_spec =
            (&self.depends_on, self.awaits_children, &self.awaits, self.keep_when_removed, &self.source_objects);
        let digest = Digest::of([value.to_string(), format!("{beside_spec:?}")]);
        if let Some(known) = known
            && known.digest == digest
            && known.item.origin() == *self.origin
            && known.secrets.forms() == self.secrets.forms()
        {
            return Ok(known.clone());
        }
        let item = Item::rendered(value, self.origin, self.id.to_string());
        let document = read(DocumentKind::ManifestSync, item.into()).map_err(|found| scrubbed(found, &self.secrets))?;
        Ok(Arc::new(Document {
            id: self.id,
            keep_when_removed: document.keep_when_removed || self.keep_when_removed,
            source_objects: self.source_objects,
            depends_on: self.depends_on,
            awaits_children: self.awaits_children,
            awaits: self.awaits,
            secrets: self.secrets,
            digest,
            ..document
        }))
    }
}

/// Reads an object of towline's own group that `parent` rendered. The id is `None` if it cannot be made out.
pub(crate) fn read_child(object: &Object, parent: &Document) -> (Option<DocumentId>, Read) {
    let subject = format!("{}/{}", object.kind.name(), object.name);
    let mut item = Item::rendered(object.value(), &object.origin, subject);
    let refusal = inherit(&mut item.value, parent).err().map(|message| vec![item.diagnostic(&[], message)]);
    let only_syncs = item.diagnostic(&[], "only a ManifestSync can be a child; move it to where the globs find it");
    if object.kind.name() != "ManifestSync" {
        return (None, Err(vec![only_syncs]));
    }
    let Some(parsed) = parse_document(item) else {
        return (None, Err(vec![only_syncs]));
    };
    let read = refusal.map_or(parsed.read, Err).map_err(|found| scrubbed(found, object.secrets()));
    let complete = |mut document: Arc<Document>| {
        if let Some(document) = Arc::get_mut(&mut document) {
            document.secrets = object.secrets().with_normalized_urls();
            document.secrets.extend(&parent.secrets);
            document.keep_when_removed |= !matches!(object.rules.prune, PruneRule::Guarded | PruneRule::Allow);
        }
        document
    };
    (parsed.id, read.map(complete))
}

/// A child reads its parent's source unless it names one, and has no more rights than its parent.
fn inherit(child: &mut Value, parent: &Document) -> Result<(), String> {
    // Its children have all its fields already.
    if parent.for_each().is_some() {
        return Ok(());
    }
    let inherited = &parent.item.value["spec"];
    let Some(spec) = child.get_mut("spec").filter(|spec| spec.is_object()) else { return Ok(()) };
    if !spec["destRepo"].is_null() {
        return Err("spec.destRepo: a child cannot hydrate; move it to where the globs find it".into());
    }
    let sources = ["sourceRepo", "sourceCopies"];
    let has_source = sources.iter().any(|field| !spec[field].is_null()) || spec["sourcePath"].is_null();
    for field in sources {
        if !has_source && !inherited[field].is_null() {
            spec[field] = inherited[field].clone();
        }
    }
    let Some(account) = inherited["serviceAccount"].as_str() else { return Ok(()) };
    if !spec["clusters"].is_null() {
        return Err(format!("spec.clusters: {} runs as {account} in the home cluster alone; remove this", parent.id));
    }
    if !spec["serviceAccount"].is_null() && spec["serviceAccount"] != account {
        return Err(format!("spec.serviceAccount: its parent {} runs as {account}; name that, or none", parent.id));
    }
    spec["serviceAccount"] = account.into();
    Ok(())
}

fn scrubbed(mut diagnostics: Vec<Diagnostic>, secrets: &Secrets) -> Vec<Diagnostic> {
    for diagnostic in &mut diagnostics {
        diagnostic.message = secrets.scrub(&diagnostic.message);
    }
    diagnostics
}
