//! The state of one RepoConfig, and what each message changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    Mode, ReconcilerContext,
    counts::ChangeCounts,
    document::{Activity, DocumentEntry},
    fetcher::{Fetched, Fetcher},
    mailbox::{Mailbox, Message},
    reading::{self, Before, Commit, Read},
    records::Records,
    site::{ClusterEvent, ClusterSender, ClusterSync},
    sources::Sources,
};
use crate::model::names::short_revision;
use crate::notify::CommitStatusReporter;
use crate::{
    cluster::{Connection, ConnectionState, Members},
    config::Location,
    document::{Discovery, DocumentStatus},
    kinds::ControllerEvent,
    model::{ClusterName, Digest, HOME, RecordName},
    plan::Setup,
    record::{Record, Status, Store},
    render::{RenderEnv, SourceId},
};

pub(super) struct Reconciler {
    pub context: ReconcilerContext,
    pub mailbox: Mailbox,
    pub now: Instant,
    pub env: Arc<RenderEnv>,
    pub sources: Sources,
    pub fetcher: Fetcher,
    /// Some document may read other sources than are followed.
    pub must_follow: bool,
    pub members: Members,
    pub home: Connection,
    pub sites: BTreeMap<ClusterName, ClusterSync>,
    sites_started: u64,

    /// `None` while a commit is being read.
    discovery: Option<Discovery>,
    must_read: bool,
    pub read_error: Option<String>,
    pub commit: Option<Commit>,
    pub documents: BTreeMap<RecordName, DocumentEntry>,
    pub dependants: BTreeMap<RecordName, Vec<RecordName>>,
    /// Documents whose intents or controls may have changed.
    pub dirty: BTreeSet<RecordName>,

    pub own_record: RecordName,
    pub records: Records,
    pub others: BTreeMap<RecordName, Record>,
    /// When to look at a document again although nothing happened.
    pub reminders: BTreeSet<(Instant, RecordName)>,
    pub alarm: Option<Instant>,
    /// Since when the RepoConfig's own record has lagged behind the documents.
    pub lagging_since: Option<Instant>,
    pub has_announced: bool,
    pub commit_reporter: Option<CommitStatusReporter>,
    /// Documents that went during a `sync`, for its summary.
    pub retired: Vec<(RecordName, Option<Status>, ChangeCounts)>,
    pub stopping_until: Option<Instant>,
}

impl Reconciler {
    pub fn new(
        context: ReconcilerContext,
        mailbox: Mailbox,
        env: Arc<RenderEnv>,
        (fetcher, sources): (Fetcher, Sources),
        (home, store): (Connection, Store),
        listed: Vec<Record>,
    ) -> Self {
        let mut reconciler = Self {
            own_record: RecordName::of_repo_config(&context.config.name),
            records: Records::new(store, mailbox.clone(), context.meter.lead()),
            now: Instant::now(),
            members: Members::new(),
            sites: BTreeMap::new(),
            sites_started: 0,
            discovery: Some(Discovery::default()),
            must_read: false,
            read_error: None,
            commit: None,
            documents: BTreeMap::new(),
            dependants: BTreeMap::new(),
            dirty: BTreeSet::new(),
            alarm: None,
            others: BTreeMap::new(),
            reminders: BTreeSet::new(),
            lagging_since: None,
            has_announced: false,
            commit_reporter: None,
            retired: Vec::new(),
            stopping_until: None,
            context,
            mailbox,
            env,
            sources,
            fetcher,
            must_follow: false,
            home,
        };
        for record in listed {
            if !reconciler.is_ours(&record.name) {
                reconciler.others.insert(record.name.clone(), record);
                continue;
            }
            if let Some(id) = record.name.document() {
                reconciler.documents.insert(record.name.clone(), DocumentEntry::new(id, record.status.path.clone()));
            }
            reconciler.records.adopt(record);
        }
        if reconciler.context.mode != Mode::Preview {
            reconciler.commit_reporter = CommitStatusReporter::start(
                &reconciler.context.config,
                &reconciler.records.status(&reconciler.own_record).revision,
                reconciler.home.api.fence().clone(),
            );
        }
        reconciler
    }

    /// Lets copies in the work folder stand in for sources that are down, if they are at the recorded revisions.
    pub fn trust_recorded_revisions(&mut self) {
        let status = self.records.status(&self.own_record);
        let only_main = || [(self.sources.main().to_string(), status.revision.clone())].into();
        self.sources.set_recorded(status.sources.clone().unwrap_or_else(only_main));
    }

    pub fn is_ours(&self, name: &RecordName) -> bool {
        name.repo_config() == self.context.config.name
    }

    pub fn touch_all(&mut self) {
        self.dirty.extend(self.documents.keys().cloned());
    }

