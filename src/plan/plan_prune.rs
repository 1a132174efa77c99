//! One prune decision over all that a RepoConfig has on a cluster: when it can be made, and acting on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    document_state::{DocumentState, RenderState},
    held::Held,
    input::{Freshness, Gate},
    planner::Planner,
    prune_case::{CasesByRecord, Leftovers, PruneCase, Wait},
    removal_stage::RemovalStage,
    watch_state::CacheState,
};
use crate::model::{Kind, RecordName};

impl Planner {
    /// `Err` while the facts are still coming in; else why some cannot be known, if so.
    pub(super) fn unreadable_reason(&self) -> Result<Option<String>, ()> {
        let commit = self.commit.as_ref().filter(|_| !self.is_rendering()).ok_or(())?;
        let broken = self.documents.iter().find_map(|(record, document)| match document.render_state {
            RenderState::Broken(_) => Some(format!("the document of {record} cannot be rendered")),
            RenderState::Deferred => Some(format!("the document of {record} waits for what it depends on")),
            _ => None,
        });
        let mut cause = commit.unreadable.clone().or(broken);
        for kind in self.recorded_kinds() {
            match self.cache_state(kind) {
                CacheState::Synced => {}
                CacheState::Pending => return Err(()),
                CacheState::Unavailable(message) => cause = cause.or(Some(message)),
            }
        }
        Ok(cause)
    }

    pub(super) fn plan_prune(&mut self) {
        self.removals.clear();
        self.is_prune_undecided = true;
        self.awaits_sources = false;
        let Ok(mut unreadable_reason) = self.unreadable_reason() else { return };
        if !self.record_strays() {
            return;
        }
        let candidates = self.candidates();
        // Two documents that want one object may be the two ends of a move, of which only one has been fetched.
        let is_contested = || self.objects_to_check_for_prune().any(|(_, state)| state.wanted_by.len() > 1);
        // A document that fails may replace what another source is about to be seen to lose.
        let is_failing = |it: &DocumentState| it.inventory.decided != it.ids_digest && it.has_failures();
        let needs_fresh_sources = || {
            candidates.iter().any(|(_, candidate)| !candidate.replacing)
                || is_contested()
                || self.documents.values().any(is_failing)
        };
        match self.freshness() {
            Freshness::Confirmed => {}
            _ if !needs_fresh_sources() => {}
            Freshness::Unconfirmed => {
                self.awaits_sources = true;
                return;
            }
            Freshness::Failing(source) => unreadable_reason = Some(format!("{source} cannot be fetched")),
        }
        let has_namespace_or_crd = candidates.iter().any(|(_, candidate)| candidate.id.kind.contains_objects());
        if std::mem::replace(&mut self.may_delete_namespace_or_crd, has_namespace_or_crd) != has_namespace_or_crd {
            return self.invalidate();
        }
        self.is_prune_undecided = false;
        self.note_awaited_documents(&candidates);
        let cases = self.classify(candidates, unreadable_reason.is_some());
        let mut by_record: CasesByRecord = self.documents.keys().map(|record| (record.clone(), Vec::new())).collect();
        for case in &cases {
            let PruneCase { record, candidate, decision, wait, .. } = case;
            tracing::debug!(%record, object = %candidate.id, verdict = ?decision.verdict, ?wait, "decided on a removal");
            by_record.entry(record.clone()).or_default().push(case);
        }
        let leftovers = self.leftovers();
        let dependants = self.dependants(&by_record, &leftovers);
        let is_working = cases.iter().any(|case| case.wait == Some(Wait::Working));
        for (record, cases) in &by_record {
            let is_behind_dependant = dependants.any.contains_key(record) && !dependants.active.contains_key(record);
            let (held, others): (Vec<&PruneCase>, Vec<_>) = cases.iter().partition(|case| case.is_held());
            let waiting: Vec<_> =
                others.into_iter().filter(|case| case.waits_for_health(is_behind_dependant)).collect();
            self.record_holds(record, cases, Held::of(&held, unreadable_reason.as_deref()), Held::of(&waiting, None));
            self.consider_approval(record, cases, if held.is_empty() { &waiting } else { &held }, is_working);
        }
        self.unreadable_reason = unreadable_reason;
        if self.prune_due {
            return;
        }
        self.queue_removals(&by_record, &leftovers, &dependants);
        self.close_inventories(&by_record, &leftovers, self.unreadable_reason.is_some());
        self.forget_former_owners();
    }

    pub(super) fn freshness(&self) -> &Freshness {
        self.commit.as_ref().map_or(&Freshness::Unconfirmed, |commit| &commit.freshness)
    }

    fn leftovers(&self) -> BTreeMap<RecordName, Leftovers> {
        let mut all: BTreeMap<RecordName, Leftovers> = BTreeMap::new();
        for (id, state) in self.objects_to_check_for_prune() {
            let writer = state.in_flight.as_ref().map(|request| &request.record);
            let repairer = state.baseline.as_ref().map(|baseline| &baseline.record);
            // What a document still wants is covered by its wanted kinds.
            for record in BTreeSet::from_iter([self.owner_of(state), writer, repairer].into_iter().flatten()) {
                if state.is_wanted_by(record) {
                    continue;
                }
                let leftovers = all.entry(record.clone()).or_default();
                match &state.live {
                    Some(live) if live.terminating && state.in_flight.is_none() => {
                        leftovers.terminating.push((RemovalStage::of(&id.kind, live.wave), id.clone()));
                    }
                    _ => {
                        leftovers.kinds.insert(id.kind.clone());
                        leftovers.count += 1;
                    }
                }
                let is_waiting = |successor: &DocumentState| {
                    !successor.awaits_kinds && !successor.is_working() && successor.gate != Gate::Soon
                };
                leftovers.awaits_successor |=
                    state.wanted_by.iter().any(|(other, _)| is_waiting(&self.documents[other]));
                if id.kind.as_str() == Kind::SECRET {
                    leftovers.secrets.insert(id.key());
                }
            }
        }
        all
    }
}
