//! What a keeper would do, were it let.

use std::time::Instant;

use super::{
    Keeper,
    claim::Obstacle,
    held::why_held,
    kinds::Sight,
    prune::Verdict,
    target::{Entry, Standing, State},
};
use crate::model::{Action, Apply, Difference, Kind, ObjectId, RecordName, Removal, Request, Role};

pub(crate) enum Foreseen {
    /// Only a dry run can tell what it changes. The flag says that the CRD of its kind is wanted too.
    Apply(Box<Apply>, bool),
    /// Its kind is served once a wanted CRD is.
    Unserved(ObjectId, std::sync::Arc<crate::model::Object>),
    Certain(Difference),
    Paused,
    Error(String),
}

impl Keeper {
    /// In place of `next`: it gathers the facts and decides, and asks for no write.
    pub fn rehearse(&mut self, now: Instant) -> Vec<Request> {
        self.now = now;
        while self.stirred || self.sweep_due {
            if std::mem::take(&mut self.stirred) {
                self.review_kinds();
            }
            if std::mem::take(&mut self.sweep_due) {
                self.sweep();
            }
        }
        let (mut requests, has_facts) = (Vec::new(), self.has_facts());
        self.review_releases(|_| has_facts, &mut requests);
        if std::mem::take(&mut self.sweep_due) {
            self.sweep();
        }
        requests.extend(self.discovery.start(now).then_some(Request::Discover));
        requests.extend(self.start_survey());
        requests
    }

    pub fn can_forecast(&self) -> bool {
        self.has_decided() && !self.is_surveying() && self.has_facts() && self.has_checked_releases()
    }

    fn has_facts(&self) -> bool {
        !self.is_rendering() && self.watches.keys().all(|kind| !matches!(self.sight(kind), Sight::Soon))
    }

    /// Waves and dependencies only delay, so they are left out.
    pub fn forecast(&self) -> Vec<(RecordName, Foreseen)> {
        let mut all = Vec::new();
        for (record, target) in &self.targets {
            let blind = |kind| if let Sight::Blind(message) = self.sight(kind) { Some(message) } else { None };
            let trouble = target.ledger.kinds.iter().find_map(blind).or_else(|| Some(target.probe_failure()?.0.into()));
            let foreseen = match (&target.state, trouble) {
                (State::Broken(message), _) => vec![Foreseen::Error(message.clone())],
                (_, Some(message)) => vec![Foreseen::Error(message)],
                _ if target.controls.paused => vec![Foreseen::Paused],
                _ => target.places(Standing::Due).map(|place| self.foresee_apply(record, place)).collect(),
            };
            all.extend(foreseen.into_iter().map(|foreseen| (record.clone(), foreseen)));
        }
        let cases = self.judge(self.candidates(), self.blind_spot.is_some());
        for case in cases.iter().filter(|case| !self.targets[&case.record].controls.paused) {
            let (id, members) = (&case.candidate.id, case.members.as_ref());
            let (action, note) = match case.decision.verdict {
                Verdict::Remove(Removal::Delete) => (Action::Delete, None),
                Verdict::Remove(Removal::Orphan) | Verdict::Defer => (Action::Orphan, None),
                Verdict::Hold(_) => (Action::Hold, Some(why_held(case, self.blind_spot.as_deref()))),
            };
            let notes: Vec<_> =
                members.map(|m| crate::model::names::counted(m.count, "member")).into_iter().chain(note).collect();
            let note = (!notes.is_empty()).then(|| notes.join("; "));
            all.push((case.record.clone(), Foreseen::Certain(Difference::new(id.clone(), action, note))));
        }
        all
    }

    fn foresee_apply(&self, record: &RecordName, place: usize) -> Foreseen {
        let Entry { id, object, .. } = &self.targets[record].entries[place];
        let refuse = |why| Foreseen::Error(format!("{}: {id}: {why}", object.origin));
        let crd = Kind::from(Kind::CRD);
        let is_defined =
            self.wanted_of(self.ids_of(&crd)).any(|entry| entry.object.role == Role::Definition(id.kind.clone()));
        let Some(resource) = self.catalog.resource(&id.kind, &object.version) else {
            return match is_defined {
                true => Foreseen::Unserved(id.clone(), object.clone()),
                false => refuse(self.catalog.explain_missing(&id.kind, &object.version)),
            };
        };
        if let Sight::Blind(why) = self.sight(&id.kind) {
            return refuse(why);
        }
        if let Err(Obstacle::Refuse(why)) = self.ownership(record, id, &self.slots[id]) {
            return refuse(why);
        }
        let mut apply = self.apply_request(id, record, resource.clone(), object.clone());
        let namespace = self.slots.get(&ObjectId::new(Kind::NAMESPACE.into(), "", &id.namespace));
        let is_default = self
            .targets
            .values()
            .flat_map(|target| &target.wanted)
            .any(|wanted| wanted.default_namespace == id.namespace);
        apply.creates_namespace = is_default || namespace.is_some_and(|slot| !slot.claims.is_empty());
        Foreseen::Apply(apply.into(), is_defined)
    }
}
