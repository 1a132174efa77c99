//! Creating the objects that are missing, with no marks.

use std::time::Duration;

use serde_json::Value;

use super::{Api, ApiError, Query, body, list::Detail};
use crate::model::{Create, Health, Kind, Object, ObjectId, Resource};

const ESTABLISH_POLL: Duration = Duration::from_millis(50);
const MOST_ESTABLISH_POLLS: u32 = 100;

/// Whether any was missing.
pub(crate) async fn create_missing(api: &Api, request: &Create) -> Result<bool, String> {
    let mut created_paths = Vec::new();
    for object in &request.objects {
        let id = object.id(&request.api_resources, &request.namespace);
        let about = |why: String| format!("{}: {id}: {why}", object.origin);
        let resource = request.api_resources.resource(&id.kind, &object.version);
        let resource =
            resource.ok_or_else(|| about(request.api_resources.explain_missing(&id.kind, &object.version)))?;
        let path = body::path_of(resource, &id);
        match create(api, resource, &id, object).await {
            Ok(true) => created_paths.push((id.kind.clone(), path)),
            Ok(false) => {}
            Err(error) => return Err(about(error.scrubbed(api, &path, Some(object)).await.to_string())),
        }
    }
    // What needs a CRD that is still not established waits for its kind like any object, and says so.
    for (kind, path) in created_paths.iter().filter(|(kind, _)| kind.as_str() == Kind::CRD) {
        for _ in 0..MOST_ESTABLISH_POLLS {
            if !api.get(path).await.is_ok_and(|crd| matches!(Health::of(kind, &crd), Health::Progressing(_))) {
                break;
            }
            tokio::time::sleep(ESTABLISH_POLL).await;
        }
    }
    Ok(!created_paths.is_empty())
}

/// It reads first, since an account that may not create a CRD may still use one that exists.
async fn create(api: &Api, resource: &Resource, id: &ObjectId, object: &Object) -> Result<bool, ApiError> {
    let path = body::path_of(resource, id);
    match api.get_as::<Value>(&path, Detail::Metadata.event_format()).await {
        Err(error) if error.code == 404 => {}
        found => return found.map(|_| false),
    }
    match api.create(&resource.collection(&id.namespace), &body::prepare(object, id).0, Query::WRITE).await {
        Err(error) if error.code == 409 => Ok(false),
        created => created.map(|_| true),
    }
}
