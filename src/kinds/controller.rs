//! What passes between a controller and the rest of towline.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use tokio::sync::watch;

use crate::{
    cluster::Api,
    kinds::RenderResult,
    model::{DocumentId, Health, Membership, RecordName, Removal, RepoUrl},
    record::{Event, Subject},
    render::RenderEnv,
};

/// All that a controller is given. A controller runs until its task is dropped.
pub(crate) struct ControllerContext {
    pub api: Api,
    pub id: DocumentId,
    pub record: RecordName,
    pub env: Arc<RenderEnv>,
    /// The `details` that the document's record had when the controller began.
    pub stored: BTreeMap<String, Value>,
    pub input: watch::Receiver<ControllerInput>,
    pub send: Arc<dyn Fn(ControllerEvent) + Send + Sync>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ControllerInput {
    /// Each new serial must be answered by a `ControllerStatus` that quotes it.
    pub serial: u64,
    pub mode: ControllerMode,
    /// `None` after a restart, if the document has left git or cannot be read. `Keep` always has one.
    pub render_result: Option<Arc<RenderResult>>,
    /// `None` while the record does not exist. It changes if someone deletes the record.
    pub record_uid: Option<String>,
    /// Removed documents of the same kind and namespace, whose members the controller may take over.
    pub predecessors: BTreeSet<RecordName>,
    /// Changes when whatever is backing off is to be tried now.
    pub retries: u64,
    /// Changes at each interval, for hydration. That needs no answer, so `serial` stays.
    pub round: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ControllerMode {
    /// Write nothing, and keep reporting: the document is paused, gated or frozen, or its removal is held.
    #[default]
    Observe,
    Keep,
    /// Delete or let go of everything. The removal is done once a status is neither busy nor failed.
    Remove(Removal),
}

pub(crate) enum ControllerEvent {
    ControllerStatus(ControllerStatus),
    /// With no subject, the event is about the record.
    Event(Option<Subject>, Event),
    /// The controller has changed something, so a `sync` must not say that nothing changed.
    Wrote,
    /// This repository has a commit that may not have been fetched yet.
    Merged(RepoUrl),
}

/// A controller's report. Send one whenever any of it changes, and none before the first list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ControllerStatus {
    /// The `serial` of the last `ControllerInput` that this status takes into account.
    pub serial: u64,
    /// Writes are under way or due. Waiting for members to get ready, or backing off, is not busy.
    pub is_busy: bool,
    /// Why writes fail. The document is not `Synced` meanwhile.
    pub failure: Option<String>,
    pub health: Health,
    /// What a removal would affect, or why that cannot be known, which holds every deletion on the cluster.
    pub members: Result<Membership, String>,
    /// Fields of the record's status.
    pub details: BTreeMap<String, Value>,
    /// Further conditions that are true now, each a type, a reason and a message.
    pub conditions: Vec<(&'static str, &'static str, String)>,
}
