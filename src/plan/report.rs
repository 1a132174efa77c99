//! How a document stands on a cluster, in words.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Gate, Keeper,
    claim::Obstacle,
    kinds::Sight,
    target::{Entry, Removing, Standing, State, Target},
};
use crate::model::{Cause, Health, HoldReason, JobResult, ObjectId, RecordName, marks::ApplyRule};

/// A record's size must not grow with the number of its objects.
const MOST_QUOTED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Requests or renders are under way, with nothing wrong so far.
    Working,
    /// For a wave, a dependency or a finalizer.
    Waiting(String),
    /// Like waiting, but for something that has failed or is paused.
    Blocked(String),
    /// The document cannot be read or rendered.
    Invalid(String),
    Failed(String),
    Unreachable(String),
    /// It is paused, and the cluster may differ from git.
    Paused,
    Applied(Health),
    /// It has left git, and what it still has is held or moving to another document.
    Departed,
    /// It has left git, and has nothing left.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub phase: Phase,
    /// More outcomes are coming without anything else having to happen.
    pub busy: bool,
    pub objects: usize,
    pub held: Option<Arc<Held>>,
}

impl Report {
    pub fn of(phase: Phase) -> Self {
        Self { busy: phase == Phase::Working, phase, objects: 0, held: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub count: usize,
    pub reasons: BTreeSet<HoldReason>,
    pub blind_spot: Option<String>,
    pub objects: Vec<ObjectId>,
    /// Names exactly this set of objects, for an approval to quote.
    pub digest: String,
}

impl Held {
    pub const LISTED: usize = 100;

    pub fn why(&self) -> String {
        self.reasons.iter().map(|reason| why_held(*reason, self.blind_spot.as_deref())).collect::<Vec<_>>().join("; ")
    }
}

pub(super) fn why_held(reason: HoldReason, blind_spot: Option<&str>) -> String {
    match reason {
        HoldReason::InUse => {
            "a Namespace or CRD still has wanted or held objects, which no approval overrides until they are gone"
                .into()
        }
        HoldReason::Unreadable => {
            format!(
                "they may have moved to what cannot be read yet ({}), so this lasts until it can",
                blind_spot.unwrap_or_default()
            )
        }
        HoldReason::Deselected => "the document was not deleted, only no longer recognised or selected here".into(),
        HoldReason::SourceChanged => "the RepoConfig's URL, ref, globs, selectors or folder changed".into(),
        HoldReason::Unrecorded => "the record that knew of them was deleted".into(),
        HoldReason::Emptied => "the document yields nothing, or the repository has no documents left".into(),
        HoldReason::MassDeletion => "one change would delete more than 20 objects and more than half of all".into(),
        HoldReason::Protected => "deleting a Namespace, CRD or volume loses data".to_owned(),
    }
}

/// Something that happened once, as opposed to how things stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Applied(ObjectId),
    Repaired { id: ObjectId, editor: Option<Box<str>>, recreated: bool },
    Deleted(ObjectId),
    Orphaned(ObjectId),
    ApprovalVoid,
}

/// How many of a document's objects have come how far.
pub(crate) struct Headway {
    pub applied: usize,
    pub healthy: usize,
    pub total: usize,
}

fn quoted(mut lines: impl Iterator<Item = String>, total: usize) -> String {
    let mut text = lines.by_ref().take(MOST_QUOTED).collect::<Vec<_>>().join("\n");
    if total > MOST_QUOTED {
        text += &format!("\nand {} more", total - MOST_QUOTED);
    }
    text
}

impl Keeper {
    /// It walks over every object.
    pub fn headway(&self) -> impl Iterator<Item = Headway> {
        self.targets.values().map(|target| {
            let [healthy, unhealthy] =
                [Standing::Done, Standing::Unhealthy].map(|standing| target.places(standing).count());
            Headway { applied: healthy + unhealthy, healthy, total: target.entries.len() }
        })
    }

    pub fn report(&self, record: &RecordName) -> Option<Report> {
        let target = self.targets.get(record)?;
        let applying = self.apply_phase(record, target);
        let working = applying == Phase::Working || target.next_due().or(target.first(&[Standing::Busy])).is_some();
        let phase = match (&target.state, applying, &target.removing) {
            (State::Rendering, ..) => Phase::Working,
            (State::Deferred, ..) => gate_phase(&target.gate).unwrap_or(Phase::Working),
            (State::Broken(message), ..) => Phase::Invalid(message.clone()),
            (_, Phase::Applied(_), Removing::Failed(message)) => Phase::Failed(message.clone()),
            (_, Phase::Applied(_), Removing::Waiting(message)) => Phase::Waiting(message.clone()),
            (_, Phase::Applied(_), Removing::Behind) if target.controls.paused => Phase::Paused,
            (State::Current, Phase::Applied(_), Removing::Behind) => gate_phase(&target.gate).unwrap_or(Phase::Working),
            (_, Phase::Applied(_), Removing::Working | Removing::Behind) => Phase::Working,
            (State::Departed(_), Phase::Applied(_), _) if !self.has_decided() => Phase::Working,
            (State::Departed(_), Phase::Applied(_), _) => match target.ledger.kinds.len() + target.ledger.jobs.len() {
                0 => Phase::Gone,
                _ => Phase::Departed,
            },
            (_, phase, _) => phase,
        };
        let busy = phase == Phase::Working || (working && !target.controls.paused);
        Some(Report { phase, busy, objects: target.weight(&self.slots), held: target.held.clone() })
    }