    /// `false` if the home cluster is no longer the one that this reconciler began with.
    pub fn set_clusters(&mut self, members: Members) -> bool {
        let connection = |name: &str| {
            if let ConnectionState::Up(connection) = &members.get(name)?.link { Some(connection) } else { None }
        };
        if connection(HOME).is_none_or(|home| !home.is(&self.home)) {
            return false;
        }
        self.sites.retain(|name, site| connection(name).is_some_and(|connection| connection.is(&site.connection)));
        for (name, member) in &members {
            if let Some(connection) = connection(name).filter(|_| !self.sites.contains_key(name)) {
                self.open_site(name, connection.clone());
            }
            if self.members.get(name).is_none_or(|old| old.labels != member.labels) {
                self.must_read |= &**name == HOME && self.commit.is_some();
                self.documents
                    .values_mut()
                    .filter_map(|document| document.renders.get_mut(name))
                    .for_each(|render| render.outdate());
            }
        }
        self.members = members;
        self.touch_all();
        if self.commit.is_some() {
            self.select_clusters();
        }
        true
    }

    fn open_site(&mut self, name: &ClusterName, mut connection: Connection) {
        let config = &self.context.config;
        connection.api = connection.api.behind(self.home.api.fence().clone()).writing_as(config.spec.user());
        let source_at =
            |location| Digest::of([config.source(&location).as_ref(), connection.uid.as_bytes()]).to_string();
        // A folder that is previewed in place of a repository is what that repository is about to hold.
        let merged =
            config.spec.repo.clone().filter(|_| self.context.mode == Mode::Preview).map(Location::Git).map(source_at);
        let is_in_force = |source: &String| {
            self.documents
                .keys()
                .filter_map(|r| self.records.status(r).inventory.get(name))
                .any(|l| l.source == *source)
        };
        let source = merged.filter(is_in_force).unwrap_or_else(|| source_at(config.location.clone()));
        let setup = Setup {
            repo_config: config.name.clone(),
            home_uid: self.home.uid.to_string(),
            source,
            prune: config.spec.prune,
            must_survey: self.must_survey(name, &connection),
            is_new_home: !self.has_surveyed(&connection),
        };
        self.sites_started += 1;
        let (mailbox, meter) = (self.mailbox.clone(), self.context.meter.clone());
        let address = ClusterSender { cluster: name.clone(), serial: self.sites_started, mailbox, meter };
        let mut site = ClusterSync::new(address, connection, setup, self.now);
        self.others.values().for_each(|other| site.planner.set_other(&other.name, Some(other.status.kinds_on(name))));
        self.sites.insert(name.clone(), site);
    }

    pub fn trigger(&mut self) {
        self.now = Instant::now();
        self.sources.trigger(self.now);
        self.sites.values_mut().for_each(|site| site.retry_now());
        for (record, document) in &mut self.documents {
            for at in document.renders.values_mut().filter_map(|render| render.again_at.as_mut()) {
                *at = self.now;
                self.dirty.insert(record.clone());
            }
        }
    }

    pub fn handle(&mut self, message: Message) {
        match message {
            Message::Fetched(fetched) => self.fetched(*fetched),
            Message::FolderChanged => self.sources.trigger_main(self.now),
            Message::Read(read) => self.read(*read),
            Message::Rendered { record, cluster, epoch, outcome } => {
                if let Some(render) =
                    self.documents.get_mut(&record).and_then(|document| document.renders.get_mut(&cluster))
                {
                    self.must_follow |= render.finish(epoch, outcome, self.now);
                    self.dirty.insert(record);
                }
            }
            Message::Recalled(recalled) => self.recalled(*recalled),
            Message::ClusterSync { cluster, serial, news } => {
                if let Some(site) = self.sites.get_mut(&cluster).filter(|site| site.address.serial == serial) {
                    match news {
                        ClusterEvent::ControllerEvent(record, ControllerEvent::Event(subject, event)) => {
                            self.records.raise_about(&record, subject, event)
                        }
                        ClusterEvent::ControllerEvent(record, ControllerEvent::Wrote) => {
                            self.documents.entry(record).and_modify(|document| document.has_written = true);
                        }
                        ClusterEvent::ControllerEvent(_, ControllerEvent::Merged(repository)) => {
                            for id in self.sources.expect_commit(&repository, self.now) {
                                self.outdate_readers(&id);
                            }
                        }
                        ClusterEvent::Surveyed(survey) => self.surveyed(&cluster, survey),
                        news => self.dirty.extend(site.handle(news, self.now)),
                    }
                }
            }
            Message::Records(change) => self.records_changed(*change),
            Message::Written(written) => self.record_written(*written),
            Message::Published => self.records.published(),
        }
    }

    fn fetched(&mut self, fetched: Fetched) {
        let id = fetched.outcome.fetch.id.clone();
        self.fetcher.note(&fetched, &self.sources);
        let has_changed = self.sources.finish(fetched.outcome, self.now);
        if has_changed {
            self.outdate_readers(&id);
        }
        if id != *self.sources.main() {
            return;
        }
        self.next_round();
        let Some(snapshot) = self.sources.snapshot(&id) else { return };
        match &mut self.commit {
            // The mirror may have been cloned afresh.
            Some(commit) if commit.snapshot.revision() == snapshot.revision() && self.discovery.is_some() => {
                commit.snapshot = snapshot.clone();
                self.read_error = None;
            }
            _ => self.must_read = true,
        }
    }

