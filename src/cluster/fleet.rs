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
    model::{Backoff, ClusterName, HOME, Labels},
};

const RECONNECT: Backoff = Backoff::millis(250, 15_000);
/// An exec plugin's client certificate is replaced this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

pub(crate) type Members = BTreeMap<ClusterName, Member>;

#[derive(Clone)]
pub(crate) struct Member {
    pub labels: Labels,
    pub link: ConnectionState,
}

impl Member {
    pub fn is_connecting(&self) -> bool {
        matches!(self.link, ConnectionState::Connecting)
    }
}

/// A link that is up stays up through an outage, which its watches and requests then report.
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
            for (name, ClusterConfig { labels, .. }) in clusters {
                let member = members
                    .entry(name.clone())
                    .or_insert(Member { labels: Labels::new(), link: ConnectionState::Connecting });
                member.labels.clone_from(labels);
            }
        });
        for (name, ClusterConfig { spec, .. }) in clusters {
            self.connectors.entry(name.clone()).or_insert_with(|| {
                let reload = Arc::new(Notify::new());
                let task =
                    crate::sys::task::spawn(keep(name.clone(), spec.clone(), self.members.clone(), reload.clone()));
                Connector { spec: spec.clone(), reload, _task: AbortOnDropHandle::new(task) }
            });
        }
    }

    /// Reads the kubeconfigs that `changed` picks again, and tries the clusters that are down now.
    pub fn reload(&self, changed: impl Fn(&ClusterSpec) -> bool) {
        let members = self.members.borrow();
        let is_down = |name| members.get(name).is_some_and(|member| matches!(member.link, ConnectionState::Down(_)));
        self.connectors
            .iter()
            .filter(|(name, c)| changed(&c.spec) || is_down(*name))
            .for_each(|(_, c)| c.reload.notify_one());
    }
}

async fn keep(name: ClusterName, spec: ClusterSpec, members: watch::Sender<Members>, reload: Arc<Notify>) {
    let (mut failures, mut reported) = (0, String::new());
    loop {
        let connected = connect(&spec).await;
        if &*name != HOME {
            // Of two names for one cluster, `home` must be the one that works.
            members
                .subscribe()
                .wait_for(|all| all.get(HOME).is_none_or(|home| matches!(home.link, ConnectionState::Up(_))))
                .await
                .ok();
        }
        let mut result = Ok(None);
        members.send_if_modified(|members| {
            let (changed, outcome) = update(members, &name, connected);
            result = outcome;
            changed
        });
        let wait = match result {
            Ok(expiry) => {
                if !std::mem::take(&mut reported).is_empty() {
                    tracing::info!(cluster = %name, "connected");
                }
                failures = 0;
                expiry.map_or(Duration::MAX, |left: Duration| left.saturating_sub(RENEWAL_MARGIN).max(RECONNECT.most))
            }
            Err(message) => {
                if message != reported {
                    tracing::warn!(cluster = %name, "{message}");
                }
                (failures, reported) = (failures + 1, message);
                RECONNECT.jittered(failures)
            }
        };
        let spoilt = async {
            until_spoilt(&name, members.subscribe()).await;
            tokio::time::sleep(RECONNECT.jittered(failures.max(1))).await;
        };
        tokio::select! {
            _ = tokio::time::timeout(wait, reload.notified()) => {}
            () = spoilt => {}
        }
    }
}

/// Ends when a link that is up needs connecting again: its credentials are refused, or `home` took its cluster.
async fn until_spoilt(name: &str, mut members: watch::Receiver<Members>) {
    let Some(ConnectionState::Up(connection)) = members.borrow().get(name).map(|member| member.link.clone()) else {
        return std::future::pending().await;
    };
    let is_down = |all: &Members| all.get(name).is_some_and(|member| matches!(member.link, ConnectionState::Down(_)));
    tokio::select! {
        () = connection.api.unauthorized() => {}
        _ = members.wait_for(is_down) => {}
    }
}

fn same_as(other: &str) -> String {
    format!("it is the same cluster as {other}; remove one of the two from the config")
}

/// Whether the members changed, and how long the new credentials last.
fn update(
    members: &mut Members,
    name: &str,
    connected: Result<Connection, String>,
) -> (bool, Result<Option<Duration>, String>) {
    let left = |at| jiff::Timestamp::now().duration_until(at).try_into().unwrap_or_default();
    let mut outcome = connected.as_ref().map(|new| new.api.client().valid_until().map(left)).map_err(Clone::clone);
    let link = match (members.get(name).map(|member| &member.link), connected) {
        (None, _) | (Some(ConnectionState::Up(_)), Err(_)) => return (false, outcome),
        (Some(ConnectionState::Up(old)), Ok(new)) if old.uid == new.uid => {
            old.api.take_credentials(&new.api);
            return (false, outcome);
        }
        (_, Err(message)) => ConnectionState::Down(message),
        (_, Ok(new)) => {
            let is_same = |link: &ConnectionState| matches!(link, ConnectionState::Up(other) if other.uid == new.uid);
            match members.iter_mut().find(|(_, member)| is_same(&member.link)) {
                // It lets go of its old cluster too, or two names could never trade kubeconfigs.
                Some((twin, _)) if name != HOME => {
                    outcome = Err(same_as(twin));
                    ConnectionState::Down(same_as(twin))
                }
                twin => {
                    twin.into_iter().for_each(|(_, twin)| twin.link = ConnectionState::Down(same_as(HOME)));
                    ConnectionState::Up(new)
                }
            }
        }
    };
    let Some(member) = members.get_mut(name) else { return (false, outcome) };
    let is_no_news =
        matches!((&member.link, &link), (ConnectionState::Down(old), ConnectionState::Down(new)) if old == new);
    member.link = link;
    (!is_no_news, outcome)
}
