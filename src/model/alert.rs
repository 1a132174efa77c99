//! What can be sent to whom.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DocumentId, ObjectId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Service {
    Slack,
    Teams,
    Discord,
    Alertmanager,
    Webhook,
}

/// In the order in which messages of one moment are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum EventKind {
    Synced,
    Recovered,
    Failed,
    RolledBack,
    Held,
    Waiting,
    Drift,
}

impl EventKind {
    /// Those that someone has to act on, and their end.
    pub const USUAL: [Self; 5] = [Self::Failed, Self::RolledBack, Self::Held, Self::Waiting, Self::Recovered];

    pub fn name(self) -> &'static str {
        match self {
            Self::Synced => "synced",
            Self::Recovered => "recovered",
            Self::Failed => "failed",
            Self::RolledBack => "rolledBack",
            Self::Held => "held",
            Self::Waiting => "waiting",
            Self::Drift => "drift",
        }
    }
}

/// A receiver that a repository defines, as Flux's Alert and Provider do.
#[derive(Clone, PartialEq)]
pub(crate) struct Alert {
    /// `Alert/NAMESPACE/NAME`.
    pub name: String,
    pub service: Service,
    /// The Secret's `address` outranks it.
    pub address: String,
    /// With the keys `address` and `token`.
    pub secret: Option<ObjectId>,
    pub is_signed: bool,
    pub channel: String,
    pub events: BTreeSet<EventKind>,
    pub documents: BTreeSet<DocumentId>,
    /// Whether it is also told of the RepoConfig's own repository.
    pub has_repository: bool,
    /// Regular expressions for the cause.
    pub included: Vec<String>,
    pub excluded: Vec<String>,
    /// A line for each message, which often names the cluster.
    pub note: String,
}

impl Alert {
    /// Whether a message for one may as well go to the other.
    pub fn has_address_of(&self, other: &Self) -> bool {
        (&self.name, self.service, &self.address, &self.secret, self.is_signed)
            == (&other.name, other.service, &other.address, &other.secret, other.is_signed)
    }
}

/// The address is a secret.
impl std::fmt::Debug for Alert {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
