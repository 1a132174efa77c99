//! The loop that feeds a reconciler, for as long as this process leads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::UnboundedReceiver;
use tracing::Instrument;

use super::{
    Mode, ReconcilerContext, Summary,
    fetcher::Fetcher,
    mailbox::{Mailbox, Message},
    reconciler::Reconciler,
};
use crate::{
    cluster::{Connection, ConnectionState, Members},
    lease::{LeaderElector, Leadership},
    model::{Change, HOME, RecordName},
    record::{Record, Store},
    render::{Purpose, RenderEnv},
};

/// For the requests in flight at a stop.
const GRACE: Duration = Duration::from_secs(6);
/// Messages between two steps, so that a flood of them cannot keep the reconciler from acting.
const BATCH: usize = 512;
const STOPPED_EARLY: &str = "it was stopped before it could begin";

/// Returns when stopped, or unless the mode is `Forever`, when there is nothing left to wait for.
pub(crate) async fn run(mut context: ReconcilerContext) -> Summary {
    let span = tracing::info_span!("repoconfig", name = %context.config.name);
    loop {
        match serve_one_term(&mut context).instrument(span.clone()).await {
            Ok(Some(summary)) => return summary,
            Ok(None) => {}
            Err(error) => return Summary::failed(&context.config.name, error),
        }
    }
}

fn is_patient(context: &ReconcilerContext) -> bool {
    matches!(context.mode, Mode::Forever(_))
}

/// `None` to begin again: the Lease was lost, or the home cluster turned into another.
async fn serve_one_term(context: &mut ReconcilerContext) -> Result<Option<Summary>, String> {
    let stop = context.stop.clone();
    let mut home = stop.run_until_cancelled(reach_home(context)).await.ok_or(STOPPED_EARLY)??;
    if context.mode == Mode::Preview {
        return act(context.clone(), home, None).await;
    }
    let ReconcilerContext { config, work_dir, trigger, .. } = &*context;
    let elector =
        LeaderElector { api: &home.api, repo_config: &config.name, work_dir, trigger, is_patient: is_patient(context) };
    let mut members = context.members.clone();
    let has_moved =
        |all: &Members| !matches!(all.get(HOME).map(|it| &it.link), Some(ConnectionState::Up(it)) if it.is(&home));
    let leadership = tokio::select! {
        won = elector.acquire() => won?,
        Ok(_) = members.wait_for(has_moved) => return Ok(None),
        () = stop.cancelled() => return Err(STOPPED_EARLY.into()),
    };
    home.api = home.api.behind(leadership.fence());
    let ended = tokio::select! {
        biased;
        why = leadership.lost() => {
            tracing::warn!("no longer leading: {why}");
            if is_patient(context) { Ok(None) } else { Err(why) }
        }
        ended = act(context.clone(), home, Some(&leadership)) => ended,
    };
    leadership.release().await;
    ended
}

async fn reach_home(context: &mut ReconcilerContext) -> Result<Connection, String> {
    let is_patient = is_patient(context);
    loop {
        match context.members.borrow_and_update().get(HOME).map(|home| &home.link) {
            Some(ConnectionState::Up(home)) => return Ok(home.clone()),
            Some(ConnectionState::Down(error)) if !is_patient => return Err(format!("cluster {HOME}: {error}")),
            _ => {}
        }
        context.members.changed().await.map_err(|_| STOPPED_EARLY)?;
    }
}

/// Git and the records are read only now, since the last leader may have gone further until a moment ago.
async fn act(
    mut context: ReconcilerContext,
    home: Connection,
    leadership: Option<&Leadership>,
) -> Result<Option<Summary>, String> {
    let (mailbox, mut inbox) = Mailbox::new();
    let _tasks = mailbox.closed.clone().drop_guard();
    let purpose = if context.mode == Mode::Preview { Purpose::Compare } else { Purpose::Apply };
    let env = Arc::new(RenderEnv::new(context.config.clone(), &context.work_dir, purpose));
    let fetching = Fetcher::start(&context, env.repositories.clone(), mailbox.clone());
    let (stop, mut early) = (context.stop.clone(), Vec::new());
    let store = Store::new(home.api.clone()).noting(leadership.map(Leadership::namespace));
    let store = store.for_repo_config(&context.config.name);
    let listing = async {
        let Some(leadership) = leadership else { return list(&store).await };
        follow(&store, leadership, RecordName::of_repo_config(&context.config.name), &mailbox);
        first_list(&mut inbox, &mut early, is_patient(&context)).await
    };
    let listed = stop.run_until_cancelled(listing).await.ok_or(STOPPED_EARLY)??;
    let mut reconciler = Reconciler::new(context.clone(), mailbox, env, fetching, (home, store), listed);
    if leadership.is_some_and(|leadership| !leadership.follows_crash) {
        reconciler.trust_recorded_revisions();
    }
    context.members.mark_changed();
    loop {
        reconciler.now = Instant::now();
        if context.members.has_changed().unwrap_or(false)
            && !reconciler.set_clusters(context.members.borrow_and_update().clone())
        {
            return Ok(None);
        }
        early.drain(..).for_each(|message| reconciler.handle(message));
        reconciler.step();
        if reconciler.is_over() {
            reconciler.finish_reporting_commits().await;
            return Ok(Some(reconciler.summary()));
        }
        let wake_at = reconciler.wake_at();
        tokio::select! {
            _ = inbox.recv_many(&mut early, BATCH) => {}
            Ok(()) = context.members.changed() => context.members.mark_changed(),
            () = context.trigger.notified() => reconciler.trigger(),
            () = stop.cancelled(), if reconciler.stopping_until.is_none() => reconciler.stopping_until = Some(Instant::now() + GRACE),
            () = tokio::time::sleep_until(wake_at.unwrap_or(reconciler.now).into()), if wake_at.is_some() => {}
        }
    }
}

async fn list(store: &Store) -> Result<Vec<Record>, String> {
    let listed = store.list().await.map_err(|refusal| format!("cannot list the records: {refusal}"))?;
    Ok(listed.iter().map(Record::read).collect())
}

fn follow(store: &Store, leadership: &Leadership, own: RecordName, mailbox: &Mailbox) {
    let (sender, referee) = (mailbox.clone(), leadership.referee());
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
