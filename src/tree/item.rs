//! The little that the tree keeps of a live object.

use serde::Deserialize;
use serde_json::Value;

use super::POD;
use crate::model::{
    Health, Kind, Live, MemberKind, ObjectId, Owner, RecordName, Selector,
    cause::cause_of,
    health::condition,
    json::{items, text},
    marks::{OWNER_LABEL, RECORD_ANNOTATION},
    was_decrypted,
};

pub(super) const NODE: &str = "Node";
pub(super) const REPLICA_SET: &str = "ReplicaSet.apps";

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub id: ObjectId,
    pub uid: String,
    /// The UIDs in its owner references.
    pub owners: Vec<String>,
    /// Its marks, unless they are copies.
    pub marks: Option<Owner>,
    /// The record of the towline ReplicaSet that it is a member of.
    pub member_of: Option<RecordName>,
    pub health: Health,
    /// Whether the reason in `health` is a controller's text, which may quote the spec.
    pub quotes_status: bool,
    pub cause: Option<String>,
    pub containers: Vec<String>,
    /// Selects the objects that it may own. Empty if it does not say.
    pub selector: String,
    /// Whether a controller has written a status.
    pub has_status: bool,
    /// A ReplicaSet that wants no Pod and has none.
    pub is_empty: bool,
    pub was_decrypted: bool,
    /// The newest revision of a StatefulSet or a DaemonSet, or that of one of their Pods.
    pub revision: Option<String>,
}

impl Item {
    pub fn read(kind: &Kind, object: &Value) -> Self {
        let (id, live) = Live::read(kind, object);
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let status = &object["status"];
        let is_machine = kind.as_str() == NODE || *kind == MemberKind::VirtualMachineInstance.resource().kind;
        let health = match live.health {
            _ if live.terminating => Health::Progressing("it is being deleted".into()),
            // For other kinds, having no condition counts as ready.
            Health::Ready if is_machine && condition(status, "Ready").is_null() => {
                Health::Progressing("it has not reported that it is ready".into())
            }
            health => health,
        };
        let quotes_status = health.quotes(status);
        let cause = if health == Health::Ready { None } else { cause_of(kind, object) };
        let mut containers = Vec::new();
        if kind.as_str() == POD {
            let all = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
            containers.extend(all.map(|container| text(&container["name"]).to_owned()));
        }
        Self {
            uid: live.uid.to_string(),
            owners: items(&metadata["ownerReferences"]).iter().map(|owner| text(&owner["uid"]).into()).collect(),
            marks: live.owner,
            member_of: member_of(metadata),
            health,
            quotes_status,
            cause,
            containers,
            selector: Selector::deserialize(&spec["selector"]).map(|it| it.to_string()).unwrap_or_default(),
            has_status: status.is_object(),
            is_empty: kind.as_str() == REPLICA_SET && live.replicas == Some(0) && !live.has_pods,
            was_decrypted: was_decrypted(object),
            revision: revision_of(kind, object),
            id,
        }
    }
}

fn revision_of(kind: &Kind, object: &Value) -> Option<String> {
    let labels = &object["metadata"]["labels"];
    let revision = match kind.as_str() {
        "StatefulSet.apps" => &object["status"]["updateRevision"],
        "DaemonSet.apps" => &object["metadata"]["annotations"]["deprecated.daemonset.template.generation"],
        // A DaemonSet's Pod has both labels.
        POD => labels.get("pod-template-generation").unwrap_or(&labels["controller-revision-hash"]),
        _ => return None,
    };
    revision.as_str().map(String::from)
}

/// A member whose record was deleted has lost its controller, and still has its Namespace as an owner.
fn member_of(metadata: &Value) -> Option<RecordName> {
    let owners = items(&metadata["ownerReferences"]);
    let name = match owners.iter().find(|owner| owner["controller"] == true) {
        _ if !metadata["labels"][OWNER_LABEL].is_null() => return None,
        Some(owner) if owner["kind"] == "SyncRecord" => &owner["name"],
        None if owners.iter().any(|owner| owner["kind"] == Kind::NAMESPACE) => {
            &metadata["annotations"][RECORD_ANNOTATION]
        }
        _ => return None,
    };
    name.as_str().map(RecordName::from)
}
