//! A site's stewards, made to look to its keeper like a cluster that holds their stand-in objects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    mailbox::Task,
    site::{Address, News},
};
use crate::{
    applier::Rendition,
    cluster::Api,
    model::{
        Cause, Change, DocumentId, Failure, Health, Kind, Live, Object, ObjectId, Outcome, Owner, RecordName, Removal,
    },
    plan::{Keeper, Notice, Phase, Report},
    record::Status,
    render::Workshop,
    steward::{self, Bulletin, Duty, Orders, Post},
};

/// In a record's status. With it, a restart is not taken for a change.
const APPLIED: &str = "appliedSpec";
/// A steward's failure that has lasted this long is no blip, and `sync --wait` stops waiting for it.
const LASTING: Duration = Duration::from_secs(2);

/// How a document stands, as far as its steward must know.
pub(super) struct Brief<'a> {
    pub id: &'a DocumentId,
    pub owner: Owner,
    /// `None` while that is not known; `Some(None)` if it wants no steward.
    pub wanted: Option<Option<Arc<Rendition>>>,
    pub predecessors: BTreeSet<RecordName>,
    pub is_paused: bool,
    pub record_uid: Option<String>,
    pub stored: &'a Status,
    pub workshop: &'a Arc<Workshop>,
}

#[derive(Default)]
pub(super) struct Stewards {
    all: BTreeMap<RecordName, Steward>,
    by_stand_in: HashMap<ObjectId, RecordName>,
    /// The keeper's watch of each stand-in kind, and whether it has had its list.
    watches: BTreeMap<Kind, (u64, bool)>,
    clock: u64,
}

struct Steward {
    stand_in: ObjectId,
    owner: Owner,
    orders: watch::Sender<Orders>,
    bulletin: Option<Bulletin>,
    /// The newest version, which may be waiting for a dependency or a pause.
    offered: Option<Arc<Rendition>>,
    /// The versions that an earlier process applied.
    recalled: Vec<Arc<Rendition>>,
    failing_since: Option<Instant>,
    /// A predecessor still counts some of its members, and must see them move before it is removed.
    shares_members: bool,
    /// The version that it is in charge of, and the serial of the first orders after that.
    charged: Option<(Arc<Rendition>, u64)>,
    /// The last version that it carried out without a failure.
    applied: Option<String>,
    removing: Option<Removal>,
    is_paused: bool,
    exists: bool,
    _task: Task,
}

fn version(rendition: &Rendition) -> Option<String> {
    rendition.stand_in().map(|object| object.digest.to_string())
}

impl Steward {
    fn order(&self, change: impl FnOnce(&mut Orders)) {
        let charged = self.charged.as_ref().map(|(rendition, _)| rendition);
        self.orders.send_if_modified(|orders| {
            let gist = |o: &Orders| {
                (
                    o.duty,
                    o.rendition.as_deref().and_then(version),
                    o.record_uid.clone(),
                    o.predecessors.clone(),
                    o.retries,
                )
            };
            let before = gist(orders);
            change(orders);
            orders.rendition = charged.or(self.offered.as_ref()).cloned().or(orders.rendition.take());
            let keep = if charged.is_some() && !self.is_paused { Duty::Keep } else { Duty::Observe };
            orders.duty = self.removing.map_or(keep, Duty::Remove);
            let has_changed = gist(orders) != before;
            orders.serial += u64::from(has_changed);
            has_changed
        });
    }

    /// The bulletin, if it answers the newest orders.
    fn answer(&self) -> Option<&Bulletin> {
        self.bulletin.as_ref().filter(|bulletin| bulletin.serial == self.orders.borrow().serial)
    }

    fn is_busy(&self) -> bool {
        self.answer().is_none_or(|bulletin| bulletin.is_busy)
    }

    fn failure(&self) -> Option<&String> {
        self.bulletin.as_ref()?.failure.as_ref()
    }

