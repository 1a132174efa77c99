//! Following Argo CD's namespace, and connecting to the clusters that its Secrets define.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::reading::{self, Reading};
use crate::{
    cluster::{Api, ConnectionState, Fleet, Member, Members, kubeconfig_of_argocd},
    config::{ClusterConfig, ClusterSpec},
    import::argocd::clusters::{Cluster, Configured},
    model::{CLUSTER_LABEL, ClusterName, Kind, ObjectId, json::text},
    reconcile::{
        documents::ArgoCdFacts,
        tasks::{TaskHandle, Tasks},
    },
};

/// How long new clusters may keep the documents waiting. After it, only those that go there wait.
const PATIENCE: Duration = Duration::from_secs(2);

pub(in crate::reconcile) enum ArgoCdEvent {
    /// With the serial that the read answers.
    Read(u64, Result<Reading, String>),
    MembersChanged,
}

pub(in crate::reconcile) struct ArgoCd {
    /// It reads with the rights that the RepoConfig's documents write with.
    home: Api,
    tasks: Tasks<ArgoCdEvent>,
    /// Argo CD's namespace, and the task that reads it.
    followed: Option<(String, TaskHandle)>,
    asked: Arc<watch::Sender<u64>>,
    answered: u64,
    /// The last that succeeded, or why none has.
    reading: Option<Result<Reading, String>>,
    configured: Members,
    /// The clusters that only Secrets define.
    fleet: Fleet,
    patient_until: Option<Instant>,
    has_changed: bool,
}

impl ArgoCd {
    pub fn new(home: Api, tasks: Tasks<ArgoCdEvent>) -> Self {
        let fleet = Fleet::default();
        let mut members = fleet.members();
        let sender = tasks.clone();
        let forward = async move {
            while members.changed().await.is_ok() {
                sender.send(ArgoCdEvent::MembersChanged);
            }
        };
        tasks.start(forward).detach();
        Self {
            home,
            tasks,
            followed: None,
            asked: Arc::default(),
            answered: 0,
            reading: None,
            configured: Members::new(),
            fleet,
            patient_until: None,
            has_changed: false,
        }
    }

    pub fn follow(&mut self, namespace: &str) {
        if self.followed.as_ref().is_some_and(|(followed, _)| followed == namespace) {
            return;
        }
        self.read_again();
        // A read of the former namespace may still be reported, with a lower serial.
        self.answered = *self.asked.borrow();
        self.reading = None;
        let sender = self.tasks.clone();
        let report = move |serial, result| sender.send(ArgoCdEvent::Read(serial, result));
        let task = self.tasks.start(reading::follow(self.home.clone(), namespace.into(), self.asked.clone(), report));
        self.followed = Some((namespace.into(), task));
    }

    pub fn read_again(&self) {
        self.asked.send_modify(|serial| *serial += 1);
    }

    /// towline itself has written this object. Waiting for the watch could end a `sync` too soon.
    pub fn note_written(&self, id: &ObjectId) {
        let is_followed = self.followed.as_ref().is_some_and(|(namespace, _)| **namespace == *id.namespace);
        if is_followed && matches!(id.kind.as_str(), Kind::SECRET | Kind::CONFIG_MAP) {
            self.read_again();
        }
    }

    /// Whether the documents have been told all that is about to be known.
    pub fn is_idle(&self) -> bool {
        let is_connecting = self.fleet.members().borrow().values().any(Member::is_connecting);
        self.followed.is_none() || (self.answered == *self.asked.borrow() && !self.has_changed && !is_connecting)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.patient_until
    }

    pub fn handle(&mut self, event: ArgoCdEvent) {
        self.has_changed = true;
        let ArgoCdEvent::Read(serial, result) = event else { return };
        if serial < self.answered {
            return;
        }
        self.answered = serial;
        match (&self.reading, result) {
            (Some(Ok(_)), Err(error)) => tracing::warn!("{error}"),
            (_, result) => self.reading = Some(result),
        }
        self.connect();
    }

    /// Takes the config's clusters, and gives them with those of the Secrets.
    pub fn with_own_members(&mut self, configured: Members) -> Members {
        self.configured = configured;
        self.has_changed = true;
        self.connect();
        self.identify().0
    }

