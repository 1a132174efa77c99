//! A site's controllers, made to look to its planner like a cluster that holds their placeholder objects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    mailbox::Task,
    site::{ClusterEvent, ClusterSender},
};
use crate::{
    cluster::Api,
    kinds::{self, ControllerContext, ControllerInput, ControllerMode, ControllerStatus, RenderResult},
    model::{
        Cause, Change, DocumentId, Failure, Health, Kind, Live, Object, ObjectId, Outcome, Owner, RecordName, Removal,
    },
    plan::{Notice, Phase, Planner, Report},
    record::Status,
    render::RenderEnv,
};

/// In a record's status. With it, a restart is not taken for a change.
const APPLIED: &str = "appliedSpec";
/// A controller's failure that has lasted this long is no blip, and `sync --wait` stops waiting for it.
const LASTING: Duration = Duration::from_secs(2);

/// How a document stands, as far as its controller must know.
pub(super) struct Brief<'a> {
    pub id: &'a DocumentId,
    pub owner: Owner,
    /// `None` while that is not known; `Some(None)` if it wants no controller.
    pub wanted: Option<Option<Arc<RenderResult>>>,
    pub predecessors: BTreeSet<RecordName>,
    pub is_paused: bool,
    pub record_uid: Option<String>,
    pub stored: &'a Status,
    pub env: &'a Arc<RenderEnv>,
}

#[derive(Default)]
pub(super) struct Controllers {
    all: BTreeMap<RecordName, Controller>,
    by_placeholder: HashMap<ObjectId, RecordName>,
    /// The planner's watch of each placeholder kind, and whether it has had its list.
    watches: BTreeMap<Kind, (u64, bool)>,
    clock: u64,
}

struct Controller {
    placeholder: ObjectId,
    owner: Owner,
    input: watch::Sender<ControllerInput>,
    status: Option<ControllerStatus>,
    /// The newest version, which may be waiting for a dependency or a pause.
    offered: Option<Arc<RenderResult>>,
    /// The versions that an earlier process applied.
    recalled: Vec<Arc<RenderResult>>,
    failing_since: Option<Instant>,
    /// A predecessor still counts some of its members, and must see them move before it is removed.
    shares_members: bool,
    /// The version that it is in charge of, and the serial of the first orders after that.
    charged: Option<(Arc<RenderResult>, u64)>,
    /// The last version that it carried out without a failure.
    applied: Option<String>,
    removing: Option<Removal>,
    is_paused: bool,
    exists: bool,
    _task: Task,
}

fn version(render_result: &RenderResult) -> Option<String> {
    render_result.placeholder().map(|object| object.digest.to_string())
}

impl Controller {
    fn order(&self, change: impl FnOnce(&mut ControllerInput)) {
        let charged = self.charged.as_ref().map(|(render_result, _)| render_result);
        self.input.send_if_modified(|input| {
            let gist = |o: &ControllerInput| {
                (
                    o.mode,
                    o.render_result.as_deref().and_then(version),
                    o.record_uid.clone(),
                    o.predecessors.clone(),
                    o.retries,
                )
            };
            let before = gist(input);
            change(input);
            input.render_result = charged.or(self.offered.as_ref()).cloned().or(input.render_result.take());
            let keep =
                if charged.is_some() && !self.is_paused { ControllerMode::Keep } else { ControllerMode::Observe };
            input.mode = self.removing.map_or(keep, ControllerMode::Remove);
            let has_changed = gist(input) != before;
            input.serial += u64::from(has_changed);
            has_changed
        });
    }

    /// The status, if it answers the newest orders.
    fn answer(&self) -> Option<&ControllerStatus> {
        self.status.as_ref().filter(|status| status.serial == self.input.borrow().serial)
    }

    fn is_busy(&self) -> bool {
        self.answer().is_none_or(|status| status.is_busy)
    }

    fn failure(&self) -> Option<&String> {
        self.status.as_ref()?.failure.as_ref()
    }

