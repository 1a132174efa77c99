//! Asking the cluster what an account may do.

use serde_json::json;

use super::{Api, ApiError, Query};

/// Whether whoever `api` writes as may patch this resource in the namespace. The cluster need not serve it.
pub(crate) async fn may_patch(api: &Api, group: &str, plural: &str, namespace: &str) -> Result<bool, ApiError> {
    let attributes = json!({"verb": "patch", "group": group, "resource": plural, "namespace": namespace});
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    let answer = api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review, Query::DRY_RUN).await?;
    Ok(answer["status"]["allowed"] == true)
}
