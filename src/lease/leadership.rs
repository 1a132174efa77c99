//! Holding a Lease.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::LeaseClient,
    identity::Identity,
    rules::{Lease, RENEW_DEADLINE, RENEW_INTERVAL},
};
use crate::{
    cluster::ApiError,
    model::{Fence, Timepoint},
    sys::task,
};

/// The wait after a failed renewal.
const RETRY: Duration = Duration::from_millis(500);
/// The time to release the Lease. With the grace for requests in flight, a stop stays within 10 s.
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// A Lease that this process holds. Dropping the value shuts the fence.
pub(crate) struct Leadership {
    state: Arc<LeaderState>,
    renewals: AbortOnDropHandle<()>,
    /// Another process led before and did not release the Lease, so it may have done more than the records say.
    pub follows_crash: bool,
}

struct LeaderState {
    client: LeaseClient,
    me: Identity,
    fence: Fence,
    /// Why the leadership ended.
    lost: watch::Sender<Option<String>>,
    /// The standby that has asked for the Lease.
    successor: watch::Sender<Option<String>>,
}

enum Renewal {
    Renewed(Lease),
    /// Who or what ended the leadership.
    Lost(String),
}

impl Leadership {
    pub(super) fn start(
        client: LeaseClient,
        me: Identity,
        lease: Lease,
        end: Timepoint,
        trigger: Arc<Notify>,
        follows_crash: bool,
    ) -> Self {
        let state = Arc::new(LeaderState {
            client,
            me,
            fence: Fence::until(end),
            lost: Default::default(),
            successor: Default::default(),
        });
        let renewals = task::spawn(state.clone().keep_renewing(lease, trigger));
        Self { state, renewals: AbortOnDropHandle::new(renewals), follows_crash }
    }

    pub fn fence(&self) -> Fence {
        self.state.fence.clone()
    }

    pub fn namespace(&self) -> &str {
        &self.state.client.namespace
    }

    /// Gives a function to call with the Lease namespace in the RepoConfig's record. It ends the leadership if that
    /// differs: the record was then deleted, and another process has written its own namespace and may lead there.
    pub fn lease_namespace_check(&self) -> impl Fn(Option<&str>) + Send + Sync + use<> {
        let state = Arc::downgrade(&self.state);
        move |noted| {
            if let Some(state) = state.upgrade()
                && let Some(noted) = noted
                && state.client.namespace != noted
            {
                state.lose(format!("the record says that the Lease is now in the namespace {noted}"));
            }
        }
    }

    /// Waits until another process may be leading, and says why.
    pub async fn lost(&self) -> String {
        let mut lost = self.state.lost.subscribe();
        lost.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or_default()
    }

    /// Waits until a standby asks for the Lease, and names it.
    pub async fn asked_for(&self) -> String {
        let mut successor = self.state.successor.subscribe();
        successor.wait_for(Option::is_some).await.ok().and_then(|name| name.clone()).unwrap_or_default()
    }

    /// Lets `successor`, or with none any standby, take over at once.
    pub async fn release(self, successor: Option<&str>) {
        let LeaderState { client, me, fence, .. } = &*self.state;
        fence.close();
        self.renewals.abort();
        if !matches!(tokio::time::timeout(RELEASE_DEADLINE, client.release(&me.name, successor)).await, Ok(Ok(()))) {
            tracing::warn!("cannot release {client}; the next process must wait for it to run out");
        }
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.state.fence.close();
    }
}

impl LeaderState {
    fn lose(&self, why: String) {
        self.fence.close();
        self.lost.send_replace(Some(why));
    }

    async fn keep_renewing(self: Arc<Self>, mut lease: Lease, trigger: Arc<Notify>) {
        let mut wait = RENEW_INTERVAL;
        let mut has_warned = false;
        loop {
            tokio::time::timeout(wait, self.client.changed.notified()).await.ok();
            let end = Timepoint::after(RENEW_DEADLINE);
            let renewed = match self.renew(&lease).await {
                Ok(Renewal::Renewed(renewed)) => renewed,
                Ok(Renewal::Lost(why)) => return self.lose(why),
                Err(error) => {
                    if !self.fence.is_open() && !has_warned {
                        has_warned = true;
                        tracing::warn!("writing nothing until {} is renewed: {error}", self.client);
                    }
                    wait = RETRY;
                    continue;
                }
            };
            let was_fenced = !self.fence.is_open();
            self.fence.extend(end);
            if std::mem::take(&mut has_warned) {
                tracing::info!("renewed {}", self.client);
            }
            if renewed.fetch_request != lease.fetch_request || was_fenced {
                trigger.notify_one();
            }
            if !renewed.handover_request.is_empty() {
                self.successor.send_replace(Some(renewed.handover_request.clone()));
            }
            lease = renewed;
            wait = RENEW_INTERVAL;
        }
    }

    async fn renew(&self, lease: &Lease) -> Result<Renewal, ApiError> {
        let client = &self.client;
        let me = &self.me.name;
        match client.acquire_or_renew(Some(lease), me).await {
            Err(error) if matches!(error.code, 404 | 409) => {}
            renewed => return renewed.map(Renewal::Renewed),
        }
        Ok(match client.read().await? {
            Some(lease) if lease.holder == *me => Renewal::Renewed(client.acquire_or_renew(Some(&lease), me).await?),
            Some(lease) if !lease.holder.is_empty() => Renewal::Lost(format!("{} has taken {client}", lease.holder)),
            _ => Renewal::Lost(format!("{client} was deleted, or released by someone else")),
        })
    }
}
