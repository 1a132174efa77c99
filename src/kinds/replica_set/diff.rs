//! How many members a ReplicaSet would have.

use serde_json::{Value, json};

use crate::{
    cluster::{ApiError, Query},
    document::{ReplicaSet, Spec},
    kinds::behavior::{DiffContext, Differences, wrong_kind},
    model::{Action, Difference},
    sys::net::encode,
};

pub(super) async fn diff(context: &DiffContext<'_>) -> Differences {
    let document = &context.render_result.document;
    let Spec::ReplicaSet(spec) = &document.spec else { return Err(wrong_kind(document).to_string()) };
    context.with_spec_change(members(context, spec).await)
}

async fn members(context: &DiffContext<'_>, spec: &ReplicaSet) -> Result<Vec<Difference>, ApiError> {
    let document = &context.render_result.document;
    let count = |key: &str| context.status.details.get(key).and_then(Value::as_u64).unwrap_or(0) as usize;
    let current = count("replicas");
    let updated = count("updatedReplicas");
    let wanted = spec.replicas();
    // Without a rolling update, only the members that are added get the new template.
    let rolls = !document.item.value["spec"]["rollingUpdate"].is_null();
    let then_updated = if rolls { wanted } else { wanted.min(updated + wanted.saturating_sub(current)) };
    if current == wanted && updated == then_updated {
        return Ok(Vec::new());
    }

    let template = &spec.template;
    let member = json!({
        "apiVersion": template.kind.api_version(),
        "kind": template.kind.name(),
        "metadata": {"generateName": format!("{}-", document.id.name), "labels": template.metadata.labels},
        "spec": template.spec,
    });
    let collection = template.kind.resource().collection(&encode(&document.id.namespace));
    if let Err(error) = context.api.create(&collection, &member, Query::DRY_RUN).await
        && then_updated > updated
        && !error.lacks_namespace
    {
        return Err(error);
    }
    let counts = |all, updated| json!({"members": all, "withThisTemplate": updated});
    let change = Difference::new(document.id.placeholder(), Action::Change, None);
    Ok(vec![Difference { before: counts(current, updated), after: counts(wanted, then_updated), ..change }])
}
