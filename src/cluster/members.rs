//! How each cluster of a fleet stands, and that no cluster is known by two names.

use std::collections::BTreeMap;

use tokio::sync::watch;

use super::Connection;
use crate::model::{ClusterName, HOME, Labels, Window};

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

    pub(super) fn is_down(&self) -> bool {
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

fn same_as(other: &str) -> String {
    format!("it is the same cluster as {other}; remove one of the two")
}

/// Enters the result of connecting in the members. It becomes an error if another name has the same cluster.
pub(super) fn publish(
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
        if let Some(connection) = other.connection().filter(|connection| connection.uid == new.uid) {
            if name != HOME {
                return Err(same_as(other_name));
            }
            connection.api.note_unusable();
            other.state = ConnectionState::Down(same_as(HOME));
        }
    }
    Ok(())
}
