//! What must be applied before an object that left git is removed.
//!
//! Nothing in a manifest says what it replaces. So a removal waits for the rest of its own document, for every
//! document that gained objects in the same change, and for any unapplied object that looks like it. A ConfigMap or
//! Secret also waits for the workloads that used it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    document_state::{DocumentState, RenderState},
    entries::{ApplyState, WantedObject},
    input::Gate,
    output::Phase,
    planner::Planner,
    prune_case::Wait,
    prune_rules::{Candidate, NamespacesAndKinds},
};
use crate::model::{DocumentKind, Health, Kind, Object, ObjectId, RecordName, references};

/// The documents that are not applied in full, and how they stand.
type UnappliedDocuments<'a> = BTreeMap<&'a RecordName, Wait>;

/// A ReplicaSet takes the members that it lacks from a removed set of its namespace.
fn may_inherit_members(record: &RecordName, removed: &RecordName) -> bool {
    let both = record.document().zip(removed.document());
    both.is_some_and(|(new, old)| new.kind == old.kind && new.namespace == old.namespace)
}

impl Planner {
    /// What each candidate's removal waits for, in the order of `found`.
    pub(super) fn removal_waits(&self, found: &[(RecordName, Candidate)]) -> Vec<Option<Wait>> {
        let unapplied: UnappliedDocuments =
            self.documents.keys().filter_map(|record| Some((record, self.wait_for(record)?))).collect();
        let mut new_by_name: BTreeMap<&str, Vec<(&RecordName, &WantedObject)>> = BTreeMap::new();
        for record in unapplied.keys() {
            for entry in self.new_entries(record) {
                new_by_name.entry(&entry.id.name).or_default().push((record, entry));
            }
        }
        let is_configuration = |id: &ObjectId| matches!(id.kind.as_str(), Kind::CONFIG_MAP | Kind::SECRET);
        let mut users = HashMap::new();
        if found.iter().any(|(_, candidate)| is_configuration(&candidate.id)) {
            users = self.users(&unapplied);
        }

        let claims = self.claims();

        let mut waits = Vec::new();
        for (record, candidate @ Candidate { id, replacing, .. }) in found {
            let document = &self.documents[record];
            if *replacing || document.controls.paused || candidate.is_empty_replica_set() {
                waits.push(None);
                continue;
            }
            if document.awaits_promotion {
                waits.push(Some(Wait::Waiting("its deletions wait until it is promoted".into())));
                continue;
            }
            if document.wanted.is_none()
                && let Some(why) = &document.removal_wait
            {
                waits.push(Some(Wait::Waiting(format!("its deletions wait, since {why}"))));
                continue;
            }
            match &document.turn {
                Gate::Open => {}
                Gate::Applying => {
                    waits.push(Some(Wait::Working));
                    continue;
                }
                Gate::Waiting(why) | Gate::Stuck(why) => {
                    waits.push(Some(Wait::Waiting(format!("its deletions wait, since {why}"))));
                    continue;
                }
            }
            let mut awaited: Vec<_> = document.inventory.awaits.iter().chain([record]).collect();
            for (other, entry) in new_by_name.get(&*id.name).into_iter().flatten() {
                if self.looks_like(&entry.id, id) {
                    awaited.push(other);
                }
            }
            // Such as `web-v2` for `web`, and the other way round. `.` is the character after `-`.
            let first = format!("{}-", id.name);
            let end = format!("{}.", id.name);
            let longer = new_by_name.range(first.as_str()..end.as_str()).map(|(_, entries)| entries);
            let shorter = id.name.match_indices('-').filter_map(|(at, _)| new_by_name.get(&id.name[..at]));
            for (other, entry) in longer.chain(shorter).flatten() {
                if entry.id.kind == id.kind && entry.id.namespace == id.namespace {
                    awaited.push(other);
                }
            }
            if id.kind == DocumentKind::ReplicaSet.placeholder() {
                awaited.extend(unapplied.keys().copied().filter(|other| may_inherit_members(other, record)));
            }
            let for_documents = awaited.into_iter().filter_map(|other| unapplied.get(other));
            let for_claims = claims.iter().filter_map(|claim| claim.wait(record, id));
            waits.push(for_documents.chain(for_claims).chain(users.get(&id.key())).max().cloned());
        }
        self.pass_waits_to_namespaces_and_crds(found, &mut waits);
        waits
    }

    /// Whether `new`, which has the same name, may be `old` in another namespace or with a mistyped kind.
    fn looks_like(&self, new: &ObjectId, old: &ObjectId) -> bool {
        new.kind.name() == old.kind.name() || self.api_resources.preferred(&new.kind).is_none()
    }

    /// A Namespace or CRD would take the objects that are waiting with it.
    fn pass_waits_to_namespaces_and_crds(&self, found: &[(RecordName, Candidate)], waits: &mut [Option<Wait>]) {
        let mut waiting = BTreeMap::new();
        for ((_, candidate), wait) in found.iter().zip(waits.iter()) {
            if let Some(wait) = wait {
                waiting.insert(&candidate.id, wait.clone());
            }
        }
        let usage: NamespacesAndKinds = waiting.keys().copied().collect();
        for ((_, candidate), wait) in found.iter().zip(waits) {
            if let Some(inner) = usage.inside(&candidate.id, &self.api_resources) {
                *wait = wait.take().max(Some(waiting[inner].clone()));
            }
        }
    }

