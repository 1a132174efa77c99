//! How a part of the reconciler starts tasks, and how their results come back to it.

use std::{sync::Arc, time::Instant};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::sys::task;

/// By tokio's clock, which a test can pause.
pub(super) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Starts tasks that send events of type `E`.
pub(super) struct Tasks<E> {
    send: Arc<dyn Fn(E) + Send + Sync>,
    closed: CancellationToken,
}

/// Dropping the inbox ends every task that sends to it.
pub(super) struct Inbox<E> {
    pub events: mpsc::UnboundedReceiver<E>,
    _close: DropGuard,
}

/// Dropping the handle ends the task.
pub(super) type TaskHandle = AbortOnDropHandle<Option<()>>;

pub(super) fn channel<E: Send + 'static>() -> (Tasks<E>, Inbox<E>) {
    let (sender, events) = mpsc::unbounded_channel();
    let closed = CancellationToken::new();
    let send = move |event| {
        // Sending fails only once the inbox is gone, and then nobody wants the event.
        sender.send(event).ok();
    };
    (Tasks { send: Arc::new(send), closed: closed.clone() }, Inbox { events, _close: closed.drop_guard() })
}

impl<E> Clone for Tasks<E> {
    fn clone(&self) -> Self {
        Self { send: self.send.clone(), closed: self.closed.clone() }
    }
}

impl<E: Send + 'static> Tasks<E> {
    /// For a part with an event type of its own.
    pub fn map<Inner>(&self, wrap: impl Fn(Inner) -> E + Send + Sync + 'static) -> Tasks<Inner> {
        let send = self.send.clone();
        Tasks { send: Arc::new(move |event| send(wrap(event))), closed: self.closed.clone() }
    }

    pub fn send(&self, event: E) {
        (self.send)(event);
    }

    /// For a task whose result is one event.
    pub fn spawn(&self, work: impl Future<Output = E> + Send + 'static) {
        let send = self.send.clone();
        self.start(work.map(move |event| send(event))).detach();
    }

    /// For a task that sends its own events.
    pub fn start(&self, work: impl Future<Output = ()> + Send + 'static) -> TaskHandle {
        // Unless it is boxed, each wrapper doubles the size of the future, and compiles to code of its own.
        let work: BoxFuture<()> = Box::pin(work);
        AbortOnDropHandle::new(task::spawn(self.closed.clone().run_until_cancelled_owned(work)))
    }
}