    /// Applying the placeholder only puts the controller in charge. This tells the planner what has come of that.
    fn tell_progress(&mut self, planner: &mut Planner) {
        let record = &self.owner.record;
        let charged = self.charged.as_ref().and_then(|(render_result, _)| version(render_result));
        let is_done = self.input.borrow().mode == ControllerMode::Keep && !self.is_busy() && self.failure().is_none();
        if is_done && !self.shares_members && charged != self.applied {
            self.applied.clone_from(&charged);
            planner.add_notice(record, Notice::Applied(self.placeholder.clone()));
        }
        let phase = match self.answer().and_then(|answer| answer.failure.clone()) {
            _ if charged.is_none() || charged == self.applied => None,
            _ if self.is_paused => Some(Phase::Paused),
            Some(failure) => Some(Phase::Failed(failure)),
            None => Some(Phase::Working),
        };
        planner.set_controller_phase(record, phase);
    }

    fn live(&self, clock: u64) -> Live {
        let since = self.charged.as_ref().map_or(0, |(_, serial)| *serial);
        let health = self.status.as_ref().filter(|status| status.serial >= since).map(|status| status.health.clone());
        let members = self.status.as_ref().and_then(|status| status.members.clone().ok()).unwrap_or_default();
        Live::placeholder(
            self.owner.clone(),
            clock,
            health.unwrap_or(Health::Progressing("it is being applied".into())),
            members,
        )
    }
}

impl Controllers {
    pub fn brief(&mut self, brief: Brief, api: &Api, address: &ClusterSender, planner: &mut Planner, now: Instant) {
        let (record, placeholder) = (brief.owner.record.clone(), brief.id.placeholder());
        let is_recorded =
            planner.inventory(&record).is_some_and(|inventory| inventory.kinds.contains(&placeholder.kind));
        let is_wanted = matches!(brief.wanted, Some(Some(_)));
        if !self.all.contains_key(&record) && (is_recorded || is_wanted) {
            let (input, receiver) = watch::channel(ControllerInput::default());
            let (sender, name) = (address.clone(), record.clone());
            let tell = Arc::new(move |word| sender.send(ClusterEvent::ControllerEvent(name.clone(), word)));
            let (env, stored) = (brief.env.clone(), brief.stored.details.clone());
            let context = ControllerContext {
                api: api.clone(),
                id: brief.id.clone(),
                record: record.clone(),
                env,
                stored,
                input: receiver,
                tell,
            };
            let applied = brief.stored.details.get(APPLIED).and_then(|value| value.as_str()).map(String::from);
            let (status, offered, charged, removing, is_paused) = Default::default();
            let (owner, exists, _task) = (brief.owner, is_recorded, address.mailbox.start(kinds::run(context)));
            if exists && let Some((serial, is_listed)) = self.watches.get_mut(&placeholder.kind) {
                // The planner must not take the kind's list for complete until this controller has answered.
                *is_listed = false;
                planner.observe(&placeholder.kind, *serial, Change::Interrupted);
            }
            self.by_placeholder.insert(placeholder.clone(), record.clone());
            self.all.insert(
                record.clone(),
                Controller {
                    placeholder,
                    owner,
                    input,
                    status,
                    offered,
                    recalled: Vec::new(),
                    failing_since: None,
                    shares_members: false,
                    charged,
                    applied,
                    removing,
                    is_paused,
                    exists,
                    _task,
                },
            );
        }
        let Some(controller) = self.all.get_mut(&record) else { return };
        controller.is_paused = brief.is_paused;
        if let Some(wanted) = brief.wanted {
            controller.charged.take_if(|_| wanted.is_none());
            controller.offered = wanted;
        }
        if controller.removing.take_if(|_| is_wanted || brief.is_paused).is_some() {
            let failure = Failure { cause: Cause::Transient, message: "its removal was called off".into() };
            planner.finished(&controller.placeholder, Outcome::Failed(failure), now);
        }
        controller.order(|input| {
            input.record_uid = brief.record_uid;
            input.predecessors = brief.predecessors;
        });
        controller.tell_progress(planner);
        if !controller.exists && controller.offered.is_none() {
            self.dismiss(&record);
        }
    }

    pub fn dismiss(&mut self, record: &RecordName) {
        self.all.remove(record).map(|controller| self.by_placeholder.remove(&controller.placeholder));
    }