    /// `None` if the document is applied, or has nothing to apply.
    fn wait_for(&self, record: &RecordName) -> Option<Wait> {
        let document = &self.documents[record];
        if document.wanted.is_none()
            || (document.is_applied() && document.gate == Gate::Open && document.controller_phase.is_none())
        {
            return None;
        }
        if document.is_working() {
            return Some(Wait::Working);
        }
        let name = record.document().map_or_else(|| record.to_string(), |id| id.to_string());
        if document.controls.is_left_out {
            return Some(Wait::Stuck(format!("{name} may replace them and is not chosen by --only")));
        }
        let phase = match self.apply_phase(record, document) {
            Phase::Applied(_) => document.controller_phase.clone().or(document.gate.phase())?,
            phase => phase,
        };
        Some(match phase {
            Phase::Working => Wait::Working,
            Phase::Waiting(_) => Wait::Waiting(format!("its deletions wait until {name} is applied")),
            _ => Wait::Stuck(format!("{name} may replace them and is not applied")),
        })
    }

    /// What a document wants and has never written, so that it may be the replacement of another's object.
    fn new_entries<'a>(&'a self, record: &'a RecordName) -> impl Iterator<Item = &'a WantedObject> {
        let unapplied = self.documents[record].unapplied();
        unapplied.filter(move |entry| self.owner_of(&self.objects[&entry.id]) != Some(record))
    }

    /// Brings each inventory's `awaits` up to date.
    pub(super) fn note_awaited_documents(&mut self, found: &[(RecordName, Candidate)]) {
        let losing: BTreeSet<_> = found.iter().filter(|(_, c)| !c.replacing).map(|(record, _)| record).collect();
        let mut unfinished = BTreeSet::new();
        let mut gaining = Vec::new();
        if !losing.is_empty() {
            for (record, document) in &self.documents {
                if document.is_frozen()
                    || document.controller_phase.is_some()
                    || self.new_entries(record).next().is_some()
                {
                    unfinished.insert(record.clone());
                    if !document.is_frozen() && document.inventory.decided != document.ids_digest {
                        gaining.push(record.clone());
                    }
                }
            }
        }
        for (record, document) in &mut self.documents {
            if document.is_frozen() {
                continue;
            }
            let mut awaits = BTreeSet::new();
            if losing.contains(record) {
                awaits.extend(document.inventory.awaits.intersection(&unfinished).cloned());
                awaits.extend(gaining.iter().filter(|other| *other != record).cloned());
            }
            if awaits != document.inventory.awaits {
                document.inventory.awaits = awaits;
                self.touched.insert(record.clone());
            }
        }
    }

    /// By `ObjectId::key`, the ConfigMaps and Secrets that the pods of wanted workloads use.
    fn users(&self, unapplied: &UnappliedDocuments) -> HashMap<u64, Wait> {
        let mut users = HashMap::new();
        let mut note = |key: u64, wait: &Wait| {
            if users.get(&key).is_none_or(|known| known < wait) {
                users.insert(key, wait.clone());
            }
        };
        for (record, document) in &self.documents {
            for entry in &document.entries {
                let live = self.objects[&entry.id].live.as_ref();
                let Some(live) = live.filter(|live| live.has_pods && !live.uses.is_empty()) else { continue };
                let wait = match unapplied.get(record) {
                    Some(wait) if entry.apply_state < ApplyState::Unhealthy => wait.clone(),
                    _ => Wait::Stuck(format!("{} still uses them", entry.id)),
                };
                for key in &live.uses {
                    note(*key, &wait);
                }
            }
            if document.inventory.rollouts.is_empty() {
                continue;
            }
            for entry in &document.entries {
                let Some(old_pods) = document.inventory.rollouts.get(&entry.id.to_string()) else { continue };
                let wait = match (unapplied.get(record), &self.objects[&entry.id].live) {
                    (Some(wait), _) if entry.apply_state < ApplyState::Unhealthy => wait.clone(),
                    (_, Some(live)) if matches!(live.health, Health::Failed(_)) => {
                        Wait::Stuck(format!("the old pods of {} use them, and its rollout has failed", entry.id))
                    }
                    _ => Wait::Rollout(format!("its deletions wait until {} has rolled out", entry.id)),
                };
                for key in &old_pods.uses {
                    note(*key, &wait);
                }
            }
        }
        users
    }

    /// Before a workload is changed, notes what only its old pods will use.
    pub(super) fn note_rollout(&mut self, record: &RecordName, id: &ObjectId, new: &Object) {
        let Some(live) = self.objects[id].live.as_ref().filter(|live| live.has_pods && !live.uses.is_empty()) else {
            return;
        };
        let still_used = references(&new.value(), &id.namespace);
        let dropped: Vec<_> = live.uses.iter().filter(|key| !still_used.contains(key)).collect();
        // A workload that moves here in the middle of a rollout brings its old pods along.
        let name = id.to_string();
        let earlier =
            self.owner_of(&self.objects[id]).and_then(|owner| self.documents[owner].inventory.rollouts.get(&name));
        let mut old_pods = earlier.cloned().unwrap_or_default();
        old_pods.uses.extend(dropped);
        if let Some(document) = self.documents.get_mut(record)
            && !old_pods.uses.is_empty()
        {
            document.inventory.rollouts.insert(name, old_pods);
        }
    }
}

impl DocumentState {
    /// Forgets the rollouts of workloads that it no longer has.
    pub(super) fn forget_lost_rollouts(&mut self) {
        if !self.inventory.rollouts.is_empty() && self.render_state == RenderState::Current && self.is_applied() {
            let wanted: BTreeSet<_> = self.entries.iter().map(|entry| entry.id.to_string()).collect();
            self.inventory.rollouts.retain(|name, _| wanted.contains(name));
        }
    }
}
