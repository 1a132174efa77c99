//! Objects that have this RepoConfig's marks and that no inventory knows, because a record or a home cluster was lost.
//!
//! Each is entered in its record's inventory with a hold. Those of watched kinds are found at every prune decision, and
//! the others by a survey of all kinds. The Helm releases that such objects name are entered too.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{document_state::DocumentState, planner::Planner, prune_rules::Candidate, survey_state::Survey};
use crate::model::{Backoff, HoldReason, ObjectId, Owner, RecordName, ReleaseMark, Request};

/// A kind may fail for good, as when its conversion webhook is gone, and each survey lists every kind.
const SURVEY_RETRY: Backoff = Backoff::millis(10_000, 3_600_000);
/// A cluster's watches come back one by one, and one survey serves them all.
const SURVEY_DELAY: Duration = Duration::from_secs(5);

impl Planner {
    /// The answer to `Request::Survey`.
    pub fn surveyed(&mut self, found: Vec<(ObjectId, Owner)>, is_complete: bool) {
        self.survey = Survey::Answered(found, is_complete);
        self.invalidate();
    }

    pub fn is_surveying(&self) -> bool {
        !matches!(self.survey, Survey::Complete | Survey::Incomplete(_))
    }

    /// Whether every object with this RepoConfig's marks is known to be in an inventory.
    pub fn has_found_all(&self) -> bool {
        self.survey == Survey::Complete
    }

    /// Records that have objects here and were never added. No deletion is decided until they are.
    pub fn take_unknown_records(&mut self) -> BTreeSet<RecordName> {
        std::mem::take(&mut self.unknown_records)
    }

    /// A watch could not resume, as after a restore of etcd. That may have brought back objects of kinds that no
    /// inventory lists any more.
    pub(super) fn repeat_survey(&mut self) {
        if self.survey == Survey::Complete {
            self.survey = Survey::Incomplete(self.now + SURVEY_DELAY);
            self.setup.is_new_home = false;
        }
    }

    pub(super) fn start_survey(&mut self) -> Option<Request> {
        let is_retry_due = self.survey.wake_at().is_some_and(|at| at <= self.now);
        if self.survey != Survey::Ready && !is_retry_due {
            return None;
        }
        self.survey = Survey::Running;
        let served = self.api_resources.kinds.values().filter_map(|versions| versions.first());
        Some(Request::Survey(served.filter(|resource| !self.has_listed(&resource.kind)).cloned().collect()))
    }

    /// Enters stray objects in their inventories. Returns `false` if there were any, since
    /// the facts of a prune decision have then changed.
    pub(super) fn record_strays(&mut self) -> bool {
        let mut strays = Vec::new();
        for (id, state) in self.objects_to_check_for_prune().filter(|(_, state)| state.is_marked()) {
            strays.extend(state.live.iter().flat_map(|live| &live.owner).map(|owner| (id, owner)));
        }
        if let Survey::Answered(found, _) = &self.survey {
            strays.extend(found.iter().map(|(id, owner)| (id, owner)));
        }
        strays.retain(|(id, owner)| self.is_stray(id, owner));
        let strays: Vec<_> = strays.into_iter().map(|(id, owner)| (id.clone(), owner.clone())).collect();
        for (id, Owner { label, record }) in &strays {
            tracing::debug!(%record, object = %id, "found an object that no record knows");
            let Some(document) = self.documents.get_mut(record) else {
                self.unknown_records.insert(record.clone());
                continue;
            };
            if document.inventory.kinds.insert(id.kind.clone()) {
                // Its other objects of that kind are as unknown as this one.
                let alike = strays.iter().filter(|(other, owner)| other.kind == id.kind && owner.record == *record);
                document.inventory.hold(HoldReason::Unrecorded, alike.map(|(id, _)| id.key()).collect());
            }
            self.accept_former_owner(record, label);
            self.touched.insert(record.clone());
            self.invalidate();
        }
        if strays.is_empty() {
            match self.survey {
                Survey::Due => self.survey = Survey::Ready,
                Survey::Answered(_, true) => {
                    self.survey = Survey::Complete;
                    self.incomplete_surveys = 0;
                }
                Survey::Answered(_, false) => {
                    self.incomplete_surveys = self.incomplete_surveys.saturating_add(1);
                    self.survey = Survey::Incomplete(self.now + SURVEY_RETRY.after(self.incomplete_surveys));
                }
                _ => {}
            }
        }
        strays.is_empty()
    }

