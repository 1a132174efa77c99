//! Where `diff` leaves the way of `sync`: with everything decided, and nothing done.

use super::actor::Actor;
use crate::{
    model::summarise,
    plan::{Foreseen, Phase},
    preview::Prospect,
};

impl Actor {
    pub fn can_forecast(&self) -> bool {
        let mut unreached = self
            .documents
            .values()
            .flat_map(|document| document.targets())
            .filter(|name| !self.sites.contains_key(*name));
        !self.is_reading()
            && unreached.all(|name| self.phase_off_site(name) != Phase::Working)
            && self.sites.values().all(|site| site.keeper.can_forecast() && site.stewards.have_answered())
    }

    /// And what keeps them from being complete.
    pub fn prospects(&self) -> (Vec<Prospect>, Vec<String>) {
        if !self.can_forecast() {
            return (Vec::new(), vec!["it was stopped before everything was read".into()]);
        }
        let mut errors: Vec<_> = self.source_error().cloned().into_iter().collect();
        errors.extend(
            self.commit.iter().filter(|commit| !commit.faults.is_empty()).map(|commit| summarise(&commit.faults)),
        );
        for name in self.documents.values().flat_map(|document| document.targets()) {
            if let Phase::Unreachable(why) = self.phase_off_site(name) {
                errors.push(format!("cluster {name}: {why}"));
            }
        }
        let prospects = self.sites.iter().flat_map(|(cluster, site)| {
            site.keeper.forecast().into_iter().map(move |(record, foreseen)| {
                let is_stand_in = matches!(&foreseen, Foreseen::Apply(apply, _) if apply.id.kind.is_stand_in());
                let steward = site.stewards.outlook(&record).filter(|_| is_stand_in);
                Prospect {
                    record,
                    cluster: cluster.clone(),
                    api: site.connection.api.clone(),
                    workshop: self.workshop.clone(),
                    foreseen,
                    steward,
                }
            })
        });
        (prospects.collect(), errors)
    }
}
