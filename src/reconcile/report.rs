//! Bringing the records in line with what the planners say. Status, Events and logs all start here.

use std::{collections::BTreeMap, time::Duration};

use super::{document::Activity, reconciler::Reconciler, records::log, status};
use crate::model::names::short_revision;
use crate::{
    cluster::ConnectionState,
    document::no_documents,
    model::{ClusterName, HOME, Inventory, RecordName, summarise},
    plan::{Notice, Phase, Report},
    record::{Event, READY, SYNCED, Status, Truth},
    render::SourceId,
};

/// Work that ends sooner than this costs one write of the record, not two.
const BRIEF: Duration = Duration::from_secs(1);

/// Whether a restart would act differently. A count, or the version that is being applied, is worth no write of its own.
fn is_vital(old: &Status, new: &Status) -> bool {
    let exit_on_panic = |status: &Status| {
        let without_minor = |inventory: &Inventory| Inventory { objects: 0, versions: Vec::new(), ..inventory.clone() };
        let inventories = status.inventory.iter().map(|(name, inventory)| (name.clone(), without_minor(inventory)));
        (inventories.collect::<Vec<_>>(), status.keep && !status.inventory.is_empty(), status.retried.clone())
    };
    exit_on_panic(old) != exit_on_panic(new)
}

impl Reconciler {
    pub fn take_notices(&mut self) {
        let notices = self
            .sites
            .iter_mut()
            .flat_map(|(name, site)| site.planner.take_notices().into_iter().map(move |n| (name, n)));
        for (cluster, (record, notice)) in notices {
            let place = if &**cluster == HOME { String::new() } else { format!(" on {cluster}") };
            self.context.meter.drift_repairs.inc_by(matches!(notice, Notice::Repaired { .. }).into());
            if let (Notice::Repaired { .. }, Some(document)) = (&notice, self.documents.get_mut(&record)) {
                document.has_written = true;
            }
            let event = match &notice {
                Notice::Repaired { id, recreated: true, .. } => {
                    Event::normal("DriftRepaired", format!("{id}{place} was deleted; created it again"))
                }
                Notice::Repaired { id, editor, .. } => {
                    let by = editor.as_ref().map_or(String::new(), |editor| format!(" by {editor}"));
                    Event::normal("DriftRepaired", format!("undid an edit of {id}{place}{by}"))
                }
                Notice::ApprovalVoid => Event::warning(
                    "ApprovalVoid",
                    format!("the held deletions{place} changed after they were approved"),
                ),
                _ => {
                    self.documents
                        .get_mut(&record)
                        .into_iter()
                        .flat_map(|d| [&mut d.recent, &mut d.total])
                        .for_each(|t| t.add(&notice));
                    continue;
                }
            };
            self.records.raise(&record, event);
        }
    }

    /// For a cluster that has no planner.
    pub fn phase_off_site(&self, cluster: &ClusterName) -> Phase {
        match &self.members[cluster].link {
            ConnectionState::Down(error) => Phase::Unreachable(error.clone()),
            _ => Phase::Working,
        }
    }

    fn reports(&self, record: &RecordName) -> BTreeMap<ClusterName, Report> {
        let (document, inventory) = (&self.documents[record], &self.records.status(record).inventory);
        let report = |cluster: &ClusterName| match self.sites.get(cluster) {
            Some(site) => site.report(record, self.now),
            None => (document.is_aimed_at(cluster) || inventory.contains_key(cluster))
                .then(|| Report::of(self.phase_off_site(cluster))),
        };
        self.members.keys().filter_map(|name| Some((name.clone(), report(name)?))).collect()
    }

    /// Whether all that has happened is that a rollout has come one object further.
    fn is_no_news(&self, record: &RecordName, reports: &BTreeMap<ClusterName, Report>) -> bool {
        let (document, inventory) = (&self.documents[record], &self.records.status(record).inventory);
        document.activity == Activity::Busy
            && (reports, document.recent.is_empty()) == (&document.reported.0, document.reported.1)
            && self.sites.iter().all(|(name, site)| site.planner.inventory(record) == inventory.get(name))
    }

    /// Unless it `was_steered`, only planners have news of it.
    pub fn report(&mut self, record: &RecordName, was_steered: bool) {
        if !self.documents.contains_key(record) {
            return;
        }
        let mut reports = self.reports(record);
        if !was_steered && self.is_no_news(record, &reports) {
            return self.confirm_inventories(record);
        }
        let (old, mut new) = (self.records.status(record).clone(), self.inventory(record));
        for (cluster, _) in reports.extract_if(.., |_, report| report.phase == Phase::Gone) {
            new.inventory.remove(&cluster);
            self.sites.entry(cluster).and_modify(|site| site.forget(record));
        }
        let Some(document) = self.documents.get_mut(record) else { return };
        let is_unread = document.listing.is_none() && reports.is_empty();
        document.activity = reports.values().map(status::activity).max().unwrap_or(Activity::Settled);
        document.reported = (reports.clone(), document.recent.is_empty());
        let is_busy = document.activity == Activity::Busy;
        if is_busy && document.busy_since.is_none() {
            self.reminders.insert((self.now + BRIEF, record.clone()));
        }
        document.busy_since = is_busy.then(|| document.busy_since.unwrap_or(self.now));
        let is_overdue = document.busy_since.is_some_and(|since| since + BRIEF <= self.now);
        if document.removal_reason().is_some() && reports.is_empty() {
            return self.retire(record);
        }
        let lasts_at = self.sites.values().filter_map(|site| site.controllers.failure_lasts_at(record));
        self.reminders.extend(lasts_at.filter(|at| *at > self.now).map(|at| (at, record.clone())));
        let is_awaited = self.sites.values().any(|site| site.planner.awaits_stored_versions(record));
        if !is_unread && (!is_busy || is_overdue || is_awaited || is_vital(&old, &new)) {
            self.describe(record, &reports, is_overdue, &mut new);
            self.announce(record, &old, &new, is_busy);
            self.records.set(record, Some(new));
        }
        self.confirm_inventories(record);
    }

