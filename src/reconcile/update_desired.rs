//! One step: telling each planner what the documents want, and letting it act.

use std::{collections::BTreeSet, time::Duration};

use super::{Mode, controllers::Brief, document::DocumentEntry, reconciler::Reconciler};
use crate::{
    kinds::RenderRequest,
    model::{ClusterName, DocumentKind, RecordName, Removal},
    plan::{Approval, Commit, Controls, Freshness, Intent, RemovalReason},
    record,
    render::Remotes,
};

/// Two readings of when one pause ends differ by less than this.
const SLACK: Duration = Duration::from_millis(100);

impl Reconciler {
    pub fn step(&mut self) {
        while self.reminders.first().is_some_and(|(at, _)| *at <= self.now) {
            self.dirty.extend(self.reminders.pop_first().map(|(_, record)| record));
        }
        self.alarm.take_if(|at| *at <= self.now);
        self.answer_refresh();
        if self.dirty.remove(&self.own_record) {
            self.touch_all();
        }
        let (is_working, is_preview) = (self.stopping_until.is_none(), self.context.mode == Mode::Preview);
        let mut earlier = BTreeSet::new();
        loop {
            let steered = std::mem::take(&mut self.dirty);
            let mut touched = steered.clone();
            if is_working {
                self.follow_sources();
                touched.iter().for_each(|record| self.update_desired(record));
                self.steer_commit();
                touched.extend(self.sites.values_mut().flat_map(|site| site.planner.take_touched()));
                self.steer_gates(touched.union(&earlier));
                self.sites
                    .values_mut()
                    .for_each(|site| if is_preview { site.dry_run(self.now) } else { site.advance(self.now) });
            }
            if self.sites.values_mut().map(|site| site.planner.take_has_new_kinds()).filter(|has| *has).count() > 0 {
                self.reconsider_capabilities();
            }
            self.add_unknown_records();
            touched.extend(self.sites.values_mut().flat_map(|site| site.planner.take_touched()));
            if touched.is_empty() && self.dirty.is_empty() {
                break;
            }
            if !is_preview {
                if is_working {
                    self.recall_versions(&touched);
                }
                self.take_notices();
                touched.iter().for_each(|record| self.report(record, steered.contains(record)));
            }
            earlier = touched;
        }
        if is_working {
            self.start_reading();
            if self.sites.values().any(|site| site.planner.awaits_sources()) {
                self.sources.confirm(self.now);
            }
            self.fetcher.start_due(&mut self.sources, self.now);
        }
        if is_preview {
            return;
        }
        self.report_repo_config();
        self.report_commit();
        self.report_progress();
        self.records.flush(self.now, !is_working || !matches!(self.context.mode, Mode::Forever(_)));
    }

    /// Why no newer commit than the one in force is known, if reading one has failed.
    pub fn source_error(&self) -> Option<&String> {
        self.read_error.as_ref().or(self.sources.error(self.sources.main()))
    }

    fn steer_commit(&mut self) {
        let unread = || "the repository".to_owned();
        let mut told = match &self.commit {
            None if self.source_error().is_none() => return,
            None => Commit { unreadable: Some(unread()), ..Commit::default() },
            Some(commit) => Commit {
                unreadable: commit
                    .diagnostics
                    .first()
                    .map(|diagnostic| diagnostic.path.clone())
                    .or(self.read_error.is_some().then(unread)),
                has_no_documents: commit.is_empty,
                ..Commit::default()
            },
        };
        told.freshness = self.sources.freshness();
        // The planners still have the documents of the commit before, which the other sources may have moved on from.
        if told.freshness == Freshness::Confirmed && self.has_unread_commit() && self.sources.has_several() {
            told.freshness = Freshness::Unconfirmed;
        }
        for site in self.sites.values_mut() {
            site.planner.set_commit(told.clone());
        }
    }

    /// For a ReplicaSet, the removed ones of its namespace. It may be one of them under a new name.
    fn predecessors(&self, record: &RecordName, cluster: &ClusterName) -> BTreeSet<RecordName> {
        let document = &self.documents[record];
        let mut found = BTreeSet::new();
        if document.id.kind != DocumentKind::ReplicaSet || document.removal_reason().is_some() {
            return found;
        }
        for (name, other) in &self.documents {
            let is_alike = other.id.kind == document.id.kind && other.id.namespace == document.id.namespace;
            if is_alike && other.removal_reason() == Some(RemovalReason::Removed) && !self.is_paused(name, cluster) {
                found.insert(name.clone());
            }
        }
        found
    }

    fn update_desired(&mut self, record: &RecordName) {
        let pauses =
            [record, &self.own_record].map(|name| (self.records.spec(name).next_resume(record::now()), name.clone()));
        for (until, name) in pauses {
            let left = until.and_then(|until| Duration::try_from(jiff::Timestamp::now().duration_until(until)).ok());
            // An earlier reminder leads back here; a later one may be that of a pause which this one replaced.
            let is_covered = |at| self.reminders.iter().any(|(other, record)| *record == name && *other <= at + SLACK);
            if let Some(at) = left.and_then(|left| self.now.checked_add(left)).filter(|at| !is_covered(*at)) {
                self.reminders.insert((at, name));
            }
        }
        self.sites.keys().cloned().collect::<Vec<_>>().iter().for_each(|cluster| self.steer_on(record, cluster, false));
        self.answer_retry(record);
    }

