//! All configured clusters, with a `ClusterSync` for each that is connected.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    cluster_sync::ClusterSync,
    event::{ClusterOutput, ClustersEvent},
};
use crate::{
    cluster::{Connection, ConnectionState, Members},
    config::RepoConfig,
    metrics::RepoMetrics,
    model::{ClusterName, Digest, HOME, RecordName, Window},
    plan::{CONCURRENCY, Notice, Phase, Setup},
    reconcile::tasks::Tasks,
    record::Record,
};

/// Over all clusters of one RepoConfig. Without it, each of a thousand would open 16 connections at once.
const MOST_IN_FLIGHT: usize = 128;
/// So few clusters cannot exceed that.
const FEW: usize = MOST_IN_FLIGHT / CONCURRENCY;

pub(in crate::reconcile) struct Clusters {
    config: Arc<RepoConfig>,
    metrics: Arc<RepoMetrics>,
    tasks: Tasks<ClustersEvent>,
    /// Its fence stops the writes to every cluster when the Lease is lost.
    home: Connection,
    members: Members,
    syncs: BTreeMap<ClusterName, ClusterSync>,
    /// The serial of each sync's events.
    serials: BTreeMap<ClusterName, u64>,
    /// Other RepoConfigs' records, which tell a planner whether an object's owner still exists.
    other_records: BTreeMap<RecordName, Record>,
    /// The cluster that last started a request, so that clusters take turns.
    last_served: ClusterName,
}

fn connection<'a>(members: &'a Members, name: &str) -> Option<&'a Connection> {
    match &members.get(name)?.state {
        ConnectionState::Up(connection) => Some(connection),
        ConnectionState::Connecting | ConnectionState::Down(_) => None,
    }
}

impl Clusters {
    pub fn new(
        config: Arc<RepoConfig>,
        metrics: Arc<RepoMetrics>,
        home: Connection,
        tasks: Tasks<ClustersEvent>,
    ) -> Self {
        Self {
            config,
            metrics,
            tasks,
            home,
            members: Members::new(),
            syncs: BTreeMap::new(),
            serials: BTreeMap::new(),
            other_records: BTreeMap::new(),
            last_served: ClusterName::default(),
        }
    }

    /// Whether the home cluster of these members is still the one that this reconciler began with.
    pub fn has_same_home(&self, members: &Members) -> bool {
        connection(members, HOME).is_some_and(|home| home.is(&self.home))
    }

    /// Whether `set_members` would change nothing.
    pub fn has_members(&self, members: &Members) -> bool {
        self.members.keys().eq(members.keys()) && self.members.values().zip(members.values()).all(|(a, b)| a.is(b))
    }

    /// `setup` is asked for each cluster that is newly connected. It is given the home cluster and that one. Gives
    /// the names of those clusters.
    pub fn set_members(
        &mut self,
        members: Members,
        setup: impl Fn(&ClusterName, &Connection, &Connection) -> Setup,
        now: Instant,
    ) -> Vec<ClusterName> {
        let mut opened = Vec::new();
        self.syncs.retain(|name, sync| connection(&members, name).is_some_and(|new| new.is(sync.connection())));
        for name in members.keys() {
            if let Some(connection) = connection(&members, name)
                && !self.syncs.contains_key(name)
            {
                self.open(name, connection.clone(), setup(name, &self.home, connection), now);
                opened.push(name.clone());
            }
        }
        self.members = members;
        opened
    }

    fn open(&mut self, name: &ClusterName, mut connection: Connection, setup: Setup, now: Instant) {
        connection.api = connection.api.behind(self.home.api.fence().clone()).writing_as(self.config.spec.user());
        let serial = self.serials.get(name).map_or(0, |last| last + 1);
        self.serials.insert(name.clone(), serial);
        let cluster = name.clone();
        let tasks = self.tasks.map(move |event| ClustersEvent { cluster: cluster.clone(), serial, event });
        let mut sync = ClusterSync::new(connection, &**name == HOME, setup, self.metrics.clone(), tasks, now);
        for other in self.other_records.values() {
            sync.planner_mut().set_other(&other.name, Some(other.status.kinds_on(name)));
        }
        self.syncs.insert(name.clone(), sync);
    }

    pub fn handle(
        &mut self,
        ClustersEvent { cluster, serial, event }: ClustersEvent,
        now: Instant,
    ) -> Option<ClusterOutput> {
        if self.serials.get(&cluster) != Some(&serial) {
            return None;
        }
        self.syncs.get_mut(&cluster)?.handle(event, now)
    }

    /// `None` if the record is gone.
    pub fn set_other_record(&mut self, name: &RecordName, record: Option<Record>) {
        for (cluster, sync) in &mut self.syncs {
            sync.planner_mut().set_other(name, record.as_ref().map(|record| record.status.kinds_on(cluster)));
        }
        match record {
            Some(record) => self.other_records.insert(name.clone(), record),
            None => self.other_records.remove(name),
        };
    }

    /// After a list of all records.
    pub fn replace_other_records(&mut self, records: Vec<Record>) {
        let mut gone: BTreeSet<_> = self.other_records.keys().cloned().collect();
        for record in records {
            gone.remove(&record.name);
            self.set_other_record(&record.name.clone(), Some(record));
        }
        for name in gone {
            self.set_other_record(&name, None);
        }
    }

