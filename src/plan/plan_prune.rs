//! One prune decision over all that a RepoConfig has on a cluster: when it can be made, and acting on it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    document_state::{DocumentState, RenderState},
    held::Held,
    input::{Freshness, Gate},
    planner::Planner,
    prune_case::{CasesByRecord, Leftovers, PruneCase, Wait},
    prune_rules::{Candidate, Verdict},
    removal_order::Dependants,
    removal_stage::RemovalStage,
    watch_state::CacheState,
};
use crate::model::{Kind, RecordName};

/// How much is known of what git wants and what the cluster has.
enum PruneFacts {
    Complete,
    /// Facts are still coming in, so the decision is put off. The text is for the log.
    Pending(&'static str),
    /// Some facts cannot be known, so deletions are held. The text is for the hold's message.
    Unreadable(String),
}

fn log_put_off(reason: &str) {
    tracing::debug!(reason, "put off the prune decision");
}

impl Planner {
    /// Whether every document is rendered and every recorded kind is listed.
    fn prune_facts(&self) -> PruneFacts {
        let Some(commit) = &self.commit else { return PruneFacts::Pending("no commit has been read") };
        if self.is_rendering() || commit.is_parent_rendering {
            return PruneFacts::Pending("a document is still rendering");
        }
        let unrendered = |record: &RecordName| format!("the document of {record} cannot be rendered");
        let broken = self.documents.iter().find_map(|(record, document)| match document.render_state {
            RenderState::Broken(_) => Some(unrendered(record)),
            RenderState::Deferred => Some(format!("the document of {record} waits for what it depends on")),
            _ => None,
        });
        let mut reason = commit.unreadable.clone().or(broken).or(commit.broken_parent.as_ref().map(unrendered));
        for kind in self.recorded_kinds() {
            match self.cache_state(kind) {
                CacheState::Synced => {}
                CacheState::Pending => return PruneFacts::Pending("a recorded kind is not listed yet"),
                CacheState::Unavailable(message) => reason = reason.or(Some(message)),
            }
        }
        reason.map_or(PruneFacts::Complete, PruneFacts::Unreadable)
    }

    pub(super) fn plan_prune(&mut self) {
        self.removals.clear();
        self.is_prune_undecided = true;
        self.awaits_sources = false;
        let mut unreadable_reason = match self.prune_facts() {
            PruneFacts::Complete => None,
            PruneFacts::Unreadable(reason) => Some(reason),
            PruneFacts::Pending(reason) => return log_put_off(reason),
        };
        if !self.record_strays() {
            return log_put_off("stray objects must be recorded first");
        }
        let candidates = self.candidates();
        self.record_stray_releases(&candidates);
        match self.freshness() {
            Freshness::Confirmed => {}
            _ if !self.needs_fresh_sources(&candidates) => {}
            Freshness::Unconfirmed => {
                self.awaits_sources = true;
                return log_put_off("the sources must be fetched again");
            }
            Freshness::Failing(source) => unreadable_reason = Some(format!("{source} cannot be fetched")),
        }
        let has_namespace_or_crd = candidates.iter().any(|(_, candidate)| candidate.id.kind.contains_objects());
        if self.may_delete_namespace_or_crd != has_namespace_or_crd {
            self.may_delete_namespace_or_crd = has_namespace_or_crd;
            self.invalidate();
            return log_put_off("the watches restart, since a Namespace or CRD became or ceased to be a candidate");
        }
        self.is_prune_undecided = false;
        self.note_awaited_documents(&candidates);
        let cases = self.classify(candidates, unreadable_reason.is_some());
        let by_record = self.group_by_record(&cases);
        let leftovers = self.leftovers();
        let dependants = self.dependants(&by_record, &leftovers);
        self.review_holds(&by_record, &dependants, unreadable_reason.as_deref());
        self.unreadable_reason = unreadable_reason;
        if self.prune_due {
            return log_put_off("an approval or a former owner has just changed the facts");
        }
        let was_invalidated = self.is_invalidated;
        self.queue_removals(&by_record, &leftovers, &dependants);
        if self.is_invalidated && !was_invalidated {
            self.removals.clear();
            self.prune_due = true;
            return log_put_off("an uninstall has just changed the facts");
        }
        self.close_inventories(&by_record, &leftovers, self.unreadable_reason.is_some());
        self.forget_former_owners();
    }

    /// Whether the decision could be wrong if one source is older than another.
    fn needs_fresh_sources(&self, candidates: &[(RecordName, Candidate)]) -> bool {
        // A document that fails may replace what another source is about to be seen to lose.
        let is_failing = |it: &DocumentState| it.inventory.decided != it.ids_digest && it.has_failures();
        // Two documents that want one object may be the two ends of a move, of which only one has been fetched.
        let is_contested = || self.objects_to_check_for_prune().any(|(_, state)| self.is_contested(state));
        let has_unwanted_release = |it: &DocumentState| it.inventory.helm.keys().any(|id| !it.helm.contains_key(id));
        candidates.iter().any(|(_, candidate)| !candidate.replacing)
            || self.documents.values().any(|document| has_unwanted_release(document))
            || is_contested()
            || self.documents.values().any(|document| is_failing(document))
    }

    fn group_by_record<'a>(&self, cases: &'a [PruneCase]) -> CasesByRecord<'a> {
        let mut by_record: CasesByRecord = self.documents.keys().map(|record| (record.clone(), Vec::new())).collect();
        for case in cases {
            log_case(case);
            by_record.entry(case.record.clone()).or_default().push(case);
        }
        by_record
    }

    /// Records each document's holds, and takes or voids its approval.
    fn review_holds(&mut self, by_record: &CasesByRecord, dependants: &Dependants, unreadable_reason: Option<&str>) {
        let is_working = by_record.values().flatten().any(|case| case.wait == Some(Wait::Working));
        for (record, cases) in by_record {
            let is_behind_dependant = dependants.any.contains_key(record) && !dependants.active.contains_key(record);
            let (held, others): (Vec<&PruneCase>, Vec<_>) = cases.iter().partition(|case| case.is_held());
            let waiting: Vec<_> =
                others.into_iter().filter(|case| case.waits_for_health(is_behind_dependant)).collect();
            self.record_holds(record, cases, Held::of(&held, unreadable_reason), Held::of(&waiting, None));
            self.consider_approval(record, cases, if held.is_empty() { &waiting } else { &held }, is_working);
        }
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
                // The watch may show a deletion before its request is answered. Others must wait for it all the same.
                if let Some(live) = state.live.as_ref().filter(|live| live.terminating) {
                    leftovers.terminating.push((RemovalStage::of(&id.kind, live.wave), id.clone()));
                }
                if !state.is_terminating() || state.in_flight.is_some() {
                    leftovers.kinds.insert(id.kind.clone());
                    leftovers.count += 1;
                }
                let is_waiting = |successor: &DocumentState| {
                    !successor.awaits_kinds && !successor.is_working() && successor.gate != Gate::Applying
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

fn log_case(PruneCase { record, candidate, decision, wait, .. }: &PruneCase) {
    let object = &candidate.id;
    match decision.verdict {
        Verdict::Hold(reason) => tracing::debug!(%record, %object, ?reason, ?wait, "held a deletion"),
        verdict => {
            tracing::debug!(%record, %object, ?verdict, ?wait, approved = ?candidate.approved, "decided on a removal")
        }
    }
}
