//! The loop that feeds an actor.

use std::time::{Duration, Instant};

use tracing::Instrument;

use super::{
    Assignment, Mode, Summary,
    actor::Actor,
    feeds::Feeds,
    mailbox::{Mailbox, Message},
};
use crate::{
    cluster::{Connection, Link},
    model::{Change, HOME},
    record::{Record, Store},
};

/// For the requests in flight at a stop.
const GRACE: Duration = Duration::from_secs(6);
/// Messages between two steps, so that a flood of them cannot keep the actor from acting.
const BATCH: usize = 512;

/// Returns when stopped, or unless the mode is `Forever`, when there is nothing left to wait for.
pub(crate) async fn run(assignment: Assignment) -> Summary {
    let span = tracing::info_span!("repoconfig", name = %assignment.config.name);
    loop {
        if let Some(summary) = run_on_one_home(assignment.clone()).instrument(span.clone()).await {
            return summary;
        }
    }
}

/// `None` if the home cluster turned into another.
async fn run_on_one_home(mut assignment: Assignment) -> Option<Summary> {
    let (mailbox, mut inbox) = Mailbox::new();
    let _tasks = mailbox.closed.clone().drop_guard();
    let mut feeds = Feeds::new(&assignment, mailbox.clone());
    feeds.start_due(Instant::now());
    let (stop, mut early) = (assignment.stop.clone(), Vec::new());
    let opened = stop.run_until_cancelled(open(&mut assignment, &mailbox, &mut inbox, &mut early)).await;
    let (home, listed) = match opened.unwrap_or(Err("it was stopped before the home cluster answered".into())) {
        Ok(opened) => opened,
        Err(error) => return Some(Summary::failed(&assignment.config.name, error)),
    };
    let mut actor = Actor::new(assignment.clone(), mailbox, feeds, home, listed);
    assignment.members.mark_changed();
    loop {
        actor.now = Instant::now();
        if assignment.members.has_changed().unwrap_or(false)
            && !actor.regroup(assignment.members.borrow_and_update().clone())
        {
            return None;
        }
        early.drain(..).for_each(|message| actor.hear(message));
        actor.step();
        if actor.is_over() {
            actor.finish_reporting_commits().await;
            return Some(actor.summary());
        }
        let wake_at = actor.wake_at();
        tokio::select! {
            _ = inbox.recv_many(&mut early, BATCH) => {}
            Ok(()) = assignment.members.changed() => assignment.members.mark_changed(),
            () = assignment.trigger.notified() => actor.trigger(),
            () = stop.cancelled(), if actor.stopping_until.is_none() => actor.stopping_until = Some(Instant::now() + GRACE),
            () = tokio::time::sleep_until(wake_at.unwrap_or(actor.now).into()), if wake_at.is_some() => {}
        }
    }
}

/// Waits for the home cluster and its records, keeping other messages in `early`.
async fn open(
    assignment: &mut Assignment,
    mailbox: &Mailbox,
    inbox: &mut tokio::sync::mpsc::UnboundedReceiver<Message>,
    early: &mut Vec<Message>,
) -> Result<(Connection, Vec<Record>), String> {
    let is_patient = matches!(assignment.mode, Mode::Forever(_));
    let home = loop {
        match assignment.members.borrow_and_update().get(HOME).map(|home| &home.link) {
            Some(Link::Up(home)) => break home.clone(),
            Some(Link::Down(error)) if !is_patient => return Err(format!("cluster {HOME}: {error}")),
            _ => {}
        }
        assignment.members.changed().await.map_err(|_| "it was stopped")?;
    };
    let (store, sender) = (Store::new(home.api.clone()), mailbox.clone());
    if assignment.mode == Mode::Preview {
        let listed = store.list().await.map_err(|refusal| format!("cannot list the records: {refusal}"))?;
        return Ok((home, listed.iter().map(Record::read).collect()));
    }
    mailbox.start(store.follow(move |change| sender.send(Message::Records(change.into())))).detach();
    let mut reported = String::new();
    loop {
        match inbox.recv().await.ok_or("it was stopped")? {
            Message::Records(change) => match *change {
                Change::Listed(records) => return Ok((home, records)),
                Change::Lost(failure) if !is_patient => return Err(failure.message),
                Change::Lost(failure) if failure.message != reported => {
                    tracing::warn!("cannot read the records: {}", failure.message);
                    reported = failure.message;
                }
                _ => {}
            },
            other => early.push(other),
        }
    }
}