    fn confirm_inventories(&mut self, record: &RecordName) {
        if let Some(stored) = self.records.settled(record) {
            for (cluster, site) in &mut self.sites {
                site.planner.stored(record, stored.inventory.get(cluster).cloned().unwrap_or_default());
            }
        }
    }

    /// The status with all that a restart needs brought up to date.
    fn inventory(&self, record: &RecordName) -> Status {
        let (mut status, document) = (self.records.status(record).clone(), &self.documents[record]);
        for (cluster, inventory) in
            self.sites.iter().filter_map(|(name, site)| Some((name, site.planner.inventory(record)?)))
        {
            match inventory.kinds.len() + inventory.jobs.len() + inventory.holds.len() + inventory.approval.len() {
                0 => status.inventory.remove(cluster),
                _ => status.inventory.insert(cluster.clone(), inventory.clone()),
            };
        }
        (status.keep, status.depends_on) = self.standing_input(record, document);
        status.path.clone_from(&document.path);
        if let Some(retried) = &document.retried {
            status.retried.clone_from(retried);
        }
        status
    }

    fn describe(
        &self,
        record: &RecordName,
        reports: &BTreeMap<ClusterName, Report>,
        is_overdue: bool,
        status: &mut Status,
    ) {
        let document = &self.documents[record];
        let describe = |(name, report): (&ClusterName, &Report)| {
            // A restart, or a commit that changes nothing here, is no news however long it takes.
            let is_changing = report.phase != Phase::Working || report.is_outdated || !document.recent.is_empty();
            let is_news = !report.busy || (is_overdue && is_changing);
            let known = status.clusters.iter().find(|cluster| cluster.name == *name && !is_news).cloned();
            let cluster = known.unwrap_or_else(|| status::of_cluster(name, report));
            crate::record::ClusterStatus { paused: self.is_paused(record, name), ..cluster }
        };
        status.clusters = reports.iter().map(describe).collect();
        status::conclude(status, document.diagnostics().as_deref(), document.removal_reason().is_some());
        let pause = [record, &self.own_record]
            .iter()
            .find_map(|name| self.records.spec(name).pause_on(None, jiff::Timestamp::now()));
        status::set_paused(status, document.in_force.as_ref().is_some_and(|document| document.paused), pause);

        self.sites.values().for_each(|site| site.controllers.describe(record, status));
        if let Some(pinned) = document.pinned() {
            status::set_pinned(status, &pinned);
        }

        let held: Vec<_> = reports.iter().filter_map(|(name, report)| Some((name, report.held.as_deref()?))).collect();
        let is_undecided = |name: &ClusterName| {
            reports.contains_key(name) && self.sites.get(name).is_none_or(|s| !s.planner.has_decided())
        };
        if !held.is_empty() || !status.held.iter().flat_map(|held| &held.sets).any(|set| is_undecided(&set.cluster)) {
            status.held = status::held(record, &held);
        }
        if !document.recent.is_empty() || (status.revision.is_empty() && status.is(SYNCED)) {
            let source = document.source_repos().next().and_then(|url| self.sources.snapshot(&url.into()));
            let snapshot = source.or(self.commit.as_ref().map(|commit| &commit.snapshot));
            status.revision = snapshot.map(|snapshot| snapshot.revision().into()).unwrap_or_default();
        }
    }

    fn announce(&mut self, record: &RecordName, old: &Status, new: &Status, is_busy: bool) {
        let Some(document) = self.documents.get_mut(record) else { return };
        let mut events = status::changes(old, new);
        if !is_busy && !document.recent.is_empty() {
            let note =
                format!("{} at {}", std::mem::take(&mut document.recent).in_full(), short_revision(&new.revision));
            events.insert(0, Event::normal(SYNCED, note));
        } else if new.is(READY) && !old.is(READY) {
            events.push(Event::normal(READY, format!("ready at {}", short_revision(&new.revision))));
        }
        if !is_busy && !std::mem::replace(&mut document.is_announced, true) {
            status::warnings(new).filter(|event| !events.contains(event)).for_each(|event| log(record, &event));
        }
        events.into_iter().for_each(|event| self.records.raise(record, event));
    }

