//! One watch and index for each cluster and scope, shared by all its subscribers. The watch ends with the last of them.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Api,
    index::{Filter, Index, Indexed, Need},
    list::{self, Scope},
    watch::follow,
};
use crate::{
    model::{Change, lock},
    sys::task,
};

/// A watch that stays behind the server for this long has stalled, and is begun again.
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(5);
/// After each check of an index, so that subscribers that come at about the same time share the next.
const CHECK_PAUSE: Duration = Duration::from_millis(100);

/// The running watches of one cluster.
struct Registry<F: Filter>(Mutex<Vec<Weak<SharedWatch<F>>>>);

impl<F: Filter> Default for Registry<F> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

struct SharedWatch<F: Filter> {
    state: Arc<WatchedIndex<F>>,
    _task: AbortOnDropHandle<()>,
}

/// What a watch's task and its subscribers share.
struct WatchedIndex<F: Filter> {
    scope: Scope,
    index: Mutex<Index<F>>,
    /// Tells the task that a subscriber has come, or that the index has changed.
    changed: Notify,
}

pub(crate) struct Subscription<F: Filter> {
    watch: Arc<SharedWatch<F>>,
    id: u64,
}

impl<F: Filter> Subscription<F> {
    /// Joins the cluster's watch of this scope, or starts it with `read`. The first `Listed` holds everything that was
    /// written before `since`. `wake` says that there are changes to take; it runs under a lock, and must only signal.
    pub fn new(
        api: &Api,
        scope: Scope,
        read: impl Fn(Value) -> F::Item + Send + Sync + 'static,
        filter: F,
        since: Instant,
        wake: impl Fn() + Send + 'static,
    ) -> Self {
        let registry = api.per_cluster::<Registry<F>>();
        let mut watches = lock(&registry.0);
        watches.retain(|watch| watch.strong_count() > 0);
        let running = watches.iter().filter_map(Weak::upgrade).find(|watch| watch.state.scope == scope);
        let watch = running.unwrap_or_else(|| {
            // The watch outlives the RepoConfig that starts it, so its log lines name none.
            let span = tracing::info_span!(parent: None, "watch");
            let index = Mutex::new(Index::new(Instant::now()));
            let state = Arc::new(WatchedIndex { scope, index, changed: Notify::new() });
            let task = task::spawn(state.clone().run(api.clone(), read).instrument(span));
            let watch = Arc::new(SharedWatch { state, _task: AbortOnDropHandle::new(task) });
            watches.push(Arc::downgrade(&watch));
            watch
        });
        let id = lock(&watch.state.index).subscribe(filter, since, Box::new(wake));
        watch.state.changed.notify_one();
        Self { watch, id }
    }

    pub fn take_changes(&self) -> Vec<Change<F::Item>> {
        lock(&self.watch.state.index).take_changes(self.id)
    }

    pub fn edit_filter(&self, edit: impl FnOnce(&mut F)) {
        lock(&self.watch.state.index).edit_filter(self.id, edit);
    }

    /// If the index has this object and the filter admits it, the next `take_changes` has it too.
    pub fn queue_object(&self, key: &<F::Item as Indexed>::Key) {
        lock(&self.watch.state.index).queue_object(self.id, key);
    }
}

impl<F: Filter> Drop for Subscription<F> {
    fn drop(&mut self) {
        lock(&self.watch.state.index).unsubscribe(self.id);
    }
}

impl<F: Filter> WatchedIndex<F> {
    async fn run(self: Arc<Self>, api: Api, read: impl Fn(Value) -> F::Item) {
        let report = |change| {
            lock(&self.index).handle(change);
            self.changed.notify_one();
        };
        loop {
            lock(&self.index).restart(Instant::now());
            tokio::select! {
                () = follow(api.clone(), self.scope.clone(), &read, &report) => {}
                () = self.check_for_new_subscribers(&api) => {}
            }
            tracing::debug!(kind = %self.scope.resource.kind, "listing again for a new subscriber");
        }
    }

    /// Returns when only a new list can serve them.
    async fn check_for_new_subscribers(&self, api: &Api) {
        loop {
            let need = lock(&self.index).need();
            match need {
                Need::Nothing => self.changed.notified().await,
                Need::Restart => return,
                Need::Check => {
                    if !self.catch_up(api).await {
                        return;
                    }
                    tokio::time::sleep(CHECK_PAUSE).await;
                }
            }
        }
    }

    /// Waits until the index holds what the server holds now. False if that cannot be shown.
    async fn catch_up(&self, api: &Api) -> bool {
        let version_before = lock(&self.index).version();
        let asked_at = Instant::now();
        let Ok(Some(list)) = list::summary(api, &self.scope).await else { return false };
        let was_restored = list.version < version_before;
        if was_restored {
            return false;
        }
        lock(&self.index).expect(list, asked_at);
        let caught_up = async {
            while lock(&self.index).is_catching_up() {
                self.changed.notified().await;
            }
        };
        tokio::time::timeout(CATCH_UP_DEADLINE, caught_up).await.is_ok()
    }
}
