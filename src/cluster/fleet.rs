//! The configured clusters, each connected by a task of its own so that a dead one delays no other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Connection,
    connect::{connect, settings},
};
use crate::{
    config::{ClusterConfig, ClusterSpec},
    model::{Backoff, ClusterName, HOME, Labels, Window},
    sys::task,
};

const RECONNECT: Backoff = Backoff::millis(250, 15_000);
/// An exec plugin's client certificate is replaced this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

pub(crate) type Members = BTreeMap<ClusterName, Member>;

#[derive(Clone)]
pub(crate) struct Member {
    pub labels: Labels,
    pub windows: Vec<Window>,
    pub state: ConnectionState,
}

impl Member {
    pub fn connection(&self) -> Option<&Connection> {
        match &self.state {
            ConnectionState::Up(connection) => Some(connection),
            ConnectionState::Connecting | ConnectionState::Down(_) => None,
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        let has_same_state = match (&self.state, &other.state) {
            (ConnectionState::Connecting, ConnectionState::Connecting) => true,
            (ConnectionState::Up(a), ConnectionState::Up(b)) => a.is(b),
            (ConnectionState::Down(a), ConnectionState::Down(b)) => a == b,
            _ => false,
        };
        has_same_state && self.labels == other.labels && self.windows == other.windows
    }

    fn is_down(&self) -> bool {
        matches!(self.state, ConnectionState::Down(_))
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.state, ConnectionState::Connecting)
    }
}

/// A connection that is up stays up through an outage, which its watches and requests then report.
#[derive(Clone)]
pub(crate) enum ConnectionState {
    Connecting,
    Up(Connection),
    Down(String),
}

#[derive(Default)]
pub(crate) struct Fleet {
    members: watch::Sender<Members>,
    connectors: BTreeMap<ClusterName, Connector>,
}

struct Connector {
    spec: ClusterSpec,
    reload: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Fleet {
    /// Whether the home cluster's kubeconfig is usable. Another's only makes that cluster unreachable.
    pub async fn check(clusters: &BTreeMap<ClusterName, ClusterConfig>) -> Result<(), String> {
        settings(&clusters[HOME].spec).await.map(drop)
    }

    pub fn members(&self) -> watch::Receiver<Members> {
        self.members.subscribe()
    }

    pub fn configure(&mut self, clusters: &BTreeMap<ClusterName, ClusterConfig>) {
        self.connectors.retain(|name, old| clusters.get(name).is_some_and(|cluster| cluster.spec == old.spec));
        self.members.send_modify(|members| {
            members.retain(|name, _| self.connectors.contains_key(name));
            for (name, ClusterConfig { labels, windows, .. }) in clusters {
                let member = members.entry(name.clone()).or_insert(Member {
                    labels: Labels::new(),
                    windows: Vec::new(),
                    state: ConnectionState::Connecting,
                });
                member.labels.clone_from(labels);
                member.windows.clone_from(windows);
            }
        });
        for (name, ClusterConfig { spec, .. }) in clusters {
            self.connectors.entry(name.clone()).or_insert_with(|| {
                let reload = Arc::new(Notify::new());
                let task =
                    task::spawn(stay_connected(name.clone(), spec.clone(), self.members.clone(), reload.clone()));
                Connector { spec: spec.clone(), reload, _task: AbortOnDropHandle::new(task) }
            });
        }
    }

    /// Reads the kubeconfigs that `changed` picks again, and tries the clusters that are down now.
    pub fn reload(&self, changed: impl Fn(&ClusterSpec) -> bool) {
        let members = self.members.borrow();
        for (name, connector) in &self.connectors {
            if changed(&connector.spec) || members.get(name).is_some_and(Member::is_down) {
                connector.reload.notify_one();
            }
        }
    }
}

async fn stay_connected(name: ClusterName, spec: ClusterSpec, members: watch::Sender<Members>, reload: Arc<Notify>) {
    let mut failures = 0;
    let mut last_error = None;
    loop {
        let connected = connect(&spec).await;
        if &*name != HOME {
            // Of two names for one cluster, `home` must be the one that works.
            let is_home_up = |all: &Members| all.get(HOME).is_none_or(|home| home.connection().is_some());
            members.subscribe().wait_for(is_home_up).await.ok();
        }
        let wait = match publish(&members, &name, connected) {
            Ok(connection) => {
                if last_error.take().is_some() {
                    tracing::info!(cluster = %name, "connected");
                }
                failures = 0;
                time_to_renewal(&connection)
            }
            Err(message) => {
                if last_error.as_ref() != Some(&message) {
                    tracing::warn!(cluster = %name, "{message}");
                }
                failures += 1;
                last_error = Some(message);
                RECONNECT.jittered(failures)
            }
        };
        let must_reconnect = async {
            wait_until_unusable(&name, members.subscribe()).await;
            tokio::time::sleep(RECONNECT.jittered(failures.max(1))).await;
        };
        tokio::select! {
            _ = tokio::time::timeout(wait, reload.notified()) => {}
            () = must_reconnect => {}
        }
    }
}

fn time_to_renewal(connection: &Connection) -> Duration {
    let Some(expiry) = *connection.api.client().valid_until() else { return Duration::MAX };
    let left: Duration = jiff::Timestamp::now().duration_until(expiry).try_into().unwrap_or_default();
    left.saturating_sub(RENEWAL_MARGIN).max(RECONNECT.most)
}

/// Ends when a connection that is up must be made again: its credentials are refused, or `home` took its cluster.
async fn wait_until_unusable(name: &str, mut members: watch::Receiver<Members>) {
    let Some(connection) = members.borrow().get(name).and_then(Member::connection).cloned() else {
        return std::future::pending().await;
    };
    tokio::select! {
        () = connection.api.unauthorized() => {}
        _ = members.wait_for(|all| all.get(name).is_some_and(Member::is_down)) => {}
    }
}

fn same_as(other: &str) -> String {
    format!("it is the same cluster as {other}; remove one of the two from the config")
}

/// Enters the result of connecting in the members. It becomes an error if another name has the same cluster.
fn publish(
    members: &watch::Sender<Members>,
    name: &str,
    mut connected: Result<Connection, String>,
) -> Result<Connection, String> {
    members.send_if_modified(|members| {
        let Some(member) = members.get(name) else { return false };
        match (member.connection(), &connected) {
            (Some(_), Err(_)) => return false,
            (Some(old), Ok(new)) if old.uid == new.uid => {
                old.api.take_credentials(&new.api);
                return false;
            }
            _ => {}
        }
        if let Ok(new) = &connected
            && let Err(message) = resolve_duplicate(members, name, new)
        {
            // The name lets go of its old cluster too, or two names could never trade kubeconfigs.
            connected = Err(message);
        }
        let Some(member) = members.get_mut(name) else { return false };
        match (&member.state, &connected) {
            (ConnectionState::Down(old), Err(new)) if old == new => return false,
            (_, Err(message)) => member.state = ConnectionState::Down(message.clone()),
            (_, Ok(connection)) => member.state = ConnectionState::Up(connection.clone()),
        }
        true
    });
    connected
}

/// Of two names for one cluster, `home` wins, and otherwise the name that connected first.
fn resolve_duplicate(members: &mut Members, name: &str, new: &Connection) -> Result<(), String> {
    for (other_name, other) in members {
        if other.connection().is_some_and(|connection| connection.uid == new.uid) {
            if name != HOME {
                return Err(same_as(other_name));
            }
            other.state = ConnectionState::Down(same_as(HOME));
        }
    }
    Ok(())
}
