//! Which nodes a NodePool would change, by dry runs.

use serde_json::{Value, json};

use super::{
    controller,
    planner::{ANNOTATION, Pool},
};
use crate::{
    cluster::{Api, ApiError, Query},
    document::{NodePool, Spec},
    kinds::behavior::{DiffContext, Differences, wrong_kind},
    model::{Action, Difference, ObjectId, json::items},
    sys::net::encode,
};

pub(super) async fn diff(context: &DiffContext<'_>) -> Differences {
    let document = &context.render_result.document;
    let Spec::NodePool(spec) = &document.spec else { return Err(wrong_kind(document).to_string()) };
    let pool = Pool { name: document.id.name.clone(), record: context.record.clone() };
    context.with_spec_change(nodes(context.api, &pool, spec).await)
}

async fn nodes(api: &Api, pool: &Pool, spec: &NodePool) -> Result<Vec<Difference>, ApiError> {
    let list = api.get("/api/v1/nodes").await?;
    let desired = controller::desired_attributes(spec);
    let mut differences = Vec::new();
    for node in items(&list["items"]) {
        let Some((name, patch)) = pool.patch_for(&desired, node) else { continue };
        let after = api.merge(&format!("/api/v1/nodes/{}", encode(&name)), &patch, Query::DRY_RUN).await?;
        let change = Difference::new(ObjectId::new("Node".into(), "", &name), Action::Change, None);
        differences.push(Difference { before: attributes(node), after: attributes(&after), ..change });
    }
    Ok(differences)
}

/// A node's labels, annotations and taints, without towline's own annotation.
fn attributes(node: &Value) -> Value {
    let mut annotations = node["metadata"]["annotations"].clone();
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove(ANNOTATION);
    }
    json!({
        "metadata": {"labels": node["metadata"]["labels"], "annotations": annotations},
        "spec": {"taints": node["spec"]["taints"]},
    })
}
