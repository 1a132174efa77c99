//! One document's running controller: what it has been told, and what it has answered.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use tokio::sync::watch;

use crate::{
    kinds::{ControllerInput, ControllerMode, ControllerStatus, RenderResult},
    model::{Health, Live, ObjectId, Owner, RecordName, Removal},
    plan::{Notice, Phase, Planner},
    reconcile::tasks::TaskHandle,
};

pub(super) struct ControllerHandle {
    pub placeholder: ObjectId,
    owner: Owner,
    input: watch::Sender<ControllerInput>,
    pub status: Option<ControllerStatus>,
    /// The newest version, which may be waiting for a dependency or a pause.
    pub newest: Option<Arc<RenderResult>>,
    /// The versions that an earlier process applied.
    pub recalled: Vec<Arc<RenderResult>>,
    /// The version whose placeholder the planner has applied, and that the controller is to carry out.
    pub active: Option<Arc<RenderResult>>,
    /// The serial of the first input that had the active version.
    active_since: u64,
    /// The last version that the controller carried out without a failure.
    pub applied: Option<String>,
    pub failing_since: Option<Instant>,
    /// A predecessor still counts some of the members, and must see them move before it is removed.
    pub shares_members: bool,
    pub removing: Option<Removal>,
    pub is_paused: bool,
    /// Whether the planner is to see the placeholder as an object that exists.
    pub exists: bool,
    _task: TaskHandle,
}

fn version(render_result: Option<&Arc<RenderResult>>) -> Option<String> {
    Some(render_result?.placeholder()?.digest.to_string())
}

impl ControllerHandle {
    pub fn new(placeholder: ObjectId, owner: Owner, input: watch::Sender<ControllerInput>, task: TaskHandle) -> Self {
        Self {
            placeholder,
            owner,
            input,
            status: None,
            newest: None,
            recalled: Vec::new(),
            active: None,
            active_since: 0,
            applied: None,
            failing_since: None,
            shares_members: false,
            removing: None,
            is_paused: false,
            exists: false,
            _task: task,
        }
    }

    /// Sends the controller a new input if anything has changed, be it by `change` or in this handle's fields.
    pub fn send_input_with(&self, change: impl FnOnce(&mut ControllerInput)) {
        let essentials = |input: &ControllerInput| {
            let version = version(input.render_result.as_ref());
            (input.mode, version, input.record_uid.clone(), input.predecessors.clone(), input.retries)
        };
        self.input.send_if_modified(|input| {
            let before = essentials(input);
            change(input);
            if let Some(render_result) = self.active.as_ref().or(self.newest.as_ref()) {
                input.render_result = Some(render_result.clone());
            }
            input.mode = match self.removing {
                Some(removal) => ControllerMode::Remove(removal),
                None if self.active.is_some() && !self.is_paused => ControllerMode::Keep,
                None => ControllerMode::Observe,
            };
            let has_changed = essentials(input) != before;
            if has_changed {
                input.serial += 1;
            }
            has_changed
        });
    }

    pub fn send_input(&self) {
        self.send_input_with(|_| {});
    }

    pub fn next_round(&self) {
        self.input.send_modify(|input| input.round += 1);
    }

    pub fn activate(&mut self, render_result: Arc<RenderResult>) {
        self.exists = true;
        self.active = Some(render_result);
        self.send_input();
        self.active_since = self.input.borrow().serial;
    }

    pub fn predecessors(&self) -> BTreeSet<RecordName> {
        self.input.borrow().predecessors.clone()
    }

    pub fn succeeds(&self, record: &RecordName) -> bool {
        self.input.borrow().predecessors.contains(record)
    }

    /// The status, if it answers the newest input.
    pub fn answer(&self) -> Option<&ControllerStatus> {
        self.status.as_ref().filter(|status| status.serial == self.input.borrow().serial)
    }

    pub fn is_busy(&self) -> bool {
        self.answer().is_none_or(|status| status.is_busy)
    }

    pub fn failure(&self) -> Option<&String> {
        self.status.as_ref()?.failure.as_ref()
    }

    /// Whether there is an active version that has yet to be carried out.
    pub fn is_behind(&self) -> bool {
        self.active.is_some() && version(self.active.as_ref()) != self.applied
    }

    pub fn has_applied_newest(&self) -> bool {
        version(self.newest.as_ref()) == self.applied
    }

    /// Applying the placeholder only activates a version. This tells the planner what has come of that.
    pub fn report_progress(&mut self, planner: &mut Planner) {
        let is_done = self.input.borrow().mode == ControllerMode::Keep && !self.is_busy() && self.failure().is_none();
        if is_done && !self.shares_members && self.is_behind() {
            self.applied = version(self.active.as_ref());
            planner.add_notice(&self.owner.record, Notice::Applied(self.placeholder.clone()));
        }
        let phase = if !self.is_behind() {
            None
        } else if self.is_paused {
            Some(Phase::Paused)
        } else if let Some(failure) = self.answer().and_then(|answer| answer.failure.clone()) {
            Some(Phase::Failed(failure))
        } else {
            Some(Phase::Working)
        };
        planner.set_controller_phase(&self.owner.record, phase);
    }

    /// The placeholder as the planner sees it, at this resource version.
    pub fn live(&self, resource_version: u64) -> Live {
        let since = if self.active.is_some() { self.active_since } else { 0 };
        let health = match &self.status {
            Some(status) if status.serial >= since => status.health.clone(),
            _ => Health::Progressing("it is being applied".into()),
        };
        let members = self.status.as_ref().and_then(|status| status.members.clone().ok()).unwrap_or_default();
        Live::placeholder(self.owner.clone(), resource_version, health, members)
    }
}