    fn of(&mut self, placeholder: &ObjectId) -> Option<&mut Controller> {
        self.all.get_mut(self.by_placeholder.get(placeholder)?)
    }

    pub fn recall(&mut self, record: &RecordName, render_results: Vec<Arc<RenderResult>>) {
        if let Some(controller) = self.all.get_mut(record) {
            controller.recalled = render_results;
        }
    }

    /// Puts the controller in charge of the version that this placeholder is of.
    pub fn apply(&mut self, id: &ObjectId, placeholder: &Object, planner: &mut Planner) -> Outcome {
        self.clock += 1;
        let clock = self.clock;
        let unrendered = Outcome::Failed(Failure { cause: Cause::Transient, message: "it is not rendered".into() });
        let Some(controller) = self.of(id) else { return unrendered };
        let is_meant = |it: &&Arc<RenderResult>| it.placeholder().is_some_and(|its| its.digest == placeholder.digest);
        let Some(render_result) = controller.offered.iter().chain(&controller.recalled).find(is_meant).cloned() else {
            return unrendered;
        };
        controller.exists = true;
        controller.charged = Some((render_result, 0));
        controller.order(|_| {});
        if let Some((_, since)) = &mut controller.charged {
            *since = controller.input.borrow().serial;
        }
        controller.tell_progress(planner);
        Outcome::Applied { live: controller.live(clock).into(), changed: Some(false) }
    }

    /// `None` while it is under way.
    pub fn remove(&mut self, placeholder: &ObjectId, removal: Removal) -> Option<Outcome> {
        let Some(controller) = self.of(placeholder) else { return Some(Outcome::AlreadyGone) };
        controller.removing = Some(removal);
        controller.order(|_| {});
        None
    }

    pub fn handle(&mut self, record: &RecordName, status: ControllerStatus, planner: &mut Planner, now: Instant) {
        let Some(controller) = self.all.get_mut(record) else { return };
        let blindness = status.members.as_ref().err().cloned();
        controller.failing_since = status.failure.is_some().then(|| controller.failing_since.unwrap_or(now));
        controller.status = Some(status);
        self.tell_progress_with_successors(record, planner);
        let Some(controller) = self.all.get_mut(record) else { return };
        let end = controller
            .answer()
            .filter(|answer| !answer.is_busy)
            .map(|answer| answer.failure.clone().or(blindness.clone()));
        let had_existed = controller.exists;
        if let Some((failure, removal)) = end.and_then(|failure| Some((failure, controller.removing.take()?))) {
            controller.exists = failure.is_some();
            controller.order(|_| {});
            let done = if removal == Removal::Delete { Outcome::Deleted } else { Outcome::Orphaned };
            let failed = |message| Outcome::Failed(Failure { cause: Cause::Refused, message });
            planner.finished(&controller.placeholder, failure.map_or(done, failed), now);
        }
        self.clock += 1;
        let (kind, object) =
            (controller.placeholder.kind.clone(), (controller.placeholder.clone(), controller.live(self.clock)));
        let Some((serial, is_listed)) = self.watches.get_mut(&kind).filter(|_| had_existed) else { return };
        match blindness {
            Some(message) => {
                *is_listed = false;
                planner.observe(&kind, *serial, Change::Lost(Failure { cause: Cause::Transient, message }));
            }
            None => planner.observe(
                &kind,
                *serial,
                if controller.exists { Change::Seen(object) } else { Change::Gone(object) },
            ),
        }
    }

    fn tell_progress_with_successors(&mut self, record: &RecordName, planner: &mut Planner) {
        let is_concerned =
            |name, controller: &Controller| name == record || controller.input.borrow().predecessors.contains(record);
        let concerned: Vec<_> =
            self.all.iter().filter(|(name, it)| is_concerned(*name, it)).map(|(name, _)| name.clone()).collect();
        for name in concerned {
            let members = |name: &RecordName| {
                let members =
                    self.all.get(name).and_then(|controller| controller.status.as_ref()?.members.as_ref().ok());
                members.map_or(&[][..], |members| &members.first)
            };
            let predecessors = self.all[&name].input.borrow().predecessors.clone();
            let shares_members = predecessors.iter().flat_map(members).any(|member| members(&name).contains(member));
            if let Some(controller) = self.all.get_mut(&name) {
                controller.shares_members = shares_members;
                controller.tell_progress(planner);
            }
        }
    }

