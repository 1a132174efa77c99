//! What a controller would change, for `diff`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{ControllerStatus, node_pool};
use crate::{
    cluster::{Api, ApiError, Query},
    document::{Document, NodePool, ReplicaSet, Spec},
    kinds::{RenderResult, hydration::publish::Publisher, image::build::Build, node_pool::planner::Pool},
    model::{Action, Difference, Object, ObjectId, Origin, RecordName, json::items},
    render::RenderEnv,
    sys::net::encode,
    yaml,
};

/// `status` is what the controller says while it only observes.
pub(crate) async fn plan(
    api: &Api,
    record: &RecordName,
    document: &Document,
    status: &ControllerStatus,
) -> Result<Vec<Difference>, String> {
    let planned = match &document.spec {
        Spec::ReplicaSet(spec) => members(api, document, spec, status).await,
        Spec::NodePool(spec) => {
            nodes(api, &Pool { name: document.id.name.clone(), record: record.clone() }, spec).await
        }
        _ => Ok(Vec::new()),
    };
    planned.map_err(|error| document.item.diagnostic(&[], format!("{}: {error}", document.id)).to_string())
}

pub(crate) async fn plan_build(build: &Build<'_>, document: &Document) -> Result<Vec<Difference>, String> {
    let digest = build.digest().await.map_err(|why| document.diagnostic("image", why).to_string())?;
    let note = format!("{} is built and pushed", build.reference());
    Ok(Vec::from_iter(digest.is_none().then(|| Difference::new(document.id.placeholder(), Action::Create, Some(note)))))
}

/// What a pull request would change, by object where a file holds one.
pub(crate) async fn plan_hydration(
    env: &Arc<RenderEnv>,
    render_result: &RenderResult,
) -> Result<Vec<Difference>, String> {
    let changes = Publisher::new(env.clone()).plan(render_result.request()).await.map_err(|problem| problem.message)?;
    let difference = |(path, sides): (String, [Option<Vec<u8>>; 2])| {
        let action = match &sides {
            [None, _] => Action::Create,
            [_, None] => Action::Delete,
            _ => Action::Change,
        };
        let read = |bytes: Vec<u8>| Some(yaml::read(&bytes).into_iter().next()?.ok()?.value);
        let [mut before, mut after] = sides.map(|bytes| bytes.and_then(read).unwrap_or_default());
        let origin = Origin { path: path.as_str().into(), position: None };
        let note = Some(format!("in a pull request, as {path}"));
        let Ok(object) = Object::new(if after.is_null() { &before } else { &after }, origin) else {
            return Difference::new(ObjectId::new("File".into(), "", &path), action, note);
        };
        [&mut before, &mut after].into_iter().for_each(|side| object.masked(side));
        let id = ObjectId::new(object.kind.clone(), object.namespace.as_deref().unwrap_or_default(), &object.name);
        Difference { before, after, ..Difference::new(id, action, note) }
    };
    Ok(changes.into_iter().map(difference).collect())
}

async fn members(
    api: &Api,
    document: &Document,
    spec: &ReplicaSet,
    status: &ControllerStatus,
) -> Result<Vec<Difference>, ApiError> {
    let count = |key: &str| status.details.get(key).and_then(Value::as_u64).unwrap_or(0) as usize;
    let (has, updated, wanted) = (count("replicas"), count("updatedReplicas"), spec.replicas());
    let rolls = !document.item.value["spec"]["rollingUpdate"].is_null();
    let then_updated = if rolls { wanted } else { wanted.min(updated + wanted.saturating_sub(has)) };
    if (has, updated) == (wanted, then_updated) {
        return Ok(Vec::new());
    }
    let (template, resource) = (&spec.template, spec.template.kind.resource());
    let metadata = json!({"generateName": format!("{}-", document.id.name), "labels": template.metadata.labels});
    let member = json!({"apiVersion": template.kind.api_version(), "kind": template.kind.name(), "metadata": metadata, "spec": template.spec});
    match api.create(&resource.collection(&encode(&document.id.namespace)), &member, Query::DRY_RUN).await {
        Err(error) if then_updated > updated && !error.lacks_namespace => return Err(error),
        _ => {}
    }
    let census = |all, updated| json!({"members": all, "withThisTemplate": updated});
    let change = Difference::new(document.id.placeholder(), Action::Change, None);
    Ok(vec![Difference { before: census(has, updated), after: census(wanted, then_updated), ..change }])
}

async fn nodes(api: &Api, pool: &Pool, spec: &NodePool) -> Result<Vec<Difference>, ApiError> {
    let (list, wish) = (api.get("/api/v1/nodes").await?, node_pool::controller::wish(spec));
    let attributes = |node: &Value| {
        let mut annotations = node["metadata"]["annotations"].clone();
        annotations.as_object_mut().map(|all| all.remove(crate::kinds::node_pool::planner::ANNOTATION));
        json!({"metadata": {"labels": node["metadata"]["labels"], "annotations": annotations}, "spec": {"taints": node["spec"]["taints"]}})
    };
    let mut differences = Vec::new();
    for node in items(&list["items"]) {
        let Some((name, patch)) = pool.patch_for(&wish, node) else { continue };
        let after = api.merge(&format!("/api/v1/nodes/{}", encode(&name)), &patch, Query::DRY_RUN).await?;
        let change = Difference::new(ObjectId::new("Node".into(), "", &name), Action::Change, None);
        differences.push(Difference { before: attributes(node), after: attributes(&after), ..change });
    }
    Ok(differences)
}