    /// Applying the stand-in only puts the steward in charge. This tells the keeper what has come of that.
    fn tell_progress(&mut self, keeper: &mut Keeper) {
        let record = &self.owner.record;
        let charged = self.charged.as_ref().and_then(|(rendition, _)| version(rendition));
        let is_done = self.orders.borrow().duty == Duty::Keep && !self.is_busy() && self.failure().is_none();
        if is_done && !self.shares_members && charged != self.applied {
            self.applied.clone_from(&charged);
            keeper.add_notice(record, Notice::Applied(self.stand_in.clone()));
        }
        let phase = match self.answer().and_then(|answer| answer.failure.clone()) {
            _ if charged.is_none() || charged == self.applied => None,
            _ if self.is_paused => Some(Phase::Paused),
            Some(failure) => Some(Phase::Failed(failure)),
            None => Some(Phase::Working),
        };
        keeper.set_steward_phase(record, phase);
    }

    fn live(&self, clock: u64) -> Live {
        let since = self.charged.as_ref().map_or(0, |(_, serial)| *serial);
        let health =
            self.bulletin.as_ref().filter(|bulletin| bulletin.serial >= since).map(|bulletin| bulletin.health.clone());
        let members = self.bulletin.as_ref().and_then(|bulletin| bulletin.members.clone().ok()).unwrap_or_default();
        Live::stand_in(
            self.owner.clone(),
            clock,
            health.unwrap_or(Health::Progressing("it is being applied".into())),
            members,
        )
    }
}