    /// Lists each kind that the planner watches, once all its members are known. `true` if it did.
    pub fn list(&mut self, planner: &mut Planner) -> bool {
        let old = std::mem::take(&mut self.watches);
        for (serial, resource) in planner.watches().filter(|(_, resource)| resource.kind.is_placeholder()) {
            self.watches.insert(resource.kind.clone(), (serial, old.get(&resource.kind) == Some(&(serial, true))));
        }
        let mut has_listed = false;
        for (kind, (serial, is_listed)) in self.watches.iter_mut().filter(|(_, (_, is_listed))| !is_listed) {
            let existing =
                || self.all.values().filter(|controller| controller.exists && controller.placeholder.kind == *kind);
            if existing().all(|controller| controller.status.as_ref().is_some_and(|status| status.members.is_ok())) {
                planner.observe(
                    kind,
                    *serial,
                    Change::Listed(existing().map(|s| (s.placeholder.clone(), s.live(self.clock))).collect()),
                );
                (*is_listed, has_listed) = (true, true);
            }
        }
        has_listed
    }

    pub fn have_answered(&self) -> bool {
        self.all.values().all(|controller| controller.answer().is_some())
    }

    /// The newest version, what its controller says of it, and whether it has yet to be applied.
    pub fn activity(&self, record: &RecordName) -> Option<(Arc<RenderResult>, ControllerStatus, bool)> {
        let controller = self.all.get(record)?;
        let offered = controller.offered.clone()?;
        let is_new = version(&offered) != controller.applied;
        Some((offered, controller.status.clone()?, is_new))
    }

    /// A destination repository has no watch, so it is looked at as often as the source is.
    pub fn next_round(&self) {
        let hydrating = self.all.values().filter(|s| s.offered.as_ref().is_some_and(|it| it.hydrated().is_some()));
        hydrating.for_each(|controller| controller.input.send_modify(|input| input.round += 1));
    }

    pub fn retry_now(&self) {
        self.all.values().for_each(|controller| controller.order(|input| input.retries += 1));
    }

    /// Has each end its writes, and tells whether they all have.
    pub fn stand_down(&mut self) -> bool {
        for controller in self.all.values_mut() {
            (controller.is_paused, controller.removing) = (true, None);
            controller.order(|_| {});
        }
        !self.all.values().any(Controller::is_busy)
    }

    pub fn failure(&self, record: &RecordName) -> Option<&String> {
        self.all.get(record)?.failure()
    }

    /// When a controller's failure will count as lasting.
    pub fn failure_lasts_at(&self, record: &RecordName) -> Option<Instant> {
        Some(self.all.get(record)?.failing_since? + LASTING)
    }

    /// Adds what the placeholder's being applied does not say.
    pub fn amend(&self, record: &RecordName, mut report: Report, now: Instant) -> Report {
        let Some(controller) =
            self.all.get(record).filter(|_| matches!(report.phase, Phase::Applied(_) | Phase::Paused))
        else {
            return report;
        };
        report.busy |= controller.is_busy();
        report.is_outdated |=
            controller.charged.as_ref().is_some_and(|(charged, _)| version(charged) != controller.applied);
        match controller.failure().cloned() {
            _ if report.phase == Phase::Paused => {}
            Some(failure) => {
                report.phase = Phase::Failed(failure);
                report.may_recover = self.failure_lasts_at(record).is_some_and(|at| now < at);
            }
            None if controller.is_busy() => report.phase = Phase::Working,
            None => {}
        }
        report
    }

    pub fn describe(&self, record: &RecordName, status: &mut Status) {
        let Some((controller, own)) =
            self.all.get(record).and_then(|controller| Some((controller, controller.status.as_ref()?)))
        else {
            return;
        };
        status.details = own.details.clone();
        status.details.extend(controller.applied.clone().map(|applied| (APPLIED.into(), applied.into())));
        status.set_further(&own.conditions);
    }
}
