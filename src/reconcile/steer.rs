//! One step: telling each keeper what the documents want, and letting it act.

use std::{collections::BTreeSet, time::Duration};

use super::{Mode, actor::Actor, document::Tracked, feeds::Feed, stewards::Brief};
use crate::{
    applier::Task,
    model::{ClusterName, RecordName, Removal},
    plan::{Approval, Commit, Controls, Intent},
    record,
};

/// Two readings of when one pause ends differ by less than this.
const SLACK: Duration = Duration::from_millis(100);

impl Actor {
    pub fn step(&mut self) {
        while self.reminders.first().is_some_and(|(at, _)| *at <= self.now) {
            self.dirty.extend(self.reminders.pop_first().map(|(_, record)| record));
        }
        self.alarm.take_if(|at| *at <= self.now);
        if self.dirty.remove(&self.own_record) {
            self.touch_all();
        }
        let (is_working, is_preview) = (self.stopping_until.is_none(), self.assignment.mode == Mode::Preview);
        let mut earlier = BTreeSet::new();
        loop {
            let steered = std::mem::take(&mut self.dirty);
            let mut touched = steered.clone();
            if is_working {
                touched.iter().for_each(|record| self.steer(record));
                self.steer_commit();
                touched.extend(self.sites.values_mut().flat_map(|site| site.keeper.take_touched()));
                self.steer_gates(touched.union(&earlier));
                self.sites
                    .values_mut()
                    .for_each(|site| if is_preview { site.rehearse(self.now) } else { site.advance(self.now) });
            }
            if self.sites.values_mut().map(|site| site.keeper.take_has_new_kinds()).filter(|has| *has).count() > 0 {
                self.reconsider_capabilities();
            }
            touched.extend(self.sites.values_mut().flat_map(|site| site.keeper.take_touched()));
            if touched.is_empty() && self.dirty.is_empty() {
                break;
            }
            if !is_preview {
                self.take_notices();
                touched.iter().for_each(|record| self.report(record, steered.contains(record)));
            }
            earlier = touched;
        }
        if is_working {
            self.start_reading();
            self.feeds.start_due(self.now);
        }
        if is_preview {
            return;
        }
        self.report_repo_config();
        self.report_commit();
        self.report_progress();
        self.records.flush(self.now, !is_working || !matches!(self.assignment.mode, Mode::Forever(_)));
    }

    /// Why no newer commit than the one in force is known, if reading one has failed.
    pub fn source_error(&self) -> Option<&String> {
        self.read_error.as_ref().or(self.feeds.main().error.as_ref())
    }

    fn steer_commit(&mut self) {
        let Some(commit) = &self.commit else {
            let unread = self
                .source_error()
                .map(|_| Commit { unreadable: Some("the repository".into()), has_no_documents: false });
            return unread
                .into_iter()
                .for_each(|unread| self.sites.values_mut().for_each(|site| site.keeper.set_commit(unread.clone())));
        };
        let is_unconfirmed = self.feeds.main().is_cached || self.read_error.is_some();
        let unreadable =
            commit.faults.first().map(|fault| fault.path.clone()).or(is_unconfirmed.then(|| "the repository".into()));
        let commit = Commit { unreadable, has_no_documents: commit.is_empty };
        self.sites.values_mut().for_each(|site| site.keeper.set_commit(commit.clone()));
    }

    fn steer(&mut self, record: &RecordName) {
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
    }

    /// `is_cleared` if its gate is known to be open.
    pub fn steer_on(&mut self, record: &RecordName, cluster: &ClusterName, is_cleared: bool) {
        let Some(document) = self.documents.get(record) else { return };
        let ledger = self.records.status(record).inventory.get(cluster).cloned();
        if !document.is_aimed_at(cluster) && ledger.is_none() && !self.sites[cluster].keeper.knows(record) {
            return;
        }
        let (controls, absent) =
            (self.controls(record, document, cluster), document.absent_intent(self.source_error()));
        let intent = self.render(record, cluster, is_cleared).unwrap_or(absent);
        let (Some(site), document) = (self.sites.get_mut(cluster), &self.documents[record]) else { return };
        if !site.keeper.knows(record) {
            site.keeper.add(record, ledger);
            let stored = self.records.stored(record).and_then(|stored| stored.status.inventory.get(cluster));
            site.keeper.stored(record, stored.cloned().unwrap_or_default());
        }
        let wanted = match &intent {
            Intent::Wants(_) => Some(document.renders[cluster].last.clone().filter(|last| last.stand_in().is_some())),
            Intent::Departed(_) => Some(None),
            Intent::Rendering | Intent::Deferred | Intent::Broken(_) => None,
        };
        let (is_paused, record_uid) = (controls.paused, self.records.stored(record).map(|record| record.uid.clone()));
        site.keeper.set_controls(record, controls);
        site.keeper.set_intent(record, intent);
        let Some(owner) = site.keeper.owner(record) else { return };
        site.brief(
            Brief {
                id: &document.id,
                owner,
                wanted,
                is_paused,
                record_uid,
                stored: self.records.status(record),
                workshop: &self.feeds.workshop,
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
        let feed = render.source.clone().map(|url| self.feeds.other(&url?));
        match feed {
            _ if !render.is_due(self.now) => {}
            Err(message) => render.refuse(message),
            Ok(Some(feed)) if feed.is_awaited => {}
            Ok(Some(Feed { snapshot: None, error, .. })) => render.refuse(error.clone().unwrap_or_default()),
            Ok(_) if is_deferred => return Some(render.deferred_intent()),
            Ok(feed) => {
                let (own, source) = (commit.snapshot.clone(), feed.and_then(|feed| feed.snapshot.clone()));
                let task = Task {
                    workshop: self.feeds.workshop.clone(),
                    api: self.sites.get(cluster).map(|site| site.connection.api.clone()),
                    document,
                    destination,
                    own,
                    source,
                    previous: render.last.clone(),
                    shelf: tracked.shelf.clone(),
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
    pub fn standing_orders(&self, record: &RecordName, document: &Tracked) -> (bool, Vec<RecordName>) {
        match &document.in_force {
            Some(document) => {
                (document.keep, document.depends_on.iter().map(|id| id.record(record.repo_config())).collect())
            }
            None => (self.records.status(record).keep, self.records.status(record).depends_on.clone()),
        }
    }

    fn controls(&self, record: &RecordName, document: &Tracked, cluster: &ClusterName) -> Controls {
        let approval = self.records.spec(record).approval.as_ref().and_then(|approval| {
            let digest = approval.sets.iter().find(|set| set.cluster == *cluster)?.digest.clone();
            Some(Approval {
                id: approval.id.clone(),
                digest,
                removal: if approval.keep { Removal::Orphan } else { Removal::Delete },
            })
        });
        let (keep, depends_on) = self.standing_orders(record, document);
        Controls { paused: self.is_paused(record, cluster), keep, depends_on, approval }
    }
}
