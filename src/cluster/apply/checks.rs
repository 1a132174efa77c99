//! The dry runs that come before an object is deleted to be created again, and that tell why an update is refused.

use serde_json::Value;

use super::applier::Applier;
use crate::{
    cluster::{ApiError, Query, body, fields},
    model::Cause,
};

/// Adds the other managers to the error of a manifest that is valid by itself, and
/// clashes with a field that git does not have.
pub(super) fn naming_editors(mut error: ApiError, live: &Value) -> ApiError {
    let editors = fields::editors(live).join(", ");
    if !editors.is_empty() {
        error.message += &format!("; it clashes with a field set by {editors}: remove that with kubectl edit");
    }
    error
}

impl Applier<'_> {
    /// Whether an update would pass. If so, nothing immutable has changed, and
    /// the manifest only clashes with what someone added.
    pub async fn could_replace(&self, mut body: Value, live: &Value) -> Result<bool, ApiError> {
        body::mark(&mut body, self.request);
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match self.api.replace(&self.path, &body, Query::DRY_RUN).await {
            Err(error) if error.code == 422 => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Nothing is replaced or deleted for a manifest that the server would not create either.
    pub async fn check_creatable(&self, live: &Value) -> Result<(), ApiError> {
        let mut body = self.body.clone();
        body::mark(&mut body, self.request);
        if self.request.id.kind.as_str() == "Service" {
            body::omit_allocated(&mut body, live);
            self.check_addresses(&body).await?;
        }
        let collection = self.request.resource.collection(&self.request.id.namespace);
        match self.api.dry_run_create(&collection, &body).await {
            Err(error) if error.code == 409 => Ok(()),
            other => other.map(drop),
        }
    }

    /// A server that keeps IPAddress objects does not look at them in a dry run.
    async fn check_addresses(&self, service: &Value) -> Result<(), ApiError> {
        for address in body::addresses(service) {
            if self.api.find(&format!("/apis/networking.k8s.io/v1/ipaddresses/{address}")).await?.is_some() {
                return Err(ApiError::new(
                    422,
                    Cause::Refused,
                    format!("another Service has the cluster IP {address}"),
                ));
            }
        }
        Ok(())
    }
}
