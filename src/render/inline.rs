//! The objects that a ManifestSync holds in `manifests`.

use std::sync::Arc;

use serde_json::Value;

use super::{RenderContext, Rendered, manifests};
use crate::{document::Item, model::Digest};

pub(super) fn objects(context: &RenderContext, values: &[Value]) -> Rendered {
    let document = context.document;
    context.part(Digest::of([Value::from(values).to_string(), document.item.origin().to_string()]), || {
        let mut objects = Vec::new();
        for (index, value) in values.iter().enumerate() {
            let mut origin = document.item.origin();
            origin.position = document.item.diagnostic(&["spec".into(), "manifests".into(), index.into()], "").position;
            let item = Item::rendered(value.clone(), &origin, format!("{}: spec.manifests[{index}]", document.id));
            if value.get("apiVersion").is_none() && value.get("kind").is_none() {
                return Err(vec![item.diagnostic(&[], "it is no object; give it an apiVersion and a kind")]);
            }
            objects.extend(manifests::object(&item).map_err(|diagnostic| vec![diagnostic])?.map(Arc::new));
        }
        Ok(objects)
    })
}