    fn outdate_readers(&mut self, id: &SourceId) {
        for render in self.documents.values_mut().flat_map(|document| document.renders.values_mut()) {
            render.note_change_of(id);
        }
        self.touch_all();
    }

    /// What is outside git is looked at again as often as git is.
    fn next_round(&mut self) {
        self.env.next_round();
        self.sites.values().for_each(|site| site.controllers.next_round());
        for (record, document) in &mut self.documents {
            let pins_images = document.pins_images();
            for render in document.renders.values_mut() {
                if pins_images {
                    // A failure too is tried again, since the image may have been pushed.
                    render.again_at = Some(self.now);
                } else if render.last.as_ref().is_some_and(|last| last.inputs().are_volatile()) {
                    render.again_at.get_or_insert(self.now);
                } else if !render.recall.allow_retry() {
                    continue;
                }
                self.dirty.insert(record.clone());
            }
        }
        if self.commit.is_some() && self.documents.values().all(|document| document.activity != Activity::Busy) {
            self.fetcher.tidy(&self.sources);
        }
    }

    /// A chart may yield other objects once a cluster has other APIs.
    pub fn reconsider_capabilities(&mut self) {
        self.env.forget_capabilities();
        for (record, document) in &mut self.documents {
            for render in document.renders.values_mut().filter(|render| render.may_have_asked_cluster()) {
                render.outdate();
                self.dirty.insert(record.clone());
            }
        }
    }

    /// After a change to the documents or the clusters.
    fn select_clusters(&mut self) {
        self.documents.values_mut().for_each(|document| document.select_clusters(&self.context.config, &self.members));
        self.must_follow = true;
        self.index_dependants();
        self.touch_all();
    }

    pub fn follow_sources(&mut self) {
        if std::mem::take(&mut self.must_follow) {
            self.sources.follow(self.documents.values().flat_map(DocumentEntry::sources).collect(), self.now);
            self.fetcher.publish(&self.sources);
        }
    }

    /// A commit has been fetched whose documents are not known yet.
    pub fn has_unread_commit(&self) -> bool {
        self.must_read || self.discovery.is_none()
    }

    pub fn is_reading(&self) -> bool {
        self.has_unread_commit() || self.sources.is_awaited(self.sources.main())
    }

    pub fn start_reading(&mut self) {
        if !self.must_read {
            return;
        }
        let Some(snapshot) = self.sources.snapshot(self.sources.main()).cloned() else { return };
        let Some(discovery) = self.discovery.take() else { return };
        let mut before = Before::default();
        for (record, document) in &self.documents {
            before.paths.insert(document.id.clone(), document.path.clone());
            let rendered =
                document.renders.iter().filter_map(|(cluster, render)| Some((cluster.clone(), render.current()?)));
            before
                .render_results
                .extend(rendered.map(|(cluster, render_result)| (record.clone(), cluster, render_result)));
        }
        self.must_read = false;
        self.env.forget_capabilities();
        reading::start(&self.mailbox, self.context.config.clone(), discovery, snapshot, before);
    }

    fn read(&mut self, Read { discovery, snapshot, document_set, unchanged }: Read) {
        self.discovery = Some(discovery);
        self.touch_all();
        self.read_error = document_set.as_ref().err().map(ToString::to_string);
        let Ok(document_set) = document_set else { return };
        if self.commit.as_ref().is_none_or(|commit| commit.snapshot.revision() != snapshot.revision()) {
            tracing::info!("read {} of {}", short_revision(snapshot.revision()), self.context.config.location);
        }
        let (config, is_empty, mut diagnostics) =
            (&self.context.config, document_set.is_empty(), document_set.diagnostics);
        for (id, (path, mut listing)) in document_set.documents {
            if let DocumentStatus::Valid(document) = &listing
                && let Some(diagnostic) = config.forbids(document, &self.members[HOME].labels)
            {
                diagnostics.push(diagnostic.clone());
                listing = DocumentStatus::Invalid(vec![diagnostic]);
            }
            let record = id.record(&config.name);
            let document =
                self.documents.entry(record.clone()).or_insert_with(|| DocumentEntry::new(id, String::new()));
            document.list(path, listing, |cluster| unchanged.contains(&(record.clone(), cluster.clone())));
        }
        self.select_clusters();
        self.commit = Some(Commit { snapshot, diagnostics, is_empty, unselected: document_set.unselected });
    }

    /// Has it take a step by then, although no document asks for one.
    pub fn wake_by(&mut self, at: Instant) {
        self.alarm = Some(self.alarm.map_or(at, |old| old.min(at)));
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let others = [self.records.wake_at(), self.stopping_until];
        let working = self.sites.values().map(|site| site.planner.wake_at());
        let working = working.chain([self.sources.wake_at(), self.alarm, self.reminders.first().map(|(at, _)| *at)]);
        working.filter(|_| self.stopping_until.is_none()).chain(others).flatten().min()
    }
}