    /// Whether the newest version is applied and healthy, which is what dependants wait for. Deletions do not count:
    /// they wait for the dependants' own.
    pub fn readiness(&self, record: &RecordName) -> Option<Phase> {
        let target = self.targets.get(record)?;
        Some(match &target.state {
            State::Rendering => Phase::Working,
            State::Deferred => gate_phase(&target.gate).unwrap_or(Phase::Working),
            State::Broken(message) => Phase::Invalid(message.clone()),
            State::Departed(_) => Phase::Departed,
            State::Current => self.apply_phase(record, target),
        })
    }

    fn apply_phase(&self, record: &RecordName, target: &Target) -> Phase {
        let blind = |kind| if let Sight::Blind(message) = self.sight(kind) { Some(message) } else { None };
        if let Some(message) = target.ledger.kinds.iter().find_map(blind) {
            return Phase::Unreachable(message);
        }
        if target.controls.paused && !target.is_applied() {
            return Phase::Paused;
        }
        if let Some((message, _)) = target.probe_failure() {
            return Phase::Failed(message.into());
        }
        let failed = || target.places(Standing::Refused).chain(target.places(Standing::Failed));
        if failed().next().is_some() {
            return Phase::Failed(quoted(failed().map(|place| self.problem(record, place)), failed().count()));
        }
        if target.next_due().or(target.first(&[Standing::Busy])).is_some() {
            return Phase::Working;
        }
        if let Some(place) = target.first(&[Standing::Parked]) {
            return match self.clearance(record, place) {
                Err(Obstacle::Wait(_)) => Phase::Waiting(self.problem(record, place)),
                _ => Phase::Working,
            };
        }
        let Some(due) = target.first(&[Standing::Due]) else {
            let is_sure = target.controls.paused || !target.awaits_releases();
            return if is_sure { Phase::Applied(self.health(target)) } else { Phase::Working };
        };
        let wave = target.entries[due].stage.wave;
        match (gate_phase(&target.gate), target.blocker(due).map(|_| self.health(target))) {
            (Some(phase), _) => phase,
            (_, Some(Health::Progressing(why))) => Phase::Waiting(format!("{wave} waits for {why}")),
            (_, Some(Health::Failed(why))) => Phase::Blocked(format!("{wave} waits for {why}")),
            _ => Phase::Working,
        }
    }

    fn problem(&self, record: &RecordName, place: usize) -> String {
        let Entry { id, object, standing, .. } = &self.targets[record].entries[place];
        let slot = &self.slots[id];
        let trouble = slot.trouble_with(record, object).or(slot.repair_trouble.as_deref());
        let why = match (standing, trouble) {
            (Standing::Failed, Some(trouble)) => {
                let advice = match (trouble.failure.cause, object.rules.apply) {
                    (Cause::Immutable, ApplyRule::Recreate) => "; it must be deleted and created again, which is held",
                    (Cause::Immutable, _) => {
                        "; to delete and create it again, add the annotation towline.dev/apply: recreate"
                    }
                    _ => "",
                };
                format!("{}{advice}", trouble.failure.message)
            }
            (Standing::Failed, None) => format!(
                "{} keeps changing it back, so repairs are slowed; remove the field from git, or list it in towline.dev/ignore",
                slot.fight.as_ref().and_then(|fight| fight.opponent.as_deref()).unwrap_or("another controller")
            ),
            _ => match self.clearance(record, place) {
                Err(Obstacle::Refuse(why) | Obstacle::Wait(why)) => why,
                _ => "it is being tried again".into(),
            },
        };
        format!("{}: {id}: {why}", object.origin)
    }

    /// The worst health among the applied objects, with the first object that has it.
    fn health(&self, target: &Target) -> Health {
        let health = |place: usize| {
            let Entry { id, object, .. } = &target.entries[place];
            let slot = &self.slots[id];
            let health = match (self.spent(target, id, object, slot), &slot.live) {
                (Some(JobResult::Failed), _) => Health::Failed("it failed, and its TTL removed it".into()),
                (Some(_), _) => {
                    Health::Failed("its TTL removed it before it was seen complete; change it to run it again".into())
                }
                (None, Some(live)) if !live.terminating => match &live.health {
                    // A controller may quote the spec.
                    Health::Failed(why) => Health::Failed(object.secrets().scrub(why).into()),
                    Health::Progressing(why) => Health::Progressing(object.secrets().scrub(why).into()),
                    Health::Ready => Health::Ready,
                },
                (None, _) => Health::Progressing("it is being deleted".into()),
            };
            (id, health)
        };
        let mut unhealthy = target.places(Standing::Unhealthy).map(health).peekable();
        let Some(first) = unhealthy.peek().cloned() else { return Health::Ready };
        match unhealthy.find(|(_, health)| matches!(health, Health::Failed(_))).unwrap_or(first) {
            (id, Health::Failed(why)) => Health::Failed(format!("{id}: {why}").into()),
            (id, Health::Progressing(why)) => Health::Progressing(format!("{id}: {why}").into()),
            (_, Health::Ready) => Health::Ready,
        }
    }
}

fn gate_phase(gate: &Gate) -> Option<Phase> {
    match gate {
        Gate::Open => None,
        Gate::Soon => Some(Phase::Working),
        Gate::Waiting(why) => Some(Phase::Waiting(why.clone())),
        Gate::Stuck(why) => Some(Phase::Blocked(why.clone())),
    }
}
