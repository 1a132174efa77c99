//! Waiting for the home cluster and the Lease, and then feeding a reconciler for as long as this process leads.

use std::{sync::Arc, time::Duration};

use tracing::Instrument;

use super::{
    context::{Mode, ReconcilerContext},
    pipeline::Pipeline,
    reconciler::{Message, Reconciler},
    status_writer::StatusEvent,
    summary::Summary,
    tasks::{self, Inbox, Tasks, now},
};
use crate::{
    cluster::{Connection, ConnectionState, Members},
    lease::{LeaderElector, Leadership},
    model::{Change, FEW_CLUSTERS, HOME, Pace, RecordName},
    record::{Record, Store},
    render::{Purpose, RenderEnv},
};

/// Messages between two steps, so that a flood of them cannot keep the reconciler from acting.
const BATCH: usize = 512;
/// A step may visit every cluster. With more than a few, steps are spaced out, and each takes all that has come.
const GAP_FOR_EACH_CLUSTER: Duration = Duration::from_micros(100);
const STOPPED_EARLY: &str = "it was stopped before it could begin";

/// Returns when stopped, or unless the mode is `Forever`, when there is nothing left to wait for.
pub(crate) async fn run(mut context: ReconcilerContext) -> Summary {
    let span = tracing::info_span!("repoconfig", name = %context.config.name);
    loop {
        match lead_once(&mut context).instrument(span.clone()).await {
            Ok(Some(summary)) => return summary,
            Ok(None) => {}
            Err(error) => return Summary::failed(&context.config.name, error),
        }
    }
}

/// `None` to begin again: the Lease was lost or handed over, or the home cluster turned into another.
async fn lead_once(context: &mut ReconcilerContext) -> Result<Option<Summary>, String> {
    let stop = context.stop.clone();
    let mut home = stop.run_until_cancelled(wait_for_home(context)).await.ok_or(STOPPED_EARLY)??;
    if context.mode == Mode::Preview {
        return reconcile(context.clone(), home, None).await;
    }
    let ReconcilerContext { config, work_dir, trigger, mode, replica, .. } = &*context;
    let elector = LeaderElector {
        api: &home.api,
        repo_config: &config.name,
        work_dir,
        trigger,
        waits_forever: mode.is_daemon(),
        replica: replica.as_ref(),
    };
    let mut members = context.members.clone();
    let has_moved =
        |all: &Members| !matches!(all.get(HOME).map(|it| &it.state), Some(ConnectionState::Up(it)) if it.is(&home));
    let leadership = tokio::select! {
        acquired = elector.acquire() => acquired?,
        Ok(_) = members.wait_for(has_moved) => return Ok(None),
        () = stop.cancelled() => return Err(STOPPED_EARLY.into()),
    };
    home.api = home.api.behind(leadership.fence());
    // A handover ends the reconciler as a stop does, so that its records are complete.
    let term = ReconcilerContext { stop: stop.child_token(), ..context.clone() };
    let end_of_term = term.stop.clone();
    let mut successor = None;
    let hand_over = async {
        let asking = leadership.asked_for().await;
        if mode.is_daemon() {
            tracing::info!("handing over to {asking}, which has fewer RepoConfigs");
            successor = Some(asking);
            end_of_term.cancel();
        }
        std::future::pending().await
    };
    let ended = tokio::select! {
        biased;
        why = leadership.lost() => {
            tracing::warn!("no longer leading: {why}");
            if mode.is_daemon() { Ok(None) } else { Err(why) }
        }
        ended = reconcile(term, home, Some(&leadership)) => ended,
        never = hand_over => never,
    };
    leadership.release(successor.as_deref()).await;
    if successor.is_some() && !stop.is_cancelled() { Ok(None) } else { ended }
}

/// Only a daemon waits for a home cluster that is down.
async fn wait_for_home(context: &mut ReconcilerContext) -> Result<Connection, String> {
    let is_daemon = context.mode.is_daemon();
    loop {
        match context.members.borrow_and_update().get(HOME).map(|home| &home.state) {
            Some(ConnectionState::Up(home)) => return Ok(home.clone()),
            Some(ConnectionState::Down(error)) if !is_daemon => return Err(format!("cluster {HOME}: {error}")),
            _ => {}
        }
        context.members.changed().await.map_err(|_| STOPPED_EARLY)?;
    }
}