    /// The document has left git, and nothing of it remains.
    fn retire(&mut self, record: &RecordName) {
        let Some(document) = self.documents.remove(record) else { return };
        let what = if document.recent.is_empty() { String::new() } else { format!(": {}", document.recent.in_full()) };
        self.records.raise(&self.own_record, Event::normal("Removed", format!("{} is gone{what}", document.id)));
        self.records.set(record, None);
        self.note_retired(record, document.total);
    }

    pub fn is_at_rest(&self) -> bool {
        let has_decided = || self.sites.values().all(|site| site.planner.has_decided() && !site.planner.is_surveying());
        !self.is_reading()
            && self.documents.values().all(|document| document.activity != Activity::Busy)
            && has_decided()
    }

    /// This record follows the others, so that whoever has waited for it finds them current.
    pub fn report_repo_config(&mut self) {
        let name = self.own_record.clone();
        let is_at_rest = self.records.has_written_all_but(&name) && self.is_at_rest();
        // Describing it walks every document, so while they are busy it is done only now and then.
        let is_due = self.lagging_since.take_if(|since| is_at_rest || *since + BRIEF <= self.now).is_some();
        // The next leader trusts the revisions that one which stops leaves here.
        let is_due = is_due || self.stopping_until.is_some();
        if !is_at_rest {
            let since = *self.lagging_since.get_or_insert(self.now);
            self.wake_by(since + BRIEF);
        }
        if !(is_at_rest || is_due) || (self.commit.is_none() && self.source_error().is_none()) {
            return;
        }
        let old = self.records.status(&name).clone();
        let new = self.describe_repo_config(old.clone(), is_at_rest);
        if is_at_rest && new.is(SYNCED) {
            self.fetcher.note_applied();
        }
        let mut events = status::changes(&old, &new);
        if old.condition(READY).is_some_and(|ready| ready.reason == "FetchFailed") && self.fetch_errors().is_empty() {
            events.push(Event::normal("Fetched", "fetching works again".into()));
        }
        if !std::mem::replace(&mut self.has_announced, true) {
            status::warnings(&new).filter(|event| !events.contains(event)).for_each(|event| log(&name, &event));
        }
        events.into_iter().for_each(|event| self.records.raise(&name, event));
        self.records.set(&name, Some(new));
    }

    /// A remote base or file that has never been fetched is its document's fault, since its URL may be wrong.
    fn fetch_errors(&self) -> Vec<&String> {
        let is_named = |id: &SourceId| {
            let mut source_repos = self.documents.values().flat_map(|document| document.source_repos());
            id == self.sources.main() || source_repos.any(|url| id.git_url() == Some(url))
        };
        let failures = self.sources.failures().filter(|(id, _, is_in_force)| *is_in_force || is_named(id));
        failures.map(|(_, error, _)| error).collect()
    }

    fn describe_repo_config(&self, mut status: Status, is_at_rest: bool) -> Status {
        let diagnostics = self.commit.as_ref().map_or(&[][..], |commit| &commit.diagnostics);
        let unread: Vec<_> = self.read_error.iter().chain(self.fetch_errors()).cloned().collect();
        status.sources = Some(self.sources.revisions());
        if is_at_rest {
            status.surveyed = self.describe_surveys(status.surveyed.take());
        }
        status.errors = unread.iter().cloned().chain(summarise(diagnostics).lines().map(String::from)).collect();
        let is_new = self.commit.as_ref().is_some_and(|commit| commit.snapshot.revision() != status.revision);
        self.commit.iter().for_each(|commit| status.revision = commit.snapshot.revision().into());
        let problem = match &self.commit {
            _ if !unread.is_empty() => Some(("FetchFailed", unread.join("\n"))),
            _ if !diagnostics.is_empty() => Some(("Invalid", summarise(diagnostics))),
            Some(commit) if commit.is_empty => Some(("NoDocuments", no_documents(commit.unselected))),
            _ => None,
        };
        for name in [SYNCED, READY] {
            let present = self.documents.iter().filter(|(_, document)| document.removal_reason().is_none());
            let behind: Vec<_> = present.filter(|(record, _)| !self.records.status(record).is(name)).collect();
            match (&problem, behind.first()) {
                (Some((reason, message)), _) => status.set(name, false, reason, message),
                (None, Some((_, first))) => {
                    let others =
                        if behind.len() > 1 { format!(" and {} more", behind.len() - 1) } else { String::new() };
                    status.set(name, false, "DocumentsBehind", &format!("not {name}: {}{others}", first.id));
                }
                (None, None) if is_at_rest => status.set(name, true, name, ""),
                (None, None) if is_new || !status.is(name) => {
                    status.set(name, Truth::Unknown, "Progressing", "it is being applied")
                }
                (None, None) => {}
            }
        }
        if is_at_rest && status.is(READY) {
            status.ready_revision.clone_from(&status.revision);
        }
        status::set_paused(
            &mut status,
            false,
            self.records.spec(&self.own_record).pause_on(None, jiff::Timestamp::now()),
        );
        status
    }
}
