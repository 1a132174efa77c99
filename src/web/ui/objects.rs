//! The live manifest, Events and logs of an object in a document's tree.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Clusters,
    failure::{Answer, Failure},
    mask,
};
use crate::{
    cluster::{Connection, read_log},
    model::{
        Kind, ObjectId, Secrets,
        json::{items, text},
        marks::RECORD_ANNOTATION,
        pod_template, used_by_pod,
    },
    sys::net::encode,
    tree::{self, Node, POD},
    yaml,
};

const MOST_EVENTS_READ: usize = 1000;
const MOST_EVENTS: usize = 100;

#[derive(Deserialize)]
pub(super) struct Subject {
    record: String,
    cluster: String,
    kind: Kind,
    #[serde(default)]
    namespace: String,
    name: String,
    #[serde(default)]
    container: String,
    #[serde(default)]
    previous: bool,
}

type Asked = Result<Query<Subject>, QueryRejection>;

/// An object, and what is needed to mask it and what is said about it.
struct Inspected {
    connection: Connection,
    id: ObjectId,
    object: Value,
    secrets: Secrets,
    /// It, or an owner whose template it copies, may hold a secret in any field.
    is_doubtful: bool,
    /// What it takes values from, and the user may not read.
    unreadable: Vec<String>,
}

pub(super) async fn manifest(State(clusters): State<Arc<Clusters>>, asked: Asked) -> Answer {
    let Inspected { object, secrets, is_doubtful, .. } = inspect(&clusters, &asked?.0).await?;
    let why = "# Its values are masked: it or an owner holds a secret value, or that cannot be ruled out.\n";
    let yaml = yaml::write(&mask::manifest(object, &secrets, is_doubtful));
    Ok(Json(json!({"text": format!("{}{yaml}", if is_doubtful { why } else { "" })})))
}

pub(super) async fn events(State(clusters): State<Arc<Clusters>>, asked: Asked) -> Answer {
    let found = inspect(&clusters, &asked?.0).await?;
    let namespace = if found.id.namespace.is_empty() { "default" } else { &found.id.namespace };
    let fields = encode(&format!("involvedObject.uid={}", text(&found.object["metadata"]["uid"])));
    let path =
        format!("/api/v1/namespaces/{}/events?limit={MOST_EVENTS_READ}&fieldSelector={fields}", encode(namespace));
    let list = found.connection.api.get(&path).await.map_err(|error| Failure::of("list the Events", &error))?;
    let mut events: Vec<_> = items(&list["items"]).iter().collect();
    events.sort_by_cached_key(|event| std::cmp::Reverse(last_seen(event)));
    let mut shown = Vec::new();
    for event in events.into_iter().take(MOST_EVENTS) {
        shown.push(json!({
            "time": last_seen(event),
            "warning": event["type"] == "Warning",
            "reason": found.secrets.scrub(text(&event["reason"])),
            "note": found.secrets.scrub(text(&event["message"])),
            "count": event["series"]["count"].as_u64().or(event["count"].as_u64()).unwrap_or(1),
        }));
    }
    Ok(found.with_note(json!({"events": shown})))
}

fn last_seen(event: &Value) -> Option<Timestamp> {
    let places = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    places.iter().find_map(|place| event.pointer(place)?.as_str()?.parse().ok())
}

pub(super) async fn logs(State(clusters): State<Arc<Clusters>>, asked: Asked) -> Answer {
    let Query(subject) = asked?;
    if subject.kind.as_str() != POD {
        return Err(Failure::new(StatusCode::BAD_REQUEST, "only a Pod has logs"));
    }
    let found = inspect(&clusters, &subject).await?;
    let pod = path(&found.connection, &found.id)?;
    match read_log(&found.connection.api, &pod, &subject.container, subject.previous).await {
        Ok(log) => Ok(found.with_note(json!({"text": found.secrets.scrub(&log)}))),
        Err(mut error) => {
            error.message = found.secrets.scrub(&error.message);
            Err(Failure::of("read the log", &error))
        }
    }
}

impl Inspected {
    fn with_note(&self, mut body: Value) -> Json<Value> {
        if !self.unreadable.is_empty() {
            let names = self.unreadable.join(", ");
            body["note"] = format!("Values from {names} cannot be masked here, since you may not read them.").into();
        }
        Json(body)
    }
}

async fn inspect(clusters: &Clusters, subject: &Subject) -> Result<Inspected, Failure> {
    let (record, connection) = clusters.of_record(&subject.record, &subject.cluster).await?;
    let id = ObjectId::new(subject.kind.clone(), &subject.namespace, &subject.name);
    let tree = tree::read(&connection.api, &connection.api_resources, &record, &subject.cluster).await;
    let tree = tree.map_err(Failure::unavailable)?;
    let Some(owners) = owners(&tree.objects, &id) else {
        let gaps: String = tree.gaps.iter().map(|gap| format!("; {gap}")).collect();
        return Err(Failure::new(StatusCode::NOT_FOUND, format!("{id} is not in the tree of {}{gaps}", record.name)));
    };
    let object = connection.api.get(&path(&connection, &id)?).await;
    let object = object.map_err(|error| Failure::of(&format!("read {id}"), &error))?;
    let pod = if id.kind.as_str() == POD { &object["spec"] } else { pod_template(&object) };
    let used = used_by_pod(pod, &id.namespace);

    let mut secrets = mask::secrets_of(&object);
    let metadata = &object["metadata"];
    let is_copy =
        metadata["annotations"][RECORD_ANNOTATION].is_null() && !items(&metadata["ownerReferences"]).is_empty();
    let mut is_doubtful = mask::is_doubtful(&object) || (is_copy && owners.is_empty());
    let mut unreadable = Vec::new();
    let related: Vec<_> = owners.iter().chain(&used).collect();
    let paths = related.iter().map(|id| path(&connection, id)).collect::<Result<Vec<_>, _>>()?;
    let answers = futures::future::join_all(paths.iter().map(|path| connection.api.find(path))).await;
    for (other, answer) in related.into_iter().zip(answers) {
        let found = match answer {
            Ok(found) => found,
            Err(error) if error.code == 403 => {
                unreadable.push(other.to_string());
                None
            }
            Err(error) => return Err(Failure::of(&format!("read {other}, whose values must be masked"), &error)),
        };
        is_doubtful |= owners.contains(other) && found.as_ref().is_none_or(mask::is_doubtful);
        secrets.extend(&found.as_ref().map(mask::secrets_of).unwrap_or_default());
    }
    if is_doubtful {
        // It may be from an earlier template, with values that its owner no longer has.
        secrets.extend(&mask::all_values(&object));
    }
    Ok(Inspected { connection, id, object, secrets, is_doubtful, unreadable })
}

/// The objects above `id` in the tree. `None` if it is not there.
fn owners(nodes: &[Node], id: &ObjectId) -> Option<Vec<ObjectId>> {
    for node in nodes {
        let own = ObjectId::new(node.kind.clone(), &node.namespace, &node.name);
        if own == *id {
            return Some(Vec::new());
        }
        if let Some(mut above) = owners(&node.children, id) {
            above.push(own);
            return Some(above);
        }
    }
    None
}

fn path(connection: &Connection, id: &ObjectId) -> Result<String, Failure> {
    match connection.api_resources.preferred(&id.kind) {
        Some(resource) if !id.kind.is_placeholder() => {
            Ok(format!("{}/{}", resource.collection(&encode(&id.namespace)), encode(&id.name)))
        }
        _ => Err(Failure::new(StatusCode::NOT_FOUND, format!("the cluster does not serve {}", id.kind))),
    }
}