/// Git and the records are read only now, since the last leader may have gone further until a moment ago.
async fn reconcile(
    mut context: ReconcilerContext,
    home: Connection,
    leadership: Option<&Leadership>,
) -> Result<Option<Summary>, String> {
    let (tasks, mut inbox) = tasks::channel();
    let mut messages = Vec::new();
    let pipeline = start_pipeline(&context, &tasks);
    let store = Store::new(home.api.clone()).with_lease_namespace(leadership.map(Leadership::namespace));
    let store = store.for_repo_config(&context.config.name);
    let listing = async {
        let Some(leadership) = leadership else { return list_records(&store).await };
        watch_records(&store, leadership, RecordName::of_repo_config(&context.config.name), &tasks);
        wait_for_records(&mut inbox, &mut messages, context.mode).await
    };
    let records = context.stop.run_until_cancelled(listing).await.ok_or(STOPPED_EARLY)??;
    let mut reconciler = Reconciler::new(context.clone(), pipeline, home, store, records, &tasks);
    if leadership.is_some_and(|leadership| !leadership.follows_crash) {
        reconciler.trust_recorded_revisions();
    }
    context.members.mark_changed();
    let mut pace = Pace::new(FEW_CLUSTERS, GAP_FOR_EACH_CLUSTER, now());
    loop {
        let cluster_count = reconciler.cluster_count();
        while let Err(at) = pace.admit(cluster_count, now()) {
            tokio::time::sleep_until(at.into()).await;
        }
        if cluster_count > FEW_CLUSTERS {
            messages.extend(std::iter::from_fn(|| inbox.events.try_recv().ok()).take(BATCH * cluster_count));
        }
        let started = now();
        if context.members.has_changed().unwrap_or(false) {
            let members = context.members.borrow_and_update().clone();
            if !reconciler.set_clusters(members, started) {
                return Ok(None);
            }
        }
        for message in messages.drain(..) {
            reconciler.handle(message, started);
        }
        reconciler.step(started);
        if reconciler.is_over(started) {
            return Ok(Some(reconciler.finish().await));
        }
        wait_for_news(&mut reconciler, &mut context, &mut inbox, &mut messages).await;
    }
}

/// Returns when a step is due. `messages` are to be handled before it.
async fn wait_for_news(
    reconciler: &mut Reconciler,
    context: &mut ReconcilerContext,
    inbox: &mut Inbox<Message>,
    messages: &mut Vec<Message>,
) {
    loop {
        let wake_at = reconciler.wake_at();
        tokio::select! {
            _ = inbox.events.recv_many(messages, BATCH) => {}
            Ok(()) = context.members.changed() => context.members.mark_changed(),
            () = context.trigger.notified() => reconciler.trigger(now()),
            () = context.stop.cancelled(), if !reconciler.is_stopping() => reconciler.stop(now()),
            () = tokio::time::sleep_until(wake_at.unwrap_or_else(now).into()), if wake_at.is_some() => {}
        }
        // After a large sync a thousand Events wait, and a step at rest looks at every document.
        let is_published = |message: &Message| matches!(message, Message::Status(StatusEvent::Published));
        if messages.is_empty() || !messages.iter().all(is_published) {
            return;
        }
        for message in messages.drain(..) {
            reconciler.handle(message, now());
        }
        if !reconciler.publish_more(now()) {
            return;
        }
    }
}

/// The first fetch runs while the records are listed.
fn start_pipeline(context: &ReconcilerContext, tasks: &Tasks<Message>) -> Pipeline {
    let ReconcilerContext { config, mode, work_dir, following, metrics, .. } = context;
    let purpose = if *mode == Mode::Preview { Purpose::Compare } else { Purpose::Apply };
    let env = Arc::new(RenderEnv::new(config.clone(), work_dir, purpose));
    let interval = match mode {
        Mode::Forever(default) => Some(config.interval(*default)),
        _ => None,
    };
    let mut pipeline =
        Pipeline::new(env, interval, following.clone(), metrics.clone(), &tasks.map(Message::Pipeline), now());
    if mode.is_daemon() {
        pipeline.watch_folder(work_dir);
    }
    // If the newest commit is unsigned, the fetch needs the last signed one from the record.
    if config.spec.verify.is_none() {
        pipeline.start_work(now());
    }
    pipeline
}

async fn list_records(store: &Store) -> Result<Vec<Record>, String> {
    let listed = store.list().await.map_err(|error| format!("cannot list the records: {error}"))?;
    Ok(listed.iter().map(Record::read).collect())
}

/// The RepoConfig's own record says where its Lease is, so the leadership is told of each change to that record.
fn watch_records(store: &Store, leadership: &Leadership, own: RecordName, tasks: &Tasks<Message>) {
    let sender = tasks.map(Message::Status);
    let lease_namespace_check = leadership.lease_namespace_check();
    let forward = move |change: Change<Record>| {
        let seen = match &change {
            Change::Listed(records) => records.as_slice(),
            Change::Seen(record) => std::slice::from_ref(record),
            _ => &[],
        };
        if let Some(own) = seen.iter().find(|record| record.name == own) {
            lease_namespace_check(own.lease_namespace.as_deref());
        }
        sender.send(StatusEvent::Observed(Box::new(change)));
    };
    tasks.start(store.clone().follow(forward)).detach();
}

/// Waits for the watch's first list, and keeps other messages in `early`.
async fn wait_for_records(
    inbox: &mut Inbox<Message>,
    early: &mut Vec<Message>,
    mode: Mode,
) -> Result<Vec<Record>, String> {
    let mut reported = String::new();
    loop {
        match inbox.events.recv().await.ok_or(STOPPED_EARLY)? {
            Message::Status(StatusEvent::Observed(change)) => match *change {
                Change::Listed(records) => return Ok(records),
                Change::Lost(failure) if !mode.is_daemon() => return Err(failure.message),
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
