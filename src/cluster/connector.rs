//! Keeping one cluster connected, in a task of its own so that a dead one delays no other.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};

use super::{
    Api, Connection, Members,
    connect::connect,
    heartbeat::keep_asking,
    members::{Member, publish},
    turns::Turns,
};
use crate::{
    config::ClusterSpec,
    model::{Backoff, ClusterName, HOME},
};

const RECONNECT: Backoff = Backoff::millis(250, 15_000);
/// An exec plugin's client certificate is replaced this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// Each reads all that its cluster serves, and may run a program.
static CONNECTS: Turns = Turns::new(32, Duration::from_secs(1), 256);

pub(super) struct Connector {
    pub name: ClusterName,
    /// Or why it has none.
    pub spec: watch::Receiver<Result<ClusterSpec, String>>,
    pub members: watch::Sender<Members>,
    pub reload: Arc<Notify>,
}

impl Connector {
    /// It never returns. A first connection to `home` counts only once `prepare_home` has succeeded.
    pub async fn run<F: Future<Output = Result<(), String>>>(self, prepare_home: impl Fn(Api) -> F) {
        let newest = watch::Sender::default();
        tokio::join!(check_for_hangs(newest.subscribe()), self.stay_connected(&newest, prepare_home));
    }

    async fn stay_connected<F: Future<Output = Result<(), String>>>(
        mut self,
        newest: &watch::Sender<Option<Connection>>,
        prepare_home: impl Fn(Api) -> F,
    ) {
        let mut failures = 0;
        let mut last_error = None;
        loop {
            let connected = self.connect(&prepare_home).await;
            let wait = match publish(&self.members, &self.name, connected) {
                Ok(connection) => {
                    if last_error.take().is_some() {
                        tracing::info!(cluster = %self.name, "connected");
                    }
                    failures = 0;
                    time_to_renewal(&connection)
                }
                Err(message) => {
                    if last_error.as_ref() != Some(&message) {
                        tracing::warn!(cluster = %self.name, "{message}");
                    }
                    failures += 1;
                    last_error = Some(message);
                    RECONNECT.jittered(failures)
                }
            };
            let connection = self.connection();
            // The Lease shows whether `home` answers.
            let checked = if &*self.name == HOME { None } else { connection.clone() };
            newest.send_if_modified(|old| match (std::mem::replace(old, checked.clone()), checked) {
                (Some(old), Some(new)) => !old.is(&new),
                (old, new) => old.is_some() != new.is_some(),
            });
            let must_reconnect = async {
                let Some(connection) = &connection else { return std::future::pending().await };
                connection.api.unusable().await;
                tokio::time::sleep(RECONNECT.jittered(failures.max(1))).await;
            };
            tokio::select! {
                _ = tokio::time::timeout(wait, self.reload.notified()) => {}
                Ok(()) = self.spec.changed() => {}
                () = must_reconnect => {}
            }
        }
    }

    fn connection(&self) -> Option<Connection> {
        self.members.borrow().get(&self.name).and_then(Member::connection).cloned()
    }

    async fn connect<F: Future<Output = Result<(), String>>>(
        &mut self,
        prepare_home: impl Fn(Api) -> F,
    ) -> Result<Connection, String> {
        let spec = self.spec.borrow_and_update().clone()?;
        if &*self.name == HOME {
            let connection = Box::pin(connect(&spec)).await?;
            connection.api.note_home();
            if self.connection().is_none() {
                Box::pin(prepare_home(connection.api.clone())).await?;
            }
            return Ok(connection);
        }
        let connected = CONNECTS.take(|| connect(&spec)).await;
        // Of two names for one cluster, `home` must be the one that works.
        let is_home_up = |all: &Members| all.get(HOME).is_none_or(|home| home.connection().is_some());
        self.members.subscribe().wait_for(is_home_up).await.ok();
        connected
    }
}

/// It never returns.
async fn check_for_hangs(mut newest: watch::Receiver<Option<Connection>>) {
    loop {
        let connection = newest.borrow_and_update().clone();
        let asking = futures::future::OptionFuture::from(connection.as_ref().map(|it| keep_asking(&it.api)));
        tokio::select! {
            Some(()) = asking => {}
            _ = newest.changed() => {}
        }
    }
}

fn time_to_renewal(connection: &Connection) -> Duration {
    let Some(expiry) = *connection.api.client().valid_until() else { return Duration::MAX };
    let left: Duration = jiff::Timestamp::now().duration_until(expiry).try_into().unwrap_or_default();
    left.saturating_sub(RENEWAL_MARGIN).max(RECONNECT.most)
}
