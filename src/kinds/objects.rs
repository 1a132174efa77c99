//! What each kind of document wants. One module a kind.

use std::sync::Arc;

use serde_json::json;

use super::{image, managed_service, virtual_kubelet};
use crate::{
    document::{API_VERSION, Document, Spec},
    model::{Diagnostic, Digest, Labels, Object, Origin, json::remove},
    render::{self, RenderContext, Rendered},
};

pub(super) fn objects(context: &RenderContext) -> Rendered {
    let document = context.document;
    match &document.spec {
        Spec::ManifestSync(spec) => render::render(context, spec),
        Spec::ManagedService(spec) => Ok(vec![object(document, &managed_service::manifest(&document.id, spec))?]),
        Spec::VirtualKubelet(spec) => {
            let manifests = virtual_kubelet::objects::manifests(&document.id, spec);
            manifests.iter().map(|manifest| object(document, manifest)).chain([placeholder(document)]).collect()
        }
        Spec::Image(spec) => Ok(vec![image::objects::placeholder(context, spec)?]),
        Spec::NodePool(_) | Spec::ReplicaSet(_) => Ok(vec![placeholder(document)?]),
    }
}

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

/// What the planner keeps in place of all that the document's controller keeps.
pub(super) fn placeholder(document: &Document) -> Result<Arc<Object>, Vec<Diagnostic>> {
    let (id, mut spec) = (&document.id, document.item.value["spec"].clone());
    ["paused", "dependsOn"].iter().for_each(|key| drop(remove(&mut spec, "", key)));
    let metadata = json!({"name": id.name, "namespace": id.namespace});
    object(document, &json!({"apiVersion": API_VERSION, "kind": id.kind.name(), "metadata": metadata, "spec": spec}))
}

/// It changes with the files, and not with a commit that leaves them as they are.
pub(super) fn hydrating_placeholder(document: &Document, files: Digest) -> Result<Arc<Object>, Vec<Diagnostic>> {
    let mut value = placeholder(document)?.value();
    value["files"] = files.to_string().into();
    object(document, &value)
}