    /// `is_cleared` if its gate is known to be open.
    pub fn steer_on(&mut self, record: &RecordName, cluster: &ClusterName, is_cleared: bool) {
        let Some(document) = self.documents.get(record) else { return };
        let inventory = self.records.status(record).inventory.get(cluster).cloned();
        if !document.is_aimed_at(cluster) && inventory.is_none() && !self.sites[cluster].planner.knows(record) {
            return;
        }
        let (controls, absent) =
            (self.controls(record, document, cluster), document.absent_intent(self.source_error()));
        let mut intent = self.render(record, cluster, is_cleared).unwrap_or(absent);
        if matches!(intent, Intent::Broken(_)) && self.awaits_first_hydration(record, cluster) {
            intent = Intent::Deferred;
        }
        let predecessors = self.predecessors(record, cluster);
        let (Some(site), document) = (self.sites.get_mut(cluster), &self.documents[record]) else { return };
        if !site.planner.knows(record) {
            site.planner.add(record, inventory);
            let stored = self.records.stored(record).and_then(|stored| stored.status.inventory.get(cluster));
            site.planner.stored(record, stored.cloned().unwrap_or_default());
        }
        let wanted = match &intent {
            Intent::Wants(_) => {
                Some(document.renders[cluster].last.clone().filter(|last| last.placeholder().is_some()))
            }
            Intent::Departed(_) => Some(None),
            Intent::Rendering | Intent::Deferred | Intent::Broken(_) => None,
        };
        let (is_paused, record_uid) = (controls.paused, self.records.stored(record).map(|record| record.uid.clone()));
        site.planner.set_controls(record, controls);
        site.planner.set_intent(record, intent);
        let Some(owner) = site.planner.owner(record) else { return };
        site.brief(
            Brief {
                id: &document.id,
                owner,
                wanted,
                predecessors,
                is_paused,
                record_uid,
                stored: self.records.status(record),
                env: &self.env,
            },
            self.now,
        );
    }

    /// Starts the render if it is due and its source is there. `None` if the document does not go to that cluster.
    fn render(&mut self, record: &RecordName, cluster: &ClusterName, is_cleared: bool) -> Option<Intent> {
        let is_deferred = !is_cleared && self.pins_behind_gate(record);
        let (tracked, commit) = (self.documents.get_mut(record)?, self.commit.as_ref()?);
        let render = tracked.renders.get_mut(cluster)?;
        let (document, destination) = (tracked.in_force.clone()?, render.destination.clone()?);
        let is_awaited = render.sources().any(|id| self.sources.is_awaited(&id));
        let source = render.source_repo().map(|id| self.sources.snapshot(&id).ok_or(self.sources.error(&id)));
        match (render.source.clone(), source.transpose()) {
            _ if !render.is_due(self.now) => {}
            (Err(message), _) => render.refuse(message),
            _ if is_awaited => {}
            (_, Err(error)) => render.refuse(error.cloned().unwrap_or_default()),
            _ if is_deferred => return Some(render.deferred_intent()),
            (_, Ok(source)) => {
                let source = source.cloned();
                let task = RenderRequest {
                    env: self.env.clone(),
                    api: self.sites.get(cluster).map(|site| site.connection.api.clone()),
                    document,
                    destination,
                    own: commit.snapshot.clone(),
                    source,
                    remotes: Remotes::new(self.sources.readable()),
                    previous: render.last.clone(),
                    cache: tracked.cache.clone(),
                };
                render.start(&self.mailbox, record.clone(), cluster.clone(), task);
            }
        }
        self.reminders.extend(render.again_at.filter(|at| *at > self.now).map(|at| (at, record.clone())));
        Some(render.intent())
    }

    pub fn is_paused(&self, record: &RecordName, cluster: &str) -> bool {
        let by_command = |name| self.records.spec(name).pause_on(Some(cluster), jiff::Timestamp::now()).is_some();
        by_command(record)
            || by_command(&self.own_record)
            || self.documents[record].in_force.as_ref().is_some_and(|d| d.paused)
    }

    /// Whether its objects are orphaned, and what it depends on: from git, or once that has lost it, from its record.
    pub fn standing_input(&self, record: &RecordName, document: &DocumentEntry) -> (bool, Vec<RecordName>) {
        match &document.in_force {
            Some(document) => {
                (document.keep, document.depends_on.iter().map(|id| id.record(record.repo_config())).collect())
            }
            None => (self.records.status(record).keep, self.records.status(record).depends_on.clone()),
        }
    }

    fn controls(&self, record: &RecordName, document: &DocumentEntry, cluster: &ClusterName) -> Controls {
        let approval = self.records.spec(record).approval.as_ref().and_then(|approval| {
            let digest = approval.sets.iter().find(|set| set.cluster == *cluster)?.digest.clone();
            Some(Approval {
                id: approval.id.clone(),
                digest,
                removal: if approval.keep { Removal::Orphan } else { Removal::Delete },
            })
        });
        let (keep, depends_on) = self.standing_input(record, document);
        Controls { paused: self.is_paused(record, cluster), keep, depends_on, approval }
    }
}
