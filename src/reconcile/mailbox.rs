//! How work leaves the reconciler, and how its results come back.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{earlier::Recalled, fetcher::Fetched, reading::Read, records::Written, site::ClusterEvent};
use crate::{
    model::{Change, ClusterName, RecordName},
    record::Record,
};

pub(super) enum Message {
    Fetched(Box<Fetched>),
    FolderChanged,
    Read(Box<Read>),
    Rendered {
        record: RecordName,
        cluster: ClusterName,
        epoch: u64,
        outcome: crate::kinds::RenderOutcome,
    },
    Recalled(Box<Recalled>),
    /// `serial` tells a cluster's site from an earlier one.
    ClusterSync {
        cluster: ClusterName,
        serial: u64,
        news: ClusterEvent,
    },
    Records(Box<Change<Record>>),
    Written(Box<Written>),
    Published,
}

/// A task that died would leave its work unanswered for ever, while a restart loses nothing.
pub(crate) async fn exit_on_panic<T>(work: impl Future<Output = T>) -> T {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| std::process::exit(101))
}

#[derive(Clone)]
pub(super) struct Mailbox {
    sender: mpsc::UnboundedSender<Message>,
    /// Ends every task with the reconciler.
    pub closed: CancellationToken,
}

impl Mailbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, closed: CancellationToken::new() }, receiver)
    }

    pub fn send(&self, message: Message) {
        // It fails only once the reconciler has ended.
        self.sender.send(message).ok();
    }

    pub fn spawn(&self, work: impl Future<Output = Message> + Send + 'static) {
        let mailbox = self.clone();
        self.start(async move { mailbox.send(work.await) }).detach();
    }

    /// For a task that sends its own messages, until the handle is dropped.
    pub fn start(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        AbortOnDropHandle::new(tokio::spawn(
            exit_on_panic(self.closed.clone().run_until_cancelled_owned(work)).in_current_span(),
        ))
    }
}

pub(super) type Task = AbortOnDropHandle<Option<()>>;
