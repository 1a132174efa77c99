//! Standing by until a Lease can be taken.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    Leadership, Replica,
    client::LeaseClient,
    identity::Identity,
    rules::{Lease, ObservedHolder, RENEW_DEADLINE, RENEW_INTERVAL},
};
use crate::{
    cluster::{Api, ApiError},
    model::{RecordName, Timepoint},
    record::Store,
};

/// Where the Lease goes if the process's own namespace does not exist.
const FALLBACK_NAMESPACE: &str = "default";
/// The wait after a conflict, which mostly means that another process has just taken the Lease.
const QUICK_RETRY: Duration = Duration::from_millis(50);
/// Unless `waits_forever`, the elector gives up after this many failed attempts in a row.
const MOST_FAILURES: u32 = 3;

pub(crate) struct LeaderElector<'a> {
    /// The home cluster.
    pub api: &'a Api,
    pub repo_config: &'a str,
    pub work_dir: &'a Path,
    /// Asks whoever leads to fetch now.
    pub trigger: &'a Arc<Notify>,
    /// Whether to stand by while another process lives, and through errors.
    pub waits_forever: bool,
    pub replica: Option<&'a Arc<Replica>>,
}

enum Attempt {
    Acquired { lease: Lease, end: Timepoint, follows_crash: bool },
    Blocked { holder: String, is_alive: bool, left: Duration },
    Again,
}

impl LeaderElector<'_> {
    /// Never fails if `waits_forever`.
    pub async fn acquire(self) -> Result<Leadership, String> {
        let me = Identity::claim(self.work_dir, self.repo_config);
        let mut client = None;
        let mut observed = ObservedHolder::default();
        let mut last_logged = String::new();
        let mut failures = 0;
        loop {
            let attempt = self.attempt(&mut client, &mut observed, &me.name).await;
            let lease_name = client.as_ref().map_or("a Lease".into(), LeaseClient::to_string);
            failures = if attempt.is_err() { failures + 1 } else { 0 };
            let wait = match attempt {
                Ok(Attempt::Acquired { lease, end, follows_crash }) => match client.take() {
                    Some(client) => {
                        if self.waits_forever {
                            tracing::info!("leading, by {lease_name}");
                        }
                        return Ok(Leadership::start(client, me, lease, end, self.trigger.clone(), follows_crash));
                    }
                    None => QUICK_RETRY,
                },
                Ok(Attempt::Blocked { holder, is_alive: true, .. }) if !self.waits_forever => {
                    return Err(format!(
                        "{holder} holds {lease_name}, and is acting on this RepoConfig; let it, or stop it and try again"
                    ));
                }
                Ok(Attempt::Blocked { holder, left, .. }) => {
                    if holder != last_logged {
                        tracing::info!("standing by: {holder} holds {lease_name}");
                        last_logged = holder;
                    }
                    left.min(RENEW_INTERVAL)
                }
                Ok(Attempt::Again) => QUICK_RETRY,
                Err(error) => {
                    let message = format!("cannot take {lease_name}: {error}");
                    if !self.waits_forever && failures >= MOST_FAILURES {
                        return Err(message);
                    }
                    if self.waits_forever && message != last_logged {
                        tracing::warn!("{message}");
                        last_logged = message;
                    }
                    if failures < MOST_FAILURES { QUICK_RETRY } else { RENEW_INTERVAL }
                }
            };
            self.wait_for_change(client.as_ref(), wait).await;
        }
    }

    async fn attempt(
        &self,
        lease_client: &mut Option<LeaseClient>,
        observed: &mut ObservedHolder,
        me: &str,
    ) -> Result<Attempt, ApiError> {
        let store = Store::new(self.api.clone());
        let record = RecordName::of_repo_config(self.repo_config);
        let client = match lease_client {
            Some(client) => client,
            None => {
                let namespace = store.lease_namespace(&record, &self.api.namespace(), None).await?;
                lease_client.insert(LeaseClient::new(self.api, namespace, self.repo_config, self.replica.cloned()))
            }
        };
        let seen = client.read().await?;
        let now = Timestamp::now();
        if let Some((lease, left)) = observed.observe(seen.as_ref(), me, Instant::now(), now) {
            let holder = lease.holder.clone();
            let is_fresh = lease.looks_fresh(now);
            self.ask_for_share(client, lease, me).await;
            return Ok(Attempt::Blocked { holder, is_alive: is_fresh || observed.saw_renewal, left });
        }
        let end = Timepoint::after(RENEW_DEADLINE);
        match client.acquire_or_renew(seen.as_ref(), me).await {
            Ok(lease) => {
                if let Some(replica) = self.replica {
                    replica.note_holder(self.repo_config, Some(&lease.replica));
                }
                let follows_crash = seen.is_none_or(|seen| !seen.holder.is_empty() && seen.holder != me);
                Ok(Attempt::Acquired { lease, end, follows_crash })
            }
            Err(error) if error.code == 409 => Ok(Attempt::Again),
            // An earlier installation was removed with its namespace.
            Err(error) if error.lacks_namespace && client.namespace != FALLBACK_NAMESPACE => {
                let own = Some(self.api.namespace()).filter(|own| *own != client.namespace);
                store
                    .lease_namespace(&record, own.as_deref().unwrap_or(FALLBACK_NAMESPACE), Some(&client.namespace))
                    .await?;
                *lease_client = None;
                Ok(Attempt::Again)
            }
            Err(error) => Err(error),
        }
    }

    async fn ask_for_share(&self, client: &LeaseClient, lease: &Lease, me: &str) {
        let Some(replica) = self.replica else { return };
        replica.note_holder(self.repo_config, Some(&lease.replica));
        if lease.handover_request.is_empty()
            && replica.may_ask(self.repo_config, &self.api.namespace(), Instant::now())
            && let Err(error) = client.request_handover(lease, me).await
        {
            tracing::debug!("cannot ask for {client}: {error}");
        }
    }

    async fn wait_for_change(&self, client: Option<&LeaseClient>, wait: Duration) {
        let Some(client) = client else { return tokio::time::sleep(wait).await };
        tokio::select! {
            _ = tokio::time::timeout(wait, client.changed.notified()) => {}
            () = self.trigger.notified() => if let Err(error) = client.request_fetch().await {
                tracing::warn!("cannot ask the leader to fetch now: {error}");
            },
        }
    }
}
