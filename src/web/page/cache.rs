//! One reading for all who ask at about the same time, and nothing kept or done once they stop asking.

use std::{
    collections::BTreeMap,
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
    readings: Arc<Mutex<BTreeMap<String, Reading<T>>>>,
}

impl<T: Clone + Send + Sync + 'static> Cache<T> {
    pub fn new(shortest: Duration) -> Self {
        Self { shortest, readings: Arc::default() }
    }

    /// `read` runs only if no reading of `key` is kept or under way. It then runs to its end, even if the caller hangs up.
    pub fn get(&self, key: &str, read: impl Future<Output = T> + Send + 'static) -> Reading<T> {
        let start = || {
            let reading = read.boxed().shared();
            task::spawn(self.clone().expire(key.into(), reading.clone()));
            reading
        };
        lock(&self.readings).entry(key.into()).or_insert_with(start).clone()
    }

    async fn expire(self, key: String, reading: Reading<T>) {
        let start = Instant::now();
        reading.await;
        tokio::time::sleep((start.elapsed() * KEEP_FACTOR).clamp(self.shortest, LONGEST)).await;
        lock(&self.readings).remove(&key);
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
        drop(cache.get("a", async { value }));
        assert_eq!(*cache.get("a", async { Arc::new("second") }).await, "first");
        assert_eq!(*cache.get("b", async { Arc::new("other") }).await, "other");
        while kept.strong_count() > 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(*cache.get("a", async { Arc::new("third") }).await, "third");
    }
}
