//! Spawning tasks and threads so that no panic is swallowed. `clippy.toml` forbids the bare ways.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use futures::FutureExt;
use tokio::task::JoinHandle;
use tracing::Instrument;

/// As Rust's own for a panic in `main`.
const PANIC_STATUS: i32 = 101;

/// A task that died would leave its work unanswered for ever, while a restart loses nothing.
fn exit_on_panic<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    AssertUnwindSafe(work).catch_unwind().map(|ended| ended.unwrap_or_else(|_| std::process::exit(PANIC_STATUS)))
}

/// A panic in the task ends the process.
#[allow(clippy::disallowed_methods, reason = "this is the replacement")]
pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(exit_on_panic(work).in_current_span())
}

/// A panic in the thread ends the process.
#[allow(clippy::disallowed_methods, reason = "this is the replacement")]
pub(crate) fn spawn_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    std::thread::spawn(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::exit(PANIC_STATUS)))
}

/// Runs blocking work on a thread of its own. Unlike tokio's pool, that cannot hold up the process's exit. A panic
/// passes to the caller.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    spawn_thread(move || sender.send(catch_unwind(AssertUnwindSafe(work))).is_ok());
    receiver.await.expect("the thread always answers").unwrap_or_else(|panic| resume_unwind(panic))
}
