//! Following the health of objects for one document.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::Notify;

use super::{Api, Scope, body::path_of, follow, follow_named};
use crate::model::{Change, Health, HealthReading, HealthTarget, HealthWatch, Live, marks::OWNER_LABEL, was_decrypted};

const RETRY: Duration = Duration::from_secs(3);
/// An object that changes all the time is read no more often than this.
const PAUSE: Duration = Duration::from_millis(200);

fn read(watch: &HealthWatch, object: &Value) -> HealthReading {
    let (id, live) = Live::read(&watch.resource.kind, object);
    let mut health = match &watch.exprs {
        _ if live.terminating => Health::Progressing("it is being deleted".into()),
        Some(exprs) => exprs.health_of(object),
        None => live.health,
    };
    // The document has no render of another's object, so it could not mask that one's values.
    if matches!(watch.target, HealthTarget::Other(_))
        && was_decrypted(object)
        && health.quotes(&object["status"])
        && let Health::Progressing(why) | Health::Failed(why) = &mut health
    {
        *why = "its status says why".into();
    }
    HealthReading { id, managed: live.managed, health }
}

/// It never returns.
pub(crate) async fn follow_health(api: Api, watch: HealthWatch, report: impl Fn(Change<HealthReading>)) {
    let mut scope = Scope { resource: watch.resource.clone(), namespace: String::new(), labels: String::new() };
    let id = match &watch.target {
        HealthTarget::Owned(label) => {
            // An expression may read any field.
            scope.resource.has_status = true;
            scope.labels = format!("{OWNER_LABEL}={label}");
            return follow(api, scope, |object| read(&watch, &object), report).await;
        }
        HealthTarget::Other(id) => id,
    };
    // Watches have towline's rights. So this one only says when to read the object, with those of the document.
    scope.resource.has_status = false;
    scope.namespace = id.namespace.to_string();
    let changed = Notify::new();
    let reader = api.acting_as(watch.service_account.as_deref()).reading_as_writer();
    let path = path_of(&watch.resource, id);
    let reads = async {
        loop {
            match reader.find(&path).await {
                Ok(found) => {
                    report(Change::Listed(found.iter().map(|object| read(&watch, object)).collect()));
                    tokio::time::sleep(PAUSE).await;
                    changed.notified().await;
                }
                Err(error) => {
                    report(Change::Lost(error.failure()));
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    };
    tokio::join!(follow_named(api.clone(), scope, Some(&id.name), drop, |_| changed.notify_one()), reads);
}
