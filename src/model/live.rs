//! What towline remembers of an object in a cluster, and the watch events that update it.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Health, Kind, ObjectId, RecordName, foreign_marks,
    marks::{
        HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE, HOOK_ANNOTATION, HOOK_RUN_ANNOTATION, LEFT_BY_ANNOTATION, MANAGER,
        OBJECT_ANNOTATION, OWNER_LABEL, PruneRule, RECORD_ANNOTATION, REPAIR_MANAGER, Rules, Wave,
    },
    names::{dns_label, release_name},
    references,
};

/// The marks on an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub label: Arc<str>,
    pub record: RecordName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Live {
    pub uid: Arc<str>,
    pub resource_version: Box<str>,
    /// A hash of the UID, the generation and the fields that towline manages.
    pub managed: u64,
    /// Changes whenever a declared field may have: `managed`, and for kinds with no generation the resourceVersion.
    pub state: u64,
    /// When towline last changed it, in Unix seconds by the cluster's clock, or else 0.
    pub written_at: i64,
    /// Set only where towline's field manager wrote the label, since controllers copy labels, and only where
    /// the marks were not written for another object, since backups copy everything.
    pub owner: Option<Owner>,
    /// Whether the object has `OBJECT_ANNOTATION`.
    pub is_named: bool,
    /// The key of a mark that someone put on it in the cluster, to have it left alone.
    pub suspended_by: Option<&'static str>,
    /// The other managers, each with a hash of its entry.
    pub editors: Box<[(Box<str>, u64)]>,
    pub health: Health,
    pub terminating: bool,
    pub has_finalizers: bool,
    pub wave: Wave,
    pub prune: PruneRule,
    pub prune_with_document: PruneRule,
    /// For a workload, the ConfigMaps and Secrets that its pod template names.
    pub uses: Box<[u64]>,
    pub has_pods: bool,
    /// A Deployment, StatefulSet or DaemonSet that no controller has seen yet, so that it has no Pod to look at.
    pub is_unobserved: bool,
    /// For a claim that is not bound and has no consumer yet, its StorageClass.
    pub unbound_class: Option<Box<str>>,
    pub hook: Option<Box<HookMarks>>,
    pub is_helm_hook: bool,
    /// Whether the object has `LEFT_BY_ANNOTATION`.
    pub is_left_by_helm: bool,
    /// The `Release::id` that Helm's annotations name.
    pub release: Option<Box<str>>,
    pub replicas: Option<i64>,
    pub owns_replicas: bool,
    /// For a placeholder, the objects that it stands for.
    pub members: Option<Arc<Membership>>,
}

/// The values of `HOOK_ANNOTATION` and `HOOK_RUN_ANNOTATION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HookMarks {
    pub manifest: String,
    pub run: String,
}