    /// Enters the releases of unwanted objects that no inventory knows, so that their Secrets go when the objects do.
    pub(super) fn record_stray_releases(&mut self, candidates: &[(RecordName, Candidate)]) {
        for (record, candidate) in candidates {
            let live = self.objects.get(&candidate.id).and_then(|state| state.live.as_ref());
            let Some(id) = live.and_then(|live| live.release.as_deref()) else { continue };
            let has_it = |it: &DocumentState| it.inventory.helm.contains_key(id) || it.helm.contains_key(id);
            if !self.sought_releases.contains(id)
                && !self.documents.values().any(|document| has_it(document))
                && let Some(document) = self.documents.get_mut(record)
            {
                tracing::debug!(%record, release = id, "found a release that no record knows");
                document.inventory.helm.insert(id.into(), ReleaseMark::default());
                self.sought_releases.insert(id.into());
                self.touched.insert(record.clone());
            }
        }
    }

    fn is_stray(&self, id: &ObjectId, Owner { label, record }: &Owner) -> bool {
        if record.repo_config() != self.setup.repo_config
            || self.objects.get(id).is_some_and(|s| !s.wanted_by.is_empty())
        {
            return false;
        }
        if self.records_by_label.get(label) == Some(record) {
            let document = &self.documents[record];
            return !document.inventory.kinds.contains(&id.kind);
        }
        let is_from_this_home = *label == record.owner_label(&self.setup.home_uid);
        let may_be_from_lost_home =
            self.setup.is_new_home && self.is_surveying() && !self.other_towlines.contains(label);
        (is_from_this_home || may_be_from_lost_home) && record.is_valid() && !self.records_by_label.contains_key(label)
    }

    /// A document that is new here takes over the objects that it had under an earlier home cluster.
    pub(super) fn find_former_owners(&mut self, record: &RecordName) {
        let owners = self.objects_to_check_for_prune().filter_map(|(_, state)| state.live.as_ref()?.owner.as_ref());
        let labels: BTreeSet<_> = owners.filter(|owner| owner.record == *record).map(|o| o.label.clone()).collect();
        for label in labels {
            self.accept_former_owner(record, &label);
        }
    }

    fn accept_former_owner(&mut self, record: &RecordName, label: &Arc<str>) {
        if let Some(document) = self.documents.get_mut(record)
            && !self.records_by_label.contains_key(label)
            && !self.other_towlines.contains(label)
        {
            document.inventory.former_owners.insert(label.clone());
            self.records_by_label.insert(label.clone(), record.clone());
            self.touched.insert(record.clone());
            self.prune_due = true;
        }
    }

    /// An object that this process applied has been given this label, so whoever writes that is running.
    pub(super) fn note_other_towline(&mut self, label: &Arc<str>) {
        if let Some(record) = self.records_by_label.get(label).cloned() {
            if !self.documents.get_mut(&record).is_some_and(|document| document.inventory.former_owners.remove(label)) {
                return;
            }
            self.records_by_label.remove(label);
            self.touched.insert(record);
            self.invalidate();
        }
        self.other_towlines.insert(label.clone());
    }

    /// Once no object has an earlier home cluster's label, one that gets it again is another towline's.
    pub(super) fn forget_former_owners(&mut self) {
        if self.records_by_label.len() == self.documents.len()
            || self.is_surveying()
            || self.unreadable_reason.is_some()
        {
            return;
        }
        let owners = self.objects_to_check_for_prune().filter_map(|(_, state)| state.live.as_ref()?.owner.as_ref());
        let in_use: BTreeSet<Arc<str>> = owners.map(|owner| owner.label.clone()).collect();
        for (record, document) in &mut self.documents {
            for label in document.inventory.former_owners.extract_if(.., |label| !in_use.contains(label)) {
                self.records_by_label.remove(&label);
                self.touched.insert(record.clone());
            }
        }
    }
}
