//! The owner references and annotations that make an object a member of a ReplicaSet: writing and reading them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    document::{API_VERSION, ReplicaSet},
    kinds::replica_set::planner::{Member, MemberPhase, Ownership},
    model::{
        Digest, Labels, MemberKind, RecordName, Selector,
        health::condition,
        json::{items, text},
        marks::{OWNER_LABEL, PruneRule, RECORD_ANNOTATION},
    },
};

const TEMPLATE_ANNOTATION: &str = "towline.dev/template";

pub(super) fn hash(text: &str) -> u64 {
    Digest::of([text]).short()
}

/// The hash is stored on members, so a change to how it is made would roll them all.
pub(super) fn template_hash(spec: &ReplicaSet) -> u64 {
    let template = &spec.template;
    let metadata = &spec.template.metadata;
    let names = [&metadata.name, &metadata.generate_name];
    let mut content = json!([template.kind.name(), names, metadata.labels, metadata.annotations, template.spec]);
    content.sort_all_objects();
    hash(&content.to_string())
}

/// A member's owner references: its record and its Namespace. The second keeps the garbage collector off a member
/// whose record is deleted, which a finalizer would not.
pub(super) fn owners(record: &RecordName, record_uid: &str, namespace: &Value) -> [Value; 2] {
    let name = &namespace["metadata"]["name"];
    let uid = &namespace["metadata"]["uid"];
    let record = record.to_string();
    [
        json!({"apiVersion": API_VERSION, "kind": "SyncRecord", "name": record, "uid": record_uid, "controller": true}),
        json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}),
    ]
}

pub(super) fn new_member(spec: &ReplicaSet, document_name: &str, record: &RecordName, owners: &[Value]) -> Value {
    let template = &spec.template;
    let metadata = &spec.template.metadata;
    let prefix = match (&metadata.name, &metadata.generate_name) {
        (None, Some(prefix)) => prefix.clone(),
        (name, _) => format!("{}-", name.as_deref().unwrap_or(document_name).trim_end_matches('-')),
    };
    let mut annotations = metadata.annotations.clone();
    annotations.insert(RECORD_ANNOTATION.into(), record.to_string());
    annotations.insert(TEMPLATE_ANNOTATION.into(), format!("{:016x}", template_hash(spec)));
    json!({
        "apiVersion": template.kind.api_version(),
        "kind": template.kind.name(),
        "metadata": {
            "generateName": prefix, "labels": metadata.labels, "annotations": annotations, "ownerReferences": owners,
        },
        "spec": template.spec,
    })
}

/// A merge patch that adopts a member; or, with no record and no owners, releases it.
pub(super) fn ownership_patch(member: &Member, record: Option<&RecordName>, owners: &[Value]) -> Value {
    json!({"metadata": {
        "resourceVersion": member.version.to_string(),
        "annotations": {RECORD_ANNOTATION: record.map(RecordName::to_string)},
        "ownerReferences": member.co_owners.iter().chain(owners).collect::<Vec<_>>(),
    }})
}

/// Reads Pods and virtual machines into `Member`s, from the point of view of one ReplicaSet.
#[derive(Clone, Debug)]
pub(super) struct MemberReader {
    pub record: String,
    /// Removed ReplicaSets, whose members it may take over.
    pub predecessors: BTreeSet<RecordName>,
    /// `None` if the document is not known. Every member then matches, and nothing else.
    pub selector: Option<Selector>,
}

impl MemberReader {
    pub fn read(&self, kind: MemberKind, object: &Value) -> Member {
        let metadata = &object["metadata"];
        let ownership = self.ownership(metadata);
        let owners = items(&metadata["ownerReferences"]);
        let is_co_owner = |owner: &&Value| {
            ownership != Ownership::Foreign
                && !self.is_record(owner)
                && !self.is_predecessor(owner)
                && !is_namespace(owner)
        };
        Member {
            kind,
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            created: text(&metadata["creationTimestamp"]).parse().map_or(0, jiff::Timestamp::as_second),
            ownership,
            matches: self
                .selector
                .as_ref()
                .map_or(matches!(ownership, Ownership::Ours(_)), |s| s.matches(&labels(metadata))),
            phase: phase(object),
            template: u64::from_str_radix(text(&metadata["annotations"][TEMPLATE_ANNOTATION]), 16).ok(),
            // A bad value was most likely meant to protect the member.
            keep: PruneRule::read_with_document(metadata).unwrap_or(PruneRule::Never) > PruneRule::Allow,
            co_owners: owners.iter().filter(is_co_owner).cloned().collect(),
        }
    }