impl HookMarks {
    /// `None` unless a run's mark is there.
    fn read(metadata: &Value) -> Option<Self> {
        let annotations = &metadata["annotations"];
        let run = annotations[HOOK_RUN_ANNOTATION].as_str()?.into();
        Some(Self { manifest: annotations[HOOK_ANNOTATION].as_str().unwrap_or_default().into(), run })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Membership {
    pub count: usize,
    /// The first members: as many as a record lists.
    pub first: Vec<ObjectId>,
}

impl FromIterator<ObjectId> for Membership {
    fn from_iter<T: IntoIterator<Item = ObjectId>>(ids: T) -> Self {
        let mut ids = ids.into_iter();
        let first: Vec<_> = ids.by_ref().take(100).collect();
        Self { count: first.len() + ids.count(), first }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The entries of `metadata.managedFields`.
pub(crate) fn managers(object: &Value) -> &[Value] {
    object["metadata"]["managedFields"].as_array().map_or(&[], Vec::as_slice)
}

fn unbound_class(kind: &Kind, claim: &Value) -> Option<Box<str>> {
    if kind.as_str() != Kind::CLAIM || claim["status"]["phase"] != "Pending" {
        return None;
    }
    let has_consumer = claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string();
    if has_consumer || claim["spec"]["volumeName"].is_string() {
        return None;
    }
    claim["spec"]["storageClassName"].as_str().map(Box::from)
}

fn release_of(annotations: &Value) -> Option<Box<str>> {
    let namespace = annotations[HELM_RELEASE_NAMESPACE].as_str()?;
    let name = annotations[HELM_RELEASE_NAME].as_str()?;
    // Anyone who may edit the object can write them, and they become a part of a path.
    (dns_label(namespace).is_ok() && release_name(name).is_ok()).then(|| format!("{namespace}/{name}").into())
}

impl Live {
    /// `object` may be whole, or only its metadata.
    pub fn read(kind: &Kind, object: &Value) -> (ObjectId, Self) {
        let metadata = &object["metadata"];
        let text = |key: &str| metadata[key].as_str().unwrap_or_default();
        let entries = managers(object)
            .iter()
            .filter(|entry| entry["subresource"] != "status" && entry["manager"] != REPAIR_MANAGER);
        let (ours, others): (Vec<_>, Vec<_>) = entries.partition(|entry| entry["manager"] == MANAGER);
        let owns =
            |path: &[&str]| ours.iter().any(|e| path.iter().fold(&e["fieldsV1"], |set, key| &set[key]).is_object());
        let id = ObjectId::new(kind.clone(), text("namespace"), text("name"));
        let marked_for = metadata["annotations"][OBJECT_ANNOTATION].as_str();
        let is_copy = marked_for.is_some_and(|name| name != id.qualified_name());
        let mut owner = None;
        if let Some(label) = metadata["labels"][OWNER_LABEL].as_str()
            && owns(&["f:metadata", "f:labels", "f:towline.dev/owner"])
            && !is_copy
        {
            let record = metadata["annotations"][RECORD_ANNOTATION].as_str().unwrap_or_default();
            owner = Some(Owner { label: label.into(), record: record.into() });
        }
        // A mark that towline itself applied came from git, and git decides whether it stays.
        let is_from_git =
            |key: &str| ["f:annotations", "f:labels"].iter().any(|map| owns(&["f:metadata", map, &format!("f:{key}")]));
        let pod_counts = ["replicas", "currentNumberScheduled"].map(|count| object["status"][count].as_i64());
        let generation = metadata["generation"].as_i64().filter(|generation| *generation > 0);
        let managed = hash((text("uid"), generation, &ours));
        let times = ours.iter().filter_map(|entry| entry["time"].as_str()?.parse().ok());
        let live = Self {
            uid: text("uid").into(),
            resource_version: text("resourceVersion").into(),
            managed,
            state: if generation.is_some() { managed } else { hash((managed, text("resourceVersion"))) },
            written_at: times.map(jiff::Timestamp::as_second).max().unwrap_or(0),
            owner,
            is_named: marked_for.is_some(),
            suspended_by: foreign_marks::suspending_key(metadata).filter(|key| !is_from_git(key)),
            editors: others.iter().filter_map(|entry| Some((entry["manager"].as_str()?.into(), hash(entry)))).collect(),
            health: Health::of(kind, object),
            terminating: !metadata["deletionTimestamp"].is_null(),
            has_finalizers: metadata["finalizers"].is_array(),
            // Only a hand edit gets a bad value this far. Its wave then only orders a delete, and its
            // prune rule was most likely meant to protect it.
            wave: Wave::read(metadata).unwrap_or_default(),
            prune: PruneRule::read(metadata).unwrap_or(PruneRule::Never),
            prune_with_document: PruneRule::read_with_document(metadata).unwrap_or(PruneRule::Never),
            uses: references(object, &id.namespace),
            has_pods: pod_counts.into_iter().flatten().any(|count| count > 0),
            is_unobserved: kind.group() == "apps" && object["status"]["observedGeneration"].is_null(),
            unbound_class: unbound_class(kind, object),
            hook: HookMarks::read(metadata).map(Box::new),
            is_helm_hook: metadata["annotations"][super::hook::HELM].is_string(),
            is_left_by_helm: metadata["annotations"][LEFT_BY_ANNOTATION].is_string(),
            release: release_of(&metadata["annotations"]),
            replicas: object["spec"]["replicas"].as_i64(),
            owns_replicas: owns(&["f:spec", "f:replicas"]),
            members: None,
        };
        (id, live)
    }

    pub fn placeholder(owner: Owner, version: u64, health: Health, members: Membership) -> Self {
        Self {
            uid: owner.label.clone(),
            resource_version: version.to_string().into(),
            managed: 0,
            state: 0,
            written_at: 0,
            owner: Some(owner),
            is_named: true,
            suspended_by: None,
            editors: [].into(),
            health,
            terminating: false,
            has_finalizers: false,
            wave: Wave::default(),
            prune: PruneRule::default(),
            prune_with_document: PruneRule::default(),
            uses: [].into(),
            has_pods: false,
            is_unobserved: false,
            unbound_class: None,
            hook: None,
            is_helm_hook: false,
            is_left_by_helm: false,
            release: None,
            replicas: None,
            owns_replicas: false,
            members: Some(members.into()),
        }
    }

    pub fn is_protected_as(&self, rules: &Rules) -> bool {
        self.prune == rules.prune && self.prune_with_document == rules.prune_with_document
    }

    /// How many objects its deletion counts as.
    pub fn weight(&self) -> usize {
        self.members.as_ref().map_or(1, |members| members.count)
    }

    /// Orders the versions of one object. An aggregated server may use versions that cannot be ordered.
    pub fn age(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}

/// One step of a list and watch.
#[derive(Debug)]
pub(crate) enum Change<T> {
    /// The whole collection: what is not in it is gone.
    Listed(Vec<T>),
    Seen(T),
    /// Deleted, or no longer matching the watch's selector.
    Gone(T),
    /// Changes may be missed until the next `Listed` or `Resumed`.
    Interrupted,
    /// The changes that were missed since `Interrupted` or `Lost` have been reported. It never comes before `Listed`.
    Resumed,
    /// Still interrupted after several tries.
    Lost(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The server said no, and will again until something changes.
    Refused,
    /// Only the update is refused: a new object like this would be accepted.
    Immutable,
    /// The namespace, kind or object is not there.
    Missing,
    /// Nothing was written, and soon it may work.
    Transient,
    /// No answer, so the write may have happened.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub cause: Cause,
    pub message: String,
}
