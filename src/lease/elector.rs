//! Standing by until a Lease can be taken.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    Leadership, RENEW, TRUST,
    client::LeaseClient,
    identity::Identity,
    rules::{HolderWatch, Lease},
};
use crate::{
    cluster::{Api, ApiError},
    model::{Moment, RecordName},
    record::Store,
};

/// Where the Lease goes if the process's own namespace does not exist.
const LAST_RESORT: &str = "default";
/// After a conflict, which mostly means that someone else has just taken it.
const SOON: Duration = Duration::from_millis(50);
/// Failed requests in a row that a candidate with no patience puts up with.
const MOST_FAILURES: u32 = 3;

pub(crate) struct LeaderElector<'a> {
    /// The home cluster.
    pub api: &'a Api,
    pub repo_config: &'a str,
    pub work_dir: &'a Path,
    /// Asks whoever leads to fetch now.
    pub trigger: &'a Arc<Notify>,
    /// Whether to stand by while another process lives, and through errors.
    pub is_patient: bool,
}

enum Round {
    Won { lease: Lease, end: Moment, follows_crash: bool },
    Blocked { holder: String, is_alive: bool, left: Duration },
    Again,
}

impl LeaderElector<'_> {
    /// Fails only if it is not patient.
    pub async fn acquire(self) -> Result<Leadership, String> {
        let me = Identity::claim(self.work_dir, self.repo_config);
        let (mut client, mut holder_watch, mut said, mut failures) = (None, HolderWatch::default(), String::new(), 0);
        loop {
            let round = self.round(&mut client, &mut holder_watch, &me.name).await;
            let place = client.as_ref().map_or("a Lease".into(), LeaseClient::to_string);
            failures = if round.is_err() { failures + 1 } else { 0 };
            let wait = match round {
                Ok(Round::Won { lease, end, follows_crash }) => match client.take() {
                    Some(client) => {
                        if self.is_patient {
                            tracing::info!("leading, by {place}");
                        }
                        return Ok(Leadership::start(client, me, lease, end, self.trigger.clone(), follows_crash));
                    }
                    None => SOON,
                },
                Ok(Round::Blocked { holder, is_alive: true, .. }) if !self.is_patient => {
                    return Err(format!(
                        "{holder} holds {place}, and is acting on this RepoConfig; let it, or stop it and try again"
                    ));
                }
                Ok(Round::Blocked { holder, left, .. }) => {
                    if std::mem::replace(&mut said, holder) != said {
                        tracing::info!("standing by: {said} holds {place}");
                    }
                    left.min(RENEW)
                }
                Ok(Round::Again) => SOON,
                Err(error) => {
                    let message = format!("cannot take {place}: {error}");
                    if !self.is_patient && failures >= MOST_FAILURES {
                        return Err(message);
                    }
                    if self.is_patient && std::mem::replace(&mut said, message) != said {
                        tracing::warn!("{said}");
                    }
                    if failures < MOST_FAILURES { SOON } else { RENEW }
                }
            };
            self.pass_time(client.as_ref(), wait).await;
        }
    }

    async fn round(
        &self,
        place: &mut Option<LeaseClient>,
        holder_watch: &mut HolderWatch,
        me: &str,
    ) -> Result<Round, ApiError> {
        let (store, record) = (Store::new(self.api.clone()), RecordName::of_repo_config(self.repo_config));
        let client = match place {
            Some(client) => client,
            None => {
                let namespace = store.lease_namespace(&record, &self.api.namespace(), None).await?;
                place.insert(LeaseClient::new(self.api, namespace, self.repo_config))
            }
        };
        let (seen, now) = (client.read().await?, Timestamp::now());
        if let Some((lease, left)) = holder_watch.look(seen.as_ref(), me, (Instant::now(), now)) {
            let (holder, is_fresh) = (lease.holder.clone(), lease.looks_fresh(now));
            return Ok(Round::Blocked { holder, is_alive: is_fresh || holder_watch.saw_life, left });
        }
        let end = Moment::after(TRUST);
        match client.hold(seen.as_ref(), me).await {
            Ok(lease) => {
                let follows_crash = seen.is_none_or(|seen| !seen.holder.is_empty() && seen.holder != me);
                Ok(Round::Won { lease, end, follows_crash })
            }
            Err(error) if error.code == 409 => Ok(Round::Again),
            // An earlier installation was removed with its namespace.
            Err(error) if error.lacks_namespace && client.namespace != LAST_RESORT => {
                let own = Some(self.api.namespace()).filter(|own| *own != client.namespace);
                store.lease_namespace(&record, own.as_deref().unwrap_or(LAST_RESORT), Some(&client.namespace)).await?;
                *place = None;
                Ok(Round::Again)
            }
            Err(error) => Err(error),
        }
    }

    async fn pass_time(&self, client: Option<&LeaseClient>, wait: Duration) {
        let Some(client) = client else { return tokio::time::sleep(wait).await };
        tokio::select! {
            _ = tokio::time::timeout(wait, client.news.notified()) => {}
            () = self.trigger.notified() => if let Err(error) = client.nudge().await {
                tracing::warn!("cannot ask the leader to fetch now: {error}");
            },
        }
    }
}
