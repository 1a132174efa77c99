//! Standing by until a Lease can be taken.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    RENEW, TRUST, Tenure,
    desk::Desk,
    identity::Identity,
    rules::{Lease, Vigil},
};
use crate::{
    cluster::{Api, Refusal},
    model::{Moment, RecordName},
    record::Store,
};

/// Where the Lease goes if the process's own namespace does not exist.
const LAST_RESORT: &str = "default";
/// After a conflict, which mostly means that someone else has just taken it.
const SOON: Duration = Duration::from_millis(50);
/// Failed requests in a row that a candidate with no patience puts up with.
const MOST_FAILURES: u32 = 3;

pub(crate) struct Candidate<'a> {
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

impl Candidate<'_> {
    /// Fails only if it is not patient.
    pub async fn win(self) -> Result<Tenure, String> {
        let me = Identity::claim(self.work_dir, self.repo_config);
        let (mut desk, mut vigil, mut said, mut failures) = (None, Vigil::default(), String::new(), 0);
        loop {
            let round = self.round(&mut desk, &mut vigil, &me.name).await;
            let place = desk.as_ref().map_or("a Lease".into(), Desk::to_string);
            failures = if round.is_err() { failures + 1 } else { 0 };
            let wait = match round {
                Ok(Round::Won { lease, end, follows_crash }) => match desk.take() {
                    Some(desk) => {
                        if self.is_patient {
                            tracing::info!("leading, by {place}");
                        }
                        return Ok(Tenure::start(desk, me, lease, end, self.trigger.clone(), follows_crash));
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
                Err(refusal) => {
                    let message = format!("cannot take {place}: {refusal}");
                    if !self.is_patient && failures >= MOST_FAILURES {
                        return Err(message);
                    }
                    if self.is_patient && std::mem::replace(&mut said, message) != said {
                        tracing::warn!("{said}");
                    }
                    if failures < MOST_FAILURES { SOON } else { RENEW }
                }
            };
            self.pass_time(desk.as_ref(), wait).await;
        }
    }

    async fn round(&self, place: &mut Option<Desk>, vigil: &mut Vigil, me: &str) -> Result<Round, Refusal> {
        let (store, record) = (Store::new(self.api.clone()), RecordName::of_repo_config(self.repo_config));
        let desk = match place {
            Some(desk) => desk,
            None => {
                let namespace = store.lease_namespace(&record, &self.api.namespace(), None).await?;
                place.insert(Desk::new(self.api, namespace, self.repo_config))
            }
        };
        let (seen, now) = (desk.read().await?, Timestamp::now());
        if let Some((lease, left)) = vigil.look(seen.as_ref(), me, (Instant::now(), now)) {
            let (holder, is_fresh) = (lease.holder.clone(), lease.looks_fresh(now));
            return Ok(Round::Blocked { holder, is_alive: is_fresh || vigil.saw_life, left });
        }
        let end = Moment::after(TRUST);
        match desk.hold(seen.as_ref(), me).await {
            Ok(lease) => {
                let follows_crash = seen.is_none_or(|seen| !seen.holder.is_empty() && seen.holder != me);
                Ok(Round::Won { lease, end, follows_crash })
            }
            Err(refusal) if refusal.code == 409 => Ok(Round::Again),
            // An earlier installation was removed with its namespace.
            Err(refusal) if refusal.lacks_namespace && desk.namespace != LAST_RESORT => {
                let own = Some(self.api.namespace()).filter(|own| *own != desk.namespace);
                store.lease_namespace(&record, own.as_deref().unwrap_or(LAST_RESORT), Some(&desk.namespace)).await?;
                *place = None;
                Ok(Round::Again)
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn pass_time(&self, desk: Option<&Desk>, wait: Duration) {
        let Some(desk) = desk else { return tokio::time::sleep(wait).await };
        tokio::select! {
            _ = tokio::time::timeout(wait, desk.news.notified()) => {}
            () = self.trigger.notified() => if let Err(refusal) = desk.nudge().await {
                tracing::warn!("cannot ask the leader to fetch now: {refusal}");
            },
        }
    }
}
