//! Helpers for the kinds that make their objects from the document alone.

use std::sync::Arc;

use serde_json::json;

use crate::{
    document::{API_VERSION, COMMON_FIELDS, Document},
    model::{Diagnostic, Labels, Object, Origin, json::remove},
};

/// An object that is made from the document alone.
pub(super) fn object(document: &Document, value: &serde_json::Value) -> Result<Arc<Object>, Vec<Diagnostic>> {
    let origin = Origin { path: document.item.path.clone(), position: Some(document.item.position()) };
    Object::new(value, origin).map(Arc::new).map_err(|malformed| vec![document.item.diagnostic(&[], malformed.message)])
}

/// An object's `metadata`, with no name and no empty map.
pub(super) fn metadata(labels: &Labels, annotations: &Labels) -> serde_json::Value {
    let maps = [("labels", labels), ("annotations", annotations)].into_iter().filter(|(_, map)| !map.is_empty());
    maps.map(|(field, map)| (field, json!(map))).collect()
}

/// The one object that the planner sees in place of all that the document's controller manages.
pub(super) fn placeholder(document: &Document) -> Result<Arc<Object>, Vec<Diagnostic>> {
    let id = &document.id;
    let mut spec = document.item.value["spec"].clone();
    for field in COMMON_FIELDS {
        remove(&mut spec, "", field);
    }
    let metadata = json!({"name": id.name, "namespace": id.namespace});
    object(document, &json!({"apiVersion": API_VERSION, "kind": id.kind.name(), "metadata": metadata, "spec": spec}))
}
