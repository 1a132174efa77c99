//! What is worth telling of a record, and whether it has been told.
//!
//! A record keeps a mark of each thing that was told and is still so. That is why a restart repeats nothing.

use std::collections::BTreeMap;

use crate::{
    model::{Digest, EventKind, RecordName},
    record::{AWAITING_PROMOTION, FAILURES, HALTED, OUTSIDE_WINDOW, READY, ROLLED_BACK, Status, Truth, UNHEALTHY},
};

pub(super) const BLOCKED: &str = "Blocked";
pub(super) const UNREACHABLE: &str = "Unreachable";

/// One thing about one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct News {
    pub kind: EventKind,
    pub record: RecordName,
    pub reason: String,
    pub cause: String,
    /// Empty if there is nothing to do.
    pub command: String,
    /// Changes when it is worth telling again.
    pub mark: String,
}

impl News {
    pub fn plain(kind: EventKind, record: &RecordName, reason: &str, cause: &str) -> Self {
        let reason = reason.into();
        let cause = cause.into();
        Self { kind, record: record.clone(), reason, cause, command: String::new(), mark: String::new() }
    }

    fn with(self, command: &str, mark: &str) -> Self {
        Self { command: command.into(), mark: format!("{:016x}", Digest::of([&self.reason, mark]).short()), ..self }
    }
}

pub(super) fn is_failure(kind: EventKind) -> bool {
    matches!(kind, EventKind::Failed | EventKind::RolledBack)
}

/// What is so for as long as the record has this status.
pub(super) fn standing(record: &RecordName, status: &Status) -> Vec<News> {
    let mut all = Vec::new();
    let show = format!("towline status {record}");
    if let Some(ready) = status.condition(READY) {
        let reason = ready.reason.as_str();
        let message = ready.message.as_str();
        let news = |kind| News::plain(kind, record, reason, message);
        let command = status.rollout_summary(record).map(|it| it.command).filter(|command| !command.is_empty());
        let command = command.as_ref().unwrap_or(&show);
        // Counts, ports and times change while the cause does not.
        let gist = message.lines().next().unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "");
        match reason {
            ROLLED_BACK => all.push(news(EventKind::RolledBack).with(command, "")),
            HALTED => all.push(news(EventKind::Failed).with(command, &status.revision)),
            UNHEALTHY => all.push(news(EventKind::Failed).with(&show, &status.revision)),
            BLOCKED | UNREACHABLE => all.push(news(EventKind::Failed).with(&show, "")),
            _ if ready.status == Truth::False && FAILURES.contains(&reason) => {
                all.push(news(EventKind::Failed).with(&show, &gist));
            }
            AWAITING_PROMOTION | OUTSIDE_WINDOW => {
                let mut versions: Vec<_> = status.clusters.iter().map(|it| it.waiting_version.as_str()).collect();
                versions.retain(|version| !version.is_empty());
                versions.dedup();
                all.push(news(EventKind::Waiting).with(command, &versions.join(" ")));
            }
            "Drifted" => all.push(news(EventKind::Drift).with(&show, &gist)),
            _ => {}
        }
    }
    if let Some(held) = &status.held {
        let command = if held.command.is_empty() { &show } else { &held.command };
        let sets: Vec<_> = held.sets.iter().map(|set| set.digest.as_str()).collect();
        all.push(News::plain(EventKind::Held, record, "DeletionHeld", &held.summary()).with(command, &sets.join(" ")));
    }
    all
}

/// A document must be Ready for that. The RepoConfig's own record is not while any document is not.
pub(super) fn has_recovered(record: &RecordName, status: &Status) -> bool {
    let has_failure = status.condition(READY).is_some_and(|ready| FAILURES.contains(&ready.reason.as_str()));
    if record.document().is_some() { status.is(READY) } else { !has_failure }
}

/// What has not been told yet. `told` is brought up to date, as if it had been.
pub(super) fn untold(record: &RecordName, status: &Status, told: &mut BTreeMap<String, String>) -> Vec<News> {
    let standing = standing(record, status);
    let mut new = Vec::new();
    if has_recovered(record, status) {
        let marks = [EventKind::Failed, EventKind::RolledBack].map(|kind| told.remove(kind.name()));
        if marks.iter().any(Option::is_some) {
            new.push(News::plain(EventKind::Recovered, record, "Recovered", ""));
        }
    }
    // A failure's mark outlasts the tries in between, so that each of them is no new failure.
    for kind in [EventKind::Held, EventKind::Waiting, EventKind::Drift] {
        if standing.iter().all(|news| news.kind != kind) && (kind == EventKind::Held || status.is(READY)) {
            told.remove(kind.name());
        }
    }
    for news in standing {
        if told.insert(news.kind.name().into(), news.mark.clone()).as_ref() != Some(&news.mark) {
            new.push(news);
        }
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_once_however_it_is_worded_or_retried_and_so_is_its_end() {
        let record = RecordName::from("prod.manifestsync.web");
        let mut told = BTreeMap::new();
        let mut step = |reason: &str, message: &str| {
            let mut status = Status::default();
            status.set(READY, reason == READY, reason, message);
            untold(&record, &status, &mut told).iter().map(|news| news.kind.name()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(step(READY, ""), "");
        assert_eq!(step("ApplyFailed", "dial tcp 10.0.0.1:5123\nand 2 more"), "failed");
        assert_eq!(step("Progressing", ""), "");
        assert_eq!(step("ApplyFailed", "dial tcp 10.0.0.1:6001"), "");
        assert_eq!(step("ApplyFailed", "the field is immutable"), "failed");
        assert_eq!(step("Progressing", ""), "");
        assert_eq!(step(READY, ""), "recovered");
        assert_eq!(step(READY, ""), "");
    }
}
