//! Gathering the news of one RepoConfig for a moment, and handing it to each receiver that wants it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Commit,
    alerts::Update,
    message::messages,
    news::{self, News, is_failure},
    outbox::{Item, Outbox},
    payload,
    receiver::Receiver,
};
use crate::{
    cluster::Api,
    config::RepoConfig,
    metrics::RepoMetrics,
    model::{Alert, EventKind, RecordName, Service},
    record::{Event, SYNCED, Status},
};

/// What one cause brings about comes within moments. News waits so long after the last, once all is at rest.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A long sync is one message, unless it takes longer than this.
const LONGEST_SYNC: Duration = Duration::from_secs(600);
/// Another controller may undo each repair at once.
const DRIFT_GAP: Duration = Duration::from_secs(600);
const FLUSH_AFTER_SYNC: Duration = Duration::from_secs(10);
const FLUSH_AT_STOP: Duration = Duration::from_secs(2);
const LASTING: [EventKind; 4] = [EventKind::Failed, EventKind::RolledBack, EventKind::Held, EventKind::Waiting];

pub(crate) struct Notifier {
    home: Api,
    metrics: Arc<RepoMetrics>,
    outboxes: Vec<Outbox>,
    alerts: Arc<[Alert]>,
    pending: BTreeMap<(RecordName, EventKind), News>,
    /// When the first and the last of `pending` came.
    gathering: Option<(Instant, Instant)>,
    syncing_since: Option<Instant>,
    standing: BTreeMap<RecordName, Vec<News>>,
    /// The records whose failure is in `pending`, and that had none before.
    newly_failed: BTreeSet<RecordName>,
    repaired_at: BTreeMap<RecordName, Instant>,
    wake_at: Option<Instant>,
}

impl Notifier {
    /// `home` reads the Secrets that a repository's own receivers name.
    pub fn new(config: &RepoConfig, home: Api, metrics: Arc<RepoMetrics>) -> Self {
        let receivers = config.spec.notify.iter().enumerate().map(|(index, spec)| Receiver::of_config(index, spec));
        Self {
            outboxes: receivers.map(|it| Outbox::start(it, home.fence().clone(), metrics.clone())).collect(),
            home,
            metrics,
            alerts: Arc::default(),
            pending: BTreeMap::new(),
            gathering: None,
            syncing_since: None,
            standing: BTreeMap::new(),
            newly_failed: BTreeSet::new(),
            repaired_at: BTreeMap::new(),
            wake_at: None,
        }
    }

    /// `true` if there is a new receiver, which must be shown every record.
    pub fn set_alerts(&mut self, alerts: &Arc<[Alert]>) -> bool {
        if Arc::ptr_eq(&self.alerts, alerts) || std::mem::replace(&mut self.alerts, alerts.clone()) == *alerts {
            return false;
        }
        // What is queued stays through a change of the Alert, such as a new document among those that it covers.
        let mut old = std::mem::take(&mut self.outboxes);
        self.outboxes.extend(old.extract_if(.., |outbox| outbox.receiver.alert().is_none()));
        for alert in alerts.iter() {
            let receiver = Receiver::of_alert(alert, &self.home);
            let is_same = |it: &Outbox| it.receiver.alert().is_some_and(|known| known.has_address_of(alert));
            self.outboxes.push(match old.iter().position(is_same) {
                Some(index) => old.swap_remove(index).wanting_as(receiver),
                None => Outbox::start(receiver, self.home.fence().clone(), self.metrics.clone()),
            });
        }
        true
    }

    fn is_failing(&self, record: &RecordName) -> bool {
        self.standing.get(record).is_some_and(|all| all.iter().any(|news| is_failure(news.kind)))
    }

    fn covers(&self, record: &RecordName) -> bool {
        self.outboxes.iter().any(|outbox| outbox.receiver.covers(record))
    }

    /// Takes in a record's new status, and notes in it what is being told.
    pub fn update(&mut self, record: &RecordName, status: &mut Status, now: Instant) {
        if !self.covers(record) {
            return;
        }
        let mut told = std::mem::take(&mut status.notified);
        let had_failed = told.contains_key(EventKind::Failed.name()) || told.contains_key(EventKind::RolledBack.name());
        for news in news::untold(record, status, &mut told) {
            if is_failure(news.kind) && !had_failed {
                self.newly_failed.insert(record.clone());
            }
            self.add(news, now);
        }
        status.notified = told;

        let mut standing = news::standing(record, status);
        if !standing.iter().any(|news| is_failure(news.kind)) && !news::has_recovered(record, status) {
            standing.extend(self.standing.get(record).into_iter().flatten().filter(|it| is_failure(it.kind)).cloned());
        }
        // What is yet to be sent goes with its newest wording, and not at all if it is over.
        for kind in LASTING {
            if self.pending.remove(&(record.clone(), kind)).is_some() {
                let newest = standing.iter().find(|news| news.kind == kind);
                self.pending.extend(newest.map(|news| ((record.clone(), kind), news.clone())));
            }
        }
        self.set_standing(record, standing, now);
    }

