//! `dependsOn`: whether each document's dependencies let a new version through.

use std::collections::BTreeSet;

use super::{Mode, reconciler::Reconciler};
use crate::{
    model::{ClusterName, Health, RecordName},
    plan::{Gate, Phase},
};

impl Reconciler {
    /// After a change to the documents.
    pub fn index_dependants(&mut self) {
        self.dependants.clear();
        for (record, document) in &self.documents {
            for id in document.in_force.iter().flat_map(|document| &document.depends_on) {
                self.dependants.entry(id.record(record.repo_config())).or_default().push(record.clone());
            }
        }
    }

    /// Those of the documents that may have changed, and of what depends on them.
    pub fn steer_gates<'a>(&mut self, changed: impl Iterator<Item = &'a RecordName>) {
        let mut concerned = BTreeSet::new();
        for record in changed {
            concerned.extend([record].into_iter().chain(self.dependants.get(record).into_iter().flatten()));
        }
        let mut gates = Vec::new();
        for (record, document) in concerned.into_iter().filter_map(|record| self.documents.get_key_value(record)) {
            let depends_on = document.in_force.as_ref().map_or(&[][..], |document| &document.depends_on);
            for cluster in self
                .sites
                .keys()
                .filter(|cluster| !depends_on.is_empty() || self.sites[*cluster].planner.is_gated(record))
            {
                let each = depends_on.iter().map(|id| self.gate(&id.record(record.repo_config()), cluster));
                gates.push((record.clone(), cluster.clone(), each.max().unwrap_or_default()));
            }
        }
        let mut cleared = Vec::new();
        for (record, cluster, gate) in gates {
            if gate == Gate::Open && self.pins_behind_gate(&record) {
                if self.sites[&cluster].planner.is_gated(&record) {
                    // What the registry said before the push no longer holds.
                    self.env.forget_images();
                    let render =
                        self.documents.get_mut(&record).and_then(|document| document.renders.get_mut(&cluster));
                    render.into_iter().for_each(|render| render.outdate());
                }
                cleared.push((record.clone(), cluster.clone()));
            }
            let has_flipped = self.sites[&cluster].planner.is_gated(&record) == (gate == Gate::Open);
            if has_flipped && self.documents[&record].renders.get(&cluster).is_some_and(|r| r.has_never_succeeded()) {
                self.dirty.insert(record.clone());
            }
            self.sites.entry(cluster).and_modify(|site| site.planner.set_gate(&record, gate));
        }
        for (record, cluster) in cleared {
            let render = self.documents[&record].renders.get(&cluster).filter(|render| render.destination.is_some());
            if render.is_some_and(|render| render.is_due(self.now) || render.current().is_none()) {
                self.steer_on(&record, &cluster, true);
            }
        }
    }

    /// What it depends on may be building its images. Its render is then started by `steer_gates`, which alone knows
    /// how the others stand at this commit. `diff` builds nothing, and so waits for nothing.
    pub fn pins_behind_gate(&self, record: &RecordName) -> bool {
        let document = self.documents.get(record).and_then(|document| document.in_force.as_ref());
        self.context.mode != Mode::Preview
            && document.is_some_and(|document| document.pins_images() && !document.depends_on.is_empty())
    }

    fn is_catching_up(&self) -> bool {
        self.has_unread_commit() || self.sources.is_any_awaited()
    }

    /// Whether its render may fail only because what it reads has yet to be hydrated and merged.
    pub fn awaits_first_hydration(&self, record: &RecordName, cluster: &ClusterName) -> bool {
        let document = &self.documents[record];
        let dependencies = document.in_force.iter().flat_map(|document| &document.depends_on);
        let is_pending = |dependency: RecordName| {
            self.documents.get(&dependency).is_some_and(|it| it.hydrates())
                && self.gate(&dependency, cluster) != Gate::Open
        };
        self.context.mode != Mode::Preview
            && document.renders.get(cluster).is_some_and(|render| render.has_never_succeeded())
            && dependencies.map(|id| id.record(record.repo_config())).any(is_pending)
    }

    /// What one dependency says to a dependant on `cluster`.
    fn gate(&self, record: &RecordName, cluster: &ClusterName) -> Gate {
        let Some(dependency) =
            self.documents.get(record).filter(|d| d.diagnostics().is_none() && d.removal_reason().is_none())
        else {
            let name = record.document().map_or_else(|| record.to_string(), |id| id.to_string());
            return Gate::Stuck(format!("it waits for {name}, which is invalid or gone"));
        };
        let (id, targets) = (&dependency.id, dependency.targets().collect::<BTreeSet<_>>());
        let watched = targets.iter().filter(|target| **target == cluster || !targets.contains(cluster));
        let gate = |target: &&ClusterName| {
            let place = if *target == cluster { String::new() } else { format!(" on {target}") };
            match self
                .sites
                .get(*target)
                .and_then(|site| site.readiness(record))
                .unwrap_or_else(|| self.phase_off_site(target))
            {
                // What it has merged may be in a commit that has not been read yet.
                Phase::Applied(Health::Ready) if dependency.hydrates() && self.is_catching_up() => Gate::Soon,
                Phase::Applied(Health::Ready) => Gate::Open,
                Phase::Working => Gate::Soon,
                Phase::Waiting(_) | Phase::Applied(Health::Progressing(_)) => {
                    Gate::Waiting(format!("it waits for {id} to be Ready{place}"))
                }
                Phase::Paused => Gate::Stuck(format!("it waits for {id}, which is paused{place}")),
                _ => Gate::Stuck(format!("it waits for {id}, which is failing{place}")),
            }
        };
        watched.map(gate).max().unwrap_or_default()
    }
}
