//! The objects that a ManifestSync holds in `manifests`.

use serde_json::Value;

use super::{
    RenderContext, Rendered,
    kustomize::Wrapper,
    overlaid::overlay_key,
    overlay::{self, Built, Variables},
};
use crate::{
    document::ManifestSync,
    model::{Digest, Origin},
};

pub(super) fn objects<'a>(context: &'a RenderContext<'a>, spec: &ManifestSync, values: &[Value]) -> Rendered {
    let item = &context.document.item;
    let mut manifests = Vec::new();
    for (index, value) in values.iter().enumerate() {
        let message = format!("spec.manifests[{index}]: it is no object; give it an apiVersion and a kind");
        let diagnostic = item.diagnostic(&["spec".into(), "manifests".into(), index.into()], message);
        if !value["apiVersion"].is_string() || !value["kind"].is_string() {
            return Err(vec![diagnostic]);
        }
        let origin = Origin { path: item.path.clone(), position: diagnostic.position };
        manifests.push(Built { value: value.clone(), text: None, origin, source: None, piece: None });
    }
    context.part(
        Digest::of([Value::from(values).to_string(), item.origin().to_string(), overlay_key(context, spec)]),
        || {
            let variables = Variables::read(context, spec)?;
            if !spec.edits().is_empty() {
                manifests = Wrapper::new(context, spec, &spec.edits(), &[])?.apply(&manifests)?;
            }
            overlay::objects(context, spec, &variables, manifests)
        },
    )
}
