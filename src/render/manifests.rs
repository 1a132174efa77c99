//! The objects in one YAML or JSON file.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    document::{Dialect, Item, items_among},
    model::{Diagnostic, Object, Origin, foreign_marks::is_not_for_clusters, names::closest},
    yaml::{Expansion, Step},
};

pub(super) fn objects(
    path: &str,
    bytes: &[u8],
    yields_documents: bool,
    expansion: &mut Expansion,
) -> Result<Vec<Arc<Object>>, Vec<Diagnostic>> {
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for item in items_among(path, bytes, expansion) {
        match item.and_then(|item| object(&item, yields_documents)) {
            Ok(object) => objects.extend(object.map(Arc::new)),
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}

/// towline's own documents are passed over, unless they are to become children.
pub(super) fn is_passed_over(value: &Value, yields_documents: bool) -> bool {
    Dialect::of(value).is_some_and(|dialect| !(yields_documents && dialect == Dialect::Towline))
}

pub(super) fn object(item: &Item, yields_documents: bool) -> Result<Option<Object>, Diagnostic> {
    let has = |key: &str| item.value.get(key).is_some();
    if (!has("apiVersion") && !has("kind")) || is_passed_over(&item.value, yields_documents) {
        return Ok(None);
    }
    if let Some(missing) = ["apiVersion", "kind"].into_iter().find(|key| !has(key)) {
        let mut keys = item.value.as_object().into_iter().flat_map(|map| map.keys());
        return Err(match keys.find(|key| closest(key, &[missing]).is_some()) {
            Some(key) => {
                item.key_diagnostic(&[key.as_str().into()], format!("unknown field `{key}`; did you mean `{missing}`?"))
            }
            None => item
                .diagnostic(&[], format!("the object has no `{missing}`; add it, or move the file out of this folder")),
        });
    }
    let origin = Origin { path: item.path.clone(), position: Some(item.position()) };
    let object = Object::new(&item.value, origin);
    // It is never applied, so it need not be valid. If it is, it may be running, and must then be left alone.
    if is_not_for_clusters(&item.value["metadata"]) {
        return Ok(object.ok());
    }
    object.map(Some).map_err(|malformed| {
        item.diagnostic(&malformed.field.into_iter().map(Step::Key).collect::<Vec<_>>(), malformed.message)
    })
}
