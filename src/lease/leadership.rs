//! Holding a Lease.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{RENEW, TRUST, client::LeaseClient, identity::Identity, rules::Lease};
use crate::{
    cluster::ApiError,
    model::{Fence, Moment},
};

/// After a failed renewal.
const RETRY: Duration = Duration::from_millis(500);
/// For giving it up. With the grace for requests in flight, a stop stays within 10 s.
const PARTING: Duration = Duration::from_secs(2);

/// Dropping it shuts the fence.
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
    /// Why it ended.
    lost: watch::Sender<Option<String>>,
}

impl Leadership {
    pub(super) fn start(
        client: LeaseClient,
        me: Identity,
        lease: Lease,
        end: Moment,
        trigger: Arc<Notify>,
        follows_crash: bool,
    ) -> Self {
        let state = Arc::new(LeaderState { client, me, fence: Fence::until(end), lost: Default::default() });
        let renewals = crate::sys::task::spawn(state.clone().keep(lease, trigger).in_current_span());
        Self { state, renewals: AbortOnDropHandle::new(renewals), follows_crash }
    }

    pub fn fence(&self) -> Fence {
        self.state.fence.clone()
    }

    pub fn namespace(&self) -> &str {
        &self.state.client.namespace
    }

    /// To be told what the RepoConfig's record notes. If that was deleted, another process may have noted its own
    /// namespace since, and lead by a Lease there.
    pub fn referee(&self) -> impl Fn(Option<&str>) + Send + Sync + use<> {
        let state = Arc::downgrade(&self.state);
        move |noted| {
            if let Some((state, noted)) = state.upgrade().zip(noted).filter(|(it, noted)| it.client.namespace != *noted)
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

    /// Lets a standby take over at once.
    pub async fn release(self) {
        let LeaderState { client, me, fence, .. } = &*self.state;
        fence.shut();
        self.renewals.abort();
        if !matches!(tokio::time::timeout(PARTING, client.release(&me.name)).await, Ok(Ok(()))) {
            tracing::warn!("cannot release {client}; the next process must wait for it to run out");
        }
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.state.fence.shut();
    }
}

impl LeaderState {
    fn lose(&self, why: String) {
        self.fence.shut();
        self.lost.send_replace(Some(why));
    }

    async fn keep(self: Arc<Self>, mut lease: Lease, trigger: Arc<Notify>) {
        let (mut wait, mut nudge, mut has_warned) = (RENEW, lease.nudge.clone(), false);
        loop {
            tokio::time::timeout(wait, self.client.news.notified()).await.ok();
            let end = Moment::after(TRUST);
            match self.renew(&lease).await {
                Ok(Ok(renewed)) => (lease, wait) = (renewed, RENEW),
                Ok(Err(why)) => return self.lose(why),
                Err(error) => {
                    if !self.fence.is_open() && !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("writing nothing until {} is renewed: {error}", self.client);
                    }
                    wait = RETRY;
                    continue;
                }
            }
            let was_fenced = !self.fence.is_open();
            self.fence.extend(end);
            if std::mem::take(&mut has_warned) {
                tracing::info!("renewed {}", self.client);
            }
            if std::mem::replace(&mut nudge, lease.nudge.clone()) != nudge || was_fenced {
                trigger.notify_one();
            }
        }
    }

    /// The inner error says who or what ended the tenure.
    async fn renew(&self, lease: &Lease) -> Result<Result<Lease, String>, ApiError> {
        let (client, me) = (&self.client, &self.me.name);
        match client.hold(Some(lease), me).await {
            Err(error) if matches!(error.code, 404 | 409) => {}
            renewed => return renewed.map(Ok),
        }
        Ok(match client.read().await? {
            Some(lease) if lease.holder == *me => Ok(client.hold(Some(&lease), me).await?),
            Some(lease) if !lease.holder.is_empty() => Err(format!("{} has taken {client}", lease.holder)),
            _ => Err(format!("{client} was deleted, or released by someone else")),
        })
    }
}