impl Stewards {
    pub fn brief(&mut self, brief: Brief, api: &Api, address: &Address, keeper: &mut Keeper, now: Instant) {
        let (record, stand_in) = (brief.owner.record.clone(), brief.id.stand_in());
        let is_recorded = keeper.ledger(&record).is_some_and(|ledger| ledger.kinds.contains(&stand_in.kind));
        let is_wanted = matches!(brief.wanted, Some(Some(_)));
        if !self.all.contains_key(&record) && (is_recorded || is_wanted) {
            let (orders, receiver) = watch::channel(Orders::default());
            let (sender, name) = (address.clone(), record.clone());
            let tell = Arc::new(move |word| sender.send(News::Word(name.clone(), word)));
            let (workshop, stored) = (brief.workshop.clone(), brief.stored.details.clone());
            let post = Post {
                api: api.clone(),
                id: brief.id.clone(),
                record: record.clone(),
                workshop,
                stored,
                orders: receiver,
                tell,
            };
            let applied = brief.stored.details.get(APPLIED).and_then(|value| value.as_str()).map(String::from);
            let (bulletin, offered, charged, removing, is_paused) = Default::default();
            let (owner, exists, _task) = (brief.owner, is_recorded, address.mailbox.start(steward::run(post)));
            if exists && let Some((serial, is_listed)) = self.watches.get_mut(&stand_in.kind) {
                // The keeper must not take the kind's list for complete until this steward has answered.
                *is_listed = false;
                keeper.observe(&stand_in.kind, *serial, Change::Interrupted);
            }
            self.by_stand_in.insert(stand_in.clone(), record.clone());
            self.all.insert(
                record.clone(),
                Steward {
                    stand_in,
                    owner,
                    orders,
                    bulletin,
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
        let Some(steward) = self.all.get_mut(&record) else { return };
        steward.is_paused = brief.is_paused;
        if let Some(wanted) = brief.wanted {
            steward.charged.take_if(|_| wanted.is_none());
            steward.offered = wanted;
        }
        if steward.removing.take_if(|_| is_wanted || brief.is_paused).is_some() {
            let failure = Failure { cause: Cause::Transient, message: "its removal was called off".into() };
            keeper.finished(&steward.stand_in, Outcome::Failed(failure), now);
        }
        steward.order(|orders| {
            orders.record_uid = brief.record_uid;
            orders.predecessors = brief.predecessors;
        });
        steward.tell_progress(keeper);
        if !steward.exists && steward.offered.is_none() {
            self.dismiss(&record);
        }
    }

    pub fn dismiss(&mut self, record: &RecordName) {
        self.all.remove(record).map(|steward| self.by_stand_in.remove(&steward.stand_in));
    }

    fn of(&mut self, stand_in: &ObjectId) -> Option<&mut Steward> {
        self.all.get_mut(self.by_stand_in.get(stand_in)?)
    }

    pub fn recall(&mut self, record: &RecordName, renditions: Vec<Arc<Rendition>>) {
        if let Some(steward) = self.all.get_mut(record) {
            steward.recalled = renditions;
        }
    }

    /// Puts the steward in charge of the version that this stand-in is of.
    pub fn apply(&mut self, id: &ObjectId, stand_in: &Object, keeper: &mut Keeper) -> Outcome {
        self.clock += 1;
        let clock = self.clock;
        let unrendered = Outcome::Failed(Failure { cause: Cause::Transient, message: "it is not rendered".into() });
        let Some(steward) = self.of(id) else { return unrendered };
        let is_meant = |it: &&Arc<Rendition>| it.stand_in().is_some_and(|its| its.digest == stand_in.digest);
        let Some(rendition) = steward.offered.iter().chain(&steward.recalled).find(is_meant).cloned() else {
            return unrendered;
        };
        steward.exists = true;
        steward.charged = Some((rendition, 0));
        steward.order(|_| {});
        if let Some((_, since)) = &mut steward.charged {
            *since = steward.orders.borrow().serial;
        }
        steward.tell_progress(keeper);
        Outcome::Applied { live: steward.live(clock).into(), changed: Some(false) }
    }

    /// `None` while it is under way.
    pub fn remove(&mut self, stand_in: &ObjectId, removal: Removal) -> Option<Outcome> {
        let Some(steward) = self.of(stand_in) else { return Some(Outcome::AlreadyGone) };
        steward.removing = Some(removal);
        steward.order(|_| {});
        None
    }

    pub fn hear(&mut self, record: &RecordName, bulletin: Bulletin, keeper: &mut Keeper, now: Instant) {
        let Some(steward) = self.all.get_mut(record) else { return };
        let blindness = bulletin.members.as_ref().err().cloned();
        steward.failing_since = bulletin.failure.is_some().then(|| steward.failing_since.unwrap_or(now));
        steward.bulletin = Some(bulletin);
        self.tell_progress_with_successors(record, keeper);
        let Some(steward) = self.all.get_mut(record) else { return };
        let end = steward
            .answer()
            .filter(|answer| !answer.is_busy)
            .map(|answer| answer.failure.clone().or(blindness.clone()));
        let had_existed = steward.exists;
        if let Some((failure, removal)) = end.and_then(|failure| Some((failure, steward.removing.take()?))) {
            steward.exists = failure.is_some();
            steward.order(|_| {});
            let done = if removal == Removal::Delete { Outcome::Deleted } else { Outcome::Orphaned };
            let failed = |message| Outcome::Failed(Failure { cause: Cause::Refused, message });
            keeper.finished(&steward.stand_in, failure.map_or(done, failed), now);
        }
        self.clock += 1;
        let (kind, object) = (steward.stand_in.kind.clone(), (steward.stand_in.clone(), steward.live(self.clock)));
        let Some((serial, is_listed)) = self.watches.get_mut(&kind).filter(|_| had_existed) else { return };
        match blindness {
            Some(message) => {
                *is_listed = false;
                keeper.observe(&kind, *serial, Change::Lost(Failure { cause: Cause::Transient, message }));
            }
            None => {
                keeper.observe(&kind, *serial, if steward.exists { Change::Seen(object) } else { Change::Gone(object) })
            }
        }
    }

    fn tell_progress_with_successors(&mut self, record: &RecordName, keeper: &mut Keeper) {
        let is_concerned =
            |name, steward: &Steward| name == record || steward.orders.borrow().predecessors.contains(record);
        let concerned: Vec<_> =
            self.all.iter().filter(|(name, it)| is_concerned(*name, it)).map(|(name, _)| name.clone()).collect();
        for name in concerned {
            let members = |name: &RecordName| {
                let members = self.all.get(name).and_then(|steward| steward.bulletin.as_ref()?.members.as_ref().ok());
                members.map_or(&[][..], |members| &members.first)
            };
            let predecessors = self.all[&name].orders.borrow().predecessors.clone();
            let shares_members = predecessors.iter().flat_map(members).any(|member| members(&name).contains(member));
            if let Some(steward) = self.all.get_mut(&name) {
                steward.shares_members = shares_members;
                steward.tell_progress(keeper);
            }
        }
    }

    /// Lists each kind that the keeper watches, once all its members are known. `true` if it did.
    pub fn list(&mut self, keeper: &mut Keeper) -> bool {
        let old = std::mem::take(&mut self.watches);
        for (serial, resource) in keeper.watches().filter(|(_, resource)| resource.kind.is_stand_in()) {
            self.watches.insert(resource.kind.clone(), (serial, old.get(&resource.kind) == Some(&(serial, true))));
        }
        let mut has_listed = false;
        for (kind, (serial, is_listed)) in self.watches.iter_mut().filter(|(_, (_, is_listed))| !is_listed) {
            let existing = || self.all.values().filter(|steward| steward.exists && steward.stand_in.kind == *kind);
            if existing().all(|steward| steward.bulletin.as_ref().is_some_and(|bulletin| bulletin.members.is_ok())) {
                keeper.observe(
                    kind,
                    *serial,
                    Change::Listed(existing().map(|s| (s.stand_in.clone(), s.live(self.clock))).collect()),
                );
                (*is_listed, has_listed) = (true, true);
            }
        }
        has_listed
    }

    pub fn have_answered(&self) -> bool {
        self.all.values().all(|steward| steward.answer().is_some())
    }

    /// The newest version, what its steward says of it, and whether it has yet to be applied.
    pub fn outlook(&self, record: &RecordName) -> Option<(Arc<Rendition>, Bulletin, bool)> {
        let steward = self.all.get(record)?;
        let offered = steward.offered.clone()?;
        let is_new = version(&offered) != steward.applied;
        Some((offered, steward.bulletin.clone()?, is_new))
    }

    /// A destination repository has no watch, so it is looked at as often as the source is.
    pub fn next_round(&self) {
        let hydrating = self.all.values().filter(|s| s.offered.as_ref().is_some_and(|it| it.hydrated().is_some()));
        hydrating.for_each(|steward| steward.orders.send_modify(|orders| orders.round += 1));
    }

    pub fn retry_now(&self) {
        self.all.values().for_each(|steward| steward.order(|orders| orders.retries += 1));
    }

    /// Has each end its writes, and tells whether they all have.
    pub fn stand_down(&mut self) -> bool {
        for steward in self.all.values_mut() {
            (steward.is_paused, steward.removing) = (true, None);
            steward.order(|_| {});
        }
        !self.all.values().any(Steward::is_busy)
    }

    pub fn failure(&self, record: &RecordName) -> Option<&String> {
        self.all.get(record)?.failure()
    }

    /// When a steward's failure will count as lasting.
    pub fn failure_lasts_at(&self, record: &RecordName) -> Option<Instant> {
        Some(self.all.get(record)?.failing_since? + LASTING)
    }

    /// Adds what the stand-in's being applied does not say.
    pub fn amend(&self, record: &RecordName, mut report: Report, now: Instant) -> Report {
        let Some(steward) = self.all.get(record).filter(|_| matches!(report.phase, Phase::Applied(_) | Phase::Paused))
        else {
            return report;
        };
        report.busy |= steward.is_busy();
        report.is_outdated |= steward.charged.as_ref().is_some_and(|(charged, _)| version(charged) != steward.applied);
        match steward.failure().cloned() {
            _ if report.phase == Phase::Paused => {}
            Some(failure) => {
                report.phase = Phase::Failed(failure);
                report.may_recover = self.failure_lasts_at(record).is_some_and(|at| now < at);
            }
            None if steward.is_busy() => report.phase = Phase::Working,
            None => {}
        }
        report
    }

    pub fn describe(&self, record: &RecordName, status: &mut Status) {
        let Some((steward, bulletin)) =
            self.all.get(record).and_then(|steward| Some((steward, steward.bulletin.as_ref()?)))
        else {
            return;
        };
        status.details = bulletin.details.clone();
        status.details.extend(steward.applied.clone().map(|applied| (APPLIED.into(), applied.into())));
        status.set_further(&bulletin.conditions);
    }
}
