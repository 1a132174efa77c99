//! Limits on what many clusters would otherwise do all at once.

use std::time::Duration;

use tokio::sync::Semaphore;

/// Work that takes longer gives up its turn and goes on, so that a cluster that hangs delays no other for long. Only
/// so many do that: when all are slow, the cause is one that they share, and more work would make it worse.
pub(super) struct Turns {
    permits: Semaphore,
    longest: Duration,
    overdue: Semaphore,
}

impl Turns {
    pub const fn new(at_once: usize, longest: Duration, most_overdue: usize) -> Self {
        Self { permits: Semaphore::const_new(at_once), longest, overdue: Semaphore::const_new(most_overdue) }
    }

    pub fn are_all_taken(&self) -> bool {
        self.permits.available_permits() == 0
    }

    /// `start` is called only once it is its turn, so that what waits takes little memory. The work must have a deadline.
    pub async fn take<F: Future>(&self, start: impl FnOnce() -> F) -> F::Output {
        let permit = self.permits.acquire().await;
        let mut work = Box::pin(start());
        let become_overdue = async {
            tokio::time::sleep(self.longest).await;
            self.overdue.acquire().await
        };
        let _overdue = tokio::select! {
            output = &mut work => return output,
            overdue = become_overdue => overdue,
        };
        drop(permit);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_work_gives_up_its_turn_until_too_much_is_slow() {
        let turns = Turns::new(1, Duration::from_secs(1), 2);
        let start = Instant::now();
        let slow = || async {
            let began = start.elapsed().as_secs();
            sleep(Duration::from_secs(10)).await;
            began
        };
        let began = futures::future::join_all((0..4).map(|_| turns.take(slow))).await;
        assert_eq!(began, [0, 1, 2, 10]);
    }
}