    /// The document is gone, and any failure with it.
    pub fn forget(&mut self, record: &RecordName, now: Instant) {
        if self.is_failing(record) {
            self.add(News::plain(EventKind::Recovered, record, "Recovered", ""), now);
        }
        for kind in LASTING {
            self.pending.remove(&(record.clone(), kind));
        }
        self.set_standing(record, Vec::new(), now);
    }

    fn set_standing(&mut self, record: &RecordName, standing: Vec<News>, now: Instant) {
        if self.standing.get(record).map_or(&[][..], Vec::as_slice) == standing {
            return;
        }
        self.gathering.get_or_insert((now, now));
        match standing.is_empty() {
            true => self.standing.remove(record),
            false => self.standing.insert(record.clone(), standing),
        };
    }

    /// For what happens once, and leaves nothing in a status.
    pub fn note_event(&mut self, record: &RecordName, event: &Event, now: Instant) {
        let kind = match event.reason {
            _ if !self.covers(record) => return,
            SYNCED | "Removed" => EventKind::Synced,
            "DriftRepaired" if self.repaired_at.get(record).is_none_or(|at| *at + DRIFT_GAP <= now) => EventKind::Drift,
            _ => return,
        };
        if kind == EventKind::Drift {
            self.repaired_at.retain(|_, at| *at + DRIFT_GAP > now);
            self.repaired_at.insert(record.clone(), now);
        }
        let reason = if kind == EventKind::Synced { SYNCED } else { event.reason };
        self.add(News::plain(kind, record, reason, &event.note), now);
    }

    fn add(&mut self, news: News, now: Instant) {
        self.gathering.get_or_insert((now, now)).1 = now;
        let record = news.record.clone();
        match news.kind {
            // Nobody has heard of the failure.
            EventKind::Recovered if self.newly_failed.remove(&record) => return,
            EventKind::Synced => {
                self.syncing_since.get_or_insert(now);
            }
            kind if is_failure(kind) => {
                let had_recovered = self.pending.remove(&(record.clone(), EventKind::Recovered)).is_some();
                if had_recovered {
                    self.newly_failed.remove(&record);
                }
            }
            _ => {}
        }
        self.pending.insert((record, news.kind), news);
    }

    pub fn has_news(&self) -> bool {
        self.gathering.is_some()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    /// Hands over what has waited long enough.
    pub fn advance(&mut self, is_at_rest: bool, commit: impl FnOnce() -> Commit, now: Instant) {
        self.wake_at = None;
        let Some((first, last)) = self.gathering else { return };
        let is_quiet = last + QUIET <= now;
        let is_at_rest = is_quiet && is_at_rest;
        if !is_at_rest && first + LONGEST_WAIT > now {
            self.wake_at = Some(if is_quiet { first + LONGEST_WAIT } else { (last + QUIET).min(first + LONGEST_WAIT) });
            return;
        }
        self.flush(is_at_rest || self.syncing_since.is_some_and(|since| since + LONGEST_SYNC <= now), &commit());
        if !self.pending.is_empty() {
            self.gathering = Some((now, last));
            self.wake_at = Some(now + LONGEST_WAIT);
        }
    }

    fn flush(&mut self, has_synced: bool, commit: &Commit) {
        let due = self.pending.extract_if(.., |(_, kind), _| has_synced || *kind != EventKind::Synced);
        let mut due: Vec<_> = due.map(|(_, news)| news).collect();
        // What applied a part and then failed is not synced.
        due.retain(|news| news.kind != EventKind::Synced || !self.is_failing(&news.record));
        self.gathering = None;
        self.newly_failed.clear();
        self.syncing_since.take_if(|_| has_synced);
        for outbox in &self.outboxes {
            let receiver = &outbox.receiver;
            let wanted: Vec<_> = due.iter().filter(|news| receiver.wants(news)).collect();
            if receiver.service == Service::Alertmanager {
                let standing = self.standing.values().flatten().filter(|news| receiver.wants(news)).cloned().collect();
                let is_passing = |news: &&News| news.mark.is_empty() && news.kind != EventKind::Recovered;
                let passing = wanted.into_iter().filter(is_passing).cloned().collect();
                outbox.send(Item::Alerts(Update { standing, passing, commit: commit.clone() }));
                continue;
            }
            let (note, channel) = receiver.alert().map_or(("", ""), |alert| (&alert.note, &alert.channel));
            for message in messages(&wanted, commit, note) {
                if let Some(payload) = payload::of(receiver.service, &message, channel) {
                    outbox.send(Item::Message(payload));
                }
            }
        }
    }

    /// Sends what is left, and waits a little for that, and less if the process is being stopped.
    pub async fn finish(mut self, commit: Commit, is_stopping: bool) {
        self.flush(true, &commit);
        let closing = futures::future::join_all(self.outboxes.into_iter().map(Outbox::close));
        if tokio::time::timeout(if is_stopping { FLUSH_AT_STOP } else { FLUSH_AFTER_SYNC }, closing).await.is_err() {
            tracing::warn!("a receiver is down or slow, so it has missed some messages");
        }
    }
}
