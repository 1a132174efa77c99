//! Limits on what many clusters would otherwise do all at once.

use std::time::Duration;

use tokio::sync::Semaphore;

/// Work that takes longer gives up its turn and goes on, so that a cluster that hangs delays no other for long.
pub(super) struct Turns {
    permits: Semaphore,
    longest: Duration,
}

impl Turns {
    pub const fn new(at_once: usize, longest: Duration) -> Self {
        Self { permits: Semaphore::const_new(at_once), longest }
    }

    pub fn are_all_taken(&self) -> bool {
        self.permits.available_permits() == 0
    }

    /// `start` is called only once it is its turn, so that what waits takes little memory.
    pub async fn take<F: Future>(&self, start: impl FnOnce() -> F) -> F::Output {
        let permit = self.permits.acquire().await;
        let mut work = Box::pin(start());
        if let Ok(output) = tokio::time::timeout(self.longest, &mut work).await {
            return output;
        }
        drop(permit);
        work.await
    }
}
