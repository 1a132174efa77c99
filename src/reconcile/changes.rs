//! Where `diff` leaves the way of `sync`: with everything decided, and nothing done.

use super::reconciler::Reconciler;
use crate::{
    model::summarise,
    plan::{Phase, PlannedAction},
    preview::PlannedChange,
};

impl Reconciler {
    pub fn can_plan(&self) -> bool {
        let mut unreached = self
            .documents
            .values()
            .flat_map(|document| document.targets())
            .filter(|name| !self.sites.contains_key(*name));
        !self.is_reading()
            && unreached.all(|name| self.phase_off_site(name) != Phase::Working)
            && self.sites.values().all(|site| site.planner.can_plan() && site.controllers.have_answered())
    }

    /// And what keeps them from being complete.
    pub fn changes(&self) -> (Vec<PlannedChange>, Vec<String>) {
        if !self.can_plan() {
            return (Vec::new(), vec!["it was stopped before everything was read".into()]);
        }
        let mut errors: Vec<_> = self.source_error().cloned().into_iter().collect();
        errors.extend(
            self.commit
                .iter()
                .filter(|commit| !commit.diagnostics.is_empty())
                .map(|commit| summarise(&commit.diagnostics)),
        );
        for name in self.documents.values().flat_map(|document| document.targets()) {
            if let Phase::Unreachable(why) = self.phase_off_site(name) {
                errors.push(format!("cluster {name}: {why}"));
            }
        }
        let changes = self.sites.iter().flat_map(|(cluster, site)| {
            site.planner.plan().into_iter().map(move |(record, planned)| {
                let is_placeholder =
                    matches!(&planned, PlannedAction::Apply(apply, _) if apply.id.kind.is_placeholder());
                let controller = site.controllers.activity(&record).filter(|_| is_placeholder);
                PlannedChange {
                    record,
                    cluster: cluster.clone(),
                    api: site.connection.api.clone(),
                    env: self.env.clone(),
                    planned,
                    controller,
                }
            })
        });
        (changes.collect(), errors)
    }
}
