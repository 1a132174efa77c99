//! The alerts that an Alertmanager is to have. It groups them itself, and ends one that is not sent again in time.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Commit,
    message::name_of,
    news::{News, is_failure},
};
use crate::model::{EventKind, RecordName, names::clipped};

const RESEND: Duration = Duration::from_secs(60);
/// So long an alert outlasts its last sending, which covers a restart.
const LIFE: SignedDuration = SignedDuration::from_mins(5);
/// More would be no use to a person, and make a request too large.
const MOST_ALERTS: usize = 1000;

pub(super) struct Update {
    /// All that is so now.
    pub standing: Vec<News>,
    /// What has happened once, such as a sync.
    pub passing: Vec<News>,
    pub commit: Commit,
}

/// What an alert's labels are made of.
type Key = (RecordName, EventKind, String);

#[derive(Default)]
pub(super) struct Alerts {
    firing: BTreeMap<Key, Value>,
    /// To be sent once. With `true`, as ended.
    once: BTreeMap<Key, (Value, bool)>,
    has_changed: bool,
    due_at: Option<Instant>,
}

fn alert(news: &News, commit: &Commit) -> (Key, Value) {
    let severity = match news.kind {
        kind if is_failure(kind) => "error",
        EventKind::Held => "warning",
        _ => "info",
    };
    let name = format!("Towline{:?}", news.kind);
    let record = &news.record;
    let repo_config = news.record.repo_config();
    let labels = json!({"alertname": name, "repoconfig": repo_config, "record": record, "reason": news.reason, "severity": severity});
    let summary = format!("{}: {}", name_of(record).unwrap_or(format!("RepoConfig/{repo_config}")), news.reason);
    let annotations = json!({"summary": summary, "description": clipped(&news.cause, 1000), "commit": commit.revision, "command": news.command});
    ((record.clone(), news.kind, news.reason.clone()), json!({"labels": labels, "annotations": annotations}))
}

impl Alerts {
    pub fn update(&mut self, Update { standing, passing, commit }: Update, now: Instant) {
        let firing: BTreeMap<_, _> = standing.iter().take(MOST_ALERTS).map(|news| alert(news, &commit)).collect();
        if firing == self.firing && passing.is_empty() {
            return;
        }
        let ended = std::mem::replace(&mut self.firing, firing).into_iter().map(|(key, alert)| (key, (alert, true)));
        let passing = passing.iter().map(|news| alert(news, &commit)).map(|(key, alert)| (key, (alert, false)));
        for (key, alert) in ended.chain(passing) {
            if self.once.len() < MOST_ALERTS {
                self.once.insert(key, alert);
            }
        }
        self.once.retain(|key, _| !self.firing.contains_key(key));
        self.has_changed = true;
        self.due_at = Some(now);
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub fn payload(&self) -> Value {
        let now = Timestamp::now();
        let firing = self.firing.values().map(|alert| (alert, false));
        let ending = |(alert, has_ended): (&Value, bool)| {
            let mut alert = alert.clone();
            // With no start, Alertmanager would take the end for it. It keeps the earliest start that it was given.
            alert["startsAt"] = (now - SignedDuration::from_secs(1)).to_string().into();
            alert["endsAt"] = if has_ended { now } else { now + LIFE }.to_string().into();
            alert
        };
        firing.chain(self.once.values().map(|(alert, has_ended)| (alert, *has_ended))).map(ending).collect()
    }

    pub fn note_sent(&mut self, now: Instant) {
        self.once.clear();
        self.has_changed = false;
        self.due_at = (!self.firing.is_empty()).then(|| now + RESEND);
    }
}
