//! The loop that feeds an actor, for as long as this process leads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::UnboundedReceiver;
use tracing::Instrument;

use super::{
    Assignment, Mode, Summary,
    actor::Actor,
    fetcher::Fetcher,
    mailbox::{Mailbox, Message},
};
use crate::{
    cluster::{Connection, Link, Members},
    lease::{Candidate, Tenure},
    model::{Change, HOME, RecordName},
    record::{Record, Store},
    render::{Purpose, Workshop},
};

/// For the requests in flight at a stop.
const GRACE: Duration = Duration::from_secs(6);
/// Messages between two steps, so that a flood of them cannot keep the actor from acting.
const BATCH: usize = 512;
const STOPPED_EARLY: &str = "it was stopped before it could begin";

/// Returns when stopped, or unless the mode is `Forever`, when there is nothing left to wait for.
pub(crate) async fn run(mut assignment: Assignment) -> Summary {
    let span = tracing::info_span!("repoconfig", name = %assignment.config.name);
    loop {
        match serve_one_term(&mut assignment).instrument(span.clone()).await {
            Ok(Some(summary)) => return summary,
            Ok(None) => {}
            Err(error) => return Summary::failed(&assignment.config.name, error),
        }
    }
}

fn is_patient(assignment: &Assignment) -> bool {
    matches!(assignment.mode, Mode::Forever(_))
}

/// `None` to begin again: the Lease was lost, or the home cluster turned into another.
async fn serve_one_term(assignment: &mut Assignment) -> Result<Option<Summary>, String> {
    let stop = assignment.stop.clone();
    let mut home = stop.run_until_cancelled(reach_home(assignment)).await.ok_or(STOPPED_EARLY)??;
    if assignment.mode == Mode::Preview {
        return act(assignment.clone(), home, None).await;
    }
    let Assignment { config, work_dir, trigger, .. } = &*assignment;
    let candidate =
        Candidate { api: &home.api, repo_config: &config.name, work_dir, trigger, is_patient: is_patient(assignment) };
    let mut members = assignment.members.clone();
    let has_moved = |all: &Members| !matches!(all.get(HOME).map(|it| &it.link), Some(Link::Up(it)) if it.is(&home));
    let tenure = tokio::select! {
        won = candidate.win() => won?,
        Ok(_) = members.wait_for(has_moved) => return Ok(None),
        () = stop.cancelled() => return Err(STOPPED_EARLY.into()),
    };
    home.api = home.api.behind(tenure.fence());
    let ended = tokio::select! {
        biased;
        why = tenure.lost() => {
            tracing::warn!("no longer leading: {why}");
            if is_patient(assignment) { Ok(None) } else { Err(why) }
        }
        ended = act(assignment.clone(), home, Some(&tenure)) => ended,
    };
    tenure.release().await;
    ended
}

async fn reach_home(assignment: &mut Assignment) -> Result<Connection, String> {
    let is_patient = is_patient(assignment);
    loop {
        match assignment.members.borrow_and_update().get(HOME).map(|home| &home.link) {
            Some(Link::Up(home)) => return Ok(home.clone()),
            Some(Link::Down(error)) if !is_patient => return Err(format!("cluster {HOME}: {error}")),
            _ => {}
        }
        assignment.members.changed().await.map_err(|_| STOPPED_EARLY)?;
    }
}

/// Git and the records are read only now, since the last leader may have gone further until a moment ago.
async fn act(mut assignment: Assignment, home: Connection, tenure: Option<&Tenure>) -> Result<Option<Summary>, String> {
    let (mailbox, mut inbox) = Mailbox::new();
    let _tasks = mailbox.closed.clone().drop_guard();
    let purpose = if assignment.mode == Mode::Preview { Purpose::Compare } else { Purpose::Apply };
    let workshop = Arc::new(Workshop::new(assignment.config.clone(), &assignment.work_dir, purpose));
    let fetching = Fetcher::start(&assignment, workshop.repositories.clone(), mailbox.clone());
    let (stop, mut early) = (assignment.stop.clone(), Vec::new());
    let store = Store::new(home.api.clone()).noting(tenure.map(Tenure::namespace));
    let listing = async {
        let Some(tenure) = tenure else { return list(&store).await };
        follow(&store, tenure, RecordName::of_repo_config(&assignment.config.name), &mailbox);
        first_list(&mut inbox, &mut early, is_patient(&assignment)).await
    };
    let listed = stop.run_until_cancelled(listing).await.ok_or(STOPPED_EARLY)??;
    let mut actor = Actor::new(assignment.clone(), mailbox, workshop, fetching, (home, store), listed);
    if tenure.is_some_and(|tenure| !tenure.follows_crash) {
        actor.trust_recorded_revisions();
    }
    assignment.members.mark_changed();
    loop {
        actor.now = Instant::now();
        if assignment.members.has_changed().unwrap_or(false)
            && !actor.regroup(assignment.members.borrow_and_update().clone())
        {
            return Ok(None);
        }
        early.drain(..).for_each(|message| actor.hear(message));
        actor.step();
        if actor.is_over() {
            actor.finish_reporting_commits().await;
            return Ok(Some(actor.summary()));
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

async fn list(store: &Store) -> Result<Vec<Record>, String> {
    let listed = store.list().await.map_err(|refusal| format!("cannot list the records: {refusal}"))?;
    Ok(listed.iter().map(Record::read).collect())
}

fn follow(store: &Store, tenure: &Tenure, own: RecordName, mailbox: &Mailbox) {
    let (sender, referee) = (mailbox.clone(), tenure.referee());
    let tell = move |change: Change<Record>| {
        let seen = match &change {
            Change::Listed(records) => records.as_slice(),
            Change::Seen(record) => std::slice::from_ref(record),
            _ => &[],
        };
        seen.iter().filter(|record| record.name == own).for_each(|own| referee(own.lease_namespace.as_deref()));
        sender.send(Message::Records(change.into()));
    };
    mailbox.start(store.clone().follow(tell)).detach();
}

/// Keeps other messages in `early`.
async fn first_list(
    inbox: &mut UnboundedReceiver<Message>,
    early: &mut Vec<Message>,
    is_patient: bool,
) -> Result<Vec<Record>, String> {
    let mut reported = String::new();
    loop {
        match inbox.recv().await.ok_or(STOPPED_EARLY)? {
            Message::Records(change) => match *change {
                Change::Listed(records) => return Ok(records),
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