    /// Of every configured cluster, connected or not.
    pub fn names(&self) -> impl Iterator<Item = &ClusterName> {
        self.members.keys()
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn windows(&self, cluster: &str) -> &[Window] {
        self.members.get(cluster).map_or(&[], |member| &member.windows)
    }

    /// `None` if the cluster is not connected.
    pub fn get(&self, cluster: &str) -> Option<&ClusterSync> {
        self.syncs.get(cluster)
    }

    pub fn get_mut(&mut self, cluster: &str) -> Option<&mut ClusterSync> {
        self.syncs.get_mut(cluster)
    }

    /// The connected clusters.
    pub fn iter(&self) -> impl Iterator<Item = (&ClusterName, &ClusterSync)> {
        self.syncs.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ClusterName, &mut ClusterSync)> {
        self.syncs.iter_mut()
    }

    pub fn is_any_connecting(&self) -> bool {
        self.members.values().any(|member| member.is_connecting())
    }

    /// How every document stands on a cluster that has no planner.
    pub fn unconnected_phase(&self, cluster: &ClusterName) -> Phase {
        match &self.members[cluster].state {
            ConnectionState::Down(error) => Phase::Unreachable(error.clone()),
            ConnectionState::Connecting | ConnectionState::Up(_) => Phase::Working,
        }
    }

    /// Under this key, the RepoConfig's record notes that `connection` has been surveyed from this home cluster.
    pub fn survey_key(home: &Connection, connection: &Connection) -> String {
        format!("{:016x}", Digest::of([&*home.uid, &*connection.uid]).short())
    }

    /// The clusters where every marked object is known to be in an inventory, each with its `survey_key`.
    pub fn fully_surveyed(&self) -> impl Iterator<Item = (&ClusterName, String)> {
        let surveyed = self.syncs.iter().filter(|(_, sync)| sync.planner().has_found_all());
        surveyed.map(|(name, sync)| (name, Self::survey_key(&self.home, sync.connection())))
    }

    /// Whether every planner has decided its deletions, and has no survey left to do.
    pub fn have_decided(&self) -> bool {
        self.syncs.values().all(|sync| sync.planner().has_decided() && !sync.planner().is_surveying())
    }

    pub fn await_sources(&self) -> bool {
        self.syncs.values().any(|sync| sync.planner().awaits_sources())
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.syncs.values().any(|sync| sync.planner().in_flight() > 0)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.syncs.values().filter_map(|sync| sync.planner().wake_at()).min()
    }

    /// With `is_dry_run`, only requests that read are started.
    pub fn advance(&mut self, is_dry_run: bool, now: Instant) {
        if !is_dry_run && self.syncs.len() > FEW {
            return self.advance_in_turns(now);
        }
        for sync in self.syncs.values_mut() {
            if is_dry_run {
                sync.dry_run(now);
            } else {
                sync.planner_mut().allow_more(usize::MAX);
                sync.advance(now);
            }
        }
    }

    /// Shares out the room for requests. A planner with no room waits, and so decides on what is so when its turn comes.
    fn advance_in_turns(&mut self, now: Instant) {
        let prompt: usize = self.syncs.values().map(|sync| sync.planner().prompt_requests(now)).sum();
        let mut room = MOST_IN_FLIGHT.saturating_sub(prompt);
        let share = room / self.syncs.values().filter(|sync| sync.planner().may_have_work()).count().max(1);
        let (served, next): (Vec<_>, Vec<_>) = self.syncs.iter_mut().partition(|(name, _)| **name <= self.last_served);
        for (name, sync) in next.into_iter().chain(served) {
            let before = sync.planner().prompt_requests(now);
            sync.planner_mut().allow_more(share.max(1).min(room));
            sync.advance(now);
            let started = sync.planner().prompt_requests(now).saturating_sub(before);
            if started > 0 {
                room = room.saturating_sub(started);
                self.last_served = name.clone();
            }
        }
    }

    /// The documents whose reports may have changed.
    pub fn take_touched(&mut self) -> impl Iterator<Item = RecordName> {
        self.syncs.values_mut().flat_map(ClusterSync::take_touched)
    }

    pub fn take_unrecorded(&mut self) -> Vec<RecordName> {
        self.syncs.values_mut().flat_map(ClusterSync::take_unrecorded).collect()
    }

    pub fn take_notices(&mut self) -> Vec<(ClusterName, RecordName, Notice)> {
        let mut notices = Vec::new();
        for (cluster, sync) in &mut self.syncs {
            for (record, notice) in sync.planner_mut().take_notices() {
                notices.push((cluster.clone(), record, notice));
            }
        }
        notices
    }

    pub fn take_stale_renders(&mut self) -> Vec<(ClusterName, RecordName)> {
        let mut stale = Vec::new();
        for (cluster, sync) in &mut self.syncs {
            stale.extend(sync.planner_mut().take_stale_renders().into_iter().map(|record| (cluster.clone(), record)));
        }
        stale
    }

    pub fn take_has_new_kinds(&mut self) -> bool {
        let mut has_new_kinds = false;
        for sync in self.syncs.values_mut() {
            has_new_kinds |= sync.planner_mut().take_has_new_kinds();
        }
        has_new_kinds
    }

    pub fn take_has_ended_survey(&mut self) -> bool {
        let mut has_ended = false;
        for sync in self.syncs.values_mut() {
            has_ended |= sync.take_has_ended_survey();
        }
        has_ended
    }

    /// Has the controllers that poll something look at it again.
    pub fn next_round(&self) {
        for sync in self.syncs.values() {
            sync.controllers().next_round();
        }
    }

    /// Ends every backoff.
    pub fn retry_all(&mut self) {
        for sync in self.syncs.values_mut() {
            sync.retry_all();
        }
    }

    /// For `towline retry`.
    pub fn retry(&mut self, record: &RecordName) {
        for sync in self.syncs.values_mut() {
            sync.retry(record);
        }
    }

    /// Has every controller end its writes, and tells whether nothing is being written any more.
    pub fn stop(&mut self) -> bool {
        let mut have_stopped = true;
        for sync in self.syncs.values_mut() {
            have_stopped &= sync.stop();
        }
        have_stopped
    }
}
