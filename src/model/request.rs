//! What the planner asks of a cluster, and what came of it.

use std::sync::Arc;

use super::{Failure, Live, Object, ObjectId, Owner, RecordName, Resource};

#[derive(Debug)]
pub(crate) enum Request {
    Apply(Box<Apply>),
    Remove(Remove),
    /// Read the list of API resources again.
    Discover,
    Probe(Probe),
    /// Look once for towline's marks on the objects of these kinds.
    Survey(Vec<Resource>),
}

/// Does any of these objects exist, whoever made it?
#[derive(Debug)]
pub(crate) struct Probe {
    pub record: RecordName,
    pub release: Arc<str>,
    pub objects: Vec<(Resource, ObjectId)>,
}

#[derive(Debug)]
pub(crate) struct Apply {
    pub id: ObjectId,
    pub resource: Resource,
    pub object: Arc<Object>,
    pub owner: Owner,
    /// `None` if the object is missing, or was never towline's.
    pub live: Option<Live>,
    /// A wanted autoscaler targets the object, whether or not that exists yet.
    pub autoscaled: bool,
    pub creates_namespace: bool,
    pub may_recreate: bool,
    /// Whether to write `OBJECT_ANNOTATION`. An object that was marked without it is not rewritten just to add it.
    pub marks_name: bool,
    /// The UID of a failed Job or Pod that is to be deleted and created again.
    pub rerun: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removal {
    Delete,
    /// Take the marks off and leave the object running.
    Orphan,
}

/// Goes through only if the object is still exactly what the decision saw.
#[derive(Debug)]
pub(crate) struct Remove {
    pub id: ObjectId,
    pub resource: Resource,
    pub uid: Arc<str>,
    pub resource_version: Box<str>,
    pub removal: Removal,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    /// `changed` is set where the object was read before the write, and so compared by content.
    Applied {
        live: Box<Live>,
        changed: Option<bool>,
    },
    /// The delete was accepted; finalizers may still keep the object for a while.
    Deleted,
    Orphaned,
    AlreadyGone,
    Failed(Failure),
}
