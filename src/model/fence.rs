//! Whether this process may write now. Its Lease opens the fence for a while at each renewal.

use std::{
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use super::lock;

/// The default fence is always open.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fence(Option<Arc<Mutex<FenceState>>>);

#[derive(Clone, Copy, Debug)]
enum FenceState {
    OpenUntil(Timepoint),
    Shut,
}

/// A point in time by two clocks, since the monotonic one stands still while the machine sleeps, and the other can be
/// set back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timepoint(Instant, SystemTime);

impl Timepoint {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait, SystemTime::now() + wait)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this process could not renew its Lease in the home cluster, and writes nothing until it has")]
pub(crate) struct Fenced;

impl Fence {
    pub fn until(end: Timepoint) -> Self {
        Self(Some(Arc::new(Mutex::new(FenceState::OpenUntil(end)))))
    }

    fn with<T>(&self, look: impl FnOnce(&mut FenceState) -> T) -> Option<T> {
        Some(look(&mut lock(self.0.as_ref()?)))
    }

    pub fn is_open(&self) -> bool {
        let is_ahead = |Timepoint(steady, wall)| Instant::now() < steady && SystemTime::now() < wall;
        self.with(|state| matches!(*state, FenceState::OpenUntil(end) if is_ahead(end))).unwrap_or(true)
    }

    pub fn extend(&self, end: Timepoint) {
        self.with(|state| {
            if let FenceState::OpenUntil(old) = state {
                *old = end;
            }
        });
    }

    /// Closes the fence for good.
    pub fn close(&self) {
        self.with(|state| *state = FenceState::Shut);
    }

    /// Checks the fence before every step of `work`: a process may be frozen between connecting and sending.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Fenced> {
        let mut work = pin!(work);
        std::future::poll_fn(|context| match self.is_open() {
            true => work.as_mut().poll(context).map(Ok),
            false => Poll::Ready(Err(Fenced)),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn either_clock_closes_it_and_a_renewal_opens_it_unless_it_was_shut() {
        let Timepoint(steady, wall) = Timepoint::after(HOUR);
        assert!(!Fence::until(Timepoint(Instant::now(), wall)).is_open());
        let fence = Fence::until(Timepoint(steady, SystemTime::now()));
        assert!(!fence.is_open());
        fence.extend(Timepoint::after(HOUR));
        assert!(fence.is_open());
        fence.close();
        fence.extend(Timepoint::after(HOUR));
        assert!(!fence.is_open());
    }

    #[tokio::test]
    async fn work_that_was_waiting_takes_no_further_step_once_it_has_closed() {
        let fence = Fence::until(Timepoint::after(HOUR));
        let mut steps = 0;
        let work = async {
            steps += 1;
            fence.close();
            tokio::task::yield_now().await;
            steps += 1;
        };
        assert_eq!(fence.guard(work).await, Err(Fenced));
        assert_eq!(steps, 1);
    }
}
