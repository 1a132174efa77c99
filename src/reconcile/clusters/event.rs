//! What the tasks of one cluster send back, and what of that concerns the reconciler's other parts.

use std::sync::Arc;

use super::{causes::CauseEvent, storage_classes::StorageClass, survey::Survey, watches::WatchEvent};
use crate::{
    kinds::ControllerEvent,
    model::{
        ApiResources, Change, ClusterName, Create, Failure, HealthReading, ObjectId, Outcome, Probe, RecordName,
        ReleaseOutcome, ReleaseRequest, RepoUrl,
    },
    record::{Event, Subject},
};

pub(in crate::reconcile) struct ClustersEvent {
    pub(super) cluster: ClusterName,
    /// Tells a connection to the cluster from an earlier one.
    pub(super) serial: u64,
    pub(super) event: ClusterEvent,
}

pub(super) enum ClusterEvent {
    Observed(WatchEvent),
    Finished(ObjectId, Outcome),
    Discovered(Option<Arc<ApiResources>>),
    Probed(Probe, Result<bool, Failure>),
    Release(Box<ReleaseRequest>, ReleaseOutcome),
    Created(Create, Result<bool, String>),
    /// With the serial of the watch.
    Health(RecordName, u64, Change<HealthReading>),
    Cause(CauseEvent),
    Surveyed(Survey),
    StorageClass(Change<StorageClass>),
    Controller(RecordName, ControllerEvent),
}

pub(in crate::reconcile) enum ClusterOutput {
    /// The document's controller has a new status.
    ControllerChanged(RecordName),
    /// With no subject, the Event is about the record.
    Event(RecordName, Option<Subject>, Event),
    /// The document's controller has changed something.
    Wrote(RecordName),
    /// A controller has merged a pull request into this repository.
    Merged(RepoUrl),
}