    /// Ownership goes by the record's name, since the record's UID changes when someone deletes it.
    fn ownership(&self, metadata: &Value) -> Ownership {
        let owners = items(&metadata["ownerReferences"]);
        let has_namespace_owner = owners.iter().any(is_namespace);
        let marked = &metadata["annotations"][RECORD_ANNOTATION];
        match owners.iter().find(|owner| owner["controller"] == true) {
            // Another document applies this object, and would only bring it back.
            _ if !metadata["labels"][OWNER_LABEL].is_null() => Ownership::Foreign,
            Some(owner) if self.is_record(owner) => {
                Ownership::Ours(has_namespace_owner.then(|| hash(text(&owner["uid"]))))
            }
            Some(owner) if self.is_predecessor(owner) => Ownership::Inheritable,
            Some(_) => Ownership::Foreign,
            // The garbage collector has taken the reference to a deleted record off.
            None if has_namespace_owner && *marked == *self.record => Ownership::Ours(None),
            None => Ownership::Free,
        }
    }

    fn is_record(&self, owner: &Value) -> bool {
        record_named_by(owner) == Some(&self.record)
    }

    fn is_predecessor(&self, owner: &Value) -> bool {
        record_named_by(owner).is_some_and(|name| self.predecessors.contains(&name.into()))
    }
}

fn record_named_by(owner: &Value) -> Option<&str> {
    if text(&owner["apiVersion"]).starts_with("towline.dev/") && owner["kind"] == "SyncRecord" {
        return owner["name"].as_str();
    }
    None
}

/// The record of the ReplicaSet that this object is a member of, even if that record has been deleted.
pub(crate) fn record_of(object: &Value) -> Option<RecordName> {
    let metadata = &object["metadata"];
    let record = RecordName::from(metadata["annotations"][RECORD_ANNOTATION].as_str()?);
    let reader = MemberReader { record: record.to_string(), predecessors: BTreeSet::new(), selector: None };
    let is_member = matches!(reader.ownership(metadata), Ownership::Ours(_)) && metadata["deletionTimestamp"].is_null();
    (is_member && metadata["namespace"] == record.document()?.namespace).then_some(record)
}

fn is_namespace(owner: &Value) -> bool {
    owner["apiVersion"] == "v1" && owner["kind"] == "Namespace"
}

fn labels(metadata: &Value) -> Labels {
    let pairs = metadata["labels"].as_object().into_iter().flatten();
    pairs.map(|(key, value)| (key.clone(), text(value).into())).collect()
}

fn phase(object: &Value) -> MemberPhase {
    let status = &object["status"];
    match text(&status["phase"]) {
        _ if !object["metadata"]["deletionTimestamp"].is_null() => MemberPhase::Terminating,
        "Succeeded" => MemberPhase::Succeeded,
        "Failed" => MemberPhase::Failed,
        _ if condition(status, "Ready")["status"] == "True" => MemberPhase::Ready,
        "" | "Pending" | "Scheduling" | "Scheduled" => MemberPhase::Pending,
        _ => MemberPhase::Unready,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::fixtures::fixture;

    #[test]
    fn a_stored_member_is_still_ours_and_is_not_rolled() {
        let spec: ReplicaSet = serde_json::from_value(fixture("replicaset.yaml")["spec"].take()).unwrap();
        let reader = MemberReader {
            record: "prod.replicaset.default.runner".into(),
            predecessors: BTreeSet::new(),
            selector: Some(spec.selector.clone()),
        };
        let member = reader.read(MemberKind::Pod, &fixture("member.json"));
        assert!(matches!(member.ownership, Ownership::Ours(Some(_))) && member.matches);
        assert_eq!(member.template, Some(template_hash(&spec)));
    }
}
