//! Deleting an object, or letting go of it.

use serde_json::json;

use super::{Api, Query, body::path_of};
use crate::model::{
    Outcome, Removal, Remove,
    marks::{OBJECT_ANNOTATION, OWNER_LABEL, RECORD_ANNOTATION},
};

pub(crate) async fn remove(api: &Api, request: &Remove) -> Outcome {
    let Remove { id, resource, uid, resource_version, removal } = request;
    let path = path_of(resource, id);
    let done = match removal {
        Removal::Delete => api.delete(&path, uid, Some(resource_version)).await.map(|_| Outcome::Deleted),
        Removal::Orphan => {
            let metadata = json!({
                "resourceVersion": resource_version,
                "labels": {OWNER_LABEL: null},
                "annotations": {RECORD_ANNOTATION: null, OBJECT_ANNOTATION: null},
            });
            api.merge(&path, &json!({"metadata": metadata}), Query::WRITE).await.map(|_| Outcome::Orphaned)
        }
    };
    match done {
        Ok(outcome) => outcome,
        // A server that is starting answers 404 for whole kinds too, but then names no object.
        Err(error) if error.is_about_missing(&id.name) => Outcome::AlreadyGone,
        Err(error) => Outcome::Failed(error.scrubbed(api, &path, None).await.failure()),
    }
}
