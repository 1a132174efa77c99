//! One reading for all who ask at about the same time, and nothing kept or done once they stop asking.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{model::lock, sys::task};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::time::Instant;

/// A reading is kept for this many times as long as it took, so a large fleet or a slow server is asked less often.
const KEEP_FACTOR: u32 = 4;
const LONGEST: Duration = Duration::from_secs(10);

type Reading<T> = Shared<BoxFuture<'static, T>>;

#[derive(Clone)]
pub(super) struct Cache<T> {
    shortest: Duration,
    slot: Arc<Mutex<Option<Reading<T>>>>,
}

impl<T: Clone + Send + Sync + 'static> Cache<T> {
    pub fn new(shortest: Duration) -> Self {
        Self { shortest, slot: Arc::default() }
    }

    /// `read` runs only if no reading is kept or under way. It then runs to its end, even if the caller hangs up.
    pub fn get(&self, read: impl Future<Output = T> + Send + 'static) -> Reading<T> {
        let start = || {
            let reading = read.boxed().shared();
            task::spawn(self.clone().expire(reading.clone()));
            reading
        };
        lock(&self.slot).get_or_insert_with(start).clone()
    }

    async fn expire(self, reading: Reading<T>) {
        let start = Instant::now();
        reading.await;
        tokio::time::sleep((start.elapsed() * KEEP_FACTOR).clamp(self.shortest, LONGEST)).await;
        lock(&self.slot).take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reading_outlives_its_caller_serves_the_next_and_is_then_let_go() {
        let cache = Cache::new(Duration::from_millis(1));
        let value = Arc::new("first");
        let kept = Arc::downgrade(&value);
        drop(cache.get(async { value }));
        assert_eq!(*cache.get(async { Arc::new("second") }).await, "first");
        while kept.strong_count() > 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(*cache.get(async { Arc::new("third") }).await, "third");
    }
}
