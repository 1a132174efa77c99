//! What the planner asks of a cluster, and what came of it.

use std::sync::Arc;

use super::{
    ApiResources, Failure, HookMarks, Live, Object, ObjectId, Owner, RecordName, Release, ReleaseMark, ReleaseStatus,
    Resource,
};

#[derive(Debug)]
pub(crate) enum Request {
    Apply(Box<Apply>),
    Remove(Remove),
    Create(Create),
    /// Read the list of API resources again.
    Discover,
    Probe(Probe),
    Release(Box<ReleaseRequest>),
    /// Look once for towline's marks on the objects of these kinds.
    Survey(Vec<Resource>),
}

/// Create those of these objects that are missing, with no marks.
#[derive(Debug)]
pub(crate) struct Create {
    pub record: RecordName,
    pub objects: Vec<Arc<Object>>,
    /// For those that name none.
    pub namespace: Arc<str>,
    pub api_resources: Arc<ApiResources>,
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
    /// Set if the apply runs a hook.
    pub hook: Option<HookApply>,
    /// Nothing is written, and the outcome is `Outcome::Compared`.
    pub only_compares: bool,
    /// An object that Argo CD last applied from this very manifest only gets the marks, so that edits to it stay.
    pub keeps_edits: bool,
}

#[derive(Debug)]
pub(crate) struct HookApply {
    pub marks: HookMarks,
    /// As `HookRun::adopts`.
    pub adopts: bool,
}

/// Work on the Secrets of one Helm release.
#[derive(Debug)]
pub(crate) struct ReleaseRequest {
    pub owner: Owner,
    /// As `Release::id`.
    pub id: Arc<str>,
    pub action: ReleaseAction,
}

#[derive(Debug)]
pub(crate) enum ReleaseAction {
    /// The leftovers get the owner's marks first.
    Store {
        release: Arc<Release>,
        status: ReleaseStatus,
        leftovers: Vec<(Resource, ObjectId)>,
        creates_namespace: bool,
    },
    /// Read the revision that has this mark.
    Load(ReleaseMark),
    Remove,
}

#[derive(Debug)]
pub(crate) enum ReleaseOutcome {
    /// `refusal` says why the cluster would not take the Secret.
    Stored {
        marked: Vec<(ObjectId, Live)>,
        refusal: Option<String>,
    },
    /// The release has changed since the render read it.
    Conflict,
    /// `None` if there is no such revision any more.
    Loaded(Option<Installed>),
    Removed,
    Failed(Failure),
}

/// What uninstalling a release needs to know of it.
#[derive(Debug)]
pub(crate) struct Installed {
    pub namespace: Arc<str>,
    /// With its hooks.
    pub objects: Vec<Arc<Object>>,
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
        is_created: bool,
    },
    /// It got only the marks, by `Apply::keeps_edits`.
    Marked(Box<Live>),
    /// Whether the apply would have changed anything.
    Compared {
        differs: bool,
    },
    /// The delete was accepted; finalizers may still keep the object for a while.
    Deleted,
    Orphaned,
    AlreadyGone,
    Failed(Failure),
}