    /// All members, and what the documents must know, if either may have changed.
    pub fn take_change(&mut self, now: Instant) -> Option<(Members, ArgoCdFacts)> {
        let (Some((namespace, _)), Some(reading)) = (&self.followed, &self.reading) else { return None };
        let is_connecting = self.fleet.members().borrow().values().any(Member::is_connecting);
        if is_connecting && self.has_changed && *self.patient_until.get_or_insert(now + PATIENCE) > now {
            return None;
        }
        self.patient_until = None;
        if !std::mem::take(&mut self.has_changed) {
            return None;
        }
        let (members, clusters) = self.identify();
        let facts = ArgoCdFacts {
            namespace: namespace.clone(),
            objects: reading.as_ref().map(|reading| reading.objects.clone()).map_err(String::clone),
            clusters,
            configured: self.servers(),
        };
        Some((members, facts))
    }

    fn servers(&self) -> Configured {
        let server = |member: &Member| member.connection().map(|it| it.server.to_string()).unwrap_or_default();
        self.configured.iter().map(|(name, member)| (name.clone(), server(member))).collect()
    }

    /// Each Secret's cluster, with the config's cluster that it is or else how to connect to it.
    fn secrets(&self) -> Vec<(Cluster, Result<Way, String>)> {
        let Some(Ok(reading)) = &self.reading else { return Vec::new() };
        let servers = self.servers();
        let mut taken = BTreeSet::new();
        let mut found = Vec::new();
        for secret in &reading.cluster_secrets {
            let Some(cluster) = Cluster::from_secret(secret) else { continue };
            let name = cluster.own_name();
            let way = match cluster.among(&servers) {
                Some(configured) => Ok(Way::Configured(configured)),
                None if servers.contains_key(&name) || !taken.insert(name.clone()) => {
                    Err(format!("another cluster is called {name} too; rename one"))
                }
                None => kubeconfig_of_argocd(secret, &[])
                    .map(|inline| Way::Own(name, ClusterSpec { inline: Some(inline), ..ClusterSpec::default() })),
            };
            found
                .push((cluster, way.map_err(|why| format!("the Secret {}: {why}", text(&secret["metadata"]["name"])))));
        }
        found
    }

    fn connect(&mut self) {
        let mut wanted = BTreeMap::new();
        for (cluster, way) in self.secrets() {
            if let Ok(Way::Own(name, spec)) = way {
                let mut labels = cluster.labels;
                labels.insert(CLUSTER_LABEL.into(), name.to_string());
                wanted.insert(name, ClusterConfig { labels, spec, windows: Vec::new() });
            }
        }
        self.fleet.configure(&wanted, &BTreeMap::new());
    }

    /// A Secret's cluster becomes a member only once it has answered, and turned out to be none of the config's.
    fn identify(&self) -> (Members, Vec<Cluster>) {
        let own = self.fleet.members().borrow().clone();
        let mut members = self.configured.clone();
        let mut clusters = Vec::new();
        for (cluster, way) in self.secrets() {
            let name = way.and_then(|way| match way {
                Way::Configured(name) => Ok(name),
                Way::Own(name, _) => self.admit(&name, own.get(&name), &mut members),
            });
            clusters.push(match name {
                Ok(name) => cluster.going_to(&name),
                Err(why) => Cluster { unidentified: Some(why), ..cluster },
            });
        }
        (members, clusters)
    }

    fn admit(&self, name: &ClusterName, member: Option<&Member>, members: &mut Members) -> Result<ClusterName, String> {
        let (member, connection) = match member.map(|member| (member, &member.state)) {
            Some((member, ConnectionState::Up(connection))) => (member, connection),
            Some((_, ConnectionState::Down(why))) => return Err(why.clone()),
            _ => return Err("it has not answered yet".into()),
        };
        let is_same = |other: &Member| other.connection().is_some_and(|other| other.uid == connection.uid);
        if let Some((same, _)) = self.configured.iter().find(|(_, other)| is_same(other)) {
            return Ok(same.clone());
        }
        members.insert(name.clone(), member.clone());
        Ok(name.clone())
    }
}

enum Way {
    Configured(ClusterName),
    Own(ClusterName, ClusterSpec),
}
